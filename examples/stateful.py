"""Forecasts next year's sunspots with a stateful LSTM.

It is an ordinary Keras program, apart from its imports.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure
from statsmodels.datasets import sunspots

import recurd as keras
from recurd.layers import LSTM, Dense
from recurd.models import Sequential

Array = npt.NDArray[Any]

SCALE = 200.0
WINDOW = 20
HELD_OUT = 60


def train(x: Array, y: Array, epochs: int) -> Sequential:
    model = Sequential()
    model.add(LSTM(80, batch_input_shape=(1, WINDOW, 1), stateful=True))
    model.add(Dense(80))
    model.add(Dense(80))
    model.add(Dense(1))
    optimizer = keras.optimizers.Adam()
    model.compile(loss="mean_squared_error", optimizer=optimizer)
    model.summary()
    for epoch in range(epochs):
        # At a constant rate, batches of one make the held-out error jump between 18 and 33 from
        # one epoch to the next, in Keras as here. A lower rate for the last third settles it.
        if epoch == math.ceil(epochs * 2 / 3):
            optimizer.learning_rate = 1e-4
        print(f"Epoch {epoch + 1}/{epochs}")
        model.fit(x, y, epochs=1, batch_size=1, shuffle=False)
        model.reset_states()
    return model


def rmse(forecast: Array, actual: Array) -> float:
    return float(np.sqrt(np.mean((forecast - actual) ** 2)))


def save_plot(path: Path, years: Array, actual: Array, forecast: Array) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    shown, held_out = slice(-2 * HELD_OUT, None), slice(-HELD_OUT, None)
    axes.axvspan(years[-HELD_OUT], years[-1], color="0.94", label="Held out")
    axes.plot(years[shown], actual[shown], color="0.25", label="Observed")
    axes.plot(years[held_out], forecast, color="tab:orange", label="Forecast, a year ahead")
    axes.set_title(f"Yearly sunspots: held-out RMSE {rmse(forecast, actual[held_out]):.1f}")
    axes.set(xlabel="Year", ylabel="Sunspot number", xlim=(years[shown][0], years[-1]))
    axes.legend(loc="upper left", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("build/stateful.png"), metavar="PATH")
    arguments = parser.parse_args()
    keras.utils.set_random_seed(arguments.seed)

    table = sunspots.load_pandas().data
    years, counts = table["YEAR"].to_numpy(), table["SUNACTIVITY"].to_numpy()
    windows = np.lib.stride_tricks.sliding_window_view(counts / SCALE, WINDOW + 1)
    x, y = windows[:, :WINDOW, np.newaxis], windows[:, WINDOW]

    model = train(x[:-HELD_OUT], y[:-HELD_OUT], arguments.epochs)

    # The earlier years are run too, so that the state is warm when the held-out ones begin.
    forecast = SCALE * model.predict(x, batch_size=1)[-HELD_OUT:, 0]
    actual, last_year = counts[-HELD_OUT:], counts[-HELD_OUT - 1 : -1]
    print(f"Held-out RMSE: {rmse(forecast, actual):.1f}")
    print(f"Naive RMSE:    {rmse(last_year, actual):.1f} (repeating last year)")
    save_plot(arguments.plot, years, counts, forecast)
    print(f"Saved the plot to {arguments.plot}")


if __name__ == "__main__":
    try:
        main()
    except keras.Error as error:
        raise SystemExit(f"recurd: {error}") from None
