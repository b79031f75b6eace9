"""What programs written for Keras 2 and TensorFlow take for granted."""

import copy
import itertools

import numpy as np
import pytest

import recurd
from recurd import InvalidArgumentError, Variable, backend, layers, ops

pytestmark = pytest.mark.usefixtures("connection")

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def model_of(*stack):
    return recurd.Sequential([recurd.Input((3,)), *stack])


def own_loss(y_true, y_pred):
    return ops.mean(ops.square(y_true - y_pred), axis=-1)


def gap(y_true, y_pred):
    return ops.mean(ops.abs(y_true - y_pred))


class Gap(recurd.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(ops.abs(y_true - y_pred))


@pytest.mark.parametrize("loss", ["mse", own_loss])
@pytest.mark.parametrize(("outputs", "targets"), [((1,), ()), ((), (1,)), ((1,), (1,))])
def test_a_metric_gets_targets_shaped_like_the_predictions(loss, outputs, targets):
    model = model_of(layers.Lambda(lambda x: ops.reshape(x[:, 0], (-1, *outputs))))
    model.compile("sgd", loss, metrics=[gap, Gap()])
    assert model.evaluate(X, X[:, 1].reshape(-1, *targets), verbose=0) == [1, 1, 1]


def test_the_value_of_a_scalar_is_a_number():
    optimizer, mean = recurd.optimizers.SGD(0.5), recurd.metrics.Mean()
    for scalar, kind in [
        (ops.sum(X), np.float32),
        (ops.sum(X) > 0, np.bool_),
        (optimizer.lr, np.float32),
        (optimizer.iterations, np.int32),
        (copy.deepcopy(optimizer.lr), np.float32),
        (mean.result(), np.float32),
        (mean.total, np.float32),
    ]:
        assert type(scalar.numpy()) is type(backend.get_value(scalar)) is kind
        assert type(np.asarray(scalar)) is np.ndarray
    assert round(optimizer.lr.numpy(), 2) == 0.5
    assert Variable([1.0]).numpy().shape == (1,)


def test_a_tape_watches_a_scalar():
    x = ops.convert_to_tensor(3.0)
    with recurd.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    assert tape.gradient(y, x).numpy() == 6


def test_a_variable_equals_its_value_and_is_found_by_identity():
    four, twin, row = Variable(4), Variable(4), Variable([1.0, 2.0])
    assert [bool(each) for each in (four == 4, four != 4, four == 5, four != 5)] == [1, 0, 0, 1]
    assert np.int64(4) == four
    for other in ([1, 3], np.array([1, 3]), ops.array([1, 3])):
        assert (row == other).numpy().tolist() == [True, False]
    assert [None, "row", four, twin, row].index(row) == 4
    assert four not in [twin, row]
    assert {four: "four", twin: "twin"}[twin] == "twin"


def test_a_variable_is_compared_at_each_step_of_a_trace():
    switch = Variable(0, trainable=False)
    model = model_of(layers.Lambda(lambda x: ops.where(switch == 1, x, 0.0)))
    assert not model.predict(X, verbose=0).any()
    switch.assign(1)
    np.testing.assert_array_equal(model.predict(X, verbose=0), X)


def test_training_and_mask_need_no_defaults():
    class Doubler(layers.Layer):
        def compute_mask(self, x, mask):
            return mask

        def call(self, x, training, mask):
            x = x if mask is None else x + ops.cast(mask, "float32")[..., None]
            return 2 * x if training else x

    doubler = Doubler()
    assert doubler(X).numpy().max() == 11
    assert doubler(X, training=True).numpy().max() == doubler(X, True).numpy().max() == 22
    model = model_of(layers.Masking(), doubler)
    assert model.predict(X, verbose=0).max() == 12
    assert model(X, training=True).numpy().max() == 24


# Not an attribute, whose change would itself have the model traced again.
CALLS = itertools.count()


class Scale(layers.Layer):
    def __init__(self):
        super().__init__()
        self.factor, self._offset = 1.0, np.zeros(3)

    def call(self, x):
        next(CALLS)
        return x * self.factor + self._offset


def test_a_changed_attribute_takes_effect():
    scale = Scale()
    model = model_of(scale)
    assert model.predict(X, verbose=0).max() == 11
    scale.factor = 2.0
    assert model.predict(X, verbose=0).max() == 22
    scale._offset += 1
    assert model.predict(X, verbose=0).max() == 23


def test_a_callback_changes_the_rate_of_dropout():
    dropout = layers.Dropout(0.5)
    model = model_of(layers.Dense(3, kernel_initializer="identity"), dropout)
    model.compile(recurd.optimizers.SGD(0.0), "mse")
    stop = recurd.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(dropout, "rate", 0.0))
    first, second = model.fit(X, X, epochs=2, verbose=0, callbacks=[stop]).history["loss"]
    assert first > second == 0


