"""Recurrent weights that Keras 2 stored for other arithmetic than Keras 3's."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import numpy as np

from recurd import activations
from recurd._reporting import warn
from recurd._tracer.variable import Variable
from recurd._types import Array
from recurd.layers import GRUCell, Layer, LSTMCell
from recurd.saving._hdf5 import Stored
from recurd.saving._source import Source

# hard_sigmoid's slope was 1/5, and is now 1/6.
_SLOPE_RATIO = 6 / 5
# What to scale each block of columns by for that. The candidate has another activation.
_LSTM_FACTORS = (_SLOPE_RATIO, _SLOPE_RATIO, 1, _SLOPE_RATIO)
_GRU_FACTORS = (_SLOPE_RATIO, _SLOPE_RATIO, 1)


def modernise(layer: Layer, values: dict[Variable, Stored], source: Source) -> None:
    """Replaces those of `values` that need converting."""
    if not source.is_from_keras_2:
        return
    for cell in layer._flatten_layers():
        if not isinstance(cell, (LSTMCell, GRUCell)) or cell.kernel not in values:
            continue
        factors = _LSTM_FACTORS if isinstance(cell, LSTMCell) else _GRU_FACTORS
        conversions: dict[Variable, Callable[[Array], Array]] = {}
        if _is_cudnn(cell, values):
            conversions = _from_cudnn(cell, len(factors))
        elif cell.recurrent_activation is activations.get("hard_sigmoid"):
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


def _is_cudnn(cell: Any, values: dict[Variable, Stored]) -> bool:
    """CuDNNLSTM and CuDNNGRU kept two biases, end to end."""
    if cell.bias is None or not getattr(cell, "reset_after", True):
        return False
    expected = [cell.kernel.shape, cell.recurrent_kernel.shape, (2 * cell.kernel.shape[1],)]
    return [values[each].shape for each in cell.weights] == expected


def _from_cudnn(cell: Any, gates: int) -> dict[Variable, Callable[[Array], Array]]:
    def matrix(stored: Array) -> Array:
        # Each gate's block holds the elements of its transpose, row by row.
        return np.hstack([block.reshape(cell.units, -1).T for block in np.hsplit(stored, gates)])

    def bias(stored: Array) -> Array:
        halves = stored.reshape(2, -1)
        return halves if isinstance(cell, GRUCell) else np.add(*halves)

    return {cell.kernel: matrix, cell.recurrent_kernel: matrix, cell.bias: bias}
