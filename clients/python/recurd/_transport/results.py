"""Receivers: each puts one command's results, whose parts may end anywhere, together again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from recurd._types import ELEMENT_BYTES, FLOAT32, INT32, Array, TensorType
from recurd.errors import InternalError
from recurd.v1 import graph_pb2, stream_pb2

# How much of its latest results a workspace keeps, and the most that their framing takes.
REPLAY_BYTES = 128 << 10
_RESULT_FRAMING_BYTES = 32
_TYPE_FRAMING_BYTES = 16


def bytes_of(array: Array) -> memoryview:
    """A contiguous array's memory."""
    return array.ravel().data.cast("B") if array.size else memoryview(b"")


def type_of(message: graph_pb2.TensorType) -> TensorType:
    dtype = INT32 if message.dtype == graph_pb2.DATA_TYPE_INT32 else FLOAT32
    return TensorType(dtype, tuple(message.shape))


def array_of(tensor: graph_pb2.Tensor) -> Array:
    kind = tensor.type
    dtype = INT32 if kind.dtype == graph_pb2.DATA_TYPE_INT32 else FLOAT32
    return np.ndarray(kind.shape[:], dtype, bytearray(tensor.data))


def unasked_results() -> InternalError:
    return InternalError(
        "The daemon sent results that were not asked for", "Please report this as a bug."
    )


class Receiver:
    """Expects the outputs of `steps` steps."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.steps_done = 0
        self.types: Sequence[TensorType] = ()
        self._step_bytes = 0
        self._unread = bytearray()
        self.received_bytes = 0
        # When the daemon had its latest result, by time.monotonic here; None if that is unknown.
        self.ready_at: float | None = None
        # Its steps change nothing, so those whose results are lost can be run again.
        self.is_repeatable = False
        self._repeated_bytes = 0
        self._expected_outputs = self._expected_bytes = 0

    def expect(self, outputs: int, step_bytes: int) -> None:
        """An estimate, by which the stream stays within what the daemon keeps."""
        self._expected_outputs, self._expected_bytes = outputs, step_bytes

    def replay_bytes(self, steps: int | None = None) -> int:
        """What the daemon keeps for it. 0 if there is no need, or a step could never fit."""
        each = self._expected_bytes + _RESULT_FRAMING_BYTES
        types = self._expected_outputs * _TYPE_FRAMING_BYTES
        if self.is_repeatable or types + each > REPLAY_BYTES:
            return 0
        return types + each * (steps or self.steps)

    def expect_step_again(self) -> None:
        """The step whose results were cut short will come from its start."""
        self._repeated_bytes = self.received_bytes - self.steps_done * self._step_bytes

    def recover(self, kept: Sequence[stream_pb2.Result], steps: int) -> bool:
        """Takes what it lacks of `steps` steps from `kept`, which ends with the last of those."""
        if self._step_bytes:
            data = b"".join(result.data for result in kept)
            missing = steps * self._step_bytes - self.received_bytes
            if 0 < missing <= len(data):
                self.receive(stream_pb2.Result(data=data[-missing:]))
        elif kept and (kept[0].outputs or not kept[0].data):
            for result in kept:
                self.receive(result)
        return self.steps_done == steps

    def receive(self, result: stream_pb2.Result) -> None:
        if result.outputs:
            self.types = [type_of(each) for each in result.outputs]
            self._step_bytes = ELEMENT_BYTES * sum(each.size for each in self.types)
        if not self._step_bytes:
            raise unasked_results()
        data = memoryview(result.data)
        skipped = min(self._repeated_bytes, len(data))
        self._repeated_bytes -= skipped
        self.received_bytes += len(data) - skipped
        self._add(data[skipped:])
        if self.steps_done > self.steps:
            raise unasked_results()

    def _add(self, data: memoryview) -> None:
        self._unread += data
        self._consume()

    def _consume(self) -> None:
        raise NotImplementedError

    def _take(self, size: int, dtype: str = FLOAT32) -> Array:
        taken = np.frombuffer(self._unread[:size], dtype)
        del self._unread[:size]
        return taken


class RowReceiver(Receiver):
    """Hands `on_rows` the number of an output and its next rows, so that no step is held whole."""

    def __init__(self, steps: int, on_rows: Callable[[int, Array], None]) -> None:
        super().__init__(steps)
        self._on_rows = on_rows
        self._output = self._row = 0

    def _consume(self) -> None:
        while self._consume_steps() or self._consume_rows():
            pass

    def _consume_steps(self) -> bool:
        steps = len(self._unread) // self._step_bytes
        if not steps or self._output or self._row:
            return False
        table, start = self._take(steps * self._step_bytes).reshape(steps, -1), 0
        self.steps_done += steps
        for output, kind in enumerate(self.types):
            part = table[:, start : start + kind.size].view(kind.dtype)
            self._on_rows(output, part.reshape(-1, *kind.shape[1:]))
            start += kind.size
        return True

    def _consume_rows(self) -> bool:
        output, kind = self._output, self.types[self._output]
        length, *row = kind.shape or (1,)
        row_bytes = ELEMENT_BYTES * math.prod(row)
        rows = min(len(self._unread) // row_bytes, length - self._row)
        if not rows:
            return False
        self._row = (self._row + rows) % length
        if not self._row:
            self._output = (output + 1) % len(self.types)
            self.steps_done += not self._output
        self._on_rows(output, self._take(rows * row_bytes, kind.dtype).reshape(rows, *row))
        return True


class ArrayReceiver(Receiver):
    """Keeps the outputs of one step."""

    def __init__(self) -> None:
        super().__init__(1)
        self._memory = np.empty(0, np.uint8)
        self._filled = 0

    def receive(self, result: stream_pb2.Result) -> None:
        if result.outputs or result.data or self.steps_done:
            super().receive(result)
        elif not self.types:
            # A step that only writes variables.
            self.steps_done = 1

    def arrays(self) -> list[Array]:
        arrays, start = [], 0
        for kind in self.types:
            arrays.append(np.ndarray(kind.shape, kind.dtype, self._memory, start))
            start += arrays[-1].nbytes
        return arrays

    def _add(self, data: memoryview) -> None:
        if not self._filled:
            self._memory = np.empty(self._step_bytes, np.uint8)
        start, self._filled = self._filled, self._filled + len(data)
        if self._filled > self._step_bytes:
            raise unasked_results()
        self._memory.data[start : self._filled] = data
        self.steps_done = self._filled // self._step_bytes


class StepReceiver(Receiver):
    """Hands `on_steps` the outputs' types, and a row of all their elements for each step."""

    def __init__(self, steps: int, on_steps: Callable[[Sequence[TensorType], Array], None]) -> None:
        super().__init__(steps)
        self._on_steps = on_steps

    def _consume(self) -> None:
        steps = len(self._unread) // self._step_bytes
        if steps:
            self.steps_done += steps
            self._on_steps(self.types, self._take(steps * self._step_bytes).reshape(steps, -1))
