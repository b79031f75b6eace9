"""A finite gradient is clipped, however large it is. The expected values are by arithmetic."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.compat import tf
from recurd.errors import NonFiniteError

# What a rate of 1 takes from two weights whose gradients are (3, -4) and (12,) times some unit.
STEPS = {
    "clipnorm": [0.6, -0.8, 1],
    "global_clipnorm": [3 / 13, -4 / 13, 12 / 13],
    "clipvalue": [1, -1, 1],
}


@pytest.mark.parametrize("unit", [1, 1e20, 2.8e37])
@pytest.mark.parametrize("kind", STEPS)
def test_the_step_does_not_depend_on_the_size(kind, unit, connection, device):
    weights = [recurd.Variable(np.zeros(2)), recurd.Variable(np.zeros(1))]
    gradients = [np.array([3.0, -4.0]) * unit, np.array([12.0]) * unit]
    recurd.optimizers.SGD(1.0, **{kind: 1.0}).apply(gradients, weights)
    np.testing.assert_allclose(-np.concatenate(weights), STEPS[kind], rtol=1e-6)


def exploding(steps, **clipping):
    model = recurd.Sequential(
        [recurd.Input((steps, 1)), layers.SimpleRNN(1, activation=None, use_bias=False)]
    )
    model.set_weights([np.ones((1, 1)), np.full((1, 1), 2.2)])
    model.compile(recurd.optimizers.SGD(0.1, **clipping), "mae")
    return model, np.ones((1, steps, 1)), np.zeros((1, 1))


def test_an_exploding_recurrence_trains(connection, device):
    model, x, y = exploding(60, clipnorm=1.0)
    model.fit(x, y, verbose=0)
    np.testing.assert_allclose(np.ravel(model.get_weights()), [0.9, 2.1], atol=1e-6)


@pytest.mark.parametrize("kind", ["clipnorm", "global_clipnorm"])
def test_an_infinite_gradient_still_stops_the_step(kind, connection, device):
    model, x, y = exploding(110, **{kind: 1.0})
    assert np.isfinite(model.test_on_batch(x, y))
    with pytest.raises(NonFiniteError):
        model.train_on_batch(x, y)
    np.testing.assert_array_equal(np.ravel(model.get_weights()), np.float32([1, 2.2]))


def test_tensorflows_functions_clip_it_too(connection):
    huge = np.array([3e25, -4e25])
    np.testing.assert_allclose(ops.clip_by_norm(huge, 5.0), [3, -4], rtol=1e-6)
    (clipped, absent), norm = tf.clip_by_global_norm([huge, None], 5.0)
    np.testing.assert_allclose([*clipped.numpy(), float(norm)], [3, -4, 5e25], rtol=1e-6)
    assert absent is None
