"""predict takes a batch whose outputs do not fit on the daemon, if its rows are independent."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.errors import ResourceExhaustedError

# A batch's outputs take 2.4 MiB.
STEPS, CLASSES, BATCH = 20, 500, 64
X = np.random.default_rng(0).integers(0, 9, (2 * BATCH + 7, STEPS))


def tagger(*more):
    model = recurd.Sequential(
        [
            recurd.Input((STEPS,), dtype="int32"),
            layers.Embedding(9, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(4, return_sequences=True)),
            layers.LayerNormalization(),
            layers.Dropout(0.5),
            *more,
            layers.TimeDistributed(layers.Dense(CLASSES, "softmax")),
        ]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def test_every_way_of_predicting_takes_the_batch_that_fit_takes(make_daemon):
    make_daemon("--device-memory", "2M").start().connect()
    model = tagger()
    model.fit(X, X, BATCH, verbose=0)
    expected = model.predict(X, 4, verbose=0)
    seen = []

    class Watcher(recurd.callbacks.Callback):
        def on_predict_batch_end(self, batch, logs=None):
            seen.append(logs["outputs"])

    batches = list(model.predict_batches(X, BATCH))
    generator = (X[at : at + BATCH] for at in range(0, len(X), BATCH))
    for result in (
        model.predict(X, BATCH, verbose=0),
        model.predict(X, BATCH, verbose=0, callbacks=[Watcher()]),
        model.predict(generator, verbose=0),
        model.predict_on_batch(X),
        np.concatenate(batches),
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-5)
    assert [len(each) for each in seen] == [len(each) for each in batches] == [BATCH, BATCH, 7]


def test_attention_and_a_first_state_do_not_prevent_it(make_daemon):
    make_daemon("--device-memory", "2M").start().connect()
    inputs = recurd.Input((STEPS, 1))
    states = layers.RNN(layers.GRUCell(4), return_sequences=True)(inputs)
    attended = layers.MultiHeadAttention(2, 2)(states, states, use_causal_mask=True)
    shifted = layers.Lambda(lambda x: x + 2 * ops.ones_like(x))(
        layers.BatchNormalization()(attended)
    )
    model, x = recurd.Model(inputs, layers.Dense(CLASSES)(shifted)), X[..., None] / 9
    np.testing.assert_allclose(
        model.predict(x, BATCH, verbose=0), model.predict(x, 4, verbose=0), atol=1e-5
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - ops.mean(x, axis=0),
        lambda x: x / ops.shape(x)[0],
        lambda x: x * ops.arange(ops.shape(x)[0])[:, None, None],
        lambda x: x / ops.sum(ops.ones_like(x)),
        lambda x: recurd.random.dropout(x, 0.5, seed=1),
    ],
)
def test_rows_that_depend_on_their_batch_are_not_cut_apart(function, make_daemon):
    make_daemon("--device-memory", "2M").start().connect()
    model = tagger(layers.Lambda(function))
    with pytest.raises(ResourceExhaustedError, match="largest batch that fits"):
        model.predict(X, BATCH, verbose=0)
