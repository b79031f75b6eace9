"""Every operation, on values and on tensors whose batch and time axes are free."""

from functools import partial

import numpy as np

from keras_programs import leaves, train_and_report

SHAPE = (3, 5, 4)
TABLE = np.arange(24, dtype="float32").reshape(4, 6) / 20 - 0.5
ANYWHERE = (
    "abs absolute arcsinh arctan ceil copy cos cosh elu erf "
    "exp expm1 floor gelu hard_sigmoid hard_silu "
    "hard_swish isfinite isinf isnan leaky_relu log_sigmoid log_softmax logical_not negative "
    "normalize ones_like relu relu6 round selu sigmoid sign silu sin sinh softmax softplus "
    "softsign square stop_gradient swish tanh tril triu zeros_like"
)
BETWEEN_0_AND_1 = "arccos arcsin arctanh erfinv log log10 log1p log2 reciprocal rsqrt sqrt tan"
PAIRS = (
    "add arctan2 divide divide_no_nan equal floor_divide greater greater_equal isclose less "
    "less_equal logaddexp logical_and logical_or logical_xor maximum minimum mod multiply "
    "not_equal subtract true_divide"
)
REDUCTIONS = "all amax amin any argmax argmin logsumexp max mean min prod std sum var"


def each(names, *arguments):
    return lambda o, x: [
        getattr(o, name)(*(argument(o, x) for argument in arguments)) for name in names.split()
    ]


