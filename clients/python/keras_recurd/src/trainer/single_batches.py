"""Calls on one batch whose arrays are like those of an earlier call.

The earlier call has found the graph, and what each array may hold. So a loop of `predict_on_batch`
or `train_on_batch` only checks the values and runs that graph. Anything unusual, and so any error
in the data, takes the usual way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.steps import Step, traced
from keras_recurd.src.trainer.turns import turns_of
from recurd._data.samples import Run, Samples
from recurd._tracer.graph import Graph
from recurd._tracer.variable import reset_variables
from recurd._training.interface import Logs
from recurd._training.passes import graph_for
from recurd._transport.predictions import fits_a_message
from recurd._types import INT32, Array
from recurd.errors import ResourceExhaustedError


class Batch:
    """`data` is x, y and the sample weights. `mode` is "train", "test" or "predict".

    Calls are alike only if they have the same `options`.
    """

    def __init__(
        self, model: Any, mode: str, data: tuple[Any, ...], options: Hashable = None
    ) -> None:
        self._model, self._mode = model, mode
        self._arrays: list[Array] = []
        self._is_usual = True
        self._key = (mode, options, *[self._outline(each) for each in data])

    def _outline(self, value: Any) -> Hashable:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "fiub":
            self._arrays.append(value)
            return value.shape, value.dtype
        if kind is dict:
            return kind, *[(key, self._outline(each)) for key, each in value.items()]
        if (kind is list or kind is tuple) and value and type(value[0]) is np.ndarray:
            return kind, *[self._outline(each) for each in value]
        self._is_usual &= value is None
        return None

    def learn(self, network: Network, samples: Samples) -> None:
        """After the usual way has taken these samples."""
        if not self._is_usual or len(samples.columns) != len(self._arrays):
            return
        types = Run.whole(samples).types()
        for array, column, kind in zip(self._arrays, samples.columns, types):
            # Whole numbers travel as floats only because of their values.
            is_widened = array.dtype.kind in "iu" and kind.dtype != INT32
            if column.view.table.source is not array or kind.shape != array.shape or is_widened:
                return
        if self._mode == "predict" and not fits_a_message(types):
            return
        with network.lock:
            layout: Any = samples.layout
            graph = graph_for(network, Step(network, self._mode, layout), types)
            if self._mode == "predict" or traced(graph).zeroed is not None:
                shortcut = _Shortcut(network, graph, samples)
                self._model._step_graphs.keep_shortcut(self._key, shortcut)

    def _shortcut(self) -> _Shortcut | None:
        return self._model._step_graphs.shortcut(self._key) if self._is_usual else None

    def predictions(self) -> Any:
        """None if it has to take the usual way, as with `scores`."""
        if not (found := self._shortcut()) or not (inputs := found.inputs(self._arrays)):
            return None
        try:
            outputs = found.graph.run(inputs)
        except ResourceExhaustedError as refusal:
            if not refusal.largest_batch:
                raise
            return None
        return found.pack(outputs)

    def scores(self) -> tuple[Logs, list[str]] | None:
        """The logs, and their names in the order that Keras returns them."""
        if not (found := self._shortcut()) or not (inputs := found.inputs(self._arrays)):
            return None
        turns = turns_of(self._model)
        with turns.lock:
            if turns.holder is not None:
                return None  # The metrics hold the sums of a pass that is under way.
            reset_variables([each for each in found.traced.zeroed or () if not each.is_zero])
            _, *outputs = found.graph.run(inputs)
        values = [each if each.ndim else float(each) for each in outputs]
        return dict(zip(found.traced.logs, values)), found.order


class _Shortcut:
    def __init__(self, network: Network, graph: Graph, samples: Samples) -> None:
        self.graph, self.traced = graph, traced(graph)
        self.order = network.model._in_returned_order(self.traced.logs) if self.traced.logs else []
        self._columns = [(np.dtype(each.row.dtype), each.rule) for each in samples.columns]
        self.pack: Callable[[list[Array]], Any] = network.packed
        if len(graph.outputs) == 1 and self.traced.outputs == graph.outputs[0]:
            self.pack = operator.itemgetter(0)

    def inputs(self, arrays: list[Array]) -> list[Array] | None:
        """None if some value is not allowed."""
        inputs = []
        for array, (dtype, rule) in zip(arrays, self._columns):
            if not rule.admits(array, dtype):
                return None
            inputs.append(array.astype(dtype, copy=False))
        return inputs
