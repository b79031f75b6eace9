"""What is timed: each workload's model, data and first weights, in no framework's terms."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Dense:
    units: int

    def weight_shapes(self, inputs: int) -> list[Shape]:
        return [(inputs, self.units), (self.units,)]


@dataclass(frozen=True)
class Recurrent:
    cell: Literal["LSTM", "GRU"]
    units: int
    stateful: bool = False
    return_sequences: bool = False

    def weight_shapes(self, inputs: int) -> list[Shape]:
        width = self.units * (4 if self.cell == "LSTM" else 3)
        bias = (width,) if self.cell == "LSTM" else (2, width)
        return [(inputs, width), (self.units, width), bias]


@dataclass(frozen=True)
class Workload:
    """A stack of layers, trained with Adam on the mean squared error."""

    batch_size: int
    sample_shape: Shape
    layers: tuple[Dense | Recurrent, ...]
    steps: int  # in one timed fit

    def data(self) -> tuple[Array, Array]:
        random = np.random.default_rng(0)
        rows = self.steps * self.batch_size
        x = random.standard_normal((rows, *self.sample_shape), dtype=np.float32)
        y = random.standard_normal((rows, self.layers[-1].units), dtype=np.float32)
        return x, y

    def first_weights(self) -> list[Array]:
        """In Keras's order and layout. No bias is zero, so that a misplaced one shows."""
        random = np.random.default_rng(1)
        weights = []
        inputs = self.sample_shape[-1]
        for layer in self.layers:
            limit = np.sqrt(3 / (inputs + layer.units))
            for shape in layer.weight_shapes(inputs):
                weights.append(random.uniform(-limit, limit, shape).astype(np.float32))
            inputs = layer.units
        return weights


WORKLOADS = {
    "stateful": Workload(
        batch_size=1,
        sample_shape=(50, 1),
        layers=(Recurrent("LSTM", 80, stateful=True), Dense(80), Dense(80), Dense(1)),
        steps=1024,
    ),
    "gru": Workload(
        batch_size=64,
        sample_shape=(100, 32),
        layers=(Recurrent("GRU", 128), Dense(1)),
        steps=32,
    ),
}

# 64 MiB of input and next to no arithmetic, so that the stream sets the pace.
STREAMING = Workload(batch_size=256, sample_shape=(256,), layers=(Dense(1),), steps=256)
