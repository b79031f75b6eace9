"""Predicts a batch whose inputs and outputs do not fit on the daemon, as several smaller ones.

The daemon splits a step's activations by itself, but takes its inputs and gives its outputs whole.
"""

from __future__ import annotations

from recurd._data.samples import Run
from recurd._training.interface import Network, Sink
from recurd._training.passes import Pass, Sender, graph_for, output_bytes
from recurd._types import ELEMENT_BYTES
from recurd.errors import ResourceExhaustedError

# Inputs and outputs of this size are not what keeps a step from fitting.
_NEGLIGIBLE_BYTES = 64 << 10


class PredictionSender(Sender):
    """It waits for the first step of each batch that is the largest so far, to learn if it fits."""

    def __init__(self, network: Network, runs_user_code: bool) -> None:
        super().__init__(network, runs_user_code)
        # Of the run being sent, as the caller gave it.
        self.batch_size = 1
        self._accepted_bytes = _NEGLIGIBLE_BYTES
        # The last shapes that were refused, and how many of their rows to send at a time.
        self._refused: tuple[object, int] = (None, 0)

    def send(self, what: Pass, run: Run, sink: Sink) -> None:
        types, self.batch_size = run.types(), run.batch_size
        if types == self._refused[0]:
            self._send_in_batches_of(self._refused[1], what, run, sink)
            return
        graph = graph_for(self._network, what.step_for(run.samples), types)
        size = ELEMENT_BYTES * sum(each.size for each in types) + output_bytes(graph, types)
        if size <= self._accepted_bytes or not graph.is_repeatable or graph.inputs[0].shape[0]:
            super().send(what, run, sink)
            return
        self.session.wait()
        try:
            super().send(what, run._replace(steps=1), sink)
            self.session.wait()
        except ResourceExhaustedError as refusal:
            if not 0 < refusal.largest_batch < run.batch_size:
                raise
            connection = graph.place()[0].connection()
            request = graph.estimate_request([each.shape for each in types])
            if not connection._service().estimate_memory(request).rows_are_independent:
                raise
            # The largest that fits would leave so little that its activations went row by row.
            self._refused = types, max(refusal.largest_batch // 2, 1)
            self._send_in_batches_of(self._refused[1], what, run, sink)
            return
        self._accepted_bytes = size
        if run.steps > 1:
            rest = run._replace(first=run.first + run.batch_size, steps=run.steps - 1)
            super().send(what, rest, sink)

    def _send_in_batches_of(self, size: int, what: Pass, run: Run, sink: Sink) -> None:
        steps, left_over = divmod(run.steps * run.batch_size, size)
        super().send(what, run._replace(steps=steps, batch_size=size), sink)
        if left_over:
            super().send(
                what, Run(run.samples, run.order, run.first + steps * size, 1, left_over), sink
            )
