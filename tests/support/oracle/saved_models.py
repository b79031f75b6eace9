"""The models that go between recurd and Keras as files. Each is built by the same code on both."""

from typing import Any, NamedTuple

import numpy as np

from keras_programs import is_keras, map_leaves, numbered

ROWS, STEPS, FEATURES = 4, 3, 2
TEXTS = ["the café is near", "the sea, the sea", "far from the café", "near and far"]

FORMATS = ("model.keras", "model.weights.h5", "model.h5")
# Keras 3 reads it, but does not write it.
OLD_WEIGHTS = "weights.h5"
WITH_OLD_WEIGHTS = ("frozen", "subclass")

CASES = {}


class Case(NamedTuple):
    model: Any
    x: Any
    custom_objects: dict
    # Keras cannot load these from .h5, whoever wrote it.
    is_whole_in_h5: bool


def case(function):
    CASES[function.__name__] = function
    return function


def sequences(seed=0):
    return np.random.default_rng(seed).standard_normal((ROWS, STEPS, FEATURES), np.float32)


def start(keras, name=None):
    return keras.Input((STEPS, FEATURES), name=name)


def ready(model, optimizer, x=None, custom=(), is_whole_in_h5=True, loss="mse", **options):
    model.compile(optimizer, loss, **options)
    custom_objects = {each.__name__: each for each in custom}
    return Case(model, sequences() if x is None else x, custom_objects, is_whole_in_h5)


def adam(keras, **options):
    # The usual epsilon would magnify the rounding of a gradient that is truly zero.
    return keras.optimizers.Adam(0.05, epsilon=1e-3, **options)


@case
def stack(keras):
    layers = keras.layers
    model = keras.Sequential(
        [
            start(keras),
            layers.Conv1D(3, 2, padding="causal", kernel_regularizer="l2"),
            layers.GRU(3, return_sequences=True, reset_after=False),
            layers.LayerNormalization(),
            layers.SimpleRNN(3, return_sequences=True, use_bias=False),
            layers.LSTM(3),
            layers.LeakyReLU(0.1),
            layers.Dense(2, name="tête du réseau"),
        ]
    )
    metrics = ["mae", "mean_squared_error", keras.metrics.RootMeanSquaredError()]
    return ready(model, adam(keras, amsgrad=True, clipnorm=1.0), metrics=metrics)


@case
def masked_wrappers(keras):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(5, 2, mask_zero=True),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.TimeDistributed(layers.Dense(2, "tanh")),
            layers.Bidirectional(layers.GRU(2), merge_mode="sum"),
        ]
    )
    ids = np.array([[0, 1, 2], [3, 4, 0], [1, 0, 1], [2, 3, 4]], np.int32)
    optimizer = keras.optimizers.RMSprop(0.02, momentum=0.5, centered=True, epsilon=1e-3)
    return ready(model, optimizer, ids, loss=keras.losses.Huber())


@case
def two_inputs_and_outputs(keras):
    layers = keras.layers
    source, target = start(keras, "source"), start(keras, "target")
    shared = layers.Dense(2, "tanh")
    _, *states = layers.LSTM(2, return_state=True)(shared(source))
    decoded = layers.LSTM(2, return_sequences=True)(shared(target), initial_state=states)
    words = layers.Dense(2, name="words")(layers.Add()([decoded, target]))
    summary = layers.Dense(2, name="summary")(layers.Concatenate()(states))
    return ready(
        keras.Model([source, target], [words, summary]),
        keras.optimizers.Nadam(0.05, epsilon=1e-3),
        [sequences(0), sequences(1)],
        loss={"words": "mse", "summary": "mae"},
        loss_weights={"words": 1.0, "summary": 0.3},
    )


@case
def nested_and_shared(keras):
    layers = keras.layers
    shared, inner, outer = layers.Dense(2, "tanh"), start(keras), start(keras)
    block = keras.Model(inner, layers.Dense(2)(layers.Dense(2)(inner)), name="block")
    # Keras cannot load a layer that a functional model shares with another, whoever wrote the file.
    head, tail = keras.Sequential([shared]), keras.Sequential([layers.Dense(2), shared])
    other = layers.Activation("tanh", name="other")(block(outer))
    model = keras.Model(outer, [block(tail(head(outer))), other])
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    return ready(model, keras.optimizers.SGD(schedule, momentum=0.9), loss=["mse", "mse"])


@case
def frozen(keras):
    layers = keras.layers
    base = keras.Sequential([start(keras), layers.BatchNormalization(), layers.Dense(2)])
    base.trainable = False
    half = keras.Sequential([layers.Dense(2, trainable=False), layers.Dense(2)])
    model = keras.Sequential([start(keras), base, half, layers.BatchNormalization(scale=False)])
    return ready(model, keras.optimizers.AdamW(0.05, 0.1, epsilon=1e-3))


@case
def stateful(keras):
    layers = keras.layers
    first = keras.Input(batch_shape=(ROWS, STEPS, FEATURES))
    model = keras.Sequential([first, layers.LSTM(3, stateful=True), layers.Dense(1)])
    return ready(model, keras.optimizers.Adagrad(0.1))


