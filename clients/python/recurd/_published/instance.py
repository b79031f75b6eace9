"""Predicts with an instance: the caller's own workspace of a published version.

That keeps nothing between steps, so the model's states are held here. It may leave the daemon's
memory at any time, and its position then goes back to 0.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from recurd import _tree
from recurd._data.order import Order
from recurd._data.samples import Run, Samples
from recurd._published.description import Description
from recurd._published.inputs import Input, arrays_for
from recurd._training.checks import check_stateful_batches
from recurd._training.interface import DEFAULT_BATCH_SIZE
from recurd._training.outputs import Outputs
from recurd._transport.connection import Connection
from recurd._transport.results import RowReceiver, type_of
from recurd._transport.rollback import is_sign_of_crash
from recurd._transport.rpc import StreamEndedError
from recurd._transport.session import Session
from recurd._transport.workspace import Workspace
from recurd._types import Array
from recurd.errors import AbortedError, InvalidArgumentError
from recurd.v1 import model_pb2
from recurd.v1.stream_pb2 import Batches, Command

# An instance has one graph, whatever a step calls it.
_GRAPH_ID = 1
_LONGEST_RUN = 256
_SEEDS = 2**28

_Result = TypeVar("_Result")


class _WholeSteps(RowReceiver):
    """A step that is cut short has given no rows, so the batch can be sent again."""

    def _consume_rows(self) -> bool:
        return False


class Instance:
    """Any thread may use it. `title` names the model in errors."""

    def __init__(
        self,
        connection: Connection,
        opened: model_pb2.OpenModelResponse,
        title: str,
        seed: int | None,
    ) -> None:
        signature, self._connection = opened.signature, connection
        count = len(signature.inputs) - len(signature.states)
        self._described = Description.unpacked(title, signature.description)
        self.inputs = [
            Input.declared(each, place, self._described)
            for place, each in enumerate(signature.inputs[:count])
        ]
        self._starts = list(zip(signature.states, signature.inputs[count:]))
        self._is_recurrent = [x.start == model_pb2.STATE_START_ZEROS for x in signature.states]
        # None for one that has yet to start.
        self._states: list[Array | None] = [None] * len(self._starts)
        self._random = np.random.default_rng(seed)
        self._lock = threading.RLock()
        self._workspace = Workspace.existing(connection, opened.workspace_id)
        weakref.finalize(self, connection.leases.drop, opened.workspace_id)

    def reset_states(self) -> None:
        with self._lock:
            for place, (state, _) in enumerate(self._starts):
                if state.start != model_pb2.STATE_START_SEED:
                    self._states[place] = None

    def predict_on_batch(self, x: Any) -> Any:
        arrays = arrays_for(self.inputs, self._described.inputs, x)
        with self._lock:
            return self._packed(self._step(arrays))

    def predict(self, x: Any, batch_size: int | None) -> Any:
        arrays = arrays_for(self.inputs, self._described.inputs, x)
        counts = [len(each) if each.ndim else 0 for each in arrays]
        count = max(counts, default=0)
        if min(counts, default=0) != count:
            raise InvalidArgumentError(
                f"The inputs have {counts} rows",
                "Give each a row for every sample, or use predict_on_batch.",
            )
        with self._lock:
            size = (
                batch_size or self._held_rows() or self._described.batch_size or DEFAULT_BATCH_SIZE
            )
            if count <= size:
                return self._packed(self._step(arrays))
            if any(self._is_recurrent):
                check_stateful_batches("samples", count, size)
            samples = Samples([each.column(array) for each, array in zip(self.inputs, arrays)])
            samples.check()
            outputs = Outputs(count)
            if not self._starts:
                self._stream(samples, size, outputs)
            for first in range(0, count, size) if self._starts else ():
                for place, rows in enumerate(self._step([x[first : first + size] for x in arrays])):
                    outputs.add(place, np.atleast_1d(rows))
            return self._packed(outputs.results())

    def _held_rows(self) -> int | None:
        held = zip(self._states, self._is_recurrent)
        return next((len(x) for x, has_rows in held if has_rows and x is not None and x.ndim), None)

    def _step(self, arrays: Sequence[Array]) -> list[Array]:
        inputs = [each.checked(array) for each, array in zip(self.inputs, arrays)]
        if self._starts:
            inputs += self._states_for(len(inputs[0]) if inputs and inputs[0].ndim else 1)
        outputs = self._persist(lambda: self._workspace.run(_GRAPH_ID, inputs, repeatable=True))
        count = len(outputs) - len(self._starts)
        self._states = [each.copy() for each in outputs[count:]]
        return outputs[:count]

    def _states_for(self, rows: int) -> list[Array]:
        if (held := self._held_rows()) not in (None, rows):
            raise InvalidArgumentError(
                f"The model is stateful, and holds the state of batches of {held}, "
                f"but this batch has {rows}",
                f"Use batch_size={held}, or call reset_states() first.",
            )
        return [self._start(i, rows) if x is None else x for i, x in enumerate(self._states)]

    def _start(self, place: int, rows: int) -> Array:
        state, declaration = self._starts[place]
        dtype, lengths = type_of(declaration.type)
        shape = [rows if each < 0 else each for each in lengths]
        if state.start == model_pb2.STATE_START_ZEROS:
            return np.zeros(shape, dtype)
        if state.start == model_pb2.STATE_START_SEED:
            return np.asarray(self._random.integers(_SEEDS, size=shape), dtype)
        return np.frombuffer(state.data, dtype).reshape(shape)

    def _stream(self, samples: Samples, size: int, outputs: Outputs) -> None:
        order, sent = Order(samples.count), list[tuple[Run, RowReceiver]]()

        def done() -> int:
            return sum(run.batch_size * receiver.steps_done for run, receiver in sent)

        def send_the_rest() -> None:
            first = done()
            with Session() as session:
                session.use(self._workspace)
                while left := samples.count - first:
                    run = Run(
                        samples, order, first, min(left // size, _LONGEST_RUN) or 1, min(size, left)
                    )
                    receiver = _WholeSteps(run.steps, outputs.add)
                    receiver.is_repeatable = True
                    sent.append((run, receiver))
                    types = [each.message() for each in run.types()]
                    batches = Batches(graph_id=_GRAPH_ID, steps=run.steps, inputs=types)
                    session.send(Command(evaluate=batches), run.chunks(), receiver)
                    first += run.steps * run.batch_size

        self._persist(send_the_rest, done)

    def _persist(self, work: Callable[[], _Result], progress: Callable[[], int] = int) -> _Result:
        def attempt() -> _Result:
            try:
                return work()
            except AbortedError as failure:
                if not is_sign_of_crash(failure):
                    raise
            self._workspace = Workspace.existing(self._connection, self._workspace.id)
            raise StreamEndedError(
                "The published model keeps leaving the daemon's memory",
                "Try again when the daemon has less to do.",
            )

        return self._connection._service().persist(attempt, progress=progress)

    def _packed(self, outputs: list[Array]) -> Any:
        for place in self._described.true_or_false_outputs:
            outputs[place] = outputs[place] != 0
        nest = self._described.outputs
        if nest is None:
            return outputs[0] if len(outputs) == 1 else outputs
        if isinstance(nest, int):
            return outputs[nest]
        return _tree.pack(nest, [x if x is None else outputs[x] for x in _tree.flatten(nest)])
