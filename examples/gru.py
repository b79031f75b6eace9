"""Forecasts tomorrow's highest temperature in Seattle from a fortnight of weather.

It is written as for Keras 2, with CuDNNGRU, CuDNNLSTM and `lr=`. They run on any device.
"""

import argparse

import numpy as np
from vega_datasets import local_data

import recurd as keras
from recurd.callbacks import EarlyStopping
from recurd.layers import CuDNNGRU, CuDNNLSTM, Dense
from recurd.models import Sequential
from recurd.optimizers import Adam

WINDOW = 14
HELD_OUT = 365

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=100)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

weather = local_data.seattle_weather()
season = 2 * np.pi * weather.date.dt.day_of_year / 365.25
columns = [weather.temp_max, weather.temp_min, weather.wind, np.log1p(weather.precipitation)]
days = np.column_stack([*columns, np.sin(season), np.cos(season)])
mean, deviation = days[:-HELD_OUT].mean(axis=0), days[:-HELD_OUT].std(axis=0)
days = (days - mean) / deviation
x = np.array([days[day - WINDOW : day] for day in range(WINDOW, len(days))])
y = days[WINDOW:, 0]

model = Sequential()
model.add(CuDNNGRU(32, return_sequences=True, input_shape=x.shape[1:]))
model.add(CuDNNLSTM(32))
model.add(Dense(1))
model.compile(Adam(lr=0.003), "mse", metrics=[keras.metrics.RootMeanSquaredError(name="rmse")])
model.fit(
    x[:-HELD_OUT],
    y[:-HELD_OUT],
    epochs=arguments.epochs,
    validation_split=0.2,
    callbacks=[EarlyStopping(patience=8, restore_best_weights=True)],
)

loss, rmse = model.evaluate(x[-HELD_OUT:], y[-HELD_OUT:], verbose=0)
naive = np.sqrt(np.mean((x[-HELD_OUT:, -1, 0] - y[-HELD_OUT:]) ** 2))
print(f"Held-out RMSE: {rmse * deviation[0]:.2f} degrees Celsius")
print(f"Naive RMSE:    {naive * deviation[0]:.2f} (repeating today)")