def test_a_weights_new_constraint_takes_effect():
    model = model_of(layers.Dense(1, kernel_initializer=recurd.initializers.Constant(-1.0)))
    model.compile(recurd.optimizers.SGD(0.0), "mse")
    model.train_on_batch(X, X[:, :1])
    model.weights[0].constraint = recurd.constraints.NonNeg()
    model.train_on_batch(X, X[:, :1])
    assert not model.get_weights()[0].any()


def test_using_a_model_does_not_have_it_traced_again():
    scale = Scale()
    model = model_of(scale, layers.Dense(3))
    model.compile("sgd", "mae")
    counts = []
    for _ in range(3):
        scale.factor = 1.0
        model.fit(X, X, verbose=0, validation_data=(X, X))
        model(model.predict(X, verbose=0))
        counts.append(next(CALLS))
    # One for the direct call, and one for reading the count.
    assert counts[2] == counts[1] + 2


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.Bidirectional])
def test_assigned_states_are_where_the_next_batch_starts(wrap):
    layer, x = wrap(layers.LSTM(2, stateful=True)), X[None]
    model = recurd.Sequential([recurd.Input(batch_shape=x.shape), layer])
    first, count = model.predict_on_batch(x), len(model.weights)
    saved = [each.numpy() for each in layer.states]
    second = model.predict_on_batch(x)
    assert (first != second).any()
    for states, expected in [(saved, second), (None, first), (map(Variable, saved), second)]:
        layer.states = states and list(states)
        np.testing.assert_array_equal(model.predict_on_batch(x), expected)
    assert len(model.weights) == count
    with pytest.raises(InvalidArgumentError, match=f"carries {len(saved)} states"):
        layer.states = saved[:1]


def test_a_layer_that_is_not_stateful_refuses_states():
    with pytest.raises(InvalidArgumentError, match="initial_state="):
        layers.GRU(2).states = [np.ones((1, 2))]


def test_the_backends_square_root_is_zero_below_zero():
    x = Variable([-4.0, 4.0])
    with recurd.GradientTape() as tape:
        roots = backend.sqrt(x)
    assert tape.gradient(roots, x).numpy().tolist() == [0, 0.25]
    assert roots.numpy().tolist() == [0, 2]


def test_add_weight_takes_the_name_first():
    layer = layers.Layer()
    first = layer.add_weight("first", shape=(2,), initializer="ones")
    second = layer.add_weight("second", (3,), "float32", "ones", "l2", False)
    assert (first.name, first.numpy().tolist(), first.trainable) == ("first", [1, 1], True)
    assert (second.name, second.numpy().tolist(), second.trainable) == ("second", [1, 1, 1], False)
    assert isinstance(second.regularizer, recurd.regularizers.L2)


def test_minimize_takes_a_step():
    x, optimizer = Variable(8.0), recurd.optimizers.SGD(0.25)
    optimizer.minimize(lambda: x * x, [x])
    assert x.numpy() == 4
    optimizer.minimize(lambda: x * x, lambda: [x])
    with recurd.GradientTape() as tape:
        loss = x * x
    optimizer.minimize(loss, [x], tape=tape)
    assert x.numpy() == 1
    with pytest.raises(InvalidArgumentError, match="Give a function"):
        optimizer.minimize(x * x, [x])


def test_get_shape_gives_a_list():
    shape = recurd.Input((5, 3)).get_shape()
    assert (shape, shape.rank, shape[-1], shape[1:].as_list()) == ((None, 5, 3), 3, 3, [5, 3])
    assert Variable(X).get_shape().as_list() == [4, 3]


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: [[1, 2], [3]], "Pad the rows"),
        (lambda: ["a", "b"], "TextVectorization"),
        (lambda: [1j], "imaginary"),
        (lambda: {1, 2}, "a list of numbers"),
    ],
)
def test_what_is_not_an_array_gets_the_remedy_that_suits_it(make, remedy):
    with pytest.raises(InvalidArgumentError) as caught:
        recurd.utils.to_categorical(make())
    assert remedy in caught.value.remedy


def test_a_frozen_discriminator_says_how_to_train_a_gan():
    generator, discriminator = model_of(layers.Dense(3)), model_of(layers.Dense(1))
    discriminator.compile("sgd", "mse")
    discriminator.trainable = False
    combined, y = recurd.Sequential([generator, discriminator]), X[:, :1]
    combined.compile("sgd", "mse")
    with pytest.raises(InvalidArgumentError, match="Set it to True before training"):
        discriminator.train_on_batch(X, y)
    for model in (discriminator, combined) * 2:
        discriminator.trainable = model is discriminator
        before = [each.get_weights()[0] for each in (generator, discriminator)]
        model.train_on_batch(X / 12, y)
        after = [each.get_weights()[0] for each in (generator, discriminator)]
        moved = [(old != new).any() for old, new in zip(before, after, strict=True)]
        assert moved == [model is combined, model is discriminator]
