"""Random layers cannot be compared number for number, so these check statistics and gradients."""

import numpy as np
import pytest

import recurd
from recurd import Input, Sequential, layers, ops, random

RATE = 0.25
ONES = np.ones((64, 8, 32), np.float32)


def assert_share(found, expected, count):
    assert abs(found - expected) < 4.5 * np.sqrt(expected * (1 - expected) / count)


@pytest.mark.parametrize(
    ("layer", "shared_axes"),
    [
        (lambda: layers.Dropout(RATE), ()),
        (lambda: layers.Dropout(RATE, noise_shape=(1, None, 32)), (0,)),
        (lambda: layers.SpatialDropout1D(RATE), (1,)),
    ],
)
def test_dropout_keeps_its_share_rescaled_along_the_right_axes(
    layer, shared_axes, device, connection
):
    dropout = layer()
    first, second = (dropout(ONES, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - RATE)], rtol=1e-6)
    assert tuple(axis for axis in range(3) if not np.ptp(first, axis).any()) == shared_axes
    draws = first.size / np.prod([first.shape[axis] for axis in shared_axes])
    assert_share((first == 0).mean(), RATE, draws)
    assert_share(((first == 0) & (second == 0)).mean(), RATE**2, draws)
    np.testing.assert_array_equal(dropout(ONES), ONES)


@pytest.mark.parametrize(
    ("layer", "mean", "deviation"),
    [
        (lambda: layers.GaussianNoise(0.5), 0, np.sqrt(1.25)),
        (lambda: layers.GaussianDropout(0.2), 0, np.sqrt(1.25)),
        (lambda: layers.AlphaDropout(RATE), 0, 1),
    ],
)
def test_noise_has_the_mean_and_deviation_that_it_should(layer, mean, deviation, connection):
    x = np.random.default_rng(0).standard_normal(ONES.shape, np.float32)
    found = layer()(x, training=True).numpy()
    assert (found != x).mean() > 0.99
    np.testing.assert_allclose([found.mean(), found.std()], [mean, deviation], atol=0.04)


def test_the_gradient_passes_through_the_mask_of_that_step(device, connection):
    """With a loss of the sum and a rate of 1, a step subtracts the mask from the weights."""
    table, twice = layers.Embedding(1, 4000, embeddings_initializer="ones"), layers.Dropout(RATE)
    model = Sequential([Input((1,)), table, twice, twice])
    model.compile(recurd.optimizers.SGD(1.0), lambda y, outputs: ops.sum(outputs, (1, 2)))
    masks = []
    for _ in range(2):
        [before] = model.get_weights()
        loss = model.train_on_batch(np.zeros((1, 1)), np.zeros((1, 1)))
        masks.append(before - model.get_weights()[0])
        np.testing.assert_allclose(loss, (before * masks[-1]).sum(), rtol=1e-4)
        np.testing.assert_allclose(masks[-1][masks[-1] != 0], (1 - RATE) ** -2, rtol=1e-5)
        assert_share((masks[-1] != 0).mean(), (1 - RATE) ** 2, 4000)
    assert_share((masks[0] * masks[1] != 0).mean(), (1 - RATE) ** 4, 4000)


def fused(cell):
    return layers.RNN(cell, return_sequences=True)


def stepped(cell):
    return layers.RNN([cell], return_sequences=True)


@pytest.mark.parametrize("wrap", [fused, stepped])
@pytest.mark.parametrize("role", ["dropout", "recurrent_dropout"])
def test_a_cell_keeps_one_mask_for_each_sample_through_time(role, wrap, device, connection):
    width, scale = 32, 1 / (1 - RATE)
    layer = wrap(layers.SimpleRNNCell(width, "linear", use_bias=False, **{role: RATE}))
    x, eye = ONES[:, :3].copy(), np.eye(width)
    layer.build(x.shape)
    layer.set_weights([eye, eye * (role == "recurrent_dropout")])
    if role == "recurrent_dropout":
        x[:, 1:] = 0

    found = layer(x, training=True).numpy()

    mask = found[:, 1] != 0
    assert_share(mask.mean(), 1 - RATE, mask.size)
    assert np.ptp(mask.astype(int), axis=0).all()
    expected = [mask * scale] * 3 if role == "dropout" else [x[:, 0], mask * scale, mask * scale**2]
    np.testing.assert_allclose(found, np.stack(expected, 1), rtol=1e-6)
    np.testing.assert_array_equal(layer(x), ONES[:, :3])


@pytest.mark.parametrize("cell", [layers.LSTMCell, layers.GRUCell])
def test_gated_cells_drop_alike_fused_and_stepped(cell, connection):
    """One mask for all gates, in place of one each, would move these by 0.03 or more."""
    made, x = cell(4, dropout=0.5, recurrent_dropout=0.5), np.ones((6000, 3, 2), np.float32)
    made.build((None, 2))
    made.set_weights([np.full(each.shape, 0.6 * (each.name != "bias")) for each in made.weights])
    first, second = (wrap(made)(x, training=True).numpy() for wrap in (fused, stepped))
    assert first.std(0).min() > 0.1
    np.testing.assert_allclose(first.mean(0), second.mean(0), atol=0.025)
    np.testing.assert_allclose(first.std(0), second.std(0), atol=0.025)


def test_random_tensors_follow_their_distributions_and_their_seeds(connection):
    normal, uniform = random.normal((8000,), 2, 3).numpy(), random.uniform((8000,), -1, 3).numpy()
    np.testing.assert_allclose([normal.mean(), normal.std()], [2, 3], atol=0.15)
    np.testing.assert_allclose(
        [uniform.min(), uniform.mean(), uniform.max()], [-1, 1, 3], atol=0.06
    )
    assert set(random.randint((200,), -1, 3).numpy()) == {-1, 0, 1, 2}
    classes = random.categorical(np.log([[0.1, 0.9]]), 8000).numpy()
    assert_share(classes.mean(), 0.9, 8000)

    generator = random.SeedGenerator(1)
    fixed, moving = ([random.normal((4,), seed=s).numpy() for _ in "ab"] for s in (1, generator))
    assert (fixed[0] == fixed[1]).all() and (moving[0] != moving[1]).all()
