"""The times that fit prints are the epochs' own, though their results arrive in bursts."""

import re
import time

import numpy as np
import pytest

import recurd
from recurd import layers

UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1}
EPOCHS, STEPS, BATCH, LENGTH, WIDTH = 30, 2, 16, 100, 32
# A step's recurrent products, forward and backward, at a rate that no processor reaches on them.
LEAST_STEP_SECONDS = 3 * 2 * BATCH * LENGTH * 4 * WIDTH * WIDTH / 400e9


@pytest.mark.parametrize("source", ["arrays", "validated arrays", "generator"])
def test_no_epoch_is_faster_than_its_arithmetic(source, connection, capsys):
    model = recurd.Sequential([recurd.Input((LENGTH, 1)), layers.LSTM(WIDTH), layers.Dense(1)])
    model.compile("adam", "mse")
    x, y = np.ones((STEPS * BATCH, LENGTH, 1)), np.ones((STEPS * BATCH, 1))
    options = {"x": x, "y": y, "batch_size": BATCH}
    if source == "validated arrays":
        options["validation_data"] = (x, y)
    if source == "generator":
        options = {
            "x": ((x[:BATCH], y[:BATCH]) for _ in range(EPOCHS * STEPS)),
            "steps_per_epoch": STEPS,
        }
    started = time.monotonic()
    model.fit(**options, epochs=EPOCHS, verbose=2)
    taken = time.monotonic() - started

    found = re.findall(r"(\d+)(us|ms|s), ", capsys.readouterr().out)
    epochs = [int(number) * UNITS[unit] for number, unit in found]
    assert len(epochs) == EPOCHS
    assert min(epochs) >= STEPS * LEAST_STEP_SECONDS
    # Each is rounded to a millisecond at most.
    assert sum(epochs) <= taken + EPOCHS * 0.5e-3
