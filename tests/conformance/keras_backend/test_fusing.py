"""Layers and optimizers reach the fused operations, and give what Keras's own code does."""

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers
from keras.src.metrics import metrics_utils

from recurd._ops._recurrence import ACTIVATIONS
from recurd._tracer.graph import Graph
from recurd.errors import InvalidArgumentError, NonFiniteError
from traced_steps import assert_all_close, gradients_of, operations, run, traced

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]], bool)
STATE = RANDOM.normal(size=(3, 3)).astype("float32")
KINDS = {"lstm": layers.LSTM, "gru": layers.GRU, "simple_rnn": layers.SimpleRNN}


def stepped(layer):
    """A cell with a `call` of its own cannot be fused."""
    cell = layer.cell
    cell.call = lambda *args, **kwargs: type(cell).call(cell, *args, **kwargs)


def with_gradients(outputs, weights):
    outputs = keras.tree.flatten(outputs)
    loss = sum(ops.sum(ops.sin(each + 1)) for each in outputs)
    return [*outputs, *gradients_of(loss, weights)]


def assert_fused_as_stepped(layer, operation, is_masked=False, has_state=False):
    def step(x, mask, state):
        states = [state * (1 + n) for n in range(len(layer.state_size))] if has_state else None
        outputs = layer(x, initial_state=states, mask=mask if is_masked else None)
        return with_gradients(outputs, layer.trainable_weights)

    arrays = (X, MASK, STATE)
    layer.build(X.shape)
    fused = traced(step, *arrays)
    stepped(layer)
    unrolled = traced(step, *arrays)
    assert (operations(fused)[operation], operations(unrolled)[operation]) == (1, 0)
    results = []
    for graph in (fused, unrolled):
        layer.reset_state()
        results.append(graph.run(arrays) + graph.run(arrays))
    assert_all_close(*results)


@pytest.mark.parametrize("operation", KINDS)
@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({}, {}),
        ({"use_bias": False, "unroll": True}, {"is_masked": True, "has_state": True}),
        ({"stateful": True, "return_state": True}, {"is_masked": True}),
        ({"go_backwards": True, "return_sequences": True}, {"is_masked": True}),
        ({"zero_output_for_mask": True, "return_sequences": True}, {"is_masked": True}),
        ({"zero_output_for_mask": True, "return_state": True}, {"is_masked": True}),
        ({"dropout": 0.5, "recurrent_dropout": 0.5}, {"has_state": True}),
    ],
)
def test_a_recurrent_layer_is_one_operation(operation, options, given):
    assert_fused_as_stepped(KINDS[operation](3, **options), operation, **given)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_built_in_activation_is_keras_s(name):
    assert_fused_as_stepped(
        layers.SimpleRNN(3, name, recurrent_initializer="uniform"), "simple_rnn"
    )


def test_other_forms_of_the_gates_are_fused():
    cell = layers.GRUCell(3, "relu", "hard_sigmoid", reset_after=False)
    assert_fused_as_stepped(layers.RNN(cell), "gru")


@pytest.mark.parametrize("operation", KINDS)
@pytest.mark.parametrize("role", ["dropout", "recurrent_dropout"])
def test_dropout_is_fused_and_differs_at_each_step(operation, role):
    layer = KINDS[operation](8, **{role: 0.5})
    layer.build(X.shape)
    training = traced(lambda x: [layer(x, training=True)], X)
    assert operations(training)[operation] == 1 and not operations(training)["dropout"]
    assert not np.allclose(training.run([X]), training.run([X]))
    assert traced(lambda x: [layer(x)], X).is_repeatable


def test_recurrent_dropout_has_one_mask_for_all_the_steps():
    layer = layers.SimpleRNN(1, "linear", False, "ones", "ones", recurrent_dropout=0.5)
    [totals] = run(lambda x: [layer(x, training=True)], np.ones((64, 3, 1), "float32"))
    assert set(totals.ravel()) == {1, 1 + 2 + 4}


@pytest.mark.parametrize("operation", KINDS)
def test_both_directions_are_fused_for_any_length(operation):
    layer = layers.Bidirectional(KINDS[operation](3, return_sequences=True))
    layer.build(X.shape)

    def step(x):
        return with_gradients(layer(x), layer.trainable_weights)

    fused = traced(step, X, free_axes=2)
    stepped(layer.forward_layer)
    stepped(layer.backward_layer)
    assert operations(fused)[operation] == 2 and not operations(fused)["slice"]
    assert_all_close(fused.run([X]), run(step, X))


def test_what_a_subclass_overrides_takes_effect():
    class Still(layers.LSTMCell):
        def call(self, inputs, states, training=False):
            return states[0], states

    class Started(layers.SimpleRNN):
        def get_initial_state(self, batch_size):
            return [ops.ones((batch_size, 1))]

    np.testing.assert_array_equal(layers.RNN(Still(3))(X), np.zeros((3, 3)))
    started = Started(1, "linear", kernel_initializer="zeros", recurrent_initializer="ones")
    graph = traced(lambda x: [started(x)], X)
    assert operations(graph)["simple_rnn"] == 1
    np.testing.assert_array_equal(graph.run([X])[0], np.ones((3, 1)))


