"""Variables, types, shapes, control flow, gradients and random numbers."""

import inspect

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras.src import backend
from keras.src.random.seed_generator import draw_seed
from numpy.testing import assert_allclose, assert_array_equal

from keras_recurd.src import Variable, host
from recurd import InvalidArgumentError, UnsupportedError
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import TensorSpec
from recurd._tracer.trace import Trace

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
value = ops.convert_to_numpy


def step_of(function, *shapes):
    """Traces `function` once. Each call of the result runs that on the daemon."""
    with Trace() as trace:
        results = function(*(trace.input(TensorSpec(each)) for each in shapes))
    graph = trace.finish(map(ops.convert_to_tensor, keras.tree.flatten(results)))
    return lambda *arrays: graph.run([np.float32(each) for each in arrays])


def test_building_a_model_asks_nothing_of_the_daemon(monkeypatch):
    monkeypatch.setattr(Graph, "run", lambda *_: pytest.fail("a step ran"))
    stack = [layers.Embedding(9, 4), layers.LSTM(3, dropout=0.1), layers.BatchNormalization()]
    stack += [layers.Dense(3, kernel_initializer=name) for name in ("he_normal", "identity")]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    keras.optimizers.Adam().build(model.trainable_variables)
    _, recurrent_kernel, bias = stack[1].get_weights()
    assert_allclose(recurrent_kernel @ recurrent_kernel.T, np.eye(3), atol=1e-6)
    assert_array_equal(bias, np.repeat([0, 1, 0, 0], 3))


def test_the_host_computes_what_the_daemon_does():
    def tensors():
        x = ops.convert_to_tensor(X)
        moved = ops.concatenate([ops.transpose(x)[::-2], ops.eye(2, 3)])
        return [moved / 3 - ops.sign(-moved), ops.cast(x * 5, "int32") * 3, x <= 0, ops.diag(x)]

    for on_host, on_daemon in zip(tensors(), tensors(), strict=True):
        assert_array_equal(host.value_of(on_host), on_daemon.numpy(), strict=True)
    with pytest.raises(InvalidArgumentError, match="int32"):
        value(ops.array([2**30]) * 2)


def test_a_variable_is_an_operand_and_keeps_what_a_step_assigns():
    variable = keras.Variable(X)
    assert_allclose(value(X * variable + ops.ones(4) * variable), X * X + X, atol=1e-6)
    assert_array_equal(value(ops.array([variable, variable])), [X, X])
    step = step_of(variable.assign_add, ())
    step(1), step(2)
    assert_allclose(variable.numpy(), X + 3, rtol=1e-6)
    variable.assign(np.zeros((3, 4)))
    assert_array_equal(step(1)[0], np.ones((3, 4)))
    variable.trainable = False
    assert not variable.storage.trainable


def test_a_stateless_call_leaves_the_variables_alone():
    variable = keras.Variable(X)
    with keras.StatelessScope([(variable, 2 * X)]) as scope:
        variable.assign(variable * 2)
    assert_array_equal(value(scope.get_current_value(variable)), 4 * X)
    assert_array_equal(variable.numpy(), X)


def test_free_axes_stay_free():
    class Halves(layers.Layer):
        def call(self, x):
            return {"pairs": ops.reshape(x, (ops.shape(x)[0], -1, 2)), "any": ops.any(x, 1)}

    outputs = Halves()(ops.ones(4) + keras.Input((None, 4)))
    assert (outputs["pairs"].shape, outputs["pairs"].dtype) == ((None, None, 2), "float32")
    assert (outputs["any"].shape, outputs["any"].dtype) == ((None, 4), "bool")
    assert Halves()(keras.Input((5, 4)))["pairs"].shape == (None, 10, 2)


def test_the_daemons_errors_name_the_layer():
    model = keras.Sequential([layers.Lambda(lambda x: x + 7), layers.Embedding(3, 2, name="words")])
    with pytest.raises(InvalidArgumentError, match="words/"):
        value(model(np.int32([[1]])))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint8", "complex64"])