@case
def attention_and_operations(keras):
    layers, x = keras.layers, start(keras)
    attended = layers.MultiHeadAttention(2, 2)(x, x)
    mixed = layers.Attention(use_scale=True)([attended, x]) * 2 + x
    cells = [layers.GRUCell(2), layers.LSTMCell(2)]
    model = keras.Model(x, layers.RNN(cells)(mixed) - keras.ops.mean(mixed[:, 1:], axis=1))
    return ready(model, keras.optimizers.Adamax(0.05, epsilon=1e-3), is_whole_in_h5=False)


def text_case(keras, vectorizer, *rest):
    vectorizer.adapt(TEXTS)
    model = keras.Sequential([keras.Input((), dtype="string"), vectorizer, *rest])
    texts = np.array([*TEXTS[1:], "near the unknown"], object)
    if is_keras(keras):
        import tensorflow as tf

        texts = tf.constant(texts)
    return ready(model, adam(keras), texts)


@case
def text_ids(keras):
    layers = keras.layers
    vectorizer = layers.TextVectorization(output_sequence_length=4)
    return text_case(keras, vectorizer, layers.Embedding(12, 2), layers.GRU(2))


@case
def text_weights(keras):
    vectorizer = keras.layers.TextVectorization(output_mode="tf_idf")
    return text_case(keras, vectorizer, keras.layers.Dense(2))


@case
def own_layers(keras):
    layers, ops = keras.layers, keras.ops

    class Pooling(layers.Layer):
        def __init__(self, sharpness=1.0, **options):
            super().__init__(**options)
            self.sharpness = sharpness

        def build(self, shape):
            self.offset = self.add_weight(shape=(1,), trainable=False, name="offset")
            self.query = self.add_weight(shape=(shape[-1], 1), name="query")

        def call(self, x):
            scores = ops.softmax(ops.matmul(x, self.query) * self.sharpness, axis=1)
            return ops.sum(x * scores, axis=1) + self.offset

    class Residual(layers.Layer):
        def __init__(self, inner, **options):
            super().__init__(**options)
            self.inner = inner

        def build(self, shape):
            if not self.inner.built:
                self.inner.build(shape)

        def call(self, x):
            return x + self.inner(x)

        def get_config(self):
            return super().get_config() | {"inner": keras.saving.serialize_keras_object(self.inner)}

        @classmethod
        def from_config(cls, config):
            return cls(**config | {"inner": keras.saving.deserialize_keras_object(config["inner"])})

    def halved(x):
        return x / 2

    def quantile(y_true, y_pred):
        return ops.mean(ops.maximum(0.8 * (y_true - y_pred), 0.2 * (y_pred - y_true)), axis=-1)

    parts = [Residual(layers.Dense(FEATURES, "tanh")), layers.Lambda(halved), Pooling(3.0)]
    model = keras.Sequential([start(keras), *parts])
    return ready(model, adam(keras), custom=[Pooling, Residual, halved, quantile], loss=quantile)


@case
def subclass(keras):
    layers = keras.layers

    class Block(layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self._last = layers.Dense(2)
            self.rows = [[layers.Dense(2), layers.Dense(2)], layers.Dense(2)]
            self.named = {"b": layers.Dense(2), "a": layers.Dense(2)}

        def call(self, x):
            for layer in [*self.rows[0], self.rows[1], self.named["a"], self.named["b"]]:
                x = x + layer(x)
            return self._last(x)

    class Tagger(keras.Model):
        def __init__(self, units, **options):
            super().__init__(**options)
            self.top = layers.Dense(2)
            self.encoder = layers.LSTM(units)
            self._hidden = layers.Dense(2)
            self.block = Block()
            self.gain = self.add_weight(shape=(2,), name="gain")

        def call(self, x):
            return self.top(self.block(self._hidden(self.encoder(x)))) * self.gain

        def get_config(self):
            return super().get_config() | {"units": self.encoder.units}

    model = Tagger(3)
    model(sequences())
    return ready(model, adam(keras), custom=[Block, Tagger], is_whole_in_h5=False)


def reset(model):
    """A file holds no recurrent state."""
    for layer in model.layers:
        if getattr(layer, "stateful", False):
            layer.reset_state()


def predictions(model, x):
    reset(model)
    return numbered("output", model.predict_on_batch(x))


def training(model, x):
    """The logs of two steps, and the weights after them."""
    rng = np.random.default_rng(3)
    y = map_leaves(lambda each: rng.standard_normal(each.shape, np.float32), model(x))
    reset(model)
    logs = {}
    for step in range(2):
        found = model.train_on_batch(x, y, return_dict=True)
        logs |= {f"score/{step}/{name}": np.array(value) for name, value in found.items()}
    return logs | numbered("weight", model.get_weights())


def our_files(name):
    return (*FORMATS, OLD_WEIGHTS) if name in WITH_OLD_WEIGHTS else FORMATS


def write(keras, name, directory, prepare=lambda model: model):
    """Trains a little, saves in every format, and says what a reader should find."""
    model, x, *_ = CASES[name](keras)
    training(prepare(model), x)
    for file in FORMATS if is_keras(keras) else our_files(name):
        (model.save_weights if "weights" in file else model.save)(directory / file)
    return {"predictions": predictions(model, x), "training": training(model, x)}


def read(keras, name, path, whole):
    """The model in the file, or a new one with the file's weights; and an input for it."""
    model, x, custom_objects, _ = CASES[name](keras)
    if whole:
        return keras.saving.load_model(path, custom_objects), x
    model.optimizer.build(model.trainable_weights)
    model.load_weights(path)
    return model, x
