"""Keras 2's and TensorFlow's spellings. The values are worked out by hand."""

import hashlib
import importlib
import pickle
import re

import numpy as np
import pytest

import recurd as keras
from recurd import backend, callbacks, layers, ops, optimizers
from recurd.compat import tf

pytestmark = pytest.mark.usefixtures("connection")

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def line(**options):
    model = keras.Sequential([layers.Dense(1, input_dim=3)])
    model.compile(options.pop("optimizer", optimizers.SGD(0.001)), "mse", **options)
    return model


def step(optimizer, *weights):
    optimizer.apply([ops.ones(each.shape) for each in weights], weights)


@pytest.mark.parametrize(
    ("path", "name", "expected"),
    [
        ("recurd.layers.core", "Dense", layers.Dense),
        ("recurd.layers.recurrent", "Recurrent", layers.RNN),
        ("recurd.layers.experimental.preprocessing", "Normalization", layers.Normalization),
        ("recurd.engine.topology", "Layer", layers.Layer),
        ("recurd.utils.np_utils", "to_categorical", keras.utils.to_categorical),
        ("recurd.optimizers.legacy", "Adam", optimizers.Adam),
        ("recurd.optimizers", "rmsprop", optimizers.RMSprop),
        ("recurd.metrics", "mae", keras.losses.mean_absolute_error),
        ("recurd.data", "PyDataset", keras.utils.Sequence),
        ("recurd.compat.tf.keras.layers", "CuDNNGRU", layers.GRU),
        ("recurd.compat.tf.data", "Dataset", tf.data.Dataset),
    ],
)
def test_an_old_import_path(path, name, expected):
    assert getattr(importlib.import_module(path), name) is expected


def test_decay_divides_the_rate_and_is_saved(tmp_path):
    weight, optimizer = keras.Variable(0.0), optimizers.SGD(lr=6.0, decay=1.0, weight_decay=0.0)
    for _ in range(3):
        step(optimizer, weight)
    assert (weight.numpy(), optimizer.lr.numpy()) == (-(6 + 3 + 2), 6)
    line(optimizer=optimizers.Adam(decay=0.5, epsilon=None)).save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras").optimizer
    assert (loaded.decay, loaded.epsilon) == (0.5, 1e-7)


@pytest.mark.parametrize("speed", [0.004, 1])
def test_nadam_follows_its_schedule_decay(speed):
    """At 1 it is Keras's own step, which checks the formula here."""
    config = optimizers.Nadam(0.1, schedule_decay=speed).get_config()
    weight, optimizer = keras.Variable(1.0), optimizers.Nadam.from_config(config)
    expected, mean, square, product = 1.0, 0.0, 0.0, 1.0
    for t, gradient in enumerate([1.0, -2.0, 0.5, 3.0], 1):
        optimizer.apply([ops.array(gradient)], [weight])
        now, after = (0.9 * (1 - 0.96 ** (speed * each) / 2) for each in (t, t + 1))
        product *= now
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        ahead = after * mean / (1 - product * after) + (1 - now) * gradient / (1 - product)
        expected -= 0.1 * ahead / (square / (1 - 0.999**t)) ** 0.5
        assert weight.numpy() == pytest.approx(expected, rel=1e-5)


def test_a_hook_for_batches_may_name_its_arguments_freely():
    seen = []
    hooks = callbacks.LambdaCallback(
        on_batch_begin=lambda i, _: seen.append(i), on_batch_end=lambda _, got: seen.extend(got)
    )
    line().fit(X, X[:, 1], batch_size=2, callbacks=[hooks], verbose=0)
    assert seen == [0, "loss", 1, "loss"]


def test_a_schedule_may_give_a_whole_number_or_a_tensor():
    schedule = callbacks.LearningRateScheduler(lambda epoch: [0, tf.square(0.125)][epoch])
    history = line().fit(X, X[:, 1], epochs=2, callbacks=[schedule], verbose=0)
    assert history.history["lr"] == [0, 1 / 64]