def test_computing_in_a_type_that_the_engine_lacks_is_refused(dtype):
    for call in (
        # Once recurd.compat is imported, the public names narrow float64.
        lambda: backend.ops.cast(X, dtype),
        lambda: backend.ops.numpy.zeros(2, dtype),
        lambda: backend.ops.numpy.cumsum(X, dtype=dtype),
        lambda: inspect.unwrap(Variable.__init__)(object.__new__(Variable), "zeros", (2,), dtype),
    ):
        with pytest.raises(UnsupportedError, match=dtype):
            call()


@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_quantization_is_refused_before_any_weight_is_lost(mode):
    model = keras.Sequential([layers.Dense(2)])
    before = value(model(X))
    for owner in (model.layers[0], model):
        with pytest.raises(UnsupportedError, match="quantization"):
            owner.quantize(mode)
    assert_array_equal(value(model(X)), before)


def test_data_of_other_types_is_taken_exactly_or_not_at_all():
    assert_array_equal(value(ops.add(np.uint8([200]), np.int64([2**30]))), [2**30 + 200])
    assert ops.convert_to_tensor(np.float64([1])).dtype == "float32"
    assert ops.cast(X, "int64").dtype == keras.Variable(1, dtype="int64").dtype == "int32"
    for number, dtype in [(2**31, "int64"), (256, "uint8"), (-1, "uint32")]:
        with pytest.raises(InvalidArgumentError, match="cannot hold"):
            ops.convert_to_tensor(np.int64([number]), dtype)


def test_only_the_chosen_branch_gives_results_and_assigns():
    both, first, neither = (keras.Variable(0.0) for _ in range(3))

    def when_positive(x):
        both.assign_add(x), first.assign_add(1)
        return {"result": x * 2, "read": first}

    def otherwise(x):
        both.assign_sub(100)
        return {"result": -x, "read": first}

    def function(x):
        neither.assign_add(1)
        return ops.cond(x > 0, lambda: when_positive(x), lambda: otherwise(x))

    step = step_of(function, ())
    assert [step(3), step(-1), step(4)] == [[1, 6], [1, 1], [2, 8]]
    assert [float(each) for each in (both, first, neither)] == [-93, 2, 3]
    assert float(ops.cond(ops.array(1) > 2, pytest.fail, lambda: 5)) == 5
    with pytest.raises(InvalidArgumentError, match="same shapes"):
        step_of(lambda x: ops.cond(x > 0, lambda: x, lambda: ops.ones(2)), ())


def test_switch_takes_the_nearest_branch():
    step = step_of(lambda x: ops.switch(x, [ops.negative, ops.square, lambda x: x + 10], x), ())
    assert [step(each)[0] for each in (-3, 1, 2, 5)] == [3, 1, 12, 15]


def test_a_while_loop_stops_when_its_condition_first_fails():
    def doubling(x, limit=None):
        return ops.while_loop(lambda x, n: x != 8, lambda x, n: (x * 2, n + 1), (x, 0), limit)

    step = step_of(lambda x: doubling(x, 5), ())
    assert [step(2), step(3)] == [[8, 2], [96, 5]]
    assert [float(each) for each in doubling(1.0)] == [8, 3]
    with pytest.raises(UnsupportedError, match="maximum_iterations"):
        step_of(doubling, ())


def test_loops_over_an_axis():
    def function(x):
        total, before = ops.scan(lambda c, row: (c + row, c), ops.zeros(4), x, reverse=True)
        products = ops.associative_scan(ops.multiply, x, reverse=True, axis=1)
        mapped = ops.vectorized_map(lambda rows: rows[0] * ops.sum(rows[1]), (x, x))
        counted = ops.fori_loop(1, 4, lambda i, y: y * i, keras.remat(ops.negative)(x))
        return total, before, products, mapped, ops.map(ops.max, x), counted

    expected = [X.sum(0), [X[1] + X[2], X[2], 0 * X[2]], np.cumprod(X[:, ::-1], 1)[:, ::-1]]
    expected += [X * X.sum(1, keepdims=True), X.max(1), -6 * X]
    for got, wanted in zip(step_of(function, X.shape)(X), expected, strict=True):
        assert_allclose(got, wanted, atol=1e-6)


def test_grad_tells_its_arguments_apart():
    x = ops.array(X)
    first, second, unused = ops.grad(lambda a, b, c: a * a * b * x, (0, 1, 2))(x, x, x)
    assert_allclose([value(first), value(second), value(unused)], [2 * X**3, X**3, 0 * X], 1e-6)


