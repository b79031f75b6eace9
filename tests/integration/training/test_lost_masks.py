"""Padding does not silently get into a result through the user's own code."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops

pytestmark = pytest.mark.usefixtures("connection")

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
    """As a product with a matrix, whose effect on padding cannot be told."""
    return ops.tri(ops.shape(x)[1]) @ x + 1


def earlier(x):
    places = ops.arange(ops.shape(x)[1])
    return places[:, None] >= places[None]


def assert_ignores_padding(model):
    found, expected = (model.predict(each, verbose=0) for each in (PADDED, X))
    np.testing.assert_allclose(found, expected, atol=1e-6)


EACH_STEP = {
    "arithmetic": lambda x: ops.tanh(2 * x + 1),
    "product": lambda x: x @ np.ones((2, 3)) + 1,
    "features": lambda x: ops.concatenate([x[..., :1], x - ops.mean(x, -1, keepdims=True) + 1], -1),
}
OVER_STEPS = {
    "running sum": lambda x: ops.cumsum(x + 1, axis=1),
    "centred": lambda x: x - ops.mean(x, 1, keepdims=True),
    "extremes": lambda x: x * ops.max(x - 9, 1, keepdims=True) / ops.min(x + 9, 1, keepdims=True),
    "softmax": lambda x: x * ops.softmax(x[..., 0])[..., None],
    "reversal": lambda x: x[:, ::-1] + 1,
    "attention": lambda x: ops.softmax((x + 1) @ ops.swapaxes(x + 1, 1, 2)) @ (x + 1),
    "einsum": lambda x: ops.einsum(
        "bst,btf->bsf", ops.softmax(ops.einsum("bsf,btf->bst", x, x)), x
    ),
    "additive": lambda x: ops.mean(ops.tanh(x[:, None] + x[:, :, None] + 1), 2),
    "joined": lambda x: ops.concatenate([x + 1, x[:, :1] * 2], 1),
    "causal": lambda x: x - ops.mean(ops.where(earlier(x), x @ ops.swapaxes(x, 1, 2), 1) @ x),
    "differences": lambda x: x * ops.mean(x[:, 1:, 0] - x[:, :-1, 0]),
    "merged rows": lambda x: ops.reshape(ops.reshape(x, (-1, 2)) + 1, ops.shape(x)),
}
ACROSS_STEPS = {"product": running_sum, "padded": lambda x: ops.pad(x, [(0, 0), (1, 0), (0, 0)])}
USERS = {
    "recurrent": lambda: layers.GRU(3, name="user"),
    "bidirectional": lambda: layers.Bidirectional(layers.GRU(3), name="user"),
    "pooling": lambda: layers.GlobalAveragePooling1D(name="user"),
}


@pytest.mark.parametrize("wrap", [Own, ReadsMask, layers.Lambda])
@pytest.mark.parametrize("kind", EACH_STEP | OVER_STEPS)
def test_a_mask_is_carried_and_reductions_leave_padding_out(kind, wrap):
    assert_ignores_padding(model_of(wrap((EACH_STEP | OVER_STEPS)[kind]), layers.GRU(3)))


class Subclassed(recurd.Model):
    def __init__(self, function):
        super().__init__(name="own")
        self.function, self.masking, self.last = function, layers.Masking(), layers.Dense(2)

    def call(self, x):
        return self.last(self.function(self.masking(x) + 1))


def wired(function):
    start = recurd.Input((None, 2))
    return recurd.Model(start, layers.Dense(2)(function(layers.Masking()(start) + 1)), name="own")


def stacked(function):
    return model_of(Own(lambda x: function(x + 1)), layers.Dense(2))


@pytest.mark.parametrize("make", [Subclassed, wired, stacked])
def test_pooling_with_operations_leaves_padding_out_or_is_refused(make):
    assert_ignores_padding(make(lambda x: ops.mean(x, 1) + ops.sum(x * ops.softmax(x, 1), 1)))
    model = make(lambda x: ops.sum(ACROSS_STEPS["padded"](ops.tril(x)), 1))
    with pytest.raises(recurd.InvalidArgumentError, match="own drops its input's mask"):
        model.predict(PADDED, verbose=0)
    [culprit] = [each for each in model._flatten_layers() if each.name == "own"]
    culprit.compute_mask = lambda inputs, mask: None
    assert model.predict(PADDED, verbose=0).shape == (4, 2)


@pytest.mark.parametrize("has_own_mask", [True, False])
def test_code_that_leaves_padding_out_by_itself_computes_what_it_says(has_own_mask):
    class Pooling(recurd.Model):
        def call(self, x):
            steps = layers_of_steps(x)
            valid = ops.any(x != 0, -1) if has_own_mask else steps._keras_mask
            valid = ops.cast(valid, "float32")[..., None]
            mean = ops.mean(steps * valid, 1) / ops.mean(valid, 1)
            return mean + ops.sum(ACROSS_STEPS["padded"](steps * valid), 1)

    layers_of_steps = layers.Masking()
    np.testing.assert_allclose(Pooling().predict(PADDED, verbose=0), 4 * X.mean(1), atol=1e-6)


def test_a_comparison_of_what_weights_gave_makes_no_mask():
    gate = layers.Dense(2)
    gated = Own(lambda x: ops.where(gate(ops.max(x, 1)) > -99, ops.mean(x, 1), 0))
    gated.gate = gate
    assert_ignores_padding(model_of(gated))


def test_a_mask_that_has_been_computed_is_still_known_for_one():
    class Pooling(layers.Layer):
        def call(self, x, mask):
            valid = mask[..., None]
            return ops.mean(ops.where(valid, x, 0), 1) / ops.mean(ops.cast(valid, "float32"), 1)

    np.testing.assert_allclose(Pooling()(layers.Masking()(PADDED)), X.mean(1), atol=1e-6)


def test_pooling_finds_steps_that_were_moved_to_the_last_axis():
    pool = layers.GlobalAveragePooling1D(data_format="channels_first")
    assert_ignores_padding(model_of(layers.Permute((2, 1)), pool))


def test_a_median_over_the_steps_is_refused():
    with pytest.raises(recurd.InvalidArgumentError, match="own drops its input's mask"):
        model_of(Own(lambda x: ops.median(x, 1)), layers.Dense(1)).predict(PADDED, verbose=0)


def squares_where_given(y, p):
    given = ops.cast(y > 0, "float32")
    return ops.mean(given * (y - p) ** 2) / ops.mean(given)


OWN_LOSSES = {
    "crossentropy": lambda y, p: -ops.mean(y * ops.log(p) + (1 - y) * ops.log(1 - p)),
    "built in": lambda y, p: ops.mean(recurd.losses.binary_crossentropy(y, p)),
    "class weights": lambda y, p: ops.mean(ops.where(y > 0.5, 3.0, 1.0) * (y - p) ** 2),
    "dice": lambda y, p: 1 - 2 * ops.sum(y * p) / (ops.sum(y) + ops.sum(p)),
    "scaled": lambda y, p: ops.mean((y - p) ** 2, -1) / ops.var(y),
    "slopes": lambda y, p: ops.mean(ops.square(ops.diff(p, axis=1) - ops.diff(y, axis=1))),
    "own mask": squares_where_given,
}


@pytest.mark.parametrize("kind", OWN_LOSSES)
def test_a_loss_of_the_users_own_leaves_the_padded_targets_out(kind):
    model, y = model_of(layers.Dense(1, "sigmoid")), np.float32(PADDED[..., :1] >= 0)
    model.compile(loss=OWN_LOSSES[kind])
    expected = np.mean(OWN_LOSSES[kind](y[:, :3], model.predict(X, verbose=0)))
    assert model.evaluate(PADDED, y, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_a_loss_that_shifts_its_targets_leaves_padding_out():
    def of_next(y, p):
        terms = recurd.losses.sparse_categorical_crossentropy(y[:, 1:], p[:, :-1], from_logits=True)
        return ops.mean(terms)

    model, y = model_of(layers.Dense(2)), np.int32(PADDED[..., 0] > 0)
    model.compile(loss=of_next)
    expected = float(of_next(y[:, :3], model.predict(X, verbose=0)))
    assert model.evaluate(PADDED, y, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_targets_of_another_length_than_the_predictions_count_whole():
    model = model_of(layers.Identity())
    model.compile(loss=lambda y, p: ops.mean(y) + ops.mean(p))
    for length in (2, 7, 4):
        y = np.arange(4 * length * 2.0).reshape(4, length, 2)
        assert model.evaluate(PADDED, y, verbose=0) == pytest.approx(y.mean() + X.mean())


class Totals(recurd.metrics.Metric):
    def __init__(self, total):
        super().__init__(name="own")
        self.total, self.sums = total, self.add_variable((2,), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.sums.assign_add(ops.stack([self.total(y_true, y_pred), ops.size(y_true)]))

    def result(self):
        return self.sums[0] / self.sums[1]


def test_a_loss_and_a_metric_of_the_users_own_leave_padding_out():
    model, y = model_of(Own(lambda x: x + 1)), np.where(PADDED, PADDED, 7)
    metric = Totals(lambda y, p: ops.sum(ops.abs(ops.ravel(y) - ops.ravel(p))))
    model.compile(loss=lambda y, p: ops.mean(ops.square(y - p)), metrics=[metric])
    assert model.evaluate(PADDED, y, verbose=0) == pytest.approx([1, 1])


@pytest.mark.parametrize("role", ["loss", "metric"])
def test_a_loss_or_a_metric_that_mixes_steps_is_refused_unless_it_reads_the_mask(role):
    def mixed(y, p):
        return ops.sum(ACROSS_STEPS["padded"](p - y)) / 24

    def masked(y, p):
        return mixed(0, ops.where(p._keras_mask[..., None], p - y, 0))

    def score(function):
        model = model_of(Own(lambda x: x + 1))
        options = {"loss": function} if role == "loss" else {"metrics": [Totals(function)]}
        model.compile(**{"loss": "mse"} | options)
        return np.ravel(model.evaluate(PADDED, PADDED, verbose=0))[-1]

    with pytest.raises(recurd.InvalidArgumentError, match=r"y_pred\._keras_mask"):
        score(mixed)
    assert score(masked) == pytest.approx(1 if role == "loss" else 1 / 24)


@pytest.mark.parametrize("kind", ACROSS_STEPS)
@pytest.mark.parametrize("user", USERS)
def test_a_lost_mask_is_an_error_where_it_would_have_been_used(kind, user):
    model = model_of(Own(ACROSS_STEPS[kind]), layers.Dense(2), layers.Dropout(0.1), USERS[user]())
    with pytest.raises(recurd.InvalidArgumentError, match="own drops its input's mask, so user"):
        model.predict(PADDED, verbose=0)


@pytest.mark.parametrize("softmax", [layers.Softmax, lambda: layers.Activation("softmax")])
def test_attention_that_is_wired_from_dots_leaves_padding_out(softmax):
    start = recurd.Input((None, 2))
    steps = layers.GRU(3, return_sequences=True)(layers.Masking()(start))
    weights = layers.Dropout(0.1)(softmax()(layers.dot([steps, steps], (2, 2))))
    joined = layers.concatenate([layers.dot([weights, steps], (2, 1)), steps])
    assert_ignores_padding(recurd.Model(start, layers.GlobalAveragePooling1D()(joined)))


def test_a_merge_with_a_masked_input_does_not_hide_the_loss():
    start = recurd.Input((None, 2))
    steps = layers.Masking()(start)
    model = recurd.Model(start, layers.Add(name="user")([steps, Own(running_sum)(steps)]))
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


def test_a_layer_that_leaves_no_steps_needs_no_mask_after_it():
    first = Own(lambda x: x[:, 0])
    assert_ignores_padding(model_of(first, layers.RepeatVector(2), layers.GRU(3)))