def test_old_names_of_losses():
    model = keras.Sequential([layers.Dense(1, input_dim=1, kernel_initializer="zeros")])
    model.compile("sgd", "huber_loss", metrics=["logcosh"])
    y = np.full((2, 1), 3.0)
    assert model.test_on_batch(y, y) == pytest.approx([2.5, np.log(np.cosh(3))])
    assert keras.losses.MeanAbsoluteError(keras.losses.Reduction.SUM)(y, 0 * y) == 6


def test_an_unknown_mode_is_refused():
    with pytest.raises(keras.UnsupportedError, match="'Max'"):
        callbacks.EarlyStopping("val_loss", mode="Max")


def test_one_state_can_be_set():
    layer = layers.LSTM(2, stateful=True, batch_input_shape=(4, 3, 1))
    model, x, h = keras.Sequential([layer]), X[..., None], X[:, :2] / 10
    layer.reset_states([h, 0 * h])
    expected = model.predict(x, verbose=0)
    model.reset_states()
    layer.states[0] = h
    assert np.array_equal(model.predict(x, verbose=0), expected)


@pytest.mark.filterwarnings("error")
def test_a_tape_over_all_variables_passes_over_the_seeds():
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros", input_dim=3)
    model = keras.Sequential([dense, layers.Dropout(0.5)])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(X))
    gradients = tape.gradient(loss, model.variables)
    optimizers.SGD(1.0).apply_gradients(zip(gradients, model.variables, strict=True))
    assert dense.kernel.numpy().ravel().tolist() == [-18, -22, -26]


@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.Nadam, optimizers.RMSprop])
def test_an_optimizer_makes_slots_for_new_weights(kind):
    """It must do what one does that knew both from the start."""
    results = []
    for knows_both in (False, True):
        first, second, optimizer = keras.Variable([1.0]), keras.Variable([2.0, 3.0]), kind(0.1)
        if knows_both:
            optimizer.build([first, second])
        for weights in ([first], [second], [first, second]):
            step(optimizer, *weights)
        results.append([first.numpy(), second.numpy(), len(optimizer.variables)])
    np.testing.assert_equal(*results)


def test_a_score_answers_to_its_other_name(tmp_path):
    keep = callbacks.ModelCheckpoint(tmp_path / "{acc:.0f}.h5", "acc", save_best_only=True)
    model = line(metrics=["accuracy", "mae"])
    scores = model.fit(X, np.full(4, 2.0), nb_epoch=2, verbose=0, callbacks=[keep]).history
    assert (list(scores), scores["acc"]) == (["accuracy", "loss", "mae"], [0, 0])
    assert scores.get("mean_absolute_error") is scores["mae"]
    assert type(pickle.loads(pickle.dumps(scores))) is dict
    assert keras.models.load_model(tmp_path / "0.h5").compiled


@pytest.mark.parametrize("name", ["{epoch}.hdf5", "{epoch}.ckpt", "{epoch}"])
def test_a_checkpoint_has_any_ending_and_a_period(tmp_path, name):
    (directory := tmp_path / "saved").mkdir()
    keep = callbacks.ModelCheckpoint(directory / name, save_weights_only=True, period=2)
    model, other = line(), line()
    model.fit(X, X[:, 0], epochs=4, verbose=0, callbacks=[keep])
    assert sorted(directory.iterdir()) == [directory / name.format(epoch=n) for n in (2, 4)]
    other.load_weights(directory / name.format(epoch=4))
    np.testing.assert_equal(other.get_weights(), model.get_weights())


def test_old_arguments_of_callbacks(tmp_path):
    assert callbacks.ReduceLROnPlateau(epsilon=0.25).min_delta == 0.25
    board = callbacks.TensorBoard(tmp_path, batch_size=32, write_grads=False, embeddings_freq=0)
    assert board.log_dir == str(tmp_path)


@pytest.mark.parametrize("metrics", ["mae", ["mae"], keras.metrics.MeanAbsoluteError(name="mae")])
def test_one_metric_serves_every_output(metrics):
    x = keras.Input((3,))
    outputs = [layers.Identity(name="a")(x), layers.ReLU(max_value=0.0, name="b")(x)]
    model = keras.Model(input=x, output=outputs)
    model.compile("sgd", ["mse", "mse"], metrics=metrics, sample_weight_mode="temporal")
    scores = model.evaluate(X, [X, X], verbose=0, return_dict=True)
    assert (scores["a_mae"], scores["b_mae"]) == (0, 5.5)


