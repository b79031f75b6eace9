"""What a model's structure, its step graphs and its trainer know of one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from recurd._tracer.graph import Graph
from recurd._tracer.graph_cache import GraphCache
from recurd._tracer.tensor import Tensor
from recurd._tracer.variable import Variable
from recurd._training.interface import Totals as Totals
from recurd._types import Array, Shape


class Spec(NamedTuple):
    """One of a graph's inputs, batch axis first.

    With `ids`, it takes whole numbers below that, and `ignored`. `encode` turns the user's data,
    such as text, into numbers. Targets that may have any shape have `()` here.
    """

    name: str
    dtype: str
    shape: Shape
    ids: int | None = None
    ignored: int | None = None
    encode: Callable[[Any], Array] | None = None


class Step(NamedTuple):
    """`graph` gives the graph for a batch whose inputs have these shapes.

    `traced_logs` is `logs` for totals that are tensors, and leaves each score a tensor.
    """

    graph: Callable[[Sequence[tuple[int, ...]]], Graph]
    logs: Callable[[Totals], dict[str, float]]
    traced_logs: Callable[[Totals], dict[str, Tensor]] = lambda totals: {}


class SummaryRow(NamedTuple):
    """A layer, as `summary` shows it. `sources` is empty in a plain stack."""

    title: str
    output_shape: object
    parameters: int
    sources: Sequence[str] = ()


class Network:
    """An arrangement of layers. Its inputs and outputs are in flat lists here."""

    name: str
    built: bool
    graphs: GraphCache
    # Tells a list of samples from a list of inputs, before it is built.
    _takes_one_input = False

    if TYPE_CHECKING:

        @property
        def _knows_inputs(self) -> bool: ...

        @property
        def losses(self) -> list[Tensor]: ...

        @property
        def weights(self) -> list[Variable]: ...

        @property
        def trainable_weights(self) -> list[Variable]: ...

    def _build_for(self, input_shapes: Any, dtypes: Any = None) -> None:
        """Builds it for data: a shape, batch axis first, and a type, or lists or dicts of them."""
        raise NotImplementedError

    def _input_specs(self) -> list[Spec]:
        raise NotImplementedError

    def _declared_rows(self) -> int | None:
        return self._input_specs()[0].shape[0]

    def _input_nest(self) -> Any:
        """The inputs' tensor specs, as they were declared or first seen."""
        raise NotImplementedError

    def _output_names(self) -> list[str]:
        raise NotImplementedError

    def _output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        raise NotImplementedError

    def _pack_outputs(self, outputs: Sequence[Any]) -> Any:
        """Arranges them as the user did: alone, in a list or in a dict."""
        raise NotImplementedError

    def _traced_objects(self) -> list[object]:
        """Whatever holds code or settings that a step's trace may use."""
        raise NotImplementedError

    def _forward(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        """Adds it to the current trace."""
        raise NotImplementedError

    def _stepped_layers(self) -> dict[str, str]:
        """For each reason why a recurrent layer is not one operation, such a layer's name."""
        raise NotImplementedError

    def _state_rows(self) -> int | None:
        """The batch size of the recurrent state, if any is carried from batch to batch."""
        raise NotImplementedError

    def _resize_states(self, rows: int) -> None:
        """Changes that batch size, or says why it cannot."""
        raise NotImplementedError

    def _summary_rows(self) -> list[SummaryRow]:
        raise NotImplementedError
