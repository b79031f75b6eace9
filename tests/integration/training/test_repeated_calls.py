"""A call that is made again and again skips most of its Python, and gives what it gave before."""

import gc
import weakref

import numpy as np
import pytest

import recurd
from keras_recurd.src.trainer import single_batches
from recurd import layers, ops
from recurd._tracer.graph import Graph
from recurd._tracer.replay import RecordedUpdates, Recording, Recordings
from recurd.errors import InvalidArgumentError
from tape_cases import normal

ROUNDS = 6


def counting(patch, owner, name):
    calls, original = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *a, **k: calls.append(name) or original(*a, **k))
    return calls


def as_with_no_shortcut(program):
    """Runs it both ways, and returns how often it took a shortcut."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Recordings, "get", lambda *_: None)
        patch.setattr(single_batches.Batch, "learn", lambda *_: None)
        recurd.utils.set_random_seed(1)
        expected = list(program())
    with pytest.MonkeyPatch.context() as patch:
        taken = [counting(patch, Recording, name) for name in ("run", "replay")]
        taken.append(counting(patch, RecordedUpdates, "of"))
        taken.append(counting(patch, single_batches._Shortcut, "inputs"))
        recurd.utils.set_random_seed(1)
        np.testing.assert_equal(list(program()), expected)
    return sum(map(len, taken))


def language_model(**options):
    stack = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.GRU(3, return_sequences=True, **options),
    ]
    model = recurd.Sequential([recurd.Input((2,), 1), *stack, layers.Dropout(0.5), layers.Dense(9)])
    loss = recurd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"])
    return model


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_sampling_keeps_states_masks_and_random_numbers(dtype, connection):
    def program():
        model = language_model(stateful=True)
        for index in range(2 * ROUNDS):
            outputs = model(np.array([[1 + index % 8, index % 2]], dtype), training=True)
            yield outputs.numpy(), outputs._keras_mask.numpy()
            if index == ROUNDS:
                model.reset_states()

    assert as_with_no_shortcut(program) == 2 * ROUNDS - 2


def test_a_repeated_call_builds_no_graph(connection, monkeypatch):
    model, x = language_model(), np.array([[1, 2]])
    # Its step has read the weights, and waits to be run.
    with recurd.GradientTape():
        unread = model(x)
    for _ in range(3):
        model(x)
    built = counting(monkeypatch, Graph, "__init__")
    assert model(x).shape == (1, 2, 9)
    assert not built
    np.testing.assert_array_equal(unread, model(x))


def test_a_call_follows_settings_weights_and_arguments(connection):
    def program():
        dense, x = layers.Dense(2), normal(3, 2)
        model = recurd.Sequential([recurd.Input((2,)), dense, layers.Dropout(0.5)])
        changes = [
            lambda: setattr(dense, "activation", recurd.activations.tanh),
            lambda: setattr(model.layers[1], "rate", 0.1),
            lambda: dense.kernel.assign(normal(2, 2)),
            lambda: model.add(layers.Dense(1)),
            lambda: setattr(dense, "activity_regularizer", recurd.regularizers.L2()),
        ]
        for change in changes:
            change()
            for _ in range(3 * ROUNDS):
                yield model(x).numpy(), model(x, training=True).numpy()
                yield [float(each) for each in model.losses]

    assert as_with_no_shortcut(program) > 4 * ROUNDS


def test_a_layer_with_a_copy_of_anothers_attributes_has_its_own_settings(connection):
    first, x = layers.ReLU(), np.full((1, 1), 3.0)
    for _ in range(ROUNDS):
        first(x)
    second = layers.ReLU()
    vars(second).update(vars(first), max_value=1.0)
    assert (first(x).numpy(), second(x).numpy()) == (3, 1)


def test_a_call_follows_keras_own_epsilon(connection):
    model = recurd.Sequential([recurd.Input((1,)), layers.Normalization(mean=0.0, variance=0.0)])
    x, usual = np.ones((1, 1), "float32"), recurd.config.epsilon()
    try:
        for epsilon in (0.5, 0.25):
            recurd.config.set_epsilon(epsilon)
            for _ in range(ROUNDS):
                assert model(x).numpy() == model.predict_on_batch(x) == 1 / epsilon
    finally:
        recurd.config.set_epsilon(usual)


def test_the_users_code_runs_at_every_call_and_its_layers_are_replayed(connection):
    class Decoder(recurd.Model):
        def __init__(self):
            super().__init__()
            self.gru, self.calls = layers.GRU(3, return_state=True), 0
            self.attention = layers.MultiHeadAttention(1, 2, dropout=0.5)

        def call(self, x, state=None):
            self.calls += 1
            return self.gru(self.attention(x, x) * self.calls, initial_state=state)

    def program():
        model, state = Decoder(), None
        for index in range(ROUNDS):
            outputs, state = model(normal(1, 2, 2), state, training=bool(index < ROUNDS - 1))
            yield outputs.numpy(), model.calls

    assert as_with_no_shortcut(program) >= 4


def test_a_cell_that_is_stepped_by_hand_keeps_its_mask_for_one_call(connection):
    class Stepper(layers.Layer):
        def __init__(self):
            super().__init__()
            self.cell = layers.GRUCell(3, dropout=0.5)

        def call(self, x):
            states = [ops.zeros((2, 3))]
            for _ in range(ROUNDS):
                outputs, states = self.cell(x, states, training=True)
            return outputs

    def program():
        layer = Stepper()
        for _ in range(ROUNDS):
            with recurd.GradientTape() as tape:
                outputs = layer(normal(2, 4))
            yield [each.numpy() for each in tape.gradient(outputs, layer.trainable_weights)]
            yield layer(normal(2, 4)).numpy()

    as_with_no_shortcut(program)


def test_values_that_are_not_finite_pass_through_a_repeated_call(connection):
    def program():
        layer = layers.Dense(1, kernel_initializer="ones")
        for value in [1, 1, 1, 1, np.nan, np.inf, 1]:
            yield layer(np.float32([[value], [2]])).numpy()

    assert as_with_no_shortcut(program) == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: recurd.optimizers.AdamW(0.1, global_clipnorm=0.1),
        lambda: recurd.optimizers.Nadam(recurd.optimizers.schedules.CosineDecay(0.1, 9)),
        lambda: recurd.optimizers.SGD(0.1, momentum=0.5),
    ],
    ids=["fused", "traced", "with momentum"],
)
def test_an_optimizers_updates_follow_its_settings_and_weights(make, connection):
    def program():
        optimizer, (a, b) = make(), (recurd.Variable(normal(2, 2, seed=i)) for i in (1, 2))
        optimizer.build([a, b])
        changes = [
            lambda: None,
            lambda: setattr(optimizer, "weight_decay", 0.5),
            lambda: setattr(a, "constraint", recurd.constraints.NonNeg()),
            lambda: optimizer.iterations.assign(1),
            lambda: setattr(b, "overwrite_with_gradient", True),
        ]
        for change in changes:
            change()
            for weights in [[a, b], [b, a], [b]] * 4:
                with recurd.GradientTape() as tape:
                    loss = ops.sum(ops.square(ops.matmul(a, b) - 1))
                optimizer.apply(tape.gradient(loss, weights), weights)
                yield loss.numpy()
        yield [each.numpy() for each in (a, b, *optimizer.variables)]

    assert as_with_no_shortcut(program) > 4 * ROUNDS


def test_the_users_learning_rate_is_asked_for_at_every_step(connection):
    rates, weight = [], recurd.Variable([0.0])
    optimizer = recurd.optimizers.SGD(lambda: float(len(rates)))
    for _ in range(ROUNDS):
        rates.append(None)
        optimizer.apply([ops.ones(1)], [weight])
    assert weight.numpy() == -sum(range(ROUNDS + 1))


def test_a_model_that_was_called_often_can_be_dropped(connection):
    model = language_model()
    for _ in range(ROUNDS):
        model(np.array([[1, 2]]))
        model.predict_on_batch(np.array([[1, 2]]))
    workspace = weakref.ref(model.weights[0].storage.placement.workspace)
    del model
    gc.collect()
    assert workspace() is None


def test_single_batches_give_what_they_gave_before(connection):
    def program():
        model = language_model(stateful=True)
        for index in range(2 * ROUNDS):
            x = np.array([[1 + index % 8, index % 3]])
            yield model.train_on_batch(x, x, np.full(1, index + 1.0), return_dict=index % 2)
            yield model.test_on_batch(x, x), model.predict_on_batch(x), model.predict(x, verbose=0)
            if index == ROUNDS:
                model.layers[0].trainable = False
        yield model.get_weights(), model.get_metrics_result()

    assert as_with_no_shortcut(program) > 5 * ROUNDS


def test_single_batches_of_several_arrays_keep_their_nesting(connection):
    def program():
        inputs = {name: recurd.Input((2,), name=name) for name in "ab"}
        difference = layers.Dense(1)(inputs["a"] - inputs["b"])
        model = recurd.Model(inputs, {"y": difference, "sign": difference > 0})
        for index in range(ROUNDS):
            names = "ab" if index % 2 else "ba"
            found = model.predict_on_batch({name: normal(3, 2, seed=ord(name)) for name in names})
            yield found, found["sign"].dtype

    assert as_with_no_shortcut(program) > 0


@pytest.mark.parametrize(("bad", "dtype"), [(9, "int32"), (2**32 + 1, "int64"), (1.5, "float32")])
def test_a_bad_value_is_named_however_many_batches_came_before(bad, dtype, connection):
    model, good = language_model(), np.array([[1, 2]], dtype)
    for call in (model.predict_on_batch, lambda x: model.train_on_batch(x, good)):
        for _ in range(3):
            call(good)
        with pytest.raises(InvalidArgumentError, match=r"x\[0, 1\] is .* has 9 rows"):
            call(np.array([[1, bad]], dtype))


def test_a_batch_in_a_callback_leaves_the_epochs_scores_alone(connection):
    def program():
        model, x = language_model(), np.array([[1, 2], [3, 4], [5, 6]])
        for _ in range(3):
            model.test_on_batch(x[:1], x[:1])
        look = recurd.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_: model.test_on_batch(x[:1], x[:1])
        )
        yield model.fit(x, x, 1, 2, verbose=0, callbacks=[look]).history

    assert as_with_no_shortcut(program) > 0