def test_a_wrong_state_or_mask_is_named():
    with pytest.raises(InvalidArgumentError, match=r"An LSTM's state is \[h, c\]"):
        layers.LSTM(3)(X, initial_state=[STATE])
    with pytest.raises(InvalidArgumentError, match=r"mask of shape \(3, 2\)"):
        layers.GRU(3)(X, mask=MASK[:, :2])


@pytest.mark.parametrize(
    ("operation", "make", "x"),
    [
        ("dense", lambda: layers.Dense(3, "tanh", bias_initializer="ones"), X),
        ("conv", lambda: layers.Conv1D(3, 2, 2, "causal", bias_initializer="ones"), X),
        ("embedding", lambda: layers.Embedding(5, 2), np.array([[1, 4], [0, 4]], "int32")),
        ("dense", lambda: layers.TimeDistributed(layers.Dense(3)), X),
        ("gru", lambda: layers.TimeDistributed(layers.GRU(3)), X.reshape(3, 2, 2, 2)),
    ],
)
def test_other_layers_are_one_operation(operation, make, x):
    layer = make()
    layer.build(x.shape)
    keras_call = type(layer).call
    while hasattr(keras_call, "__wrapped__"):
        keras_call = keras_call.__wrapped__
    forward = operations(traced(lambda x: [layer(x)], x, free_axes=2))
    assert forward[operation] == 1 and not forward["add"]
    assert_all_close(
        run(lambda x: with_gradients(layer(x), layer.trainable_weights), x, free_axes=2),
        run(lambda x: with_gradients(keras_call(layer, x), layer.trainable_weights), x),
    )


def test_a_distributed_layer_of_the_user_s_gets_each_step_s_mask():
    class Gated(layers.Layer):
        def call(self, x, mask=None):
            return x * mask[:, None]

        def compute_output_shape(self, shape):
            return shape

    gated = layers.TimeDistributed(Gated())(X, mask=MASK)
    np.testing.assert_array_equal(gated, X * MASK[..., None])


def test_the_mean_squared_error_is_one_operation():
    graph = traced(lambda a, b: [keras.losses.MeanSquaredError()(a, b)], X, 3 * X)
    assert operations(graph)["mse"] == 1
    assert_all_close(graph.run([X, 3 * X]), [4 * np.mean(X**2)])


@pytest.mark.parametrize("is_weighted", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.metrics.Precision([0.2, 0.7]),
        lambda: keras.metrics.Recall(top_k=2, class_id=1),
        keras.metrics.TrueNegatives,
        lambda: keras.metrics.AUC(9, label_weights=[1, 2, 3]),
        lambda: keras.metrics.AUC(9, multi_label=True, from_logits=True),
    ],
)
def test_threshold_metrics_count_as_keras_s_for_any_batch(make, is_weighted, monkeypatch):
    def step(y_true, y_pred, weights):
        metric.update_state(y_true, y_pred, weights if is_weighted else None)
        return [each.value for each in metric.variables]

    arrays, metric = (MASK[:, :3], STATE + 0.5, np.array([1, 2, 0.5], "float32")), make()
    fused = traced(step, *arrays, free_axes=1)
    assert operations(fused)["sum_above"] or metric.multi_label
    name, metric = "update_confusion_matrix_variables", make()
    monkeypatch.setattr(metrics_utils, name, getattr(metrics_utils, name).__wrapped__)
    assert_all_close(fused.run(arrays), run(step, *arrays))


def training_step(optimizer, weights, times=1):
    """It gives the weights as the rest of the step sees them."""

    def step(x):
        for _ in range(times):
            optimizer.apply([x * ops.cos(each) for each in weights], weights)
        return [each.value for each in weights]

    optimizer.build(weights)
    return traced(step, STATE)


def new_weights():
    return [keras.Variable(STATE * n, name=f"w{n}") for n in (1, 2)]


SCHEDULE = optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)


