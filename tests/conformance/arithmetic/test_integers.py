"""Integer results are exact, or an error."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.compat import tf
from recurd.errors import InvalidArgumentError

# Unix times, which float32 cannot tell apart.
T = 1_700_000_000 + np.array([[3, 1, 60, 7], [9, 62, 2, 61]])
SMALL = np.array([[4099, -3, 8191, 77], [5, 8193, 7, -4097]])
WIDE = np.array([2**40, 1])

# Each runs with `ops` and with NumPy.
EXACT = {
    "since the first": lambda m: m.array(T) - m.min(T),
    "max": lambda m: m.max(T, axis=1),
    "argmax": lambda m: m.argmax(T, axis=1),
    "argmin": lambda m: m.argmin(T),
    "sum": lambda m: m.sum(T // 8, axis=1),
    "cumsum": lambda m: m.cumsum(T // 8),
    "prod": lambda m: m.prod(SMALL[:, :3] // 9, axis=1) + m.prod(SMALL[0, ::2]),
    "power": lambda m: m.power(np.array([3, -7, 0]), np.array([19, 11, 0])),
    "matmul": lambda m: m.matmul(SMALL, SMALL.T),
    "dot": lambda m: m.dot(SMALL[0], SMALL[0]),
    "einsum": lambda m: m.einsum("bi,bi->b", SMALL, SMALL),
    "round": lambda m: m.round(T, 1) - m.round(T, -1),
    "halves": lambda m: m.round(np.array([5, 15, 25, -5, -15, -16, 14]), -1),
    "floor_divide": lambda m: m.floor_divide(T, np.array([7, -7, 3, -1])),
    "mod": lambda m: m.mod(-T, np.array([7, -7, 3, -1])),
    "count": lambda m: m.count_nonzero(m.arange(2**24 + 2)),
    "from float64": lambda m: m.array(T.astype(float), "int32"),
    "from a float": lambda m: m.array(1_700_000_001.0, "int32"),
}
ERRORS = {
    "add": (lambda: ops.add(T, T), "int32 cannot hold"),
    "milliseconds": (lambda: ops.array(T) * 1000, "int32 cannot hold"),
    "constants": (lambda: ops.add(2**31 - 1, 1), "int32 cannot hold"),
    "sum": (lambda: ops.sum(T), "int32 cannot hold"),
    "power": (lambda: ops.power(SMALL, 3), "int32 cannot hold"),
    "negative power": (lambda: ops.power(SMALL, -1), "negative power"),
    "by zero": (lambda: ops.array(T) // 0, "by 0"),
    "abs": (lambda: ops.abs(np.array([-(2**31)])), "int32 cannot hold"),
    "cast": (lambda: ops.cast(ops.array([1e10]), "int32"), "casts 1e\\+10"),
    "cast of NaN": (lambda: ops.cast(ops.sqrt([-1.0]), "int32"), "casts -?nan"),
    "cast of a constant": (lambda: ops.cast(ops.array(1e10), "int32"), "int32 cannot hold"),
    "wide array": (lambda: ops.convert_to_tensor(WIDE), "holds 1099511627776"),
    "wide cast": (lambda: ops.cast(WIDE, "int64"), "holds 1099511627776"),
    "wide number": (lambda: ops.array(T) + 2**40, "holds 1099511627776"),
    "unsigned": (lambda: ops.max(np.array([2**31], np.uint32)), "holds 2147483648"),
    "variable": (lambda: recurd.Variable(WIDE), "holds 1099511627776"),
    "assign": (lambda: recurd.Variable([1, 2]).assign(WIDE), "holds 1099511627776"),
    "assign_add": (lambda: recurd.Variable(T).assign_add(T.astype("int32")), "int32 cannot hold"),
    "initializer": (lambda: recurd.initializers.Constant(2**40)((2,), "int32"), "cannot hold"),
    "pad_sequences": (lambda: recurd.utils.pad_sequences([WIDE]), r"sequences\[0\] holds"),
    "generator": (
        lambda: list(tf.data.Dataset.from_generator(lambda: [WIDE], output_types="int32")),
        "holds 1099511627776",
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_result_is_numpys(name, connection):
    result = EXACT[name](ops).numpy()
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, EXACT[name](np))


@pytest.mark.parametrize("name", ERRORS)
def test_what_cannot_be_exact_is_an_error(name, connection):
    compute, message = ERRORS[name]
    with pytest.raises(InvalidArgumentError, match=message):
        np.asarray(compute())


def test_ranks_and_ramps_are_exact(connection):
    values, positions = ops.top_k(T, 2)
    np.testing.assert_array_equal(positions, [[2, 3], [1, 3]])
    np.testing.assert_array_equal(values, np.sort(T)[:, :-3:-1])
    np.testing.assert_array_equal(ops.in_top_k([2, 3], T, 1), [True, False])
    np.testing.assert_array_equal(ops.relu(T), T)


def test_a_constant_initializer_is_exact():
    weight = recurd.Variable(recurd.initializers.Constant(T), T.shape, "int32")
    np.testing.assert_array_equal(weight.numpy(), T)


def test_wide_numbers_serve_where_floats_are_wanted(connection):
    assert ops.multiply(ops.ones(()), 2**40).numpy() == 2**40
    assert ops.where(False, 0.5, -(2**32)).numpy() == -(2**32)
    np.testing.assert_array_equal(ops.cast(WIDE, "float32"), WIDE)
    np.testing.assert_array_equal(ops.cast(WIDE, "bool"), [True, True])
    np.testing.assert_array_equal(ops.divide(WIDE, 2), WIDE / 2)
    np.testing.assert_allclose(ops.cumsum(T, dtype="float32"), np.cumsum(T), rtol=1e-6)
    inputs = recurd.Input((2,))
    model = recurd.Model(inputs, layers.Identity()(inputs))
    np.testing.assert_array_equal(model(WIDE[None]), WIDE[None])


@pytest.mark.parametrize("given", [np.asarray, np.ndarray.tolist, lambda t: t.astype(float)])
def test_a_model_on_unix_times(given, connection, device):
    since = layers.Lambda(lambda t: t - ops.min(t, axis=1, keepdims=True))
    model = recurd.Sequential([recurd.Input((4,), dtype="int64"), since])
    expected = T - T.min(axis=1, keepdims=True)
    np.testing.assert_array_equal(model.predict(given(T), verbose=0), expected)
    np.testing.assert_array_equal(model.predict(given(T), 1, verbose=0), expected)
    with pytest.raises(InvalidArgumentError, match="takes int32"):
        model.predict(given(T * 1000), verbose=0)


def test_predictions_are_not_rounded_into_out(connection):
    model = recurd.Sequential([recurd.Input((4,), dtype="int32"), layers.Identity()])
    np.testing.assert_array_equal(model.predict(T, verbose=0, out=np.empty(T.shape)), T)
    with pytest.raises(InvalidArgumentError, match="would round"):
        model.predict(T, verbose=0, out=np.empty(T.shape, np.float32))


def test_a_sum_over_a_batch_in_parts_is_exact(make_daemon, capsys):
    make_daemon("--device-memory", "400K").start().connect()

    def plus_total(t):
        return t + (ops.sum(ops.max(ops.tile(t, (1, 2000)), axis=1)) + 1)

    model = recurd.Sequential([recurd.Input((4,), dtype="int32"), layers.Lambda(plus_total)])
    x = np.tile(T // 101, (23, 1))
    expected = x + x.max(axis=1).sum() + 1
    np.testing.assert_array_equal(model.predict(np.tile(x, (2, 1)), 46, verbose=0)[:46], expected)
    assert "split into" in capsys.readouterr().err
