"""What the loops need of a front end's models, steps and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from recurd._data.samples import Run, Samples
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Tensor
from recurd._transport.results import Receiver
from recurd._types import Array, Shape

DEFAULT_BATCH_SIZE = 32

# What errors call the features, the targets and the sample weights.
Names = tuple[str, str, str]
ARGUMENT_NAMES = ("x", "y", "sample_weight")

Logs = dict[str, Any]


class Totals(NamedTuple):
    """A graph's outputs over some steps, in float64. `means` weights each step by its rows."""

    sums: Sequence[Array | Tensor]
    means: Sequence[Array | Tensor]
    rows: int | Tensor


class Step(Protocol):
    @property
    def graph(self) -> Callable[[Sequence[tuple[int, ...]]], Graph]:
        """Gives the graph for a batch whose inputs have these shapes."""


class Network(Protocol):
    """A model. Its inputs and outputs are in flat lists here."""

    @property
    def _knows_inputs(self) -> bool:
        """If not, its binder must see a batch before a step can be made."""

    def _declared_rows(self) -> int | None:
        """The batch size that its inputs were declared with."""

    def _state_rows(self) -> int | None:
        """The batch size of the recurrent state, if any is carried from batch to batch."""

    def _resize_states(self, rows: int) -> None:
        """Changes that batch size, or says why it cannot."""

    def _output_names(self) -> list[str]: ...

    def _output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]: ...

    def _pack_outputs(self, outputs: Sequence[Any]) -> Any: ...


class Model(Network, Protocol):
    """A callback sets one of the flags to end the work after the current batch or epoch."""

    name: str
    stop_training: bool
    stop_evaluating: bool
    stop_predicting: bool

    @property
    def metrics_names(self) -> list[str]: ...


class Binder(Protocol):
    """Makes samples of the user's data, however that is nested."""

    batch_size: int | None
    whole_batches: bool

    @property
    def network(self) -> Network: ...

    def __call__(self, x: Any, y: Any = None, weights: Any = None, *, names: Names) -> Samples: ...

    def unpack(self, name: str, batch: Any) -> Samples:
        """A batch from an iterable: x, (x, y) or (x, y, sample_weight)."""

    def without_class_weights(self, samples: Samples) -> Samples: ...


class Sink(Protocol):
    """Takes the outputs of a pass."""

    def receiver_for(self, step: Any, run: Run) -> Receiver: ...


class Scores(Sink, Protocol):
    """The logs of a pass, as far as its results have come."""

    steps: int

    def logs(self) -> Logs: ...

    def batch_logs(self) -> Logs:
        """For the callbacks of the latest batch. A user's own step may give others there."""


class Callbacks(Protocol):
    """All of a call's callbacks. It also has each of Keras's hooks, which calls them in turn."""

    @property
    def callbacks(self) -> Sequence[Any]: ...

    def _listens_to(self, hook: str) -> bool: ...

    def needs_batches(self, mode: str) -> bool:
        """`mode` is "train", "test" or "predict"."""

    def on_train_begin(self, logs: Logs | None = None, /) -> None: ...

    def on_train_end(self, logs: Logs | None = None, /) -> None: ...

    def on_test_begin(self, logs: Logs | None = None, /) -> None: ...

    def on_test_end(self, logs: Logs | None = None, /) -> None: ...

    def on_predict_begin(self, logs: Logs | None = None, /) -> None: ...

    def on_predict_end(self, logs: Logs | None = None, /) -> None: ...

    def on_epoch_begin(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_epoch_end(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_train_batch_begin(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_train_batch_end(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_test_batch_begin(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_test_batch_end(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_predict_batch_begin(self, number: int, logs: Logs | None = None, /) -> None: ...

    def on_predict_batch_end(self, number: int, logs: Logs | None = None, /) -> None: ...