@pytest.mark.parametrize(
    ("operation", "kind", "options"),
    [
        ("adam", optimizers.Adam, {}),
        ("adam", optimizers.Adam, {"amsgrad": True, "beta_2": 0.5, "learning_rate": SCHEDULE}),
        ("adam", optimizers.AdamW, {"weight_decay": 0.5, "use_ema": True, "clipnorm": 1.0}),
        ("rmsprop", optimizers.RMSprop, {}),
        ("rmsprop", optimizers.RMSprop, {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
        ("sgd", optimizers.SGD, {"loss_scale_factor": 4.0}),
        ("sgd", optimizers.SGD, {"momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
    ],
)
def test_an_optimizer_is_one_update_for_each_weight(operation, kind, options):
    class Unfused(kind):
        def update_step(self, *args):
            super().update_step(*args)

    results = []
    for each, count in ((kind, 2), (Unfused, 0)):
        optimizer, weights = each(**{"learning_rate": 0.1} | options), new_weights()
        optimizer.exclude_from_weight_decay(var_names=["w2"])
        graph = training_step(optimizer, weights)
        assert operations(graph)[operation] == count and not operations(graph)["assign"]
        seen = [graph.run([STATE * n]) for n in (3, 1, -2)][-1]
        assert_all_close(seen, [weight.numpy() for weight in weights])
        results.append([variable.numpy() for variable in weights + optimizer.variables])
    assert_all_close(*results)


@pytest.mark.parametrize(
    ("kind", "options", "constraint", "steps_traced"),
    [
        (optimizers.AdamW, {"weight_decay": 0.5, "clipnorm": 1.0}, None, 0),
        (optimizers.RMSprop, {"centered": True, "learning_rate": SCHEDULE}, None, 0),
        (optimizers.SGD, {"momentum": 0.5, "weight_decay": 0.1}, None, 0),
        (optimizers.Adam, {"use_ema": True}, None, 4),
        (optimizers.Adam, {}, keras.constraints.NonNeg(), 4),
    ],
)
def test_a_plain_loop_traces_keras_s_update_only_if_it_is_read(
    kind, options, constraint, steps_traced, monkeypatch
):
    class Unfused(kind):
        def update_step(self, *args):
            super().update_step(*args)

    calls, update_step, results = [], kind.update_step, []
    owner = optimizers.Adam if kind is optimizers.AdamW else kind
    monkeypatch.setattr(
        owner, "update_step", lambda *args: calls.append(type(args[0])) or update_step(*args)
    )
    for each in (kind, Unfused):
        optimizer, weights = each(**{"learning_rate": 0.1} | options), new_weights()
        weights[0].constraint = constraint
        for n in (3, -1):
            optimizer.apply([n * ops.cos(weight) for weight in weights], weights)
        results.append([variable.numpy() for variable in weights + optimizer.variables])
    assert_all_close(*results)
    assert calls.count(kind) == steps_traced


def test_an_optimizer_sees_what_one_inside_it_did():
    class Halving(optimizers.Optimizer):
        def update_step(self, gradient, variable, learning_rate):
            inner.apply([gradient], [variable])
            variable.assign(variable / 2)

    inner, weight = optimizers.SGD(1.0), keras.Variable(STATE)
    Halving(1.0).apply([ops.ones_like(weight)], [weight])
    assert_all_close([weight.numpy()], [(STATE - 1) / 2])


def test_a_weight_that_is_listed_twice_gets_both_gradients():
    weight = keras.Variable(STATE)
    optimizers.SGD(1.0).apply([ops.ones_like(weight), ops.cos(weight)], [weight, weight])
    assert_all_close([weight.numpy()], [STATE - 1 - np.cos(STATE)])


def test_a_second_update_or_a_constraint_in_a_step_is_not_lost():
    twice, once = new_weights(), new_weights()
    training_step(optimizers.Adam(0.1), twice, times=2).run([STATE])
    graph = training_step(optimizers.Adam(0.1), once)
    graph.run([STATE])
    graph.run([STATE])
    assert_all_close(twice, once)

    weights = new_weights()
    weights[0].constraint = keras.constraints.NonNeg()
    graph = training_step(optimizers.SGD(1.0), weights)
    graph.run([STATE])
    assert operations(graph)["sgd"] == 1
    assert_all_close(weights[:1], [np.maximum(STATE - STATE * np.cos(STATE), 0)])


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        *(optimizers.Adam, optimizers.Nadam, optimizers.Adagrad, optimizers.Lamb),
        lambda: optimizers.SGD(gradient_accumulation_steps=2),
    ],
)
def test_a_step_that_is_not_finite_changes_nothing(make, is_traced):
    optimizer, weights = make(), new_weights()
    optimizer.build(weights)
    variables = weights + optimizer.variables[1:]
    before = [each.numpy() for each in variables]

    def step(x):
        optimizer.apply([x, x / 0.0], weights)
        return [ops.sum(x)]

    with pytest.raises(NonFiniteError):
        run(step, STATE) if is_traced else step(ops.array(STATE))
    assert_all_close([each.numpy() for each in variables], before, tolerance=0)


def test_the_step_of_fit_holds_the_fused_operations(monkeypatch):
    counts, place = [], Graph.place
    monkeypatch.setattr(
        Graph, "place", lambda graph: counts.append(operations(graph)) or place(graph)
    )
    recurrent = layers.LSTM(3, dropout=0.1, recurrent_dropout=0.1)
    stack = [layers.Embedding(5, 2, mask_zero=True), recurrent, layers.Dropout(0.1)]
    model = keras.Sequential([*stack, layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(MASK * 3, np.array([0, 1, 3]), verbose=0)
    step = next(each for each in counts if each["gradient"])
    names = ("embedding", "lstm", "dropout", "dense", "sparse_softmax_crossentropy")
    assert [step[name] for name in names] == [1] * 5 and step["adam"] == 6
    assert (step["mean"], step["prod"], step["broadcast"]) == (1, 0, 0)
