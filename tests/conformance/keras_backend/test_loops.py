"""Loops become one `scan`, and give what Python's own loop would."""

import functools

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose, assert_array_equal

import recurd
from recurd import InvalidArgumentError, UnsupportedError
from traced_steps import assert_all_close, gradients_of, operations, traced

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
value = ops.convert_to_numpy


def looped(function, *arrays, free_axes=0, scans=1):
    """Its results as a traced step, which must have so many scans."""

    def flat(*inputs):
        return [ops.convert_to_tensor(each) for each in keras.tree.flatten(function(*inputs))]

    graph = traced(flat, *arrays, free_axes=free_axes)
    assert operations(graph)["scan"] == scans
    return graph.run(arrays)


def running_sum(total, row):
    return total + row, total + row


@pytest.mark.parametrize("free_axes", [0, 1])
def test_nested_values_and_none(free_axes):
    def step(carry, now):
        total = carry["total"] + now[0] * now[1]
        return {"total": total, "count": carry["count"] + 1}, (None, total > 0)

    def function(x):
        carry, (nothing, signs) = ops.scan(step, {"total": ops.zeros(3), "count": 0}, (x, -x * x))
        assert nothing is None
        return carry["count"], carry["total"], signs

    totals = np.cumsum(-(X**3), 0)
    assert_all_close(looped(function, X, free_axes=free_axes), [5, totals[-1], totals > 0])


