"""Each operation against NumPy, called directly and in a step whose first axis is free."""

import importlib
import inspect
import math
import sys
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops
from keras.src import backend

from keras_recurd.src.ops.refusals import MISSING
from recurd import UnsupportedError
from recurd._tracer.tensor import TensorSpec
from recurd._tracer.trace import Trace

# Keras's back end on NumPy imports JAX, for its convolutions. Those are worked out below instead.
ABSENT = dict.fromkeys(["jax", "keras.src.backend.jax.ops.math"], mock.Mock())
sys.modules.update(ABSENT)
numpy_backend = importlib.import_module("keras.src.backend.numpy.ops")
for absent in ABSENT:
    del sys.modules[absent]

generator = np.random.default_rng(0)


def floats(*shape):
    return generator.standard_normal(shape).astype(np.float32)


X, Y, CUBE, ROW, SERIES = floats(3, 4), floats(3, 4), floats(2, 3, 4), floats(4), floats(2, 9, 4)
UNIT = generator.uniform(0.05, 0.95, (3, 4)).astype(np.float32)
WHOLE = np.array([[3, -2, 0, 3], [1, 7, -5, 1], [2, 2, 4, -1]], np.int32)
IDS = np.array([2, 0, 2], np.int32)
ODD = np.array([np.nan, np.inf, 1, -np.inf, -0.0, 0, 1, -2.5], np.float32)
WIDE = np.array([1e-6, 0.5, 1, 30, 1e5, 1e30], np.float32)
HEADS = floats(2, 3, 2, 4)
PLACES = np.array([[0, 1], [2, 3], [0, 1]], np.int32)


def case(names, *operands, **settings):
    """The operands are the step's inputs, and the settings are fixed when it is traced."""
    return [(name, operands, settings) for name in names.split()]


