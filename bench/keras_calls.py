"""The calls suite's calls, for recurd and Keras alike."""

import tempfile
from typing import Any

import numpy as np

from bench.workloads import Array


class KerasCalls:
    def __init__(self, keras: Any, model: Any, batch_size: int) -> None:
        self._keras, self._model, self._batch_size = keras, model, batch_size

    def exchange_weights(self, x: Array, y: Array) -> object:
        self._model.set_weights([-each for each in self._model.get_weights()])
        return self._model.predict_on_batch(x)

    def predict_on_batch(self, x: Array, y: Array) -> object:
        return self._model.predict_on_batch(x)

    def call(self, x: Array, y: Array) -> object:
        return np.asarray(self._model(x))

    def train_on_batch(self, x: Array, y: Array) -> object:
        return float(self._model.train_on_batch(x, y))

    def fit(self, x: Array, y: Array, **options: object) -> object:
        history = self._model.fit(
            x, y, batch_size=self._batch_size, shuffle=False, verbose=0, **options
        )
        return history.history["loss"][-1]

    def fit_with_callback(self, x: Array, y: Array) -> object:
        losses = []
        note = self._keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: losses.append(float(logs["loss"]))
        )
        self.fit(x, y, callbacks=[note])
        if len(losses) * self._batch_size != len(x):
            raise ValueError(f"the callback ran {len(losses)} times")
        return losses[-1]

    def fit_from_generator(self, x: Array, y: Array) -> object:
        size = self._batch_size
        batches = ((x[at : at + size], y[at : at + size]) for at in range(0, len(x), size))
        history = self._model.fit(batches, steps_per_epoch=len(x) // size, shuffle=False, verbose=0)
        return history.history["loss"][-1]

    def save_and_load(self, x: Array, y: Array) -> object:
        if not self._model.optimizer.built:
            self._model.train_on_batch(x, y)
        with tempfile.TemporaryDirectory() as directory:
            self._model.save(f"{directory}/model.keras")
            return self._keras.models.load_model(f"{directory}/model.keras").get_weights()[-2]

    def evaluate(self, x: Array, y: Array) -> object:
        return self._model.evaluate(x, y, batch_size=self._batch_size, verbose=0)

    def predict_all(self, x: Array, y: Array) -> object:
        return self._model.predict(x, batch_size=self._batch_size, verbose=0)
