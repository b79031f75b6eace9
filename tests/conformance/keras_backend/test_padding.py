"""Adding padding changes no prediction, loss, metric or gradient of a random model."""

import random

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops

from traced_steps import assert_all_close, gradients_of, traced

WIDTH = 3
LENGTHS = (11, 14, 17)


class Squashed(layers.Layer):
    def call(self, x):
        return ops.tanh(x) + 1


class Attending(keras.Model):
    """Operations between layers, across the steps, and with no word of masks."""

    def __init__(self):
        super().__init__()
        self.score, self.read = layers.Dense(1), layers.GRU(WIDTH, return_sequences=True)

    def call(self, x):
        context = ops.sum(x * ops.softmax(self.score(x), 1), 1, keepdims=True)
        return self.read(x * 2 + context)


class Bias(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.total, self.count = (self.add_variable((), "zeros") for _ in range(2))

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(ops.sum(y_pred - y_true))
        self.count.assign_add(ops.size(y_true))

    def result(self):
        return self.total / self.count


def recurrent(choose, **options):
    return choose([layers.LSTM, layers.GRU, layers.SimpleRNN])(WIDTH, **options)


def decoded(choose, x):
    _, state = layers.GRU(WIDTH, return_state=True)(x)
    return layers.GRU(WIDTH, return_sequences=True)(x, initial_state=state)


def with_unmasked(choose, x):
    unmasked = layers.Lambda(ops.cos, mask=lambda *_: None)(x)
    return choose([layers.Add, layers.Multiply, layers.Concatenate])()([x, unmasked])


def attended(choose, x):
    return layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x)])


def dotted(choose, x):
    weights = layers.Softmax()(layers.Dot(2)([x, x]) / 4)
    return layers.Dot((2, 1))([weights, x])


def convolved(choose, x):
    padding, dilation = choose(["same", "causal"]), choose([1, 2])
    return layers.Conv1D(WIDTH, choose([2, 3]), 1, padding, dilation_rate=dilation)(x)


# Each gives a step for each step.
BLOCKS = [
    lambda choose, x: recurrent(choose, return_sequences=True)(x),
    lambda choose, x: layers.Bidirectional(recurrent(choose, return_sequences=True))(x),
    lambda choose, x: layers.TimeDistributed(layers.Dense(WIDTH, "tanh"))(x),
    lambda choose, x: layers.Dense(WIDTH, activity_regularizer="l2")(x),
    lambda choose, x: choose([layers.BatchNormalization, layers.LayerNormalization])()(x),
    lambda choose, x: choose([layers.MaxPooling1D, layers.AveragePooling1D])(3, 1, "same")(x),
    lambda choose, x: Squashed()(x),
    lambda choose, x: layers.Softmax(choose([1, -1]))(x),
    lambda choose, x: x * 2 + layers.Dense(x.shape[-1])(x),
    lambda choose, x: Attending()(x),
    lambda choose, x: layers.Lambda(lambda x: x - ops.mean(x, 1, keepdims=True))(x),
    lambda choose, x: x / (1 + ops.max(ops.abs(x), 1, keepdims=True)),
    lambda choose, x: layers.LayerNormalization([1, 2], center=False, scale=False)(x),
    lambda choose, x: layers.UnitNormalization(1)(x),
    lambda choose, x: layers.Activation(lambda x: keras.activations.softmax(x, 1))(x),
    *(decoded, with_unmasked, attended, dotted, convolved),
]


def rearranged(choose):
    """A layer whose steps are not those of its input."""
    window = choose([2, 3, 4]), choose([1, 2, 3]), choose(["valid", "same"])
    return choose(
        [
            lambda: layers.Conv1D(WIDTH, *window),
            lambda: layers.Conv1D(WIDTH, *window[:2], "causal"),
            lambda: layers.MaxPooling1D(*window),
            lambda: layers.AveragePooling1D(*window),
            lambda: recurrent(choose, return_sequences=True, go_backwards=True),
        ]
    )()


def random_model(choose, has_ids, is_per_step):
    inputs = keras.Input((None,), dtype="int32") if has_ids else keras.Input((None, 2))
    x = (layers.Embedding(9, WIDTH, "normal", mask_zero=True) if has_ids else layers.Masking())(
        inputs
    )
    for _ in range(2):
        x = choose(BLOCKS)(choose, x)
    if not is_per_step:
        ends = [layers.GlobalMaxPooling1D(), layers.GlobalAveragePooling1D(), recurrent(choose)]
        x = choose(ends)(rearranged(choose)(x))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    # Biases of zero would hide padding.
    for weight in model.trainable_weights:
        weight.assign(np.random.normal(scale=0.5, size=weight.shape))
    return model


def padded(rows, leads, steps, filler):
    batch = np.full((len(rows), steps, *rows[0].shape[1:]), filler, rows[0].dtype)
    for place, row, lead in zip(batch, rows, leads, strict=True):
        place[lead : lead + len(row)] = row
    return batch


