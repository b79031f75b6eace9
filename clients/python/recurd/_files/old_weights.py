"""Recurrent weights that Keras 2 stored for other arithmetic than Keras 3's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from recurd._files.hdf5 import Stored
from recurd._files.source import Source
from recurd._reporting import warn
from recurd._tracer.variable import Variable
from recurd._types import Array

# hard_sigmoid's slope was 1/5, and is now 1/6.
_SLOPE_RATIO = 6 / 5
# What to scale each block of columns by for that. The candidate has another activation.
_LSTM_FACTORS = (_SLOPE_RATIO, _SLOPE_RATIO, 1, _SLOPE_RATIO)
_GRU_FACTORS = (_SLOPE_RATIO, _SLOPE_RATIO, 1)


class Cell(NamedTuple):
    """An LSTM's or a GRU's. `weights` are its kernel, its recurrent kernel and perhaps a bias."""

    weights: list[Variable]
    reset_after: bool  # True for an LSTM.
    has_hard_gates: bool

    @property
    def units(self) -> int:
        return self.weights[1].shape[0]

    @property
    def gates(self) -> int:
        return self.weights[1].shape[1] // self.units


class Owner(NamedTuple):
    """A layer or a model, the weights that a file lists for it, and the cells within it."""

    name: str
    weights: list[Variable]
    cells: list[Cell]


def modernise(layer: Owner, values: dict[Variable, Stored], source: Source) -> None:
    """Replaces those of `values` that need converting."""
    if not source.is_from_keras_2:
        return
    for cell in layer.cells:
        if not cell.weights or not all(each in values for each in cell.weights):
            continue
        conversions: dict[Variable, Callable[[Array], Array]] = {}
        if _is_cudnn(cell, values):
            conversions = _from_cudnn(cell)
        elif cell.has_hard_gates:
            factors = _LSTM_FACTORS if cell.gates == len(_LSTM_FACTORS) else _GRU_FACTORS
            scale = partial(np.multiply, np.repeat(np.array(factors, np.float32), cell.units))
            conversions = {each: scale for each in cell.weights if values[each].shape == each.shape}
        elif source.had_hard_gates_by_default and source.lacks_structure:
            warn(
                f"{source.name} is from Keras {source.version}, whose gates were hard by default. "
                f'If {layer.name} had that default, give it recurrent_activation="hard_sigmoid".'
            )
        for weight, convert in conversions.items():
            values[weight] = _converted(values[weight], weight, convert)
            source.has_converted_weights = True


def _converted(stored: Stored, weight: Variable, convert: Callable[[Array], Array]) -> Stored:
    return Stored(weight.shape, lambda: convert(stored.read()))


def _is_cudnn(cell: Cell, values: dict[Variable, Stored]) -> bool:
    """CuDNNLSTM and CuDNNGRU kept two biases, end to end."""
    expected = [*(each.shape for each in cell.weights[:2]), (2 * cell.gates * cell.units,)]
    return cell.reset_after and [values[each].shape for each in cell.weights] == expected


def _from_cudnn(cell: Cell) -> dict[Variable, Callable[[Array], Array]]:
    def matrix(stored: Array) -> Array:
        # Each gate's block holds the elements of its transpose, row by row.
        blocks = np.hsplit(stored, cell.gates)
        return np.hstack([block.reshape(cell.units, -1).T for block in blocks])

    def bias(stored: Array) -> Array:
        halves = stored.reshape(2, -1)
        return halves if cell.gates == len(_GRU_FACTORS) else np.add(*halves)

    return dict(zip(cell.weights, (matrix, matrix, bias)))
