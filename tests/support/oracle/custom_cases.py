"""Users' own layers, models and losses, in source text that runs on Keras and on recurd."""

import numpy as np

from keras_programs import compiled, numbered, set_weights, train_and_report
from layer_cases import BATCH, FEATURES, STEPS, WORDS, ids, reals

TEN = {"steps": 10}


def quantile_loss(keras):
    ops, quantiles = keras.ops, np.array([0.1, 0.5, 0.9], "float32")

    def pinball(y_true, y_pred):
        error = y_true - y_pred
        return ops.mean(ops.maximum(quantiles * error, (quantiles - 1) * error), axis=-1)

    model = keras.Sequential([keras.Input((4, 2)), keras.layers.GRU(3), keras.layers.Dense(3)])
    return train_and_report(keras, model, reals(4, 2), loss=pinball, y=reals(1), **TEN)


def attention_pooling(keras):
    ops, layers = keras.ops, keras.layers

    class AttentionPooling(layers.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.units = units

        def build(self, input_shape):
            shape = (input_shape[-1], self.units)
            self.calls = self.add_weight(
                shape=(), initializer="zeros", trainable=False, name="calls"
            )
            self.w = self.add_weight(shape=shape, regularizer="l2", name="w")
            self.u = self.add_weight(shape=(self.units,), initializer="ones", name="u")

        def call(self, inputs, mask=None, training=False):
            scores = ops.matmul(ops.tanh(inputs @ self.w), self.u)
            if mask is not None:
                scores = ops.where(mask, scores, -1e9)
            weights = ops.softmax(scores, axis=1)
            self.add_loss(0.1 * ops.mean(ops.square(weights)))
            if training:
                self.calls.assign_add(1.0)
            return ops.sum(inputs * weights[..., None], axis=1)

        def compute_mask(self, inputs, mask=None):
            return None

    words = keras.Input((None,), dtype="int32")
    sequence = layers.SimpleRNN(3, return_sequences=True)(
        layers.Embedding(WORDS, 3, mask_zero=True)(words)
    )
    pooling = AttentionPooling(2)
    model = keras.Model(words, layers.Dense(1)(pooling(sequence)))
    found = train_and_report(keras, model, ids(), **TEN)
    model(ids())
    return found | numbered("losses", model.losses)


def residual_wrapper(keras):
    class ResidualWrapper(keras.Model):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def call(self, inputs, *args, **kwargs):
            return inputs + self.model(inputs, *args, **kwargs)

    inner = [keras.layers.LSTM(3, return_sequences=True), keras.layers.Dense(2)]
    model, x = ResidualWrapper(keras.Sequential(inner)), reals(4, 2)
    model(x)
    return train_and_report(keras, model, x, **TEN)


def autoregressive_cells(keras):
    ops, layers = keras.ops, keras.layers

    class FeedBack(keras.Model):
        def __init__(self, units, out_steps):
            super().__init__()
            self.out_steps = out_steps
            self.lstm_cell = layers.LSTMCell(units)
            self.lstm_rnn = layers.RNN(self.lstm_cell, return_state=True)
            self.gru_cell = layers.GRUCell(2)
            self.dense = layers.Dense(2)

        def call(self, inputs, training=None):
            x, *state = self.lstm_rnn(inputs)
            memory = self.gru_cell.get_initial_state(ops.shape(inputs)[0])
            predictions = [self.dense(x)]
            for _ in range(1, self.out_steps):
                x, memory = self.gru_cell(predictions[-1], memory, training=training)
                x, state = self.lstm_cell(x, states=state, training=training)
                predictions.append(self.dense(x))
            return ops.transpose(ops.stack(predictions), [1, 0, 2])

    model, x = FeedBack(3, out_steps=3), reals(4, 2)
    model(x)
    return train_and_report(keras, model, x, **TEN)


def own_cell(keras):
    class MinimalCell(keras.layers.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.state_size = units

        def build(self, input_shape):
            self.kernel = self.add_weight(shape=(input_shape[-1], self.state_size), name="kernel")
            self.leak = self.add_weight(shape=(self.state_size,), name="leak")

        def call(self, inputs, states):
            output = keras.ops.tanh(inputs @ self.kernel + self.leak * states[0])
            return output, [output]

    with keras.utils.custom_object_scope({"MinimalCell": MinimalCell}):
        both = keras.layers.Bidirectional(keras.layers.RNN(MinimalCell(3), return_sequences=True))
    embedding = keras.layers.Embedding(WORDS, 2, mask_zero=True)
    return train_and_report(keras, keras.Sequential([keras.Input((None,)), embedding, both]), ids())


def blocks_in_lists(keras):
    """The order of weights follows that in which layers joined, however they are held."""
    ops, layers = keras.ops, keras.layers

    class Block(layers.Layer):
        def __init__(self, width, scale=(1.0, 2.0), **kwargs):
            super().__init__(**kwargs)
            self.mixers, self.norms = [], []
            self.last = None
            for _ in range(2):
                self.mixers.append(layers.MultiHeadAttention(1, 2))
                self.norms.append(layers.LayerNormalization())
            self.heads = {"b": layers.Dense(width), "a": layers.Dense(width, use_bias=False)}
            self.last = layers.Lambda(lambda x, by: x * by, arguments={"by": scale[1]})

        def call(self, x):
            positions = ops.cast(ops.arange(ops.shape(x)[1]), "float32")
            x = x + ops.sin(positions[:, None] * np.arange(1, FEATURES + 1, dtype="float32"))
            for mixer, norm in zip(self.mixers, self.norms, strict=True):
                x = norm(x + mixer(x, x))
            return self.last(self.heads["a"](x) + self.heads["b"](x))

    block = Block(2, name="block")
    model = keras.Sequential([keras.Input((None, FEATURES)), block])
    return train_and_report(keras, model, reals(STEPS, FEATURES))


def subclass_with_several_ends(keras):
    class TwoHeads(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = keras.layers.Embedding(WORDS, 2, mask_zero=True)
            self.read = keras.layers.GRU(3, return_sequences=True)
            self.tag, self.total = keras.layers.Dense(WORDS), keras.layers.Dense(1)

        def call(self, inputs):
            sequence = self.read(self.embed(inputs["words"]), initial_state=None)
            return {"tags": self.tag(sequence), "total": self.total(inputs["extra"])}

    model, x = TwoHeads(), {"words": ids(), "extra": reals(2)}
    model.predict_on_batch(x)
    tags = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    compiled(keras, set_weights(model), loss={"tags": tags, "total": "mae"})
    found = {}
    for steps in (STEPS, 4, 5):
        batch = x | {"words": ids()[:, :steps]}
        y = {"tags": ids(1)[:, :steps], "total": np.ones((BATCH, 1), "float32")}
        logs = model.train_on_batch(batch, y, return_dict=True)
        found |= {f"score/{steps}/{name}": np.array(value) for name, value in logs.items()}
    return found | numbered("weight", model.get_weights())


PROGRAMS = {
    each.__name__: each
    for each in (
        *(quantile_loss, attention_pooling, residual_wrapper, autoregressive_cells, own_cell),
        *(blocks_in_lists, subclass_with_several_ends),
    )
}