def test_a_step_that_is_written_with_compiled_loss():
    class Old(keras.Model):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                predicted = self(x, training=True)
                loss = self.compiled_loss(y, predicted, regularization_losses=self.losses)
            self.optimizer.minimize(loss, self.trainable_variables, tape=tape)
            self.compiled_metrics.update_state(y, predicted)
            return {each.name: each.result() for each in self.metrics}

    histories = []
    for kind in (Old, keras.Model):
        x = keras.Input((3,))
        model = kind(x, layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")(x))
        model.compile(optimizers.SGD(0.001), "mse", metrics=["mae"])
        histories.append(model.fit(X, X[:, 0], 3, 2, verbose=0, shuffle=False).history)
    for name in ("loss", "mae"):
        assert histories[0][name] == pytest.approx(histories[1][name])


def test_training_is_passed_by_position():
    model = keras.Sequential([layers.Dropout(0.5)])
    for called in (model, model.layers[0]):
        assert set(called(np.ones((9, 9)), True).numpy().flat) == {0, 2}
        assert set(called(np.ones((9, 9)), False).numpy().flat) == {1}


def test_a_cell_that_is_stepped_by_hand_gets_new_dropout_masks():
    class Stepped(keras.Model):
        def __init__(self):
            super().__init__()
            self.cell = layers.SimpleRNNCell(1, dropout=0.5)

        def call(self, x, training):
            state = self.cell.get_initial_state(batch_size=x.shape[0], dtype=tf.float32)
            return self.cell(x, state, training)[0]

    model, x = Stepped(), np.random.default_rng(0).random((8, 20), "float32")
    assert (model(x, True).numpy() != model(x, True).numpy()).any()


def test_layers_inside_one_with_an_output_shape_are_loaded(tmp_path):
    class Outer(layers.Layer):
        def build(self, input_shape):
            with backend.name_scope(self.name):
                self.inner = layers.Dense(2)

        def call(self, x):
            return self.inner(x)

        def compute_output_shape(self, input_shape):
            return input_shape[0], 2

    model = keras.Sequential([keras.Input((3,)), Outer()])
    expected = model.predict(X, verbose=0)
    model.save(tmp_path / "model.h5")
    loaded = keras.models.load_model(tmp_path / "model.h5", {"Outer": Outer})
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), expected)


