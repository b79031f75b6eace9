"""Cells and blocks as a user would write them. Import this once Keras has its back end."""

# mypy: allow-subclassing-any

from typing import Any

import keras
from keras import layers, ops

from bench import workloads
from bench.workloads import Shape


class LSTMCell(layers.Layer):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.units, self.state_size = units, [units, units]

    def build(self, shape: Shape) -> None:
        self.kernel = self.add_weight(shape=(shape[-1], 4 * self.units))
        self.recurrent_kernel = self.add_weight(shape=(self.units, 4 * self.units))
        self.bias = self.add_weight(shape=(4 * self.units,), initializer="zeros")

    def call(self, x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        h, c = states
        z = ops.matmul(x, self.kernel) + ops.matmul(h, self.recurrent_kernel) + self.bias
        i, f, g, o = ops.split(z, 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        h = ops.sigmoid(o) * ops.tanh(c)
        return h, [h, c]


class LayerNormLSTMCell(LSTMCell):
    """As in Ba, Kiros and Hinton's paper, both products and the cell's state are normalized."""

    def build(self, shape: Shape) -> None:
        super().build(shape)
        self.norms = [layers.LayerNormalization() for _ in range(3)]
        for norm, gates in zip(self.norms, (4, 4, 1), strict=True):
            norm.build((shape[0], gates * self.units))

    def call(self, x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        h, c = states
        input_norm, recurrent_norm, state_norm = self.norms
        z = input_norm(ops.matmul(x, self.kernel))
        z += recurrent_norm(ops.matmul(h, self.recurrent_kernel)) + self.bias
        i, f, g, o = ops.split(z, 4, axis=-1)
        c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
        h = ops.sigmoid(o) * ops.tanh(state_norm(c))
        return h, [h, c]


class MinGRUCell(layers.Layer):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.state_size = units
        self.gate = layers.Dense(units, activation="sigmoid")
        self.candidate = layers.Dense(units)

    def build(self, shape: Shape) -> None:
        self.gate.build(shape)
        self.candidate.build(shape)

    def call(self, x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        z = self.gate(x)
        h = (1 - z) * states[0] + z * self.candidate(x)
        return h, [h]


class Decoder(layers.Layer):
    def __init__(self, spec: workloads.Decoder) -> None:
        super().__init__()
        self.horizon, self.features = spec.horizon, spec.features

    def build(self, shape: Shape) -> None:
        self.cell, self.head = layers.GRUCell(shape[-1]), layers.Dense(self.features)
        self.cell.build((shape[0], self.features))
        self.head.build(shape)

    def call(self, state: Any) -> Any:
        def step(carry: tuple[Any, Any], _: None) -> tuple[tuple[Any, Any], Any]:
            previous, h = carry
            h, _ = self.cell(previous, [h])
            forecast = self.head(h)
            return (forecast, h), forecast

        _, forecasts = ops.scan(step, (self.head(state), state), length=self.horizon)
        return ops.transpose(forecasts, (1, 0, 2))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.horizon, self.features)


class Positions(layers.Layer):
    def build(self, shape: Shape) -> None:
        self.table = self.add_weight(shape=shape[1:])

    def call(self, x: Any) -> Any:
        return x + self.table


def _temporal_block(spec: workloads.TemporalBlock, x: Any) -> Any:
    y = x
    for _ in range(2):
        options = {"padding": "causal", "dilation_rate": spec.dilation, "activation": "relu"}
        y = layers.Conv1D(x.shape[-1], spec.kernel_size, **options)(y)
    return x + y


def _transformer_block(spec: workloads.TransformerBlock, x: Any) -> Any:
    width = x.shape[-1]
    y = layers.MultiHeadAttention(spec.heads, width // spec.heads)(x, x)
    x = layers.LayerNormalization()(x + layers.Dropout(spec.rate)(y))
    y = layers.Dense(width)(layers.Dense(spec.hidden, activation="gelu")(x))
    return layers.LayerNormalization()(x + layers.Dropout(spec.rate)(y))


CELLS = {"LSTM": LSTMCell, "LayerNormLSTM": LayerNormLSTMCell, "minGRU": MinGRUCell}


def custom_layer(spec: workloads.Layer, sample: Shape) -> Any:
    x = keras.Input(sample)
    match spec:
        case workloads.Cell(kind, units):
            return layers.RNN(CELLS[kind](units))
        case workloads.Decoder():
            return Decoder(spec)
        case workloads.Positions():
            return Positions()
        case workloads.TemporalBlock():
            return keras.Model(x, _temporal_block(spec, x))
        case workloads.TransformerBlock():
            return keras.Model(x, _transformer_block(spec, x))
    raise TypeError(f"{spec} has no translation for Keras")
