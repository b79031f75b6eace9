"""Squeezes 24 hours of temperatures into 4 numbers and back, with a pair of LSTMs.

It learns from Seattle's year, and is tested on San Francisco's.
"""

import argparse

import numpy as np
from vega_datasets import local_data

import recurd as keras
from recurd import layers

HOURS = 24

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

seattle, san_francisco = local_data.seattle_temps().temp, local_data.sf_temps().temp
mean, deviation = seattle.mean(), seattle.std()
x, x_test = (
    np.lib.stride_tricks.sliding_window_view((series - mean) / deviation, HOURS)[..., np.newaxis]
    for series in (seattle, san_francisco)
)

encoder = keras.Sequential([keras.Input((HOURS, 1)), layers.LSTM(32), layers.Dense(4)])
decoder = keras.Sequential(
    [
        keras.Input((4,)),
        layers.RepeatVector(HOURS),
        layers.LSTM(32, return_sequences=True),
        layers.TimeDistributed(layers.Dense(1)),
    ]
)
model = keras.Sequential([encoder, decoder])
model.compile(keras.optimizers.Nadam(0.005), keras.losses.Huber())
slow_down = keras.callbacks.ReduceLROnPlateau("loss", factor=0.3, patience=2)
model.fit(x, x, epochs=arguments.epochs, callbacks=[slow_down])

rebuilt = decoder.predict(encoder.predict(x_test, verbose=0), verbose=0)
quarters = x_test.reshape(-1, 4, HOURS // 4)
naive = quarters - quarters.mean(axis=-1, keepdims=True)
print(
    f"Held-out RMSE: {deviation * np.sqrt(np.mean((rebuilt - x_test) ** 2)):.2f} degrees Fahrenheit"
)
print(f"Naive RMSE:    {deviation * np.sqrt(np.mean(naive**2)):.2f} (keeping 4 six-hour means)")