@pytest.mark.parametrize("seed", range(60))
def test_padding_changes_nothing(seed):
    keras.utils.set_random_seed(seed)
    choose, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    has_ids, is_per_step = choose([True, False]), seed % 2
    model = random_model(choose, has_ids, is_per_step)
    loss = choose([losses.BinaryCrossentropy, losses.MeanSquaredError, losses.Huber])()
    watched = [
        metrics.RootMeanSquaredError(),
        metrics.MeanAbsoluteError(),
        metrics.TruePositives(),
        Bias(),
    ]
    rows = [
        numbers.integers(1, 9, n, "int32") if has_ids else numbers.random((n, 2), "float32") + 0.1
        for n in LENGTHS
    ]
    labels = [numbers.integers(0, 2, (n, 1)).astype("float32") for n in LENGTHS]

    def step(x, y):
        y_pred, y = model(x, training=True), ops.sqrt(y)  # NaN for a filler below 0.
        total = loss(y, y_pred) + sum(model.losses)
        for metric in watched:
            metric.reset_state()
            metric.update_state(y, y_pred)
        values = [metric.result() for metric in watched]
        return [y_pred, total, *values, *gradients_of(total, model.trainable_weights)]

    results = []
    for leads, steps, filler in [((0, 0, 0), 17, 0), ((5, 0, 1), 22, -1)]:
        x, y = padded(rows, leads, steps, 0), np.array([each[0] for each in labels])
        y = padded(labels, leads, steps, filler) if is_per_step else y
        graph = traced(step, x, y, free_axes=seed % 2 * 2)
        y_pred, *others = graph.run([x, y])
        if is_per_step:
            y_pred = np.concatenate(
                [p[a : a + n] for p, a, n in zip(y_pred, leads, LENGTHS, strict=True)]
            )
        results.append([y_pred, *others])
    assert_all_close(*results)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("size", "stride"), [(1, 2), (2, 3), (3, 1), (4, 2), (5, 3)])
@pytest.mark.parametrize(
    "make",
    [lambda *window: layers.Conv1D(2, *window), layers.MaxPooling1D, layers.AveragePooling1D],
)
def test_windows_fall_as_on_the_sequence_alone(make, size, stride, padding):
    layer, numbers = make(size, stride, padding), np.random.default_rng(0)
    rows = [numbers.normal(size=(n, 2)).astype("float32") for n in (5, 6, 7, 9)]
    batch = padded(rows, (2, 4, 0, 1), 10, 0)

    def step(x):
        y = layer(layers.Masking()(x))
        return [y, y.mask]

    outputs, masks = traced(step, batch, free_axes=2).run([batch])
    alone = [layer(row[None]).numpy()[0] for row in rows]
    assert_all_close([output[mask] for output, mask in zip(outputs, masks, strict=True)], alone)


def tagger(kind):
    words, letters = keras.Input((None,), dtype="int32"), keras.Input((None, None), dtype="int32")
    spelt = layers.TimeDistributed(layers.Embedding(9, 2, mask_zero=True))(letters)
    parts = [layers.Embedding(9, 2, mask_zero=True)(words), layers.TimeDistributed(kind(2))(spelt)]
    x = layers.Bidirectional(kind(WIDTH, return_sequences=True))(layers.Concatenate()(parts))
    return keras.Model([words, letters], layers.TimeDistributed(layers.Dense(3, "softmax"))(x))


@pytest.mark.parametrize("weights_shape", [None, (4,), (4, 3)])
def test_padding_changes_nothing_in_fit_and_evaluate(weights_shape):
    numbers = np.random.default_rng(0)
    words, letters = numbers.integers(1, 9, (4, 3)), numbers.integers(1, 9, (4, 3, 2))
    tags, weights = numbers.integers(0, 3, (4, 3)), weights_shape and numbers.random(weights_shape)
    results = []
    for extra in (0, 2):

        def pad(x, filler=0, extra=extra):
            return np.pad(x, [(0, 0), *[(0, extra)] * (x.ndim - 1)], constant_values=filler)

        keras.utils.set_random_seed(0)
        model = tagger(layers.LSTM)
        overlap = metrics.MeanIoU(3, sparse_y_pred=False)
        model.compile("adam", "sparse_categorical_crossentropy", None, [overlap], ["accuracy"])
        data = [pad(words), pad(letters)], pad(tags, 99)
        options = {"sample_weight": weights_shape and pad(weights, 7), "verbose": 0}
        history = model.fit(*data, 2, 2, shuffle=False, **options).history
        results.append([*history.values(), model.evaluate(*data, **options), *model.get_weights()])
    assert_all_close(*results)


def test_a_mask_of_whole_rows_of_ids_covers_their_steps():
    embedding, recurrent = keras.layers.Embedding(5, 2), keras.layers.GRU(1)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Masking(4), embedding, recurrent])
    ids = np.array([[1, 2, 3], [4, 4, 4]])
    valid, masked = model.predict(ids, verbose=0)
    np.testing.assert_allclose(valid, np.array(recurrent(embedding(ids[:1])))[0], atol=1e-6)
    assert valid != 0 and masked == 0