CASES = [
    *case("abs absolute arcsinh arctan ceil conj conjugate copy cos cosh exp expm1 floor imag", X),
    *case("isreal negative ravel real reciprocal sign sin sinc sinh square tan tanh trunc", X),
    *case("arccos arcsin arctanh log log10 log1p log2 rsqrt sqrt", UNIT),
    *case("abs negative sign square trunc logical_not size ones_like zeros_like", WHOLE),
    *case("isfinite isinf isnan isneginf isposinf nan_to_num signbit sort median", ODD),
    *case("arcsinh", -WIDE),
    *case("arccosh", WIDE + 1),
    *case("add arctan2 divide divide_no_nan floor_divide maximum minimum mod multiply", X, ROW),
    *case("subtract true_divide logaddexp logaddexp2 inner outer append isclose", X, ROW),
    *case("add floor_divide maximum mod multiply equal not_equal isin", WHOLE, WHOLE[2]),
    *case(
        "greater greater_equal less less_equal logical_and logical_or logical_xor", WHOLE, IDS[:1]
    ),
    *case("heaviside", WHOLE.astype(np.float32), Y),
    *case("isclose", ODD, ODD, equal_nan=True),
    *case("isclose", ODD, ODD[::-1]),
    *case("logaddexp", np.float32([-np.inf, -3, 2]), np.float32([1, -1e5, -np.inf])),
    *case("power", UNIT, Y),
    *case("vdot cdist", X, Y),
    *case("psnr", X, Y, max_val=2.0),
    *case("dot matmul", CUBE, Y.T),
    *case("tensordot", CUBE, Y),
    *case("where", WHOLE > 0, X, ROW),
    *case("clip", X, x_min=-0.5, x_max=0.3),
    *case("round", X, decimals=1),
    *case("max min mean prod ptp std sum var logsumexp median", CUBE, axis=(1, 2), keepdims=True),
    *case("argmax argmin average cumprod cumsum diff flip sort trapezoid", CUBE, axis=-1),
    *case("all any count_nonzero cumprod cumsum max sum median", WHOLE, axis=1),
    *case("max", X, axis=1, initial=0.5),
    *case("diff", WHOLE > 0, n=2),
    *case("norm", X, ord=1, axis=1),
    *case("moments", CUBE, axes=[0, 1]),
    *case("top_k", WHOLE, k=3),
    *case("argsort", WHOLE[:, :3] * 4 + np.arange(3, dtype=np.int32)),
    *case("in_top_k", IDS, X, k=2),
    *case("broadcast_to", X[:, :1], shape=(3, 4)),
    *case("expand_dims squeeze", CUBE[:, :1], axis=1),
    *case("reshape", CUBE, newshape=(-1, 6)),
    *case("moveaxis", CUBE, source=0, destination=-1),
    *case("swapaxes", CUBE, axis1=0, axis2=2),
    *case("transpose tril triu rot90", CUBE),
    *case("diagonal trace", CUBE, offset=1, axis1=1, axis2=2),
    *case("diag", ROW, k=-1),
    *case("diag", ROW, k=2),
    *case("pad", X, pad_width=((0, 1), (2, 0)), constant_values=-math.inf),
    *case("pad", X, pad_width=np.array([[1, 1], [2, 0]]), constant_values=2),
    *case("pad", X, pad_width=((0, 0), (3, 2)), mode="reflect"),
    *case("pad", X, pad_width=((0, 0), (3, 2)), mode="symmetric"),
    *case("repeat", X, repeats=[2, 0, 1, 3], axis=1),
    *case("repeat tile", X, repeats=2),
    *case("roll", CUBE, shift=(1, -2), axis=(0, 2)),
    *case("roll", X, shift=5),
    *case("split", CUBE, indices_or_sections=2, axis=2),
    *case("unstack", CUBE, axis=1),
    *case("take", X, IDS, axis=1),
    *case("take_along_axis", X, IDS[:, None], axis=1),
    *case("concatenate stack", [X, Y], axis=1),
    *case("hstack vstack column_stack", [ROW, -ROW]),
    *case("select", [WHOLE > 2, WHOLE > 0], [X, Y], default=5.0),
    *case("meshgrid", ROW, X[:, 0], Y[:2, 0]),
    *case("searchsorted", np.sort(WHOLE[0]), WHOLE[2] + 1, side="right"),
    *case("searchsorted", np.sort(ROW), ODD),
    *case("digitize", WHOLE, np.int32([0, 2, 3])),
    *case("digitize", WHOLE, np.int32([3, 2, 0])),
    *case("unravel_index", IDS * 5, shape=(3, 4)),
    *case("full_like", X, fill_value=3),
    *case("cast", X * 3, dtype="int32"),
    *case("stop_gradient array", X),
    *case("slice", X, start_indices=(1, 1), shape=(2, 2)),
    *case("slice_update", X, np.int32([1, 2]), Y[:2, :2]),
    *case("scatter", PLACES, ROW[:3], shape=(3, 4)),
    *case("scatter_update", X, PLACES[:2], ROW[:2]),
    *case("scatter_update", X, PLACES[:, :1], Y, reduction="max"),
    *case("scatter_update", X, PLACES, ROW[:3], reduction="mul"),
    *case("segment_sum segment_prod", X, IDS - 1, num_segments=3),
    *case("segment_max segment_min", X, IDS // 2, num_segments=2),
    *case("extract_sequences", SERIES[..., 0], sequence_length=4, sequence_stride=2),
    *case("erfc i0", 3 * X),
    *case("erfinv lgamma", UNIT),
    *case("lgamma", 4 * X),
    *case("gammainc", 5 * UNIT, 3 * UNIT[0]),
    *case("nextafter kron", X, Y[:1]),
    *case("cross", X[:, :3], Y[:, 1:]),
    *case("ldexp", X, WHOLE * 9),
    *case("vander", ROW, N=3),
    *case("bitwise_and bitwise_or bitwise_xor gcd lcm", WHOLE * 6, WHOLE[1]),
    *case("bitwise_invert bitwise_not", WHOLE),
    *case("left_shift right_shift bitwise_left_shift bitwise_right_shift", WHOLE * 9, WHOLE % 4),
    *case("quantile", SERIES, q=[0.1, 0.5, 1], axis=1),
    *case("quantile", X, q=0.4, method="nearest", keepdims=True),
    *case("percentile", CUBE, q=30, axis=(0, 2), method="midpoint"),
    *case("rfft", SERIES[..., 0]),
    *case("rfft", X, fft_length=37),
    *case("irfft", (X, Y)),
    *case("irfft", (X, Y), fft_length=5),
    *case("stft", SERIES[..., 0], sequence_length=4, sequence_stride=2, fft_length=6),
    *case("depth_to_space", HEADS, block_size=2),
    *case("space_to_depth", HEADS[:, :2], block_size=2),
    *case("unfold", HEADS, kernel_size=2, padding=1, stride=(1, 2)),
    *case("fold", SERIES[:, :8], output_size=3, kernel_size=2),
    *case("celu elu erf gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu", 2 * X),
    *case("log_sigmoid log_softmax relu relu6 selu sigmoid silu soft_shrink softmax", 2 * X),
    *case("softplus softsign sparse_plus sparse_sigmoid tanh_shrink", 2 * X),
    *case("threshold", X, threshold=0.2, default_value=-1.0),
    *case("one_hot multi_hot", WHOLE % 5, num_classes=5),
    *case("batch_normalization", CUBE, X[:, 0], UNIT[:, 0], axis=1, offset=Y[:, 0], scale=Y[:, 1]),
    *case("binary_crossentropy categorical_crossentropy", UNIT[::-1], UNIT),
    *case("binary_crossentropy categorical_crossentropy", UNIT, X, from_logits=True),
    *case("categorical_crossentropy", UNIT, X, from_logits=True, axis=0),
    *case("sparse_categorical_crossentropy", IDS, UNIT),
    *case("sparse_categorical_crossentropy", IDS[:, None], X, from_logits=True),
    *case("ctc_loss", np.int32([[1, 1, 2], [3, 2, 0]]), SERIES, np.int32([3, 2]), np.int32([9, 5])),
    *case("dot_product_attention", HEADS, HEADS[::-1], -HEADS, is_causal=True),
    *case("dot_product_attention", HEADS, HEADS, HEADS, bias=X[:, :3], mask=WHOLE[:, :3] > 0),
]
CREATIONS = [
    *case("zeros ones", shape=(2, 3), dtype="int32"),
    *case("full", shape=(2, 4), fill_value=ROW),
    *case("arange", start=2, stop=-3, step=-2),
    *case("arange", start=0, stop=1, step=0.25),
    *case("linspace logspace", start=ROW, stop=2.0, num=4, axis=1),
    *case("linspace", start=1, stop=2, num=4, endpoint=False, retstep=True),
    *case("linspace", start=1, stop=2, num=1),
    *case("eye tri", N=3, M=4, k=1),
    *case("identity", n=3),
    *case("bartlett", x=5),
    *case("kaiser", x=5, beta=2.0),
    *case("bincount", x=WHOLE % 5, weights=X, minlength=6),
    *case("diag", x=X, k=-1),
    *case("ndim", x=CUBE),
    *case("unique", x=WHOLE, return_inverse=True, return_counts=True),
]
# Those of Keras's own compositions that need only what the engine has.
COMPOSED = [
    *case("cbrt deg2rad exp2 fabs fliplr rad2deg", X),
    *case("copysign fmax fmod hypot allclose", X, Y),
    *case("nanmax nanmean nansum nanargmin nancumsum", np.where(WHOLE > 2, np.nan, X), axis=1),
]
# The lengths of these cannot be left until the plan is made.
NEED_A_FIXED_FIRST_AXIS = {"psnr", "slice_update"}
MODULES = ("core", "linalg", "math", "nn", "numpy")


def with_numpy(name, *operands, **settings):
    """Keras's back end on NumPy, which follows Keras where the two differ."""
    [module] = [m for m in MODULES if name in vars(getattr(numpy_backend, m))][-1:]
    function = getattr(getattr(numpy_backend, module), name)
    return function(*keras.tree.map_structure(np.copy, operands), **settings)


def traced(function, operands, free_first_axis=True):
    fed = []

    def as_input(array):
        if not np.isfinite(array).all():
            above = np.nan_to_num(array, nan=0, posinf=1, neginf=-1)
            return as_input(above) / as_input(np.isfinite(array))
        fed.append(array)
        first = None if free_first_axis else len(array)
        return trace.input(TensorSpec((first, *array.shape[1:]), array.dtype.name))

    with Trace() as trace:
        results = function(*keras.tree.map_structure(as_input, operands))
    return trace.finish(keras.tree.flatten(results)).run(fed)


def assert_same(results, expected):
    for got, wanted in zip(keras.tree.flatten(results), keras.tree.flatten(expected), strict=True):
        got, wanted = ops.convert_to_numpy(got), np.asarray(wanted)
        assert (got.shape, got.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=1e-6)


def by_name(cases):
    return pytest.mark.parametrize("name, operands, settings", cases, ids=[c[0] for c in cases])


@by_name(CASES + CREATIONS + COMPOSED)
def test_it_agrees_with_numpy(name, operands, settings):
    function, expected = getattr(ops, name), with_numpy(name, *operands, **settings)
    assert_same(function(*operands, **settings), expected)
    if operands:
        is_free = name not in NEED_A_FIXED_FIRST_AXIS
        assert_same(traced(lambda *x: function(*x, **settings), operands, is_free), expected)


def test_an_average_has_its_weights_along_the_given_axes():
    square = X[:, :3]
    assert_same(ops.average(square, (0,), UNIT[:, 0]), np.average(square, 0, UNIT[:, 0]))
    assert_same(ops.average(CUBE, (2, 1), UNIT.T), np.average(CUBE, (2, 1), UNIT.T))


def test_a_slice_from_a_loops_counter_has_a_fixed_shape():
    part = ops.slice(ROW, [ops.array(1) + 1], [2])
    assert part.shape == (2,)
    assert_same(part, ROW[2:])


def test_a_slice_that_does_not_fit_is_not_cut_short():
    with pytest.raises(ValueError, match="does not fit"):
        ops.slice(X, (2, 0), (2, 4))
    with pytest.raises(ValueError, match="reshape"):
        traced(lambda x: ops.slice(x, (ops.shape(x)[0] - 1, 0), (2, 4)), (X,))


def test_einsum():
    assert_same(ops.einsum("abc,dc->adb", CUBE, X), np.einsum("abc,dc->adb", CUBE, X))


def test_argsort_is_stable_and_puts_nan_last():
    assert_same(ops.argsort(ODD), np.argsort(ODD, kind="stable"))
    assert_same(ops.argsort(WHOLE, 0), np.argsort(WHOLE, 0, kind="stable"))


# Lengths of every radix, a prime that is too large to be one, and a row too long for a block.
@pytest.mark.parametrize("shape", [(3, 1), (2, 420), (37, 257), (1, 9000)])
def test_fourier_transforms(shape):
    parts = floats(*shape), floats(*shape)
    for name in ("fft", "fft2", "ifft2"):
        expected = getattr(np.fft, name)(np.float64(parts[0]) + 1j * parts[1])
        real, imaginary = map(ops.convert_to_numpy, traced(getattr(ops, name), (parts,)))
        assert np.abs(real + 1j * imaginary - expected).max() < 2e-6 * np.abs(expected).max()


def test_istft_undoes_stft_at_any_length():
    signal, settings = floats(2, 40), (8, 2, 8)
    trace = Trace()
    with trace:
        again = ops.istft(ops.stft(trace.input(TensorSpec((None, None))), *settings), *settings)
    [found] = trace.finish([again]).run([signal])
    assert_same(found[:, 4:-4], signal[:, 4:-4])


def test_nonzero_and_vectorize():
    assert_same(ops.nonzero(WHOLE), np.nonzero(WHOLE))
    assert_same(ops.vectorize(ops.dot, signature="(n),(n)->()")(X, Y), (X * Y).sum(-1))


def test_adaptive_pools_have_overlapping_windows():
    parts = [SERIES[:, :5], SERIES[:, 4:]]
    assert_same(ops.adaptive_max_pool(SERIES, 2), np.stack([x.max(1) for x in parts], 1))
    assert_same(ops.adaptive_average_pool(SERIES, 2), np.stack([x.mean(1) for x in parts], 1))


DRAWS = 40_000


@pytest.mark.parametrize(
    "name, parameters, mean, variance",
    [
        ("gamma", (0.3,), 0.3, 0.3),
        ("gamma", (700.0,), 700, 700),
        ("beta", (0.5, 2.0), 0.2, 0.16 / 3.5),
        ("binomial", (9.0, 0.3), 2.7, 1.89),
        ("binomial", (1e6, 0.9), 9e5, 9e4),
    ],
)
def test_draws_have_their_distributions_moments(name, parameters, mean, variance):
    drawn = np.float64(getattr(keras.random, name)([DRAWS], *parameters, seed=1))
    assert drawn.mean() == pytest.approx(mean, abs=4 * math.sqrt(variance / DRAWS))
    assert drawn.var() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize("alpha", [0.5, 6, 900])
def test_the_mean_of_gamma_draws_has_the_slope_1_in_their_shape(alpha):
    slope = ops.grad(lambda a: ops.mean(keras.random.gamma([DRAWS], a, seed=1)))
    assert float(slope(np.float32(alpha))) == pytest.approx(1, abs=0.02)


def test_sparsemax_is_the_nearest_distribution():
    assert_same(
        ops.sparsemax(np.float32([[1, 0.5, -1], [3, 0, 0]])),
        np.float32([[0.75, 0.25, 0], [1, 0, 0]]),
    )


def test_a_slice_may_start_where_the_data_says():
    assert_same(traced(lambda x, at: ops.slice(x, at, (2, 2)), (X, IDS[1:]), False), X[:2, 2:])


def test_a_saturated_activation_has_an_exact_crossentropy():
    logits = np.float32([[40, 0]])
    assert_same(ops.categorical_crossentropy([[0.0, 1.0]], ops.softmax(logits)), np.float32([40]))
    assert_same(ops.binary_crossentropy([0.0], ops.sigmoid(logits[0, :1])), np.float32([40]))


def windows(x, width, stride, dilation=1):
    """(batch, windows, features, width)"""
    span = (width - 1) * dilation + 1
    return np.lib.stride_tricks.sliding_window_view(x, span, 1)[:, ::stride, :, ::dilation]


def test_convolutions_and_pools():
    kernel, grouped, point = floats(3, 4, 2), floats(3, 2, 6), floats(1, 8, 5)
    plain = np.einsum("btdw,wdn->btn", windows(SERIES, 3, 1, 2), kernel)
    assert_same(ops.conv(SERIES, kernel, dilation_rate=2), plain)
    first = ops.conv(SERIES.swapaxes(1, 2), kernel, data_format="channels_first", dilation_rate=2)
    assert_same(first, plain.swapaxes(1, 2))
    parts = windows(SERIES, 3, 2)
    halves = zip(np.split(parts, 2, 2), np.split(grouped, 2, 2), strict=True)
    by_group = np.concatenate([np.einsum("btdw,wdn->btn", *half) for half in halves], -1)
    assert_same(ops.conv(SERIES, grouped, 2), by_group)
    spread = np.einsum("btdw,wdm->btdm", parts, kernel).reshape(2, -1, 8)
    assert_same(ops.depthwise_conv(SERIES, kernel, 2), spread)
    assert_same(ops.separable_conv(SERIES, kernel, point, 2), spread @ point[0])
    assert_same(ops.max_pool(SERIES, 3, 2), parts.max(-1))
    assert_same(ops.average_pool(SERIES, 3, 2), parts.mean(-1))


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("width, stride", [(3, 1), (3, 2), (4, 3), (2, 3)])
def test_a_transposed_convolution_is_the_gradient_of_a_convolution(width, stride, padding):
    kernel = floats(width, 2, 4)
    result = ops.conv_transpose(SERIES, kernel, stride, padding)
    gradient = ops.grad(lambda x: ops.conv(x, kernel, stride, padding) * SERIES)
    assert_same(result, gradient(ops.zeros_like(result)))


DIFFERENTIABLE = (
    "arcsinh arctanh sinc logaddexp cumprod sort median diagonal pad roll scatter scatter_update "
    "slice_update segment_sum celu sparse_plus batch_normalization dot_product_attention "
    "binary_crossentropy categorical_crossentropy segment_prod erfinv gammainc quantile "
    "extract_sequences unfold fold"
)


@by_name(
    [
        each
        for each in CASES
        if each[0] in DIFFERENTIABLE.split()
        and "constant_values" not in each[2]
        and all(np.abs(x).max() < 10 for x in each[1])
        and any(x.dtype.kind == "f" for x in each[1])
    ]
    + case("ctc_loss", np.int32([[1, 1]]), SERIES[:1], np.int32([2]), np.int32([7]))
)
def test_its_gradient_agrees_with_differences(name, operands, settings):
    weights = 1 + np.cos(with_numpy(name, *operands, **settings))
    for place in (i for i, x in enumerate(operands) if x.dtype.kind == "f"):
        gradient = ops.grad(lambda *x: getattr(ops, name)(*x, **settings) * weights, place)
        direction = np.random.default_rng(place).uniform(-1e-3, 1e-3, operands[place].shape)
        moved = [
            [*operands[:place], operands[place] + d, *operands[place + 1 :]]
            for d in (direction, -direction)
        ]
        above, below = (np.float64(with_numpy(name, *x, **settings)) for x in moved)
        slope = np.sum(ops.convert_to_numpy(gradient(*operands)) * direction)
        assert slope == pytest.approx(np.sum((above - below) * weights) / 2, rel=1e-2, abs=3e-6)


def public_functions(module):
    return {
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    }


@pytest.mark.parametrize("module", [*MODULES, "image"])
def test_whatever_keras_asks_of_a_back_end_is_there_or_has_a_composition(module):
    absent = public_functions(getattr(numpy_backend, module)) - set(
        dir(getattr(backend.ops, module))
    )
    source = "".join(inspect.getsource(getattr(keras.src.ops, module)).split())
    unguarded = {x for x in absent if f'hasattr(backend.ops.{module},"{x}")' not in source}
    assert unguarded <= {"compute_output_spec", "device_scope"}


def test_every_operation_is_tested_or_refused():
    in_tests_of_their_own = """
        einsum sparsemax conv depthwise_conv separable_conv conv_transpose max_pool average_pool qr
        associative_scan cond fori_loop grad map remat scan switch vectorized_map while_loop
        convert_to_numpy convert_to_tensor is_tensor shape empty custom_gradient ctc_decode
        adaptive_average_pool adaptive_max_pool fft fft2 ifft2 istft nonzero vectorize
    """
    tested = {each[0] for each in CASES + CREATIONS} | set(in_tests_of_their_own.split())
    for module in MODULES:
        ours = public_functions(getattr(numpy_backend, module)) & set(
            dir(getattr(backend.ops, module))
        )
        assert ours - tested - set(MISSING.get(module, "").split()) == set()


def test_qr_empty_and_shape():
    assert_same(ops.qr(X.T), tuple(np.linalg.qr(X.T)))
    empty = ops.empty((2, 3))
    assert ops.is_tensor(empty) and not ops.is_tensor(X)
    assert ops.shape(empty) == (2, 3)


@pytest.mark.parametrize("module", MISSING)
def test_what_is_missing_is_refused_by_name(module):
    owner = getattr(backend.ops, module)
    for name in MISSING[module].split():
        with pytest.raises(UnsupportedError, match=rf"`keras\.[a-z.]+\.{name}`"):
            getattr(owner, name)(X)


@pytest.mark.parametrize(
    "call, named",
    [
        (lambda: traced(ops.where, (X > 0,)), "nonzero"),
        (lambda: traced(ops.unique, (IDS,)), "unique"),
        (lambda: ops.one_hot(IDS, 3, sparse=True), "sparse"),
        (lambda: ops.grad(lambda x: ops.qr(x)[0])(X), "qr"),
        (lambda: traced(ops.bincount, (IDS,)), "bincount"),
        (lambda: keras.device("gpu:0"), "gpu:0"),
    ],
)
def test_a_missing_form_is_refused_by_name(call, named):
    with pytest.raises(UnsupportedError, match=named):
        call()


def test_an_index_out_of_range_is_not_dropped():
    with pytest.raises(ValueError, match="7"):
        ops.convert_to_numpy(ops.scatter([[0, 7]], [1.0], (3, 4)))
    with pytest.raises(ValueError, match="2"):
        ops.convert_to_numpy(ops.slice_update(X, (2, 0), Y[:2]))
    with pytest.raises(ValueError, match="2"):
        traced(lambda x, at: ops.slice(x, at, (2, 2)), (X, IDS[:2]), False)
    with pytest.raises(ValueError, match="from 0 to 1"):
        ops.quantile(X, 1.5)