def with_free_lengths(o, x):
    batch, steps, width = o.shape(x)
    heads = o.reshape(x, (batch, -1, 2, width // 2))
    return [
        o.reshape(o.transpose(heads, (0, 2, 1, 3)), (batch, steps * 2, 2)),
        x * o.expand_dims(o.cast(o.arange(steps), "float32"), -1) / o.cast(o.size(x), "float32"),
        o.concatenate([o.zeros((batch, 1, width)), x, o.full((batch, steps, width), 2.0)], 1),
        o.broadcast_to(x[:, :1], (batch, steps, width)) + o.ones((steps, 1)),
        o.tile(x[:, -1:], (1, steps, 1)),
        x[:, : steps - 2],
        o.matmul(o.tri(steps, steps) + o.eye(steps), x),
        o.slice(x, (0, 1, 1), (batch, 2, 3)),
    ]


def whole_numbers(o, x):
    ids = o.argmax(x, -1)
    return [
        *(ids + 2, ids * ids, ids // 2, (ids - 2) % 3, ids / 2, -ids, o.abs(ids - 2), ids**3),
        *(
            o.sum(ids, 1),
            o.max(ids, 1),
            o.cumsum(ids, 1),
            o.sum(x > 0, -1),
            o.count_nonzero(ids, 1),
        ),
        *(o.one_hot(ids, 3), o.one_hot(ids, 4, axis=1), o.take(TABLE, ids, axis=0)),
        *(o.take_along_axis(x, ids[..., None], -1), o.where(ids > 1, ids, 7), o.clip(ids, 1, 2)),
        *(o.cast(x * 3, "int32"), o.cast(ids, "bool"), o.in_top_k(ids[:, 1], x[:, 0], 2)),
        *o.top_k(x, 2),
    ]


def at_chosen_places(o, x):
    by_feature, ids = o.transpose(x, (2, 0, 1)), o.array([1, 0, 1, 1])
    moved = [
        o.segment_sum(by_feature, ids, 3),
        o.segment_max(by_feature, ids, 2),
        o.scatter(ids[:, None], by_feature, (2, *o.shape(by_feature)[1:])),
        o.scatter_update(by_feature, [[3], [0]], o.square(by_feature[1:3])),
    ]
    return [o.moveaxis(each, 0, -1) for each in moved]


def spectra(o, x):
    signal = o.concatenate(o.unstack(x, axis=2), 1)
    frames = o.stft(signal, 6, 2, 8)
    return [
        *(*o.fft((x, x[:, ::-1])), *o.rfft(signal, 37), o.irfft((x, -x), 6), *frames),
        *(o.istft(frames, 6, 2, 8), o.extract_sequences(signal, 5, 3)),
    ]


EXPRESSIONS = {
    "anywhere": each(ANYWHERE, lambda o, x: x),
    "between_0_and_1": each(BETWEEN_0_AND_1, lambda o, x: o.sigmoid(x) * 0.8 + 0.1),
    "pairs": each(PAIRS, lambda o, x: x, lambda o, x: o.exp(x[:, :1]) + 0.5),
    "reductions": each(REDUCTIONS, lambda o, x: x, lambda o, x: 1),
    "operators": lambda o, x: [
        *(1 - x, 2 / (x * x + 1), x**2, 2.0**x, o.power(o.abs(x) + 1, x), abs(x), x @ TABLE),
        *((x > 0) & (x < 1), (x >= 1) | (x <= -1), ~(x > 0), TABLE[:, 0] * x, o.round(x, 1)),
        *(o.clip(x, -0.5, 0.5), o.clip(x, -o.abs(x[:, :1]) - 0.1, 0.3), o.full_like(x, 3)),
        o.softmax(o.where(o.arange(4) < 3, x, -np.inf)),
    ],
    "slices": lambda o, x: [
        *(x[:, 1], x[:, -1, 1:], x[:, ::2], x[:, ::-1, -3:-1], x[..., 0], x[:, None, :, None, 2]),
        *(x[:, 3:0:-2], o.get_item(x, (slice(None), 2)), o.take(x, [2, 0, -1], axis=2)),
    ],
    "shaping": lambda o, x: [
        *(o.swapaxes(x, 1, 2), o.moveaxis(x, 1, -1), o.squeeze(x[:, :, :1], -1), o.flip(x, 1)),
        *(o.stack([x, -x], 2), o.append(x, x, 2), o.roll(x, 1, 2), o.repeat(x, 2, 1), o.diff(x, 2)),
        *(*o.split(x, 2, -1), *o.split(x, [1, 3], 1), *o.unstack(x, axis=2)),
        o.pad(x, ((0, 0), (2, 1), (0, 1)), constant_values=0.5),
    ],
    "statistics": lambda o, x: [
        *(o.mean(x, (1, 2)), o.sum(x, -1, keepdims=True), o.cumsum(x, 1), *o.moments(x, [1, 2])),
        *(o.norm(x, axis=-1), o.norm(x, 1, 1), o.normalize(x, 1, 1), o.softmax(x, (1, 2))),
        *(o.average(x, -1, o.array([1.0, 2, 3, 4])), x - o.max(x), x * o.mean(o.ravel(x))),
        x * o.linspace(0.0, 1.0, 4) + o.arange(1.0, 3.0, 0.5) + o.identity(4)[1],
    ],
    "products": lambda o, x: [
        *(o.matmul(x, o.swapaxes(x, 1, 2)), o.matmul(x, TABLE[:, 0]), o.dot(x, TABLE)),
        *(o.tensordot(x, TABLE, 1), o.einsum("bti,bsi->bst", x, x), o.einsum("...i,ij", x, TABLE)),
        *(o.einsum("bti,ij,btk->bk", x, TABLE, x), o.outer(x[:, 0, 0], TABLE[0])),
        o.conv(x, TABLE.reshape(2, 4, 3), 2, "same"),
        *(o.max_pool(x, 2), o.average_pool(x, 3, 1, "same")),
    ],
    "orders": lambda o, x: [
        *(o.sort(x, 1), o.argsort(x), o.quantile(x, 0.3, 2), o.median(x, 1), o.cumprod(x, 1)),
    ],
    "chosen_places": at_chosen_places,
    "spectra": spectra,
    "free_lengths": with_free_lengths,
    "whole_numbers": whole_numbers,
}


def data():
    return np.random.default_rng(2).standard_normal(SHAPE, np.float32)


def on_values(expression, keras):
    results = leaves(expression(keras.ops, keras.ops.convert_to_tensor(data())))
    arrays = [keras.ops.convert_to_numpy(each) for each in results]
    found = {f"output/{index}": each.astype("float32") for index, each in enumerate(arrays)}
    return found | {"kinds": [each.dtype.kind for each in arrays]}


def in_a_model(expression, keras):
    """Each result counts in the loss, so a wrong gradient shows in the weights."""
    ops = keras.ops

    def summarise(x):
        results = [ops.cast(each, "float32") for each in leaves(expression(ops, x))]
        means = [ops.mean(ops.sin(each), tuple(range(1, len(each.shape)))) for each in results]
        return ops.concatenate([ops.stack(means, -1), x[:, 0]], -1)

    class Summary(keras.layers.Layer):
        def call(self, x):
            return summarise(x)

        def compute_output_shape(self, shape):
            return shape[0], None

    layers = [keras.Input((None, SHAPE[2])), keras.layers.Dense(SHAPE[2]), Summary()]
    return train_and_report(keras, keras.Sequential(layers), data(), steps=2)


PROGRAMS = {
    f"{name}_{program.__name__}": partial(program, expression)
    for name, expression in EXPRESSIONS.items()
    for program in (on_values, in_a_model)
} | {
    # TensorFlow has no gradient for this one.
    "slice_update_on_values": partial(
        on_values, lambda o, x: [o.slice_update(x, (1, 2, 1), -x[:2, :3, :2])]
    )
}
