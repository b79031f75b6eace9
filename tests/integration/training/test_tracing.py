"""Users' own code: what cannot be traced, and tensors as values."""

import inspect
import math
import re
import tracemalloc

import numpy as np
import pytest

import recurd
from harness import ROOT
from recurd import Input, Model, Sequential, backend, layers, ops
from recurd._transport.workspace import Workspace
from small_models import small_data
from traced_steps import traced

X, Y = small_data()


def assigning(x):
    x[:, 0] = 0


UNTRACEABLE = [
    (lambda x: x if ops.sum(x) > 0 else -x, "ops.where"),
    (lambda x: max(ops.sum(x), 0), "ops.maximum"),
    (lambda x: np.mean(x), "keras.ops"),
    (lambda x: np.exp(x), "keras.ops"),
    (lambda x: x / math.sqrt(ops.sum(x)), "ops.sqrt"),
    (lambda x: x.numpy(), "keras.ops"),
    (lambda x: x[x > 0], "ops.where"),
    (assigning, "ops.concatenate"),
]


@pytest.mark.parametrize(("function", "remedy"), UNTRACEABLE)
def test_what_cannot_be_traced_is_refused_at_the_users_line(function, remedy):
    lines, first = inspect.getsourcelines(function)
    with pytest.raises(recurd.InvalidArgumentError) as caught:
        Sequential([Input((5, 3)), layers.Lambda(function)])
    place = f"{__file__}, line {first + len(lines) - 1}, `{lines[-1].strip()}`"
    assert caught.value.cause.startswith(place)
    assert remedy in caught.value.remedy


def test_a_branch_that_ran_on_values_is_refused_in_fit(connection):
    class Branching(Model):
        def __init__(self):
            super().__init__()
            self.scale = self.add_weight(initializer="ones")

        def call(self, x):
            return x[:, 0, :1] * (2.0 if self.scale > 0 else self.scale)

    model = Branching()
    np.testing.assert_array_equal(model(X), 2 * X[:, 0, :1])
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match=r"if self\.scale > 0.*neither true nor false"):
        model.fit(X, Y)


def test_what_would_be_silently_wrong_in_a_trace_is_refused(connection):
    class Remembering(layers.Layer):
        total = 0.0

        def call(self, x):
            self.total = self.total + x
            return self.total

    other = Input((5, 3))
    with pytest.raises(ValueError, match="A tensor from an earlier call"):
        Sequential([Input((5, 3)), Remembering()]).predict(X)
    with pytest.raises(ValueError, match="is used inside another layer"):
        Sequential([Input((5, 3)), layers.Lambda(lambda x: x + other)]).predict(X)


def test_what_build_assigns_is_no_part_of_a_step(connection):
    class Counting(layers.Layer):
        def build(self, input_shape):
            self.builds = self.add_weight(initializer="zeros", trainable=False)
            self.builds.assign_add(1)

        def call(self, x):
            return x * self.builds

    layer = Counting()
    graph = traced(lambda x: [layer(x)], X)
    for _ in range(2):
        np.testing.assert_array_equal(graph.run([X])[0], X)


def test_a_layer_called_on_values_fetches_no_weight_and_what_it_keeps_is_a_value(
    connection, monkeypatch
):
    class Keeping(layers.Dense):
        def call(self, x):
            self.doubled = 2 * super().call(x)
            return x

    layer = Keeping(1, kernel_initializer="ones")
    layer.build(X.shape)
    traced(lambda x: [x @ layer.kernel + layer.bias], X).run([X])
    monkeypatch.delattr(Workspace, "read")
    layer(X)
    layer.kernel.assign(np.zeros((3, 1)))
    np.testing.assert_allclose(layer.doubled, 2 * X.sum(-1, keepdims=True), atol=1e-5)


def test_a_large_weight_is_made_only_when_it_is_needed():
    tracemalloc.start()
    model = Sequential([Input((5, 3)), layers.LSTM(2000)])
    recurd.optimizers.Adam().build(model.weights)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * model.count_params() / 10


def test_a_wrong_argument_is_blamed_on_the_operation_that_was_called():
    with pytest.raises(recurd.InvalidArgumentError, match=r"^swapaxes\(.*'time'"):
        ops.swapaxes(X, 0, "time")


def test_a_variable_behaves_as_its_value_but_is_told_from_others(connection):
    first, second = recurd.Variable(2.5), recurd.Variable(2.5)
    assert first in [second, first] and first not in [second] and first == 2.5
    assert (f"{first:.2f}", bool(first), type(first.numpy())) == ("2.50", True, np.float32)
    assert recurd.Variable(np.ones((2, 3))).get_shape().as_list() == [2, 3]


def test_a_loop_over_a_free_axis_is_traced_for_each_length(connection):
    lengths = []

    def running_sum(x):
        lengths.append(x.shape[1])
        return sum(x[:, step] for step in range(x.shape[1]))

    model = Sequential([Input((None, 3)), layers.Lambda(running_sum)])
    assert model.output_shape == (None, 3)
    for _ in range(2):
        lengths.clear()
        for steps in (2, 5):
            found = model.predict(X[:, :steps], batch_size=7, verbose=0)
            np.testing.assert_allclose(found, X[:, :steps].sum(1), atol=1e-5)
    assert lengths == []


