"""Layers, and the ways to join them: their outputs, and their weights after some steps."""

from functools import partial

import numpy as np

from keras_programs import compiled, is_keras, numbered, set_weights, train_and_report, unmasked

BATCH, STEPS, FEATURES, WORDS = 5, 6, 3, 7
# Padded at the end, at the start, with holes, not at all, and throughout.
VALID = np.array(
    [[1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [1] * STEPS, [0] * STEPS], bool
)


def reals(*row, seed=0):
    return np.random.default_rng(seed).standard_normal((BATCH, *row), np.float32)


def padded(seed=0, valid=VALID):
    return reals(STEPS, FEATURES, seed=seed) * valid[..., None]


def ids(seed=0, valid=VALID):
    return (np.random.default_rng(seed).integers(1, WORDS, valid.shape) * valid).astype("int32")


def stack(layers, x, keras, free_time=False):
    shape = (None, *x.shape[2:]) if free_time else x.shape[1:]
    model = keras.Sequential([keras.Input(shape, dtype=x.dtype.name), *layers(keras.layers)])
    return train_and_report(keras, model, x)


def on_steps(layers, **options):
    """After a Dense, whose weights show whether the gradient comes through."""
    return partial(stack, lambda k: [k.Dense(4), *layers(k)], reals(STEPS, FEATURES), **options)


def on_masked(layers, **options):
    return partial(stack, lambda k: [k.Masking(), k.Dense(4), *layers(k)], padded(), **options)


def on_ids(layers, **options):
    return partial(stack, layers, ids(), **options)


def wired(function, *x):
    """A functional model of `function(keras, *inputs)`."""

    def program(keras):
        inputs = [keras.Input(each.shape[1:], dtype=each.dtype.name) for each in x]
        model = keras.Model(inputs if len(x) > 1 else inputs[0], function(keras, *inputs))
        return train_and_report(keras, model, list(x) if len(x) > 1 else x[0])

    return program


def merged(layer, both=True):
    def function(keras, a, b):
        k = keras.layers
        a, b = k.Dense(4)(k.Masking()(a)), k.Dense(4)(k.Masking()(b) if both else b)
        return k.GRU(2, return_sequences=True)(layer(k)([a, b]))

    return wired(function, padded(), padded(1, VALID[::-1]))


SEQUENCES = {"return_sequences": True}
RECURRENT = {
    "simple_rnn": lambda k: [k.SimpleRNN(3, **SEQUENCES), k.SimpleRNN(2, "relu")],
    "lstm": lambda k: [k.LSTM(3, **SEQUENCES), k.LSTM(2)],
    "gru": lambda k: [k.GRU(3, **SEQUENCES), k.GRU(2, reset_after=False)],
    "backwards": lambda k: [
        k.LSTM(3, go_backwards=True, **SEQUENCES),
        unmasked(k),
        k.GRU(2, go_backwards=True),
    ],
    "backwards_last": lambda k: [k.GRU(2, go_backwards=True)],
    "other_activations": lambda k: [
        k.LSTM(3, "relu", "hard_sigmoid", use_bias=False, **SEQUENCES),
        k.GRU(2, "softsign", use_bias=False),
    ],
    "zero_output": lambda k: [k.GRU(3, zero_output_for_mask=True, **SEQUENCES)],
    "bidirectional": lambda k: [
        k.Bidirectional(k.LSTM(3, **SEQUENCES)),
        k.Bidirectional(k.GRU(2), "sum"),
    ],
    "bidirectional_mul_ave": lambda k: [
        k.Bidirectional(k.SimpleRNN(3, **SEQUENCES), "mul"),
        k.Bidirectional(k.LSTM(2), "ave", backward_layer=k.GRU(2, go_backwards=True)),
    ],
    "cells": lambda k: [
        k.RNN(k.StackedRNNCells([k.LSTMCell(3), k.GRUCell(2)]), **SEQUENCES),
        k.RNN(k.GRUCell(2)),
    ],
    "stepped_cells": lambda k: [
        k.Bidirectional(k.RNN([k.GRUCell(3, reset_after=False), k.SimpleRNNCell(2)], **SEQUENCES)),
        k.LSTM(2, "log_sigmoid", go_backwards=True),
    ],
}
ACTIVATIONS = "elu exponential gelu hard_sigmoid hard_silu leaky_relu log_sigmoid log_softmax mish "
ACTIVATIONS += "linear relu relu6 selu sigmoid silu softmax softplus softsign tanh"


def all_activations(keras, x):
    hidden = keras.layers.Dense(4)(x)
    return keras.layers.concatenate(
        [keras.layers.Activation(name)(hidden) for name in ACTIVATIONS.split()]
    )


def regularized(k):
    return [
        k.Embedding(WORDS, 3, embeddings_regularizer="l1", embeddings_constraint="unit_norm"),
        k.Conv1D(3, 2, kernel_regularizer="l2", activity_regularizer="l2"),
        k.GRU(3, recurrent_regularizer="l2", kernel_constraint="non_neg", **SEQUENCES),
        k.LSTM(2, bias_regularizer="l1", activity_regularizer="l1"),
        k.ActivityRegularization(0.01, 0.02),
        k.Dense(2, bias_constraint="non_neg", kernel_regularizer="l2", trainable=False),
    ]


def states_in_and_out(keras, a, b):
    k = keras.layers
    _, h, c = k.LSTM(3, return_state=True)(k.Masking()(a))
    sequence, last = k.GRU(3, return_state=True, **SEQUENCES)(b, initial_state=h)
    both = k.Bidirectional(k.LSTM(3, return_state=True, **SEQUENCES), merge_mode=None)
    return list(both(sequence, initial_state=[h, c, last, h]))


def masked_decoder(keras, a, b):
    k = keras.layers
    embed = k.Embedding(WORDS, 3, mask_zero=True)
    _, *states = k.LSTM(3, return_state=True)(embed(a))
    # Keras drops the input's mask beside a first state, so only there it has to be given.
    mask = keras.ops.not_equal(b, 0)
    options = {"mask": mask} if is_keras(keras) else {}
    first = k.LSTM(3, **SEQUENCES)(embed(b), initial_state=states, **options)
    return k.Dense(2)(k.LSTM(3, **SEQUENCES)(first, initial_state=states, mask=mask))


def nested(keras, a, b):
    k = keras.layers
    start = keras.Input((None, FEATURES))
    encoder = keras.Model(start, k.GRU(3, **SEQUENCES)(k.Masking()(start)), name="encoder")
    head = keras.Sequential([k.LSTM(2), k.BatchNormalization(), k.Dense(2)])
    return {"left": head(encoder(a)), "right": k.Dense(1)(encoder(b))}


def frozen_inside(keras, x):
    k = keras.layers
    base = keras.Sequential([k.Dense(3), k.BatchNormalization(), k.Bidirectional(k.GRU(2))])
    outputs = k.Dense(2)(base(k.Dense(3)(x)))
    base.trainable = False
    return outputs


def shared_statistics(keras, x):
    """The order of a layer's calls shows in its moving averages."""
    k = keras.layers
    norm = k.BatchNormalization(momentum=0.5)
    return [norm(k.Dense(FEATURES)(x)), k.Activation("tanh")(norm(x)), norm(k.ELU()(x))]


def dots(keras, a, b):
    k = keras.layers
    a, b = k.Dense(3)(a), k.Dense(3)(b)
    u, v = k.GlobalMaxPooling1D()(a), k.GlobalMaxPooling1D()(b)
    pairs = [([a, b], 2), ([a, b], 1), ([a, v], (2, 1)), ([u, b], -1)]
    products = [k.dot(pair, axes=axes) for pair, axes in pairs]
    return [*products, k.Dot(1, normalize=True)([u, v]), k.add([a, u])]


def operations(keras, x):
    ops, hidden = keras.ops, keras.layers.Dense(4)(x)
    pooled = ops.mean(hidden * 2.0 - ops.tanh(hidden[:, ::-1]), axis=1)
    last = ops.softmax(hidden[:, -1, :3])
    return ops.concatenate([pooled[..., 1:], last, ops.sum(ops.abs(last), 1, True)], axis=-1)


def multi_head(k, width):
    """With any dropout, Keras too gives a masked query zeros. This rate drops nothing."""
    return k.MultiHeadAttention(2, width, dropout=1e-12)


def attended(layer, **options):
    def function(keras, a, b):
        k = keras.layers
        query, value = (k.Dense(4)(k.Masking()(each)) for each in (a, b))
        attention = layer(k)
        if isinstance(attention, k.MultiHeadAttention):
            outputs = attention(query, value, **options)
        else:
            outputs = attention([query, value], **options)
        # Keras leaves a mask on the scores that its losses cannot take.
        return [outputs[0], outputs[1] * 2.0] if isinstance(outputs, tuple) else outputs

    return wired(function, padded(), padded(1, VALID[[3, 2, 3, 1, 0]]))


def named_inputs(keras):
    k = keras.layers
    inputs = {"words": keras.Input((None,), name="words"), "extra": keras.Input((2,), name="extra")}
    text = k.LSTM(3)(k.Embedding(WORDS, 3, mask_zero=True)(inputs["words"]))
    joined = k.Concatenate()([text, inputs["extra"]])
    model = keras.Model(inputs, [k.Dense(1, name="a")(joined), k.Dense(2, name="b")(joined)])
    return train_and_report(keras, model, {"words": ids(), "extra": reals(2)})


def rebuilt_for_inference(keras):
    """Trains sequence to sequence, and then decodes with other models of the same layers."""
    k = keras.layers
    source, target = keras.Input((None,)), keras.Input((None,))
    _, *states = k.LSTM(3, return_state=True)(k.Embedding(WORDS, 3)(source))
    embed, decoder = k.Embedding(WORDS, 2), k.LSTM(3, return_state=True, **SEQUENCES)
    head = k.Dense(WORDS, "softmax")
    model = keras.Model([source, target], head(decoder(embed(target), initial_state=states)[0]))
    found = train_and_report(
        keras, model, [ids(), ids(1)], loss="sparse_categorical_crossentropy", y=ids(2)
    )

    encoder = keras.Model(model.input[0], model.layers[4].output[1:])
    given = [keras.Input((3,)), keras.Input((3,))]
    sequence, *new_states = decoder(embed.output, initial_state=given)
    step = keras.Model([target, *given], [head(sequence), *new_states])
    states = [np.array(each) for each in encoder(ids())]
    for time in range(2):
        chances, *states = map(np.array, step([ids(1)[:, time : time + 1], *states]))
        found |= numbered(f"output/step {time}", [chances, *states])
    return found


def stateful(keras):
    k = keras.layers
    model = keras.Sequential(
        [
            k.InputLayer(batch_shape=(BATCH, STEPS, FEATURES)),
            k.Masking(),
            k.Bidirectional(k.SimpleRNN(2, stateful=True, **SEQUENCES)),
            k.RNN([k.GRUCell(2), k.SimpleRNNCell(2)], stateful=True),
        ]
    )
    found = train_and_report(keras, model, padded())
    return found | numbered("state", [*model.layers[1].states, *model.layers[2].states])


def built_by_data(keras):
    model = keras.Sequential([keras.layers.LSTM(3), keras.layers.Dense(1)])
    x = reals(STEPS, FEATURES)
    model.predict_on_batch(x)
    compiled(keras, set_weights(model), loss="mse")
    return {"score/steps": np.array([model.train_on_batch(x, reals(1)) for _ in range(2)])}


MERGES = "Add Subtract Multiply Average Maximum Minimum Concatenate"

PROGRAMS = {
    **{name: on_steps(layers, free_time=True) for name, layers in RECURRENT.items()},
    **{f"{name}_masked": on_masked(layers) for name, layers in RECURRENT.items()},
    "embedding": on_ids(lambda k: [k.Embedding(WORDS, 3), k.Flatten(), k.Dense(2)]),
    "embedding_masked": on_ids(
        lambda k: [k.Embedding(WORDS, 3, mask_zero=True), k.LSTM(2, **SEQUENCES)], free_time=True
    ),
    "regularized": on_ids(regularized),
    "dropouts_at_rest": on_steps(
        lambda k: [
            *(k.Dropout(0), k.SpatialDropout1D(0), k.AlphaDropout(0)),
            *(k.GaussianNoise(0), k.GaussianDropout(0)),
        ]
    ),
    "reshaping": on_steps(
        lambda k: [
            *(k.Permute((2, 1)), k.Reshape((-1, 2, 3)), k.Flatten(), k.RepeatVector(3)),
            *(k.ZeroPadding1D((1, 2)), k.UpSampling1D(2), k.Cropping1D((1, 3)), k.Identity()),
        ]
    ),
    "conv": on_steps(lambda k: [k.Conv1D(3, 2, activation="tanh"), k.Conv1D(2, 3, strides=2)]),
    "conv_causal_dilated": on_steps(
        lambda k: [k.Conv1D(3, 3, padding="causal", dilation_rate=2, use_bias=False)],
        free_time=True,
    ),
    "conv_same": on_steps(
        lambda k: [k.Conv1D(4, 4, padding="same"), k.Conv1D(2, 3, strides=2, padding="same")]
    ),
    "conv_groups": on_steps(lambda k: [k.Conv1D(6, 2, groups=2)]),
    "max_pooling": on_steps(
        lambda k: [k.MaxPooling1D(3, 1, "same"), k.MaxPooling1D(2), k.GlobalMaxPooling1D()],
        free_time=True,
    ),
    "average_pooling": on_steps(
        lambda k: [
            *(k.AveragePooling1D(2, 1), k.AveragePooling1D(4, 2, "same")),
            k.GlobalAveragePooling1D(keepdims=True),
        ]
    ),
    "average_of_valid_steps": partial(
        stack,
        lambda k: [k.Embedding(WORDS, 3, mask_zero=True), k.GlobalAveragePooling1D()],
        ids()[:-1],
    ),
    "batch_normalization": on_steps(
        lambda k: [k.BatchNormalization(momentum=0.6), k.BatchNormalization(1, center=False)]
    ),
    "batch_normalization_masked": on_masked(lambda k: [k.BatchNormalization(momentum=0.5)]),
    "layer_normalization": on_steps(
        lambda k: [
            *(k.LayerNormalization(), k.LayerNormalization([1, 2], scale=False)),
            *(k.LayerNormalization(1, 0.1), k.UnitNormalization()),
        ]
    ),
    "layer_normalization_masked": on_masked(lambda k: [k.LayerNormalization()]),
    "activations": wired(all_activations, reals(FEATURES)),
    "activation_layers": on_steps(
        lambda k: [
            *(k.PReLU(shared_axes=1), k.LeakyReLU(0.2), k.ELU(0.5), k.ReLU(0.8, 0.1, 0.2)),
            *(k.Dense(3, k.LeakyReLU()), k.ReLU(negative_slope=0.3), k.Softmax(1)),
        ]
    ),
    "einsum_dense": on_steps(
        lambda k: [
            k.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", bias_axes="d"),
            k.EinsumDense("...x,xy->...y", 2, bias_axes="y"),
        ]
    ),
    "time_distributed": on_masked(lambda k: [k.TimeDistributed(k.Dense(2, "softmax"))]),
    "time_distributed_any": partial(
        stack,
        lambda k: [
            *(k.TimeDistributed(k.Conv1D(2, 2)), k.TimeDistributed(k.MaxPooling1D(2))),
            *(k.TimeDistributed(k.LSTM(3)), k.TimeDistributed(k.BatchNormalization(momentum=0.8))),
        ],
        reals(2, 5, FEATURES),
    ),
    **{
        f"{name}_masked": merged(lambda k, name=name: getattr(k, name)()) for name in MERGES.split()
    },
    "concatenate_in_time": merged(lambda k: k.Concatenate(1), both=False),
    "dot": wired(dots, reals(STEPS, FEATURES), reals(STEPS, FEATURES, seed=1)),
    "attention": attended(lambda k: k.Attention(use_scale=True), return_attention_scores=True),
    "attention_concat": attended(lambda k: k.Attention(True, "concat")),
    "additive_attention": attended(lambda k: k.AdditiveAttention()),
    "multi_head": attended(lambda k: multi_head(k, 3), use_causal_mask=True),
    "multi_head_scores": attended(
        lambda k: k.MultiHeadAttention(2, 3, 2, use_bias=False, output_shape=5),
        return_attention_scores=True,
    ),
    "states_in_and_out": wired(states_in_and_out, padded(), reals(4, 2)),
    "masked_decoder": wired(masked_decoder, ids(), ids(1)),
    "nested": wired(nested, padded(), padded(1)),
    "frozen_inside": wired(frozen_inside, reals(STEPS, FEATURES)),
    "shared_statistics": wired(shared_statistics, reals(FEATURES)),
    "operations": wired(operations, reals(STEPS, FEATURES)),
    "named_inputs": named_inputs,
    "rebuilt_for_inference": rebuilt_for_inference,
    "stateful": stateful,
    "built_by_data": built_by_data,
}
