"""Sequences of more steps than 16 bits can count."""

import numpy as np
import pytest

import recurd
from recurd import layers

STEPS = 70_000


def test_every_step_counts_forward_and_backward(connection, device):
    model = recurd.Sequential(
        [
            recurd.Input((None, 1)),
            layers.Masking(),
            layers.SimpleRNN(1, activation=None, use_bias=False),
        ]
    )
    model.set_weights([np.ones((1, 1)), np.ones((1, 1))])
    x = np.ones((2, STEPS, 1))
    x[1, ::35] = 0
    lengths = x.sum(axis=(1, 2))
    np.testing.assert_array_equal(model.predict(x, verbose=0)[:, 0], lengths)
    # For n steps, the derivative is n in the kernel and n (n - 1) / 2 in the other weight.
    model.compile(recurd.optimizers.SGD(1.0), "mae")
    model.train_on_batch(x, np.zeros((2, 1)))
    derivatives = [lengths.mean(), (lengths * (lengths - 1) / 2).mean()]
    np.testing.assert_allclose(1 - np.ravel(model.get_weights()), derivatives, rtol=1e-4)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_one_long_sequence_equals_two_halves(kind, connection, device):
    layer = kind(3, stateful=True, return_sequences=True)
    model = recurd.Sequential([recurd.Input((None, 2), batch_size=1), layer])
    x = np.random.default_rng(0).normal(size=(1, STEPS, 2))
    halves = [model.predict(half, verbose=0) for half in np.split(x, 2, axis=1)]
    model.reset_states()
    np.testing.assert_allclose(model.predict(x, verbose=0), np.hstack(halves), atol=1e-6)
