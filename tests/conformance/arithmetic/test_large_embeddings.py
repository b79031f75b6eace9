"""A large embedding's untouched rows are passed over, and that changes no result."""

import numpy as np
import pytest

import recurd
from recurd import layers
from recurd.errors import NonFiniteError

USED, WIDTH, SPACING = 40, 12, 601


def embedding_model(table, optimizer):
    model = recurd.Sequential([recurd.Input((3,), dtype="int32"), layers.Embedding(*table.shape)])
    model.set_weights([table])
    model.compile(optimizer, "mse")
    return model


@pytest.mark.parametrize("decay", [None, 0.1])
def test_rows_far_apart_train_as_in_a_small_table(decay, connection):
    random = np.random.default_rng(0)
    table = random.standard_normal((USED * SPACING, WIDTH), np.float32)
    # Each row is named at most a few times, and its moments move it in the steps between.
    ids, y = random.integers(0, USED, (16, 3)), random.standard_normal((16, 3, WIDTH))
    found = []
    for spacing in (1, SPACING):
        first = table if spacing > 1 else table[::SPACING]
        model = embedding_model(first, recurd.optimizers.Adam(0.1, weight_decay=decay))
        model.fit(ids * spacing, y, batch_size=2, shuffle=False, verbose=0)
        found.append(model.get_weights()[0])
    small, large = found
    np.testing.assert_array_equal(large[::SPACING], small)
    assert np.array_equal(large[1::SPACING], table[1::SPACING]) == (decay is None)


def test_a_sum_of_gradients_that_is_too_large_stops_the_step(connection):
    table = np.zeros((1000, 1), np.float32)
    model = embedding_model(table, "adam")
    model.compile("adam", lambda y, guess: recurd.ops.sum(y * guess))
    # Each is small enough to be squared. The sum of three is not.
    y = np.full((1, 3, 1), 4e18)
    with pytest.raises(NonFiniteError):
        model.train_on_batch(np.array([[999, 999, 999]]), y)
    np.testing.assert_array_equal(model.get_weights()[0], table)
    model.train_on_batch(np.array([[997, 998, 999]]), y)
    assert np.count_nonzero(model.get_weights()[0]) == 3
