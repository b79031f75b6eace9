"""What all layers share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable, NoReturn

from recurd._arguments import refuse_unsupported, whole_number
from recurd._graph import GraphBuilder, Symbol
from recurd._remote.workspace import Workspace
from recurd._types import Array, Shape
from recurd._variable import Variable, read_variables, write_variables
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.initializers import Zeros

_default_names: Counter[str] = Counter()


def _default_name(layer: Layer) -> str:
    stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(layer).__name__).lower()
    earlier = _default_names[stem]
    _default_names[stem] += 1
    return f"{stem}_{earlier}" if earlier else stem


def checked_shape(name: str, shape: object) -> Shape:
    if not isinstance(shape, (tuple, list)):
        raise InvalidArgumentError(f"`{name}` is {shape!r}", "Give a tuple, such as (20, 1).")
    return tuple(
        None if length is None else whole_number(f"{name}[{axis}]", length)
        for axis, length in enumerate(shape)
    )


def declared_batch_shape(shape: object, batch_size: object, batch_shape: object) -> Shape | None:
    """The one shape, batch axis first, that Keras's several spellings describe."""
    if batch_shape is not None:
        if shape is not None or batch_size is not None:
            raise InvalidArgumentError(
                "The input's shape is given twice",
                "With a shape that includes the batch, give no other shape and no `batch_size`.",
            )
        return checked_shape("batch_shape", batch_shape)
    if shape is None:
        if batch_size is not None:
            raise InvalidArgumentError("`batch_size` is given without a shape", "Give both.")
        return None
    batch = None if batch_size is None else whole_number("batch_size", batch_size)
    return (batch, *checked_shape("shape", shape))


class Layer:
    """A layer makes its variables in `build`, and adds its operations to a graph in `lower`."""

    # Keras's arguments that are accepted only at their defaults.
    _fixed_arguments: tuple[tuple[str, object], ...] = ()

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        batch_input_shape: Sequence[int | None] | None = None,
        **unsupported: object,
    ) -> None:
        if unsupported.get("dtype") is None:
            unsupported.pop("dtype", None)
        fixed = dict(self._fixed_arguments, dtype="float32", activity_regularizer=None)
        refuse_unsupported(type(self).__name__, unsupported, **fixed)
        if name is not None and not re.fullmatch(r"[^/:\x00-\x1f]{1,64}", name):
            raise InvalidArgumentError(
                f"{name!r} cannot name a layer", "Use 1 to 64 characters, without / or :."
            )
        self.name = name or _default_name(self)
        self.trainable = trainable
        self.built = False
        self.declared_shape = declared_batch_shape(input_shape, batch_size, batch_input_shape)
        self.states: list[Variable] = []
        self._weights: list[Variable] = []
        self._workspace: Workspace | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"

    def __call__(self, *inputs: object, **options: object) -> NoReturn:
        raise UnsupportedError(
            f"Calling {self.name} as a function is not supported",
            "Stack layers in a Sequential, and use its predict.",
        )

    @property
    def weights(self) -> list[Variable]:
        return list(self._weights)

    @property
    def trainable_weights(self) -> list[Variable]:
        return self.weights if self.trainable else []

    def count_params(self) -> int:
        self._require_built()
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[Array]:
        return read_variables(self.weights)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._require_built()
        if len(weights) != len(self.weights):
            raise InvalidArgumentError(
                f"{self.name} has {len(self.weights)} weights, but was given {len(weights)}",
                "Give values in the order and shapes of get_weights().",
            )
        write_variables(self.weights, weights)

    def build(self, input_shape: Shape) -> None:
        """Checks the shape of the input, batch axis first, and makes the variables."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        raise UnsupportedError(
            f"The user-written layer {type(self).__name__} is not supported",
            "Use the layers in recurd.layers.",
        )

    def join(self, workspace: Workspace, input_shape: Shape) -> None:
        """Builds the layer, and puts its variables in a model's workspace."""
        if self._workspace:
            raise UnsupportedError(
                f"The layer {self.name} already belongs to a model",
                "Make a new layer, and copy the weights with set_weights.",
            )
        self._weights, self.states = [], []
        self.build(input_shape)
        for variable in self._weights + self.states:
            variable.join(workspace)
        self._workspace, self.built = workspace, True

    def _add_weight(
        self, name: str, shape: tuple[int, ...], initializer: Callable[[tuple[int, ...]], Array]
    ) -> Variable:
        initial = None if isinstance(initializer, Zeros) else partial(initializer, shape)
        self._weights.append(Variable(f"{self.name}/{name}", shape, initial))
        return self._weights[-1]

    def _feature_count(self, input_shape: Shape) -> int:
        features = input_shape[-1] if len(input_shape) > 1 else None
        if features is None:
            raise InvalidArgumentError(
                f"{self.name} needs a last axis of features, but its input has shape {input_shape}",
                "Give the number of features; for one, add an axis of length 1.",
            )
        return features

    def _require_built(self) -> None:
        if not self.built:
            raise FailedPreconditionError(
                f"{self.name} has no weights yet, because the shape of its input is unknown",
                "Start the model with Input(shape), or call fit first.",
            )