@pytest.mark.parametrize("free_axes", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_state_takes_the_shape_and_type_of_the_first_step(free_axes, reverse):
    found = looped(lambda x: ops.scan(running_sum, 0, x, reverse=reverse), X, free_axes=free_axes)
    order = -1 if reverse else 1
    assert_all_close(found, [X.sum(0), np.cumsum(X[::order], 0)[::order]])


def test_loops_in_loops_and_branches():
    def row_step(total, row):
        inner = ops.fori_loop(0, 3, lambda i, y: y + ops.take(row, i) * i, 0.0)
        return ops.cond(inner > 0, lambda: total + inner, lambda: total * 2), None

    def function(x):
        return ops.cond(x[0, 0] > 0, lambda: ops.scan(row_step, 1.0, x)[0], lambda: -1.0)

    total = 1.0
    for inner in X @ np.arange(3):
        total = total + inner if inner > 0 else total * 2
    assert_all_close([looped(function, each)[0] for each in (X, -X)], [total, -1])


def test_what_cannot_be_a_scan_is_unrolled():
    factors = [2.0, 3.0, 5.0]
    [product] = looped(lambda x: ops.fori_loop(0, 3, lambda i, y: y * factors[i], x), X, scans=0)
    assert_allclose(product, 30 * X, 1e-6)
    for free_axes in (0, 2):
        grow = lambda x: ops.fori_loop(0, 4, lambda i, y: ops.concatenate([y, x], 1), x)  # noqa: E731
        assert_array_equal(looped(grow, X, free_axes=free_axes, scans=0)[0], np.tile(X, 5))
    with pytest.raises(InvalidArgumentError, match=r"use ops\.scan"):
        looped(lambda x: ops.fori_loop(0, 3000, lambda i, y: ops.sin(y) + int(i), x), X)


def test_the_nodes_of_a_body_count_towards_the_limit():
    def body(_, y):
        for _ in range(4100):
            y = ops.sin(y)
        return y

    with pytest.raises(InvalidArgumentError, match=r"takes 41\d\d operations"):
        looped(lambda x: ops.fori_loop(0, 2, body, x), X)


def test_variables_are_carried_and_assigned_afterwards():
    steps, large = keras.Variable(0, dtype="int32"), keras.Variable(0.0, trainable=False)

    def body(i, y):
        steps.assign_add(1)
        ops.cond(i > 2, lambda: large.assign_add(y) * 0, lambda: 0.0)
        return y + steps

    def function(x):
        return ops.fori_loop(0, 5, body, x), steps + 0

    assert looped(function, np.float32(0)) == [15, 5]
    assert looped(function, np.float32(0)) == [40, 10]
    assert (int(steps), float(large)) == (10, 6 + 10 + 21 + 30)


def test_each_step_draws_what_it_would_in_pythons_loop():
    first, second = (keras.random.SeedGenerator(3) for _ in range(2))
    for _ in range(2):
        [drawn] = looped(lambda x: ops.map(lambda _: keras.random.normal((2,), seed=first), x), X)
        assert_array_equal(drawn, [value(keras.random.normal((2,), seed=second)) for _ in X])


def test_a_layer_is_built_in_a_body_and_keeps_its_statistics():
    inside, beside = (
        layers.BatchNormalization(momentum=0.5),
        layers.BatchNormalization(momentum=0.5),
    )
    batches = np.stack([X, 2 * X + 1, X * X])
    [found] = looped(lambda x: ops.map(lambda batch: inside(batch, training=True), x), batches)
    assert_all_close(found, [value(beside(each, training=True)) for each in batches])
    assert_all_close(inside.get_weights(), beside.get_weights())


def test_a_stateless_scope_gets_a_loops_assignments():
    count = keras.Variable(0.0)

    def function(x):
        with keras.StatelessScope() as scope:
            ops.fori_loop(0, 4, lambda i, y: count.assign_add(y), x)
        return scope.get_current_value(count)

    assert looped(function, np.float32(1), scans=0) == [8]
    assert float(count) == 0


def test_a_tensor_may_not_escape():
    def function(x):
        kept = []
        ops.fori_loop(0, 3, lambda i, y: kept.append(y * 2) or kept[-1], x)
        return ops.stack(kept)

    with pytest.raises(InvalidArgumentError, match="used outside it"):
        looped(function, X)
    with pytest.raises(InvalidArgumentError, match="used outside it"), recurd.GradientTape():
        value(function(X))
    assert_allclose(value(function(X)), [2 * X, 4 * X, 8 * X])


def test_a_python_value_may_not_change_with_the_step():
    def function(x):
        rates = iter(range(1, 9))
        return ops.fori_loop(0, 3, lambda i, y: y * next(rates), x)

    with pytest.raises(InvalidArgumentError, match="changes from step to step"):
        looped(function, X)


def test_gradients_inside_a_body():
    weight = keras.Variable(np.float32([1, 2, 3]))

    def descend(_, y):
        with recurd.GradientTape() as tape:
            loss = ops.sum(ops.square(weight) * y)
        return y - 0.1 * tape.gradient(loss, weight) - 0.1 * ops.grad(lambda z: z * z)(y)

    def function(x):
        y = ops.fori_loop(0, 4, descend, x)
        return y, *gradients_of(ops.sum(y), [weight])

    factor = 0.8 - 0.2 * weight.numpy()
    assert_all_close(looped(function, X[0]), [X[0] * factor**4, -0.8 * X[0] * factor**3])


def test_an_optimizer_inside_a_body():
    weight, optimizer = keras.Variable([4.0]), keras.optimizers.SGD(0.25)
    optimizer.build([weight])

    def body(_, x):
        optimizer.apply([ops.grad(lambda w: w * w * x)(weight)], [weight])
        return x

    looped(lambda x: ops.fori_loop(0, 3, body, x), np.float32(1))
    assert (float(weight[0]), int(optimizer.iterations)) == (0.5, 3)


def test_long_loops_on_values_and_under_a_tape():
    rows, count = np.ones((5000, 1), "float32"), keras.Variable(0.0, trainable=False)
    weight, optimizer = keras.Variable([2.0]), keras.optimizers.SGD(1e-4)

    def step(total, row):
        count.assign_add(1)
        return running_sum(total, row * weight)

    assert_array_equal(value(ops.scan(step, ops.zeros(1), rows)[1])[:, 0], np.arange(2, 10001, 2))
    with recurd.GradientTape() as tape:
        total = ops.scan(step, ops.zeros(1), rows)[0]
    optimizer.apply([tape.gradient(total, weight)], [weight])
    assert_allclose([float(total[0]), float(weight[0]), float(count)], [10000, 1.5, 10000])


@pytest.mark.parametrize("start", [0, 3, 5])
def test_a_while_loop_that_has_ended_does_no_harm(start):
    weight = keras.Variable(1.0)

    def body(i, total):
        return i + 1, total + ops.sqrt(weight * (5 - i)) * ops.take(X[:, 0], i)

    def function(i):
        total = ops.while_loop(lambda i, _: i < 5, body, (i, 0.0), 9)[1]
        return total, *gradients_of(total, [weight])

    total = (np.sqrt(5 - np.arange(5)) * X[:, 0])[start:].sum()
    assert_all_close(looped(function, np.int32(start)), [total, total / 2])


@pytest.mark.parametrize("length", [1, 5])
def test_counting_up_to_a_free_length(length):
    def function(x):
        def add(i, y):
            return y + ops.take(x, i, 0)

        count = ops.shape(x)[0]
        counted = ops.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, add(i, y)), (1, x[0]))
        return ops.fori_loop(1, count, add, x[0]), *counted

    total = X[:length].sum(0)
    assert_all_close(looped(function, X[:length], free_axes=1, scans=2), [total, length, total])


