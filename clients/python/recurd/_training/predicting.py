"""The loops of `predict`, and where its outputs go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recurd._data.samples import Run
from recurd._display.progress import ProgressBar
from recurd._mapped import write_rows
from recurd._training.feeds import ArrayFeed
from recurd._training.interface import Callbacks, Model, Network, Step
from recurd._training.passes import BatchHooks, Pass, graph_for
from recurd._training.smaller_batches import PredictionSender
from recurd._transport.results import Receiver, RowReceiver, bytes_of
from recurd._transport.workspace import fits_a_message
from recurd._types import Array
from recurd.errors import InvalidArgumentError, ResourceExhaustedError

# How far `predict_batches` works ahead of its reader.
_AHEAD_BYTES = 4 << 20
_AHEAD_STEPS = 256


class _Output:
    """Gathers one output's rows: in the caller's array, or in a new one."""

    def __init__(self, count: int | None, array: Any = None) -> None:
        self.rows = 0
        self._count = count
        self._array = array
        self._is_callers = array is not None
        self._first: Array | None = None
        self._grown = bytearray()

    def add(self, rows: Array) -> None:
        if self._first is None:
            self._first = np.empty((0, *rows.shape[1:]), rows.dtype)
            if self._array is None and self._count:
                self._array = np.empty((self._count, *rows.shape[1:]), rows.dtype)
        if rows.shape[1:] != self._first.shape[1:]:
            raise InvalidArgumentError(
                f"Predictions have rows of shape {self._first.shape[1:]} and {rows.shape[1:]}, "
                "so they do not make one array",
                "Use predict_batches, or pad the batches to one length.",
            )
        start, self.rows = self.rows, self.rows + len(rows)
        if self._array is None:
            self._grown += bytes_of(np.ascontiguousarray(rows))
            return
        _check_shape(self._array, (self.rows, *rows.shape[1:]), exactly=False)
        if self._is_callers:
            _check_type(self._array)
            _check_exact(rows, self._array.dtype)
        write_rows(self._array, slice(start, self.rows), rows)

    def result(self) -> Any:
        assert self._first is not None
        if self._array is None:
            return np.frombuffer(self._grown, self._first.dtype).reshape(-1, *self._first.shape[1:])
        return self._array if len(self._array) == self.rows else self._array[: self.rows]

    def since(self, start: int) -> Array:
        return np.array(self.result()[start:])


class _Outputs:
    def __init__(self, count: int | None, destinations: Sequence[Any] = ()) -> None:
        self._count = count
        self.outputs = [_Output(count, array) for array in destinations]

    def receiver_for(self, step: Step, run: Run) -> Receiver:
        return RowReceiver(run.steps, self.add)

    def add(self, index: int, rows: Array) -> None:
        if index == len(self.outputs):
            self.outputs.append(_Output(self._count))
        self.outputs[index].add(rows)

    def results(self) -> list[Any]:
        return [output.result() for output in self.outputs]


class _ShownOutputs(_Outputs):
    """Moves a bar on."""

    def __init__(
        self,
        count: int | None,
        destinations: Sequence[Any],
        bar: ProgressBar,
        sender: PredictionSender,
    ) -> None:
        super().__init__(count, destinations)
        self._bar = bar
        self._sender = sender
        self._steps = 0.0

    def receiver_for(self, step: Step, run: Run) -> Receiver:
        batch_size = self._sender.batch_size

        def add(index: int, rows: Array) -> None:
            self.add(index, rows)
            if index == 0:
                self._steps += len(rows) / batch_size
                self._bar.update(int(self._steps), self._sender.session.device_name, dict)

        return RowReceiver(run.steps, add)


def _check_shape(array: Any, shape: Sequence[int | None], exactly: bool) -> None:
    given = tuple(getattr(array, "shape", ()))
    fits = len(given) == len(shape) and all(b in (a, None) for a, b in zip(given[1:], shape[1:]))
    if not fits or (shape[0] and (given[0] != shape[0] if exactly else given[0] < shape[0])):
        raise InvalidArgumentError(
            f"Predictions of shape {tuple(shape)} do not fit `out`, which has shape {given}",
            "Give an array of their shape.",
        )


def _check_type(array: Any) -> None:
    if isinstance(array, np.ndarray) and not (array.flags.writeable and array.dtype.kind == "f"):
        raise InvalidArgumentError(
            f"`out` is {'of type ' + str(array.dtype) if array.flags.writeable else 'read-only'}",
            "Give an array of floats that can be written.",
        )


def _check_exact(rows: Array, dtype: Any) -> None:
    if rows.dtype.kind == "i" and not np.array_equal(rows.astype(dtype), rows):
        raise InvalidArgumentError(
            f"The predictions are whole numbers that `out`, of type {dtype}, would round",
            "Give an array of float64.",
        )


def _destinations(network: Network, inference: Pass, out: Any) -> list[Any]:
    """`out`, which is nested as the outputs are, in their flat order."""
    found: dict[int, Any] = {}

    def pair(places: Any, arrays: Any) -> None:
        if isinstance(places, int):
            found[places] = arrays
        elif isinstance(places, Mapping) and isinstance(arrays, Mapping):
            for key in places.keys() & arrays.keys():
                pair(places[key], arrays[key])
        elif not isinstance(places, Mapping) and isinstance(arrays, (list, tuple)):
            for each in zip(places, arrays):
                pair(*each)

    count = len(network._output_names())
    pair(network._pack_outputs(list(range(count))), out)
    if len(found) != count:
        raise InvalidArgumentError(
            f"The model has {count} outputs, but `out` has an array for {len(found)}",
            "Arrange the arrays as the outputs are.",
        )
    if isinstance(feed := inference.feed, ArrayFeed):
        shapes = network._output_shapes([(None, *each.row.shape) for each in feed.samples.columns])
        for index, shape in enumerate(shapes):
            _check_shape(found[index], (feed.rows, *shape[1:]), exactly=True)
            _check_type(found[index])
    return [found[index] for index in range(count)]


def run_once(network: Network, inference: Pass, run: Run) -> tuple[list[Array], str] | None:
    """A small batch's outputs and the device's name, in one round trip."""
    types = run.types()
    if not fits_a_message(types):
        return None
    graph = graph_for(network, inference.step_for(run.samples), types)
    inference.check(graph, run.samples)
    inputs = run.first_batch()
    workspace, graph_id = graph.place()
    outputs = workspace.run(graph_id, inputs, repeatable=graph.is_repeatable)
    return outputs, workspace.device_name


def predict(
    model: Model, inference: Pass, callbacks: Callbacks, verbose: int, out: Any = None
) -> list[Any]:
    feed, bar = inference.feed, ProgressBar(inference.feed.steps, verbose)
    if isinstance(feed, ArrayFeed) and feed.steps == 1 and out is None and not callbacks.callbacks:
        try:
            done = run_once(model, inference, feed.first_run())
        except ResourceExhaustedError as refusal:
            if not refusal.largest_batch:
                raise
            done = None  # The sender may be able to cut it into smaller batches.
        if done:
            bar.finish(1, done[1], {})
            return done[0]
    count = feed.rows if isinstance(feed, ArrayFeed) else None
    destinations = [] if out is None else _destinations(model, inference, out)
    model.stop_predicting = False
    with PredictionSender(model, bool(callbacks.callbacks) or not count) as sender:
        sender.prepare([(inference, 1)], verbose)
        sink = _ShownOutputs(count, destinations, bar, sender)
        hooks = _hooks(model, sink, callbacks) if callbacks.needs_batches("predict") else None
        callbacks.on_predict_begin()
        steps = sender.send_epoch(inference, sink, hooks)
    bar.finish(steps, sender.session.device_name, {})
    callbacks.on_predict_end()
    return sink.results()


def _hooks(model: Model, sink: _Outputs, callbacks: Callbacks) -> BatchHooks:
    starts: dict[_Output, int] = {}

    def end(number: int) -> bool:
        batch = [output.since(starts.get(output, 0)) for output in sink.outputs]
        starts.update({output: output.rows for output in sink.outputs})
        callbacks.on_predict_batch_end(number, {"outputs": model._pack_outputs(batch)})
        return model.stop_predicting

    return BatchHooks(callbacks.on_predict_batch_begin, end)


def predict_batches(network: Network, inference: Pass) -> Iterator[Any]:
    """No stream is open while the caller has the turn."""
    sender = PredictionSender(network, runs_user_code=not inference.feed.samples)
    sender.prepare([(inference, 1)])
    runs, ahead = inference.epoch(1), 1
    while True:
        sinks: list[_Outputs] = []
        with sender:
            for _, run in zip(range(ahead), runs):
                sinks.append(_Outputs(run.batch_size))
                sender.send(inference, run, sinks[-1])
        if not sinks:
            return
        batches = [sink.results() for sink in sinks]
        # A stateful model's reader may reset it between two batches.
        if not network._state_rows():
            largest = max(sum(output.nbytes for output in batch) for batch in batches)
            ahead = max(1, min(2 * ahead, _AHEAD_STEPS, _AHEAD_BYTES // largest))
        yield from map(network._pack_outputs, batches)
