"""Convolution, pooling and ConvLSTM along one to three axes, in both data formats.

TensorFlow has few of them with the channels first on a CPU. So Keras runs those with the channels
last, and recurd runs them between two transposes.
"""

from functools import partial

import numpy as np

from keras_programs import is_keras, train_and_report, unmasked

BATCH, STEPS, CHANNELS = 2, 3, 4
SIZES = {1: (11,), 2: (7, 6), 3: (4, 5, 4)}


def plain(layer, rank):
    return [
        layer("Conv", 4, (2, 3, 2)[:rank], padding="same", activation="tanh"),
        layer("Conv", 3, 2, dilation_rate=(2, 1, 2)[:rank], use_bias=False),
        layer("Conv", 2, 3, strides=(2, 3, 1)[:rank], padding="same"),
    ]


def grouped(layer, rank):
    return [layer("Conv", 6, 2, groups=2), layer("Conv", 6, 2, 2, "same", groups=6)]


def causal(layer, rank):
    return [
        layer("Conv", 4, 3, padding="causal", dilation_rate=2, activation="tanh"),
        layer("Conv", 2, 4, strides=2, padding="causal"),
    ]


def depthwise(layer, rank):
    return [
        layer("DepthwiseConv", 2, padding="same", dilation_rate=2),
        layer("DepthwiseConv", 3, strides=2, depth_multiplier=2),
    ]


def separable(layer, rank):
    return [
        layer("SeparableConv", 3, 2, dilation_rate=2, depth_multiplier=2),
        layer("SeparableConv", 2, 3, strides=2, padding="same"),
    ]


def transposed(layer, rank):
    return [
        layer("Conv", 3, (3, 2, 1)[:rank], (2, 1, 2)[:rank], suffix="Transpose"),
        layer("Conv", 2, 2, strides=(3, 2, 1)[:rank], padding="same", suffix="Transpose"),
        layer("Conv", 2, 3, padding="same", use_bias=False, suffix="Transpose"),
    ]


def pooling(layer, rank):
    return [
        layer("MaxPooling", (3, 2, 2)[:rank], 1, "same"),
        layer("AveragePooling", 3, (2, 1, 2)[:rank], "same"),
        layer("MaxPooling", (2, 2, 1)[:rank]),
        layer("AveragePooling", (1, 2, 2)[:rank], 1),
    ]


def global_pooling(layer, rank):
    return [layer("Conv", 3, 2), layer("GlobalMaxPooling", keepdims=True)]


def conv_lstm(layer, rank):
    return [
        layer("ConvLSTM", 3, 2, dilation_rate=2, padding="same", return_sequences=True),
        layer("ConvLSTM", 2, (3, 2, 1)[:rank], strides=2, go_backwards=True, use_bias=False),
    ]


def program(layers, rank, channels_first, keras):
    """A Dense comes first, whose weights show whether the gradient comes through."""
    k, turns = keras.layers, channels_first and not is_keras(keras)

    def layer(name, *args, suffix="", **options):
        data_format = "channels_first" if turns else "channels_last"
        return getattr(k, f"{name}{rank}D{suffix}")(*args, data_format=data_format, **options)

    steps = (STEPS,) if layers is conv_lstm else ()
    x = np.random.default_rng(0).standard_normal((BATCH, *steps, *SIZES[rank], 2), np.float32)
    inputs = keras.Input(x.shape[1:])
    y = k.Dense(CHANNELS)(inputs)
    y = keras.ops.moveaxis(y, -1, -1 - rank) if turns else y
    for each in layers(layer, rank):
        y = each(y)
    y = keras.ops.moveaxis(y, -1 - rank, -1) if turns else y
    return train_and_report(keras, keras.Model(inputs, y), x, steps=2)


def conv_lstm_with_mask_and_states(keras):
    rng = np.random.default_rng(0)
    x = [rng.standard_normal(each, np.float32) for each in [(2, 4, 5, 4, 2), (2, 5, 4, 3)]]
    x.append(np.array([[1, 1, 0, 0], [0, 1, 0, 1]], "int32"))
    frames, state, valid = inputs = [keras.Input(each.shape[1:], dtype=each.dtype) for each in x]
    layer = keras.layers.ConvLSTM2D(3, 3, padding="same", return_sequences=True, return_state=True)
    start = [keras.layers.Dense(3)(state), state]
    sequence, h, c = layer(frames, initial_state=start, mask=keras.ops.cast(valid, "bool"))
    outputs = [unmasked(keras.layers)(sequence), h, c]
    return train_and_report(keras, keras.Model(inputs, outputs), x, steps=2)


RANKS = {causal: [1], depthwise: [1, 2], separable: [1, 2]}
RANKS |= dict.fromkeys([plain, grouped, transposed, pooling, global_pooling, conv_lstm], (1, 2, 3))
PROGRAMS = {
    f"{layers.__name__}_{rank}d{'_channels_first' * first}": partial(program, layers, rank, first)
    for layers, ranks in RANKS.items()
    for rank in ranks
    for first in (False, True)
    if not first or rank == ranks[-1]
}
PROGRAMS["conv_lstm_with_mask_and_states"] = conv_lstm_with_mask_and_states
