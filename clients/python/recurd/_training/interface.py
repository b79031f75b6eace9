"""What feeds, passes and jobs need of a front end's models and steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from recurd._data.samples import Run, Samples
from recurd._tracer.graph import Graph
from recurd._transport.results import Receiver

DEFAULT_BATCH_SIZE = 32

# What errors call the features, the targets and the sample weights.
Names = tuple[str, str, str]
ARGUMENT_NAMES = ("x", "y", "sample_weight")

Logs = dict[str, Any]


class Step(Protocol):
    @property
    def graph(self) -> Callable[[Sequence[tuple[int, ...]]], Graph]:
        """Gives the graph for a batch whose inputs have these shapes."""


class Network(Protocol):
    """A model."""

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Reentrant. It is held to find a step's graph, and to send a command."""

    @property
    def stateful_layers(self) -> Sequence[object]: ...

    def _declared_rows(self) -> int | None:
        """The batch size that its inputs were declared with."""

    def _state_rows(self) -> int | None:
        """The batch size of the recurrent state, if any is carried from batch to batch."""

    def _resize_states(self, rows: int) -> None:
        """Changes that batch size, or says why it cannot."""


class Binder(Protocol):
    """Makes samples of the user's data, however that is nested."""

    batch_size: int | None

    @property
    def network(self) -> Network: ...

    def __call__(self, x: Any, y: Any = None, weights: Any = None, *, names: Names) -> Samples: ...

    def unpack(self, name: str, batch: Any) -> Samples:
        """A batch from an iterable: x, (x, y) or (x, y, sample_weight)."""

    def without_class_weights(self, samples: Samples) -> Samples: ...


class Sink(Protocol):
    """Takes the outputs of a pass."""

    def receiver_for(self, step: Any, run: Run) -> Receiver: ...