def test_a_while_loop_on_constants():
    def function(stride, limit, x):
        return ops.while_loop(lambda i, y: i < 30, lambda i, y: (i + stride, y + 1), (0, x), limit)

    zero = np.float32(0)
    assert looped(lambda x: function(1, 10**9, x), zero) == [30, 30]
    assert looped(lambda x: function(4, None, x), zero, scans=0) == [32, 8]
    assert looped(lambda x: function(4, 20, x), zero) == [32, 8]


@pytest.mark.parametrize("free_axes", [0, 2])
@pytest.mark.parametrize("length", [1, 2, 7, 12])
def test_associative_scan(length, free_axes):
    matrices = np.random.default_rng(1).normal(size=(2, length, 2, 2)).astype("float32")

    def function(x):
        return [ops.associative_scan(ops.matmul, x, reverse, 1) for reverse in (False, True)]

    def products(x):
        eye = [np.broadcast_to(np.eye(2), (2, 2, 2))] * 2
        steps = list(x.swapaxes(0, 1))
        return np.stack(
            [functools.reduce(np.matmul, eye + steps[: n + 1]) for n in range(length)], 1
        )

    found = looped(function, matrices, free_axes=free_axes, scans=free_axes)
    assert_all_close(found, [products(matrices), products(matrices[:, ::-1])[:, ::-1]], 1e-4)


def scan_over_time(x):
    def step(state, now):
        h, count = ops.tanh(state[0] * 0.5 + now), state[1] + 1
        return (h, count), h

    first = ops.zeros((ops.shape(x)[0], 3)), 0.0
    (last, count), steps = ops.scan(step, first, ops.transpose(x, (1, 0, 2)))
    return last * count + ops.mean(ops.transpose(steps, (1, 0, 2)), 1)


@pytest.mark.parametrize(
    "function",
    [
        scan_over_time,
        lambda x: ops.map(lambda sample: ops.mean(ops.exp(sample), 0), x),
        lambda x: ops.mean(ops.map(ops.exp, x), 1),
        lambda x: ops.mean(ops.fori_loop(0, 3, lambda i, y: y + ops.mean(y + 1, 1, True), x), 1),
        lambda x: ops.mean(ops.associative_scan(ops.multiply, x, axis=1), 1),
    ],
)
def test_padding_changes_no_result(function):
    stack = [layers.Masking(), layers.Lambda(function, output_shape=(3,))]
    model = keras.Sequential([keras.Input((None, 3)), *stack])
    padded = np.insert(X, [0, 2, 5], 0, axis=0)[None]
    for call in (model.predict_on_batch, model):
        assert_allclose(value(call(padded)), value(function(ops.array(X[None]))), 1e-5)


def test_a_gradient_of_a_gradient():
    third = ops.grad(ops.grad(ops.grad(lambda x: x * x * x * x)))
    assert_allclose(value(ops.grad(ops.grad(ops.sin))(X)), -np.sin(X), 1e-5)
    assert_allclose(looped(third, X, scans=0)[0], 24 * X, 1e-5)


@pytest.mark.parametrize("layer", [layers.LayerNormalization, layers.BatchNormalization])
def test_a_second_derivative_through_a_normalization(layer):
    axis = int(layer is layers.LayerNormalization)

    def by_hand(x):
        deviations = x - ops.mean(x, axis, True)
        return deviations * ops.rsqrt(ops.mean(ops.square(deviations), axis, True) + 1e-3)

    def penalty_gradient(normalize):
        slopes = ops.grad(lambda x: ops.sin(normalize(x)))
        return value(ops.grad(lambda x: ops.square(slopes(x)))(X))

    found = penalty_gradient(functools.partial(layer(), training=True))
    assert_all_close([found], [penalty_gradient(by_hand)], 1e-4)


@ops.custom_gradient
def clipped_triple(x):
    return 3 * x, lambda upstream: ops.clip(upstream, -1, 1)


@ops.custom_gradient
def swapped(a, b):
    def gradient(*args, upstream=None):
        return upstream * args[0], None

    return a * b, gradient


def test_custom_gradients():
    def function(x):
        return clipped_triple(ops.square(swapped(clipped_triple(x), x))) * 5

    inner = np.clip(2 * 3 * X * X * 3 * X, -1, 1)
    assert_allclose(value(function(X)), 135 * X**4, 1e-5)
    assert_allclose(value(ops.grad(function)(X)), inner, 1e-5)
    in_loop = ops.grad(lambda x: ops.fori_loop(0, 3, lambda i, y: clipped_triple(y) * 0.5, x))
    assert_array_equal(looped(in_loop, X, scans=0)[0], np.full_like(X, 0.125))
    with pytest.raises(UnsupportedError, match="second derivative"):
        ops.grad(ops.grad(function))(X)
