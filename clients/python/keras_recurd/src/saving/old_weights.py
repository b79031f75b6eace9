"""Recurrent weights that Keras 2 stored for other arithmetic than Keras 3's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from keras.src import activations, layers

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


def modernise(layer: Any, values: dict[Variable, Stored], source: Source) -> None:
    """Replaces those of `values` that need converting."""
    for cell in layer._flatten_layers() if source.is_from_keras_2 else ():
        if not isinstance(cell, (layers.LSTMCell, layers.GRUCell)):
            continue
        weights = [each.storage for each in cell._trainable_variables]
        if not weights or not all(each in values for each in weights):
            continue
        factors = _LSTM_FACTORS if isinstance(cell, layers.LSTMCell) else _GRU_FACTORS
        # CuDNNLSTM and CuDNNGRU kept two biases, end to end.
        cudnn = [*(each.shape for each in weights[:2]), (2 * len(factors) * cell.units,)]
        conversions: dict[Variable, Callable[[Array], Array]] = {}
        if getattr(cell, "reset_after", True) and [values[x].shape for x in weights] == cudnn:
            conversions = dict(zip(weights, _from_cudnn(len(factors), cell.units)))
        elif cell.recurrent_activation is activations.hard_sigmoid:
            scale = partial(np.multiply, np.repeat(np.array(factors, np.float32), cell.units))
            conversions = {each: scale for each in weights if values[each].shape == each.shape}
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


def _from_cudnn(gates: int, units: int) -> list[Callable[[Array], Array]]:
    def matrix(stored: Array) -> Array:
        # Each gate's block holds the elements of its transpose, row by row.
        blocks = np.hsplit(stored, gates)
        return np.hstack([block.reshape(units, -1).T for block in blocks])

    def bias(stored: Array) -> Array:
        halves = stored.reshape(2, -1)
        return halves if gates == len(_GRU_FACTORS) else np.add(*halves)

    return [matrix, matrix, bias]