def test_bidirectional_takes_weights():
    weights = [np.full(shape, 0.5) for shape in [(3, 1), (1, 1), (1,)] * 2]
    layer = layers.Bidirectional(layers.SimpleRNN(1, activation=None), weights=weights)
    assert layer(X[None, :1]).numpy().tolist() == [[2, 2]]
    with pytest.raises(keras.InvalidArgumentError, match=r"shapes \[\(3, 1\), \(1,\)\]"):
        layers.Dense(1, weights=weights[:1])(X)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tf.reduce_sum(tf.square(x), 1), [25, 0]),
        (lambda x: tf.concat([x[:, 1:], x[:, :1]], 1), [[4, 3], [0, 0]]),
        (lambda x: tf.clip_by_norm(x, 2.5, [1]), [[1.5, 2], [0, 0]]),
        (lambda x: ops.l2_normalize(x, 1), [[0.6, 0.8], [0, 0]]),
        (lambda x: ops.sequence_mask(x[:, 0], 4, "float32"), [[1, 1, 1, 0], [0, 0, 0, 0]]),
        (lambda x: ops.identity(ops.gather(x, 1, axis=1)), [4, 0]),
        (lambda x: tf.nn.top_k(x).values, [[4], [0]]),
        (lambda x: tf.split(x, [1, -1], 1)[1], [[4], [0]]),
        (lambda x: backend.batch_dot(x, x), [[25], [0]]),
        (lambda x: backend.sum(backend.repeat(x, 3), 1), [[9, 12], [0, 0]]),
    ],
)
def test_a_function_takes_arrays_variables_and_symbolic_tensors(function, expected, tmp_path):
    values, x = np.array([[3, 4], [0, 0]], "float32"), keras.Input((2,))
    keras.Model(x, function(x)).save(tmp_path / "model.keras")
    predicted = keras.models.load_model(tmp_path / "model.keras").predict(values, verbose=0)
    for result in (predicted, function(values), function(tf.Variable(values))):
        np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_tensorflows_other_names(capsys):
    assert re.fullmatch(r"2\.\d+\.\d+", tf.__version__)
    with tf.device("/CPU:0"):
        sums = tf.math.unsorted_segment_sum(tf.constant([1.0, 2.0, 4.0]), [1, 0, 1], 2)
    tf.print("sums", sums)
    assert capsys.readouterr().err == "sums [2. 5.]\n"
    assert (tf.shape(X).numpy().tolist(), tf.shape(X)[0].numpy()) == ([4, 3], 4)
    assert tf.TensorShape([None, 3]).as_list() == [None, 3]
    assert tf.strings.split(" a  b\u00a0c").numpy().tolist() == [b"a", "b\u00a0c".encode()]
    assert tf.get_logger().name == "tensorflow"
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=[1], logits=[[0.0, 0.0]])
    assert loss.numpy() == pytest.approx([np.log(2)])
    sums.set_shape([None])
    with pytest.raises(keras.InvalidArgumentError, match=r"cannot have the shape \(3,\)"):
        sums.set_shape([3])
    with pytest.raises(keras.UnsupportedError, match="complex"):
        tf.signal.rfft(sums)
    with pytest.raises(keras.UnsupportedError, match=r"tf\.print"):
        keras.Sequential([layers.Lambda(lambda x: tf.print(x) or x)]).predict(X, verbose=0)


def test_a_seed_starts_a_sequence_of_random_numbers():
    draws = []
    for _ in range(2):
        tf.random.set_seed(1)
        draws.append([tf.random.normal((500,), 3, 2, seed=5).numpy() for _ in range(2)])
    np.testing.assert_equal(*draws)
    assert (draws[0][0] != draws[0][1]).all()
    assert (np.mean(draws), np.std(draws)) == pytest.approx((3, 2), abs=0.3)
    assert set(tf.random.uniform((99,), 2, 4, tf.int32).numpy()) == {2, 3}
    assert tf.random.categorical([[0.0, 99.0]], 2).numpy().tolist() == [[1, 1]]


def test_words_are_hashed_alike_in_every_run():
    number = int(hashlib.md5(b"word").hexdigest(), 16)
    assert keras.preprocessing.text.one_hot("Word!", 10**6) == [number % 999_999 + 1]


def test_to_categorical():
    assert keras.utils.to_categorical([1], 2).dtype == "float32"
    assert isinstance(keras.utils.to_categorical(np.arange(20_000)), keras.data.LazyArray)
    with pytest.raises(keras.InvalidArgumentError, match="-1"):
        keras.utils.to_categorical([-1], 2)


def test_a_wide_type_is_narrowed():
    for tensor in (
        tf.cast([1], tf.float64),
        tf.Variable(1, dtype="float64"),
        backend.cast(X, "float64"),
    ):
        assert tensor.dtype == tf.float32
    assert (
        ops.zeros((1,), np.float64).dtype == keras.Variable(1, dtype="float64").dtype == "float32"
    )
    assert tf.zeros((1,), dtype=tf.uint8).dtype == tf.int32
    assert tf.Variable(np.ones(2)).dtype == tf.float32


def test_each_score_has_a_name():
    model = line(metrics=["mae", "mape"])
    assert len(model.evaluate(X, X[:, 1], verbose=0)) == 3
    assert model.metrics_names == ["loss", "mae", "mape"]


def test_nested_sequences_are_refused():
    with pytest.raises(keras.UnsupportedError, match="several inputs"):
        layers.RNN(layers.GRUCell(1))([X[None], X[None]])
