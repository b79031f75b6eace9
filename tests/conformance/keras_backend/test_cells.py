"""A cell of the user's own runs as a `scan`, whatever the length."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras.src import backend
from numpy.testing import assert_allclose, assert_array_equal

import recurd
from traced_steps import assert_all_close, gradients_of, operations, run, traced

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
MASK = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0]], bool)


@keras.saving.register_keras_serializable("loops")
class Leaky(layers.Layer):
    state_size = 2

    def __init__(self, keep=0.5, **options):
        super().__init__(**options)
        self.keep, self.calls = keep, 0

    def build(self, shape):
        self.kernel = self.add_weight((2, 2), keras.initializers.Constant([[1, 0.5], [-0.5, 1]]))

    def call(self, x, states):
        self.calls += 1
        h = self.keep * states[0] + ops.tanh(x @ self.kernel)
        return h, [h]


def model_of(cell, steps=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((steps, 2)), layers.RNN(cell)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


def test_ten_thousand_steps_are_traced_like_ten_and_train():
    calls = []
    for steps in (10, 10_000):
        cell = Leaky()
        model, x = model_of(cell, steps), np.resize(X, (2, steps, 2))
        losses = [model.train_on_batch(x, np.zeros((2, 2))) for _ in range(2)]
        assert losses[1] < losses[0]
        calls.append(cell.calls)
    assert calls[0] == calls[1] < 10


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("return_all_outputs", [False, True])
def test_nested_values_constants_and_a_mask(time_major, return_all_outputs):
    def step(now, states):
        held, scale = states
        total = held["total"] + scale * now["a"] * now["b"]
        return (total, ops.sum(total, -1)), [{"total": total}]

    def turn(x):
        return ops.swapaxes(x, 0, 1) if time_major else x

    def function(x, mask):
        last, steps, [state] = backend.rnn.rnn(
            step,
            {"a": turn(x), "b": turn(x + 1)},
            [{"total": ops.zeros_like(x[:, 0])}],
            mask=turn(mask),
            constants=[ops.array(2.0)],
            time_major=time_major,
            return_all_outputs=return_all_outputs,
        )
        return [*last, *map(turn, steps), state["total"]]

    totals = np.cumsum(2 * X * (X + 1) * MASK[..., None], 1)
    kept, last = totals if return_all_outputs else totals[:, -1:], totals[:, -1]
    graph = traced(function, X, MASK, free_axes=2)
    assert_all_close(graph.run([X, MASK]), [last, last.sum(-1), kept, kept.sum(-1), last])


def test_a_stateful_cell_goes_on_from_its_state():
    layer = layers.RNN(Leaky(), stateful=True)
    layer(X[:, :2])
    assert_allclose(layer(X[:, 2:]), layers.RNN(Leaky())(X), 1e-5)


@pytest.mark.parametrize("options", [{}, {"go_backwards": True, "return_sequences": True}])
def test_a_stateful_cell_trains_with_a_mask_as_the_built_in_one_does(options):
    class Own(layers.GRUCell):
        def call(self, x, states):
            return super().call(x, states)

    found = []
    for kind in (Own, layers.GRUCell):
        keras.utils.set_random_seed(0)
        layer = layers.RNN(kind(2), stateful=True, **options)
        model = keras.Sequential([keras.Input(batch_shape=X.shape), layers.Masking(), layer])
        model.compile(keras.optimizers.SGD(0.5), "mse")
        x, y = X * MASK[..., None], np.ones(model.output_shape)
        losses = [model.train_on_batch(x, y) for _ in range(3)]
        found.append([losses, *model.get_weights(), layer.states[0].numpy()])
    assert_all_close(*found)


def test_a_cells_losses_are_summed_over_the_valid_steps():
    class Costly(Leaky):
        def call(self, x, states):
            h, states = super().call(x, states)
            self.add_loss(ops.mean(ops.abs(h)))
            return h, states

    layer = layers.RNN(Costly(activity_regularizer=keras.regularizers.L2(1)), True)

    def function(x, mask):
        return [layer(x, mask=mask), sum(layer.losses)]

    graph = traced(function, X, MASK, free_axes=2)
    steps, loss = graph.run([X, MASK])
    # The regularizer sees each h twice, as the cell's output and as its state.
    assert_allclose(loss, 2 * (steps[MASK] ** 2).sum() / 3 + np.abs(steps[MASK]).sum() / 6, 1e-5)


def test_what_a_masked_step_holds_reaches_no_gradient():
    class Normalizing(Leaky):
        def call(self, x, states):
            return super().call(x / ops.norm(x @ self.kernel, axis=-1, keepdims=True), states)

    layer = layers.RNN(Normalizing())

    def function(x, mask):
        return gradients_of(ops.sum(layer(x, mask=mask)), layer.weights)

    found = [
        run(function, np.where(MASK[:2, :, None], X[:2], each), MASK[:2]) for each in (0, 1e30)
    ]
    assert np.isfinite(found).all()
    assert_array_equal(*found)


def test_an_inner_cell_keeps_its_dropout_mask_for_a_whole_sequence():
    class Wrapper(layers.Layer):
        state_size = 40

        def build(self, shape):
            self.inner = layers.SimpleRNNCell(40, dropout=0.5)
            self.inner.build(shape)

        def call(self, x, states):
            return x * self.inner.get_dropout_mask(x), states

    layer, x = layers.RNN(Wrapper(), True), np.ones((1, 3, 40), "float32")
    graph = traced(lambda x: [layer(x)], x)
    [first], [second] = graph.run([x]), graph.run([x])
    assert operations(graph)["scan"] == 1
    assert (first == first[:, :1]).all() and (first != second).any()


@pytest.mark.parametrize("options", [{}, {"go_backwards": True, "zero_output_for_mask": True}])
def test_stacked_built_in_cells_are_fused(options):
    cells = [layers.LSTMCell(3), layers.GRUCell(2), layers.SimpleRNNCell(4)]
    layer = layers.RNN(cells, True, True, **options)

    def function(x, mask):
        outputs = keras.tree.flatten(layer(x, mask=mask))
        return [*outputs, *gradients_of(sum(ops.sum(ops.sin(y)) for y in outputs), layer.weights)]

    fused = traced(function, X, MASK)
    layer.cell.call = lambda *args, **kwargs: layers.StackedRNNCells.call(layer.cell, *args)
    looped = traced(function, X, MASK)
    assert [operations(each)["scan"] for each in (fused, looped)] == [0, 1]
    assert_all_close(fused.run([X, MASK]), looped.run([X, MASK]))


class Decoder(keras.Model):
    def __init__(self, form, steps):
        super().__init__()
        self.form, self.steps = form, steps
        self.cell, self.head = layers.GRUCell(3), layers.Dense(2)

    def advance(self, carry, _=None):
        output, [h] = self.cell(carry[0], [carry[1]])
        y = self.head(output)
        return (y, h), y

    def call(self, x):
        batch = ops.shape(x)[0]
        first = x, ops.zeros((batch, 3))
        if self.form == "scan":
            return ops.transpose(ops.scan(self.advance, first, length=self.steps)[1], (1, 0, 2))

        def body(i, state):
            carry, y = self.advance(state[0])
            return carry, ops.slice_update(state[1], (0, i, 0), y[:, None])

        return ops.fori_loop(0, self.steps, body, (first, ops.zeros((batch, self.steps, 2))))[1]


def test_a_decoder_trains_over_720_steps():
    losses = []
    for form in ("scan", "fori_loop"):
        keras.utils.set_random_seed(0)
        model = Decoder(form, 720)
        model.compile(keras.optimizers.SGD(0.05), "mse")
        losses.append([model.train_on_batch(X[:, 0], np.ones((3, 720, 2))) for _ in range(3)])
    assert_allclose(*losses, 1e-4)
    assert losses[0][2] < losses[0][1] < losses[0][0]


def test_a_job_with_a_scan_is_known_by_its_body():
    data, options = (X, X[:, 0]), {"epochs": 2, "shuffle": False, "verbose": 0}
    job = model_of(Leaky()).submit(*data, name="loop", **options)
    try:
        history, fitted = job.wait(verbose=0).history, model_of(Leaky())
        assert_allclose(history["loss"], fitted.fit(*data, **options).history["loss"], 1e-6)
        assert_array_equal(recurd.job("loop").model().get_weights(), fitted.get_weights())
        again = model_of(Leaky()).submit(*data, name="loop", **options)
        assert again.submitted_at == job.submitted_at
        with pytest.raises(recurd.InvalidArgumentError, match="model, loss or optimizer"):
            model_of(Leaky(0.25)).submit(*data, name="loop", **options)
    finally:
        job.delete()
