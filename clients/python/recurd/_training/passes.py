"""Sends a feed's batches through a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from recurd._data.placement import DataPlacement
from recurd._data.samples import Run, Samples
from recurd._tracer.graph import Graph
from recurd._training.feeds import ArrayFeed, Feed
from recurd._training.interface import Network, Sink, Step
from recurd._training.slowness import Starvation
from recurd._transport.results import REPLAY_BYTES, Receiver, RowReceiver
from recurd._transport.session import Session
from recurd._transport.stream import NO_DATASETS, Datasets, is_missing_dataset
from recurd._types import ELEMENT_BYTES, TensorType
from recurd.errors import NotFoundError
from recurd.v1.stream_pb2 import Batches, Command

# The most steps in one command.
_LONGEST_RUN = 256
_MAX_UPLOADS_AGAIN = 2

_Sender = TypeVar("_Sender", bound="Sender")


def graph_for(network: Network, step: Step, types: Sequence[TensorType]) -> Graph:
    """The graph for batches of these types. The model's states are sized for them."""
    with network.lock:
        state_rows, rows = network._state_rows(), types[0].shape[0]
        if state_rows and state_rows != rows:
            network._resize_states(rows)
        return step.graph([kind.shape for kind in types])


def output_bytes(graph: Graph, types: Sequence[TensorType]) -> int:
    """An estimate for one step, which takes a free axis to be the batch or else time."""
    rows, length = types[0].shape[0], max(math.prod(kind.shape[1:2]) for kind in types)
    return ELEMENT_BYTES * sum(
        math.prod(size or (length if axis else rows) for axis, size in enumerate(output.shape))
        for output in graph.outputs
    )


def _receiver(sink: Sink, step: Step, run: Run, graph: Graph) -> Receiver:
    receiver = sink.receiver_for(step, run)
    # Lost scores cannot be had again: their steps have changed the metrics.
    receiver.is_repeatable = graph.is_repeatable and isinstance(receiver, RowReceiver)
    receiver.expect(len(graph.outputs), output_bytes(graph, run.types()))
    return receiver


class BatchHooks(NamedTuple):
    """Called around each batch, with its number. `end` returns true to stop."""

    begin: Callable[[int], None]
    end: Callable[[int], bool]


class Pass:
    """A feed, and the step for its batches, which depends on their layout."""

    def __init__(self, feed: Feed, make_step: Callable[[Any], Step], trains: bool = False) -> None:
        self.feed = feed
        self.trains = trains
        self._make_step = make_step
        self._steps: dict[Hashable, Step] = {}

    def step_for(self, samples: Samples) -> Step:
        layout = samples.layout
        if layout not in self._steps:
            self._steps[layout] = self._make_step(layout)
        return self._steps[layout]

    def epoch(self, longest_run: int) -> Iterator[Run]:
        return self.feed.epoch(longest_run)

    def check(self, graph: Graph, samples: Samples) -> None:
        """Refuses data that the graph is known not to take, before any of it is sent."""

    def before_sending(self, graph: Graph) -> None:
        """Called for each command."""

    def refresh(self) -> None:
        """A callback may have compiled the model again, or frozen a layer."""
        self._steps.clear()