def test_grad_survives_a_value_being_read():
    def function(x):
        square = x * x
        return square * float(ops.sum(square * 0) + 3) + value(square).size

    assert_allclose(value(ops.grad(function)(X)), 6 * X, rtol=1e-6)


def test_grad_reaches_a_layers_variables_directly_and_in_a_step():
    layer = layers.Dense(2)
    layer.build(X.shape)

    def function(x):
        return ops.grad(lambda weights: layer(x))(layer.trainable_variables)

    for kernel, bias in (function(X), step_of(function, (None, 4))(X)):
        assert_allclose(value(kernel), np.tile(X.sum(0)[:, None], 2), atol=1e-6)
        assert_array_equal(value(bias), [3, 3])


@pytest.mark.parametrize("seed", [None, 7])
def test_random_numbers_differ_at_each_step_and_repeat_from_run_to_run(seed):
    def run():
        keras.utils.set_random_seed(1)
        source = None if seed is None else keras.random.SeedGenerator(seed)
        step = step_of(lambda: [keras.random.uniform((4,), seed=source) for _ in range(2)])
        return np.array([step(), step(), step()])

    first = run()
    assert np.unique(first).size == first.size
    assert_array_equal(run(), first)


def test_a_generator_draws_the_same_directly_and_in_a_step():
    direct, traced = keras.random.SeedGenerator(3), keras.random.SeedGenerator(3)
    step = step_of(lambda: keras.random.normal((4,), seed=traced))
    for _ in range(2):
        assert_array_equal(step()[0], value(keras.random.normal((4,), seed=direct)))


@pytest.mark.parametrize("source", [int, keras.random.SeedGenerator])
def test_distributions(source):
    random, shape = keras.random, (20000,)
    shares = np.float32([0.1, 0.2, 0.7])
    drawn = [
        (random.uniform(shape, 1, 3, seed=source(1)), 2, 3**-0.5, 1, 3),
        (random.normal(shape, 1, 2, seed=source(2)), 1, 2, -12, 14),
        (random.truncated_normal(shape, 1, 2, seed=source(3)), 1, 1.759, -3, 5),
        (random.randint(shape, -1, 2, seed=source(4)), 0, (2 / 3) ** 0.5, -1, 1),
        (random.categorical(np.log([shares]), *shape, seed=source(5)), 1.6, 0.44**0.5, 0, 2),
        (random.dropout(np.ones(shape), 0.2, seed=source(6)), 1, 0.5, 0, 1.25),
        (random.dropout(np.ones(shape), ops.array(0.2), seed=source(7)), 1, 0.5, 0, 1.25),
    ]
    for tensor, mean, deviation, least, most in drawn:
        numbers = value(tensor)
        # Four standard errors.
        assert_allclose([numbers.mean(), numbers.std()], [mean, deviation], atol=0.03 * deviation)
        assert least <= numbers.min() and numbers.max() <= most
    shuffled = value(random.shuffle(np.arange(50), seed=source(8))).tolist()
    assert shuffled != sorted(shuffled) == list(range(50))


@pytest.mark.parametrize("go_backwards", [False, True])
@pytest.mark.parametrize("zero_output_for_mask", [False, True])
def test_an_unrolled_cell_treats_a_mask_as_the_fused_operation_does(
    go_backwards, zero_output_for_mask
):
    class Stepped(layers.LSTMCell):
        def call(self, inputs, states, training=False):
            return super().call(inputs, states, training)

    options = {"go_backwards": go_backwards, "zero_output_for_mask": zero_output_for_mask}
    fused, stepped = (layers.RNN(c(2), True, True, **options) for c in (layers.LSTMCell, Stepped))
    x, mask = X[..., None], np.array([[0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 0, 0]], bool)
    fused.build(x.shape), stepped.build(x.shape)
    stepped.set_weights(fused.get_weights())
    for got, wanted in zip(stepped(x, mask=mask), fused(x, mask=mask), strict=True):
        assert_allclose(value(got), value(wanted), atol=1e-6)


def test_seeds_from_the_global_generator_differ_and_do_not_overflow():
    seeds = [tuple(value(draw_seed(None))) for _ in range(3)]
    assert len(set(seeds)) == 3