def test_a_subclass_is_traced_once_more_when_a_length_varies_and_then_never(connection):
    seen = []

    class Summing(Model):
        def call(self, x):
            seen.append(x.shape)
            return ops.sum(x, 1) * x.shape[-1]

    model = Summing()
    for steps in (5, 4, 3, 2, 1):
        seen.clear()
        found = model.predict_on_batch(X[:, :steps])
        np.testing.assert_allclose(found, 3 * X[:, :steps].sum(1), atol=1e-5)
        assert steps > 3 or seen == []


def test_a_tensor_of_values_behaves_as_a_number(connection):
    loss = ops.mean(ops.square(np.array([1.0, 2.0])))
    assert (f"{loss:.2f}", str(loss), float(loss), round(loss, 1)) == ("2.50", "2.5", 2.5, 2.5)
    assert 3 > loss > 2 and loss == 2.5 and np.isclose(loss, 2.5)
    assert "abc"[ops.argmax([0, 5, 1])] == "b"
    assert [each.numpy().tolist() for each in ops.eye(2)] == [[1, 0], [0, 1]]


def test_a_value_is_not_changed_by_what_happens_later(connection):
    weight, array = recurd.Variable([1.0, 2.0]), np.ones(2)
    product = weight * array
    weight.assign_add([1, 1])
    array[:] = 0
    assert product.numpy().tolist() == [1, 2] and weight.numpy().tolist() == [2, 3]


def test_a_running_total_never_outgrows_a_graph(connection):
    total = ops.zeros(())
    for _ in range(5000):
        total = total + 1.0
    assert total == 5000


def test_tensorflows_spellings(connection):
    x, axis = X[0], {"axis": 0, "keepdims": True}
    norm = np.linalg.norm(x)
    pairs = [
        (ops.reduce_mean(x, **axis), x.mean(**axis)),
        (ops.reduce_sum(x), x.sum()),
        (ops.reduce_max(x, 1) - ops.reduce_min(x, 1), np.ptp(x, 1)),
        (ops.reduce_prod(x, 1), x.prod(1)),
        (ops.reduce_std(x) + ops.reduce_variance(x), x.std() + x.var()),
        (ops.reduce_logsumexp(x), np.log(np.exp(x).sum())),
        (ops.reduce_any(x > 1, 1) ^ ops.reduce_all(x < 1, 1), np.ones(5)),
        (ops.identity(x), x),
        (ops.concat([x, ops.pow(x, 2)], 1), np.hstack([x, x * x])),
        (ops.constant([1, 2, 3, 4], "float32", (2, 2)), [[1, 2], [3, 4]]),
        (ops.fill((2,), 7) + ops.range(1, 5, 2) + ops.rank(x), [10, 12]),
        (ops.gather(ops.reverse(x, [0]), [0, 2]), x[[4, 2]]),
        (ops.clip_by_value(x, -1, 1), x.clip(-1, 1)),
        (ops.clip_by_norm(x, 1.0), x / norm),
        (ops.clip_by_norm(x, 100.0), x),
        (ops.l2_normalize(x), x / norm),
        (ops.squared_difference(x, 1), (x - 1) ** 2),
        (ops.sequence_mask([1, 2], 3), [[1, 0, 0], [1, 1, 0]]),
        (ops.is_nan(ops.log(x)), x < 0),
        (ops.is_finite(ops.log(x)), x > 0),
        (backend.batch_dot(X, X[:, 0]), np.einsum("btf,bf->bt", X, X[:, 0])),
        (backend.concatenate([backend.expand_dims(x)] * 2), np.stack([x, x], -1)),
        (backend.permute_dimensions(backend.repeat(x, 2), (1, 0, 2)), [x, x]),
    ]
    for index, (found, expected) in enumerate(pairs):
        np.testing.assert_allclose(np.float32(found), expected, atol=1e-5, err_msg=str(index))


def test_a_subclass_may_pass_training_on(connection):
    class Noisy(Sequential):
        def __init__(self, input_shape):
            super().__init__([Input(input_shape), layers.Dropout(0.5)])

        def call(self, x, training=True):
            return super().call(x, training=training)

    model = Noisy((5, 3))
    assert 0.35 < (model(X).numpy() == 0).mean() < 0.65
    np.testing.assert_array_equal(model.predict(X, verbose=0), X)


@pytest.mark.dev_only
def test_the_page_lists_what_is_missing_and_its_example_runs(connection):
    from keras_recurd.src.ops.refusals import MISSING

    page = (ROOT / "docs/custom.md").read_text()
    listed = page[page.index("| Module |") :].partition("\n\n")[0]
    missing = {name for module in MISSING.keys() - {"image"} for name in MISSING[module].split()}
    assert set(re.findall(r"`(\w+)`", listed)) == missing
    scope = {"__name__": "example"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    assert np.isfinite(scope["model"].history.history["loss"]).all()