class Sender:
    """Use its block as a `Session`'s. `runs_user_code` says that it may be left waiting."""

    def __init__(self, network: Network, runs_user_code: bool) -> None:
        self.session = Session(watched=runs_user_code)
        self.starvation = Starvation()
        self._network = network
        self.notices: list[str] = []  # said before the first step of training
        self._placement: DataPlacement | None = None
        # The last command that had one step and its data with it.
        self._last: tuple[object, Receiver] | None = None
        # The receiver of the last command.
        self.receiver: Receiver | None = None

    def __enter__(self: _Sender) -> _Sender:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._last = self.receiver = None
        # The batches before a bad one are all applied, rather than as many as had been sent.
        self.session.__exit__(None if kind and issubclass(kind, Exception) else kind)

    def prepare(
        self, passes: Iterable[tuple[Pass, int]], verbose: int = 0, recurring: bool = False
    ) -> None:
        """Makes the graphs and uploads the arrays of passes, given how often each will be run."""
        uses, workspace = {}, None
        for each, times in passes:
            if isinstance(each.feed, ArrayFeed) and times:
                run = each.feed.first_run()
                graph = graph_for(self._network, each.step_for(run.samples), run.types())
                each.check(graph, run.samples)
                workspace, _ = graph.place()
                uses[run.samples] = each.feed.rows * times
        if workspace:
            self._placement = DataPlacement(
                workspace.connection(), uses, recurring, bool(verbose), workspace.shares_memory
            )

    def send_epoch(self, what: Pass, sink: Sink, hooks: BatchHooks | None = None) -> int:
        """Returns the number of steps."""
        steps, turn_to = 0, self.starvation.turn_to
        self.starvation.has_hooks |= bool(hooks)
        turn_to("batches")
        for run in what.epoch(1 if hooks else _LONGEST_RUN):
            if hooks:
                turn_to("callbacks")
                hooks.begin(steps)
            turn_to()
            with self._network.lock:
                self.send(what, run, sink)
            steps += run.steps
            if hooks:
                self.session.wait()
                turn_to("callbacks")
                if hooks.end(steps - 1):
                    break
            turn_to("batches")
        turn_to()
        return steps

    def send(self, what: Pass, run: Run, sink: Sink) -> None:
        step, types = what.step_for(run.samples), run.types()
        graph = graph_for(self._network, step, types)
        what.check(graph, run.samples)
        # The daemon keeps only so many results for a connection that breaks.
        if run.steps > 1 and _receiver(sink, step, run, graph).replay_bytes() > REPLAY_BYTES // 4:
            half = run.steps // 2
            self.send(what, run._replace(steps=half), sink)
            rest = run._replace(first=run.first + half * run.batch_size, steps=run.steps - half)
            self.send(what, rest, sink)
            return
        what.before_sending(graph)
        workspace, graph_id = graph.place()
        while what.trains and self.notices:
            workspace.connection()._say_once(self.notices[-1], self.notices.pop())
        for attempt in range(_MAX_UPLOADS_AGAIN + 2):
            placement = self._placement
            if placement and placement.connection is not workspace.connection():
                placement = self._placement = None
            datasets = (
                Datasets(placement.dataset_ids, placement.upload) if placement else NO_DATASETS
            )
            self.session.use(workspace, datasets if datasets.ids else NO_DATASETS)
            try:
                self._send(what, run, sink, graph, graph_id, types)
                return
            except NotFoundError as loss:
                if not placement or not placement.dataset_ids or not is_missing_dataset(loss):
                    raise
                # The daemon deleted it to make room, while we had no stream to hold it.
                if attempt < _MAX_UPLOADS_AGAIN:
                    placement.upload()
                else:
                    placement.give_up(loss.cause)

    def _send(
        self,
        what: Pass,
        run: Run,
        sink: Sink,
        graph: Graph,
        graph_id: int,
        types: Sequence[TensorType],
    ) -> None:
        source = self._placement.source_of(run) if self._placement else None
        self.starvation.sends_data |= source is None
        likeness = (sink, graph_id, types) if run.steps == 1 and source is None else None
        last = self._last
        if last and last[0] == likeness and self.session.extend(last[1], run.chunks()):
            return
        receiver = _receiver(sink, what.step_for(run.samples), run, graph)
        batches = Batches(
            graph_id=graph_id,
            steps=run.steps,
            inputs=[kind.message() for kind in types],
            samples=source,
        )
        command = Command(train=batches) if graph.trains else Command(evaluate=batches)
        self.session.send(command, run.chunks() if source is None else (), receiver)
        self._last, self.receiver = (likeness, receiver) if likeness else None, receiver
