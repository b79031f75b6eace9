"""Padding does not silently get into a result through a layer of the user's own."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops

pytestmark = [
    pytest.mark.usefixtures("connection"),
    pytest.mark.filterwarnings("ignore:.*treats each step alone"),
]

X = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
PADDED = np.pad(X, [(0, 0), (0, 2), (0, 0)])


class Own(layers.Layer):
    def __init__(self, function):
        super().__init__(name="own")
        self.function = function

    def call(self, x):
        return self.function(x)


class ReadsMask(Own):
    def call(self, x, mask=None):
        return self.function(x)


def model_of(*stack):
    model = recurd.Sequential([recurd.Input((None, 2)), layers.Masking(), *stack])
    model.compile("sgd", "mse")
    return model


def running_sum(x):
    return ops.cumsum(x, axis=1) + 1


def assert_ignores_padding(model):
    found, expected = (model.predict(each, verbose=0) for each in (PADDED, X))
    np.testing.assert_allclose(found, expected, atol=1e-6)


EACH_STEP = {
    "arithmetic": lambda x: ops.tanh(2 * x + 1),
    "product": lambda x: x @ np.ones((2, 3)) + 1,
    "features": lambda x: ops.concatenate([x[..., :1], x - ops.mean(x, -1, keepdims=True) + 1], -1),
}
ACROSS_STEPS = {
    "sum": running_sum,
    "mean": lambda x: x - ops.mean(x, 1, keepdims=True),
    "reversal": lambda x: x[:, ::-1],
}
USERS = {
    "recurrent": lambda: layers.GRU(3, name="user"),
    "bidirectional": lambda: layers.Bidirectional(layers.GRU(3), name="user"),
    "pooling": lambda: layers.GlobalAveragePooling1D(name="user"),
}


@pytest.mark.parametrize("wrap", [Own, ReadsMask, layers.Lambda])
@pytest.mark.parametrize("kind", EACH_STEP)
def test_a_mask_is_carried_through_code_that_treats_each_step_alone(kind, wrap):
    assert_ignores_padding(model_of(wrap(EACH_STEP[kind]), layers.GRU(3)))


@pytest.mark.parametrize("kind", ACROSS_STEPS)
@pytest.mark.parametrize("user", USERS)
def test_a_lost_mask_is_an_error_where_it_would_have_been_used(kind, user):
    model = model_of(Own(ACROSS_STEPS[kind]), layers.Dense(2), layers.Dropout(0.1), USERS[user]())
    with pytest.raises(recurd.InvalidArgumentError, match="own drops its input's mask, so user"):
        model.predict(PADDED, verbose=0)


def test_attention_and_a_nested_model_refuse_it_too():
    start = recurd.Input((None, 2))
    steps = recurd.Sequential([layers.Masking(), ReadsMask(running_sum)])(start)
    model = recurd.Model(start, layers.MultiHeadAttention(1, 2, name="user")(steps, steps))
    with pytest.raises(recurd.InvalidArgumentError, match="own drops its input's mask, so user"):
        model.predict(PADDED, verbose=0)


def test_the_loss_refuses_it_unless_each_step_has_a_weight():
    model = model_of(Own(running_sum), layers.Dense(2))
    before = model.get_weights()
    with pytest.raises(recurd.InvalidArgumentError, match=r"own drops .* the loss"):
        model.fit(PADDED, PADDED, verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], before[0])
    weighted = model.evaluate(PADDED, PADDED, sample_weight=PADDED.any(-1) * 5 / 3, verbose=0)
    assert weighted == pytest.approx(np.mean((model.predict(X, verbose=0) - X) ** 2))


@pytest.mark.parametrize("wrap", [Own, layers.Lambda])
def test_both_remedies_work_on_a_model_that_is_already_built(wrap):
    layer = wrap(running_sum)
    model = model_of(layer, layers.GlobalAveragePooling1D())
    with pytest.raises(recurd.InvalidArgumentError, match="supports_masking"):
        model.predict(PADDED, verbose=0)
    layer.supports_masking = True
    assert_ignores_padding(model)
    layer.supports_masking, layer.compute_mask = False, lambda inputs, mask: None
    expected = (PADDED.cumsum(1) + 1).mean(1)
    np.testing.assert_allclose(model.predict(PADDED, verbose=0), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*does not support masks")
def test_a_layer_that_leaves_no_steps_needs_no_mask_after_it():
    first = Own(lambda x: x[:, 0])
    assert_ignores_padding(model_of(first, layers.RepeatVector(2), layers.GRU(3)))
