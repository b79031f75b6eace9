"""What a layer holds: other layers, weights, and the losses that they add."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Callable, Generic, TypeVar, cast

from recurd import constraints, initializers, ops, regularizers
from recurd._tracer.context import context, name_scope
from recurd._tracer.graph_cache import invalidate_graphs
from recurd._tracer.symbolic import KerasTensor
from recurd._tracer.tensor import Tensor, standard_dtype
from recurd._tracer.variable import Variable, read_variables, write_variables
from recurd._types import Array
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.layers._tracking import Trackable, Tracker

if TYPE_CHECKING:
    from recurd.layers._base import Layer

_Value = TypeVar("_Value")
_Method = TypeVar("_Method", bound=Callable[..., Any])

_ABSENT = object()
# What recurd sets on built layers and models as they are used. No graph depends on it.
_BOOKKEEPING = {
    *("history", "stop_training", "stop_evaluating", "stop_predicting", "_objective"),
    *("_eager_losses", "_first_call", "_first_data", "_first_output_shape", "_first_weights"),
    "_is_building",
}
_KERAS_2_ORDER = ("name", "shape", "dtype", "initializer", "regularizer", "trainable", "constraint")


def _is_same_setting(old: object, new: object) -> bool:
    """Anything but a plain value may have been changed in place, as by `*=`."""
    is_plain = new is None or isinstance(new, (str, int, float))
    return is_plain and type(old) is type(new) and old == new


def _or_name_first(method: _Method) -> _Method:
    """Lets `add_weight` take its arguments in Keras 2's order, which starts with the name."""

    @functools.wraps(method)
    def add_weight(self: LayerState, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str) and len(args) <= len(_KERAS_2_ORDER):
            return method(self, **dict(zip(_KERAS_2_ORDER, args)), **kwargs)
        return method(self, *args, **kwargs)

    return cast(_Method, add_weight)


class derived(Generic[_Value]):
    """A property that yields to an attribute, as users' subclasses give theirs the same names."""

    def __init__(self, getter: Callable[[Any], _Value]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        return cast("_Value", self) if instance is None else self._getter(instance)


class LayerState(Trackable):
    """Layers and variables become part of it by being attributes, alone or in lists and dicts."""

    name: str
    built = False
    _tracker: Tracker
    _trainable = True
    # What its last call on arrays gave to add_loss.
    _eager_losses: Sequence[Tensor] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        vars(made)["_tracker"] = Tracker()
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), property):
            # Its setter decides what is kept.
            super().__setattr__(name, value)
            return
        if not _is_same_setting(vars(self).get(name, _ABSENT), value):
            self._note_change(name)
        super().__setattr__(name, value)
        self._adopt(self._tracker.note(name, value))

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._tracker.note(name, None)
        self._note_change(name)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._flatten_layers():
            if layer._trainable != bool(value):
                layer._trainable = bool(value)
                invalidate_graphs()
            for weight in layer._own_weights():
                weight.trainable = bool(value) and weight.made_trainable

    @property
    def weights(self) -> list[Variable]:
        found = (each for layer in self._flatten_layers() for each in layer._own_weights())
        return list(dict.fromkeys(found))

    @property
    def trainable_weights(self) -> list[Variable]:
        return [each for each in self.weights if self.trainable and each.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [each for each in self.weights if not (self.trainable and each.trainable)]

    variables, trainable_variables = weights, trainable_weights
    non_trainable_variables = non_trainable_weights

    @property
    def losses(self) -> list[Tensor]:
        """What the latest call gave to `add_loss`, and then the penalties on the weights."""
        found: list[Tensor] = []
        for layer in self._flatten_layers():
            found += context.trace.losses.get(layer, ()) if context.trace else layer._eager_losses
        for weight in self.trainable_weights:
            if weight.regularizer:
                with name_scope(weight.path):
                    found.append(ops.convert_to_tensor(weight.regularizer(weight.value)))
        return found

    def add_loss(self, loss: Any) -> None:
        if not context.trace or isinstance(loss, KerasTensor):
            raise UnsupportedError(
                "`add_loss` is supported only inside a layer's call",
                "Write a layer that takes the tensors and calls self.add_loss, as in Keras 3.",
            )
        added = loss if isinstance(loss, (list, tuple)) else [loss]
        context.trace.losses.setdefault(self, []).extend(map(ops.convert_to_tensor, added))

    @_or_name_first
    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
    ) -> Variable:
        if self.built and context.trace and not context.trace.shapes_only:
            raise InvalidArgumentError(
                f"{self.name} makes a weight while it is being called", "Make it in build."
            )
        is_float = standard_dtype(dtype or "float32") == "float32"
        if initializer is None:
            initializer = "glorot_uniform" if is_float else "zeros"
        chosen = initializers.get(initializer)
        initial = None if type(chosen) is initializers.Zeros else chosen
        with self._name_scope():
            weight = Variable(initial, shape, dtype, trainable and is_float, name=name)
        weight.is_weight = True
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        self._adopt(self._tracker.note(weight, weight))
        return weight

    def count_params(self) -> int:
        self._require_built()
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[Array]:
        return read_variables(self.weights)

    def set_weights(self, weights: Sequence[Any]) -> None:
        own = self.weights
        if len(weights) != len(own):
            self._require_built()
            raise InvalidArgumentError(
                f"{self.name} has {len(own)} weights, but was given {len(weights)}",
                "Give values in the order and shapes of get_weights().",
            )
        write_variables(own, weights)

    def _note_change(self, name: str) -> None:
        """Traced code may have read the attribute. What that code itself sets is no change."""
        if self.built and name not in _BOOKKEEPING and not context.in_layer:
            invalidate_graphs()

    def _adopt(self, members: Sequence[Any]) -> None:
        """What joins a frozen layer is frozen."""
        if not self._trainable:
            for each in members:
                each.trainable = False

    def _own_weights(self) -> list[Variable]:
        own = [each for each in self._tracker.members() if isinstance(each, Variable)]
        return sorted(own, key=lambda each: not each.made_trainable)

    def _sublayers(self) -> list[Layer]:
        return [each for each in self._tracker.members() if not isinstance(each, Variable)]

    def _flatten_layers(self) -> list[Layer]:
        """Itself and every layer inside it, once each, parents first."""
        found: dict[Layer, None] = {}
        waiting: list[Any] = [self]
        while waiting:
            layer = waiting.pop()
            if layer not in found:
                found[layer] = None
                waiting += reversed(layer._sublayers())
        return list(found)

    def _name_scope(self) -> contextlib.AbstractContextManager[None]:
        is_open = f"/{context.scope}".endswith(f"/{self.name}/")
        return contextlib.nullcontext() if is_open else name_scope(self.name)

    @contextlib.contextmanager
    def _unbuilt_on_failure(self) -> Iterator[None]:
        """Forgets the weights that were made for an input that turned out not to suit."""
        layers = [each for each in self._flatten_layers() if not each.built]
        before = [{**vars(each), "_tracker": each._tracker.copy()} for each in layers]
        try:
            yield
        except BaseException:
            for layer, attributes in zip(layers, before):
                vars(layer).clear()
                vars(layer).update(attributes)
            raise

    def _require_built(self) -> None:
        if not self.built:
            raise FailedPreconditionError(
                f"{self.name} has no weights yet, because the shape of its input is unknown",
                "Start the model with Input(shape), or call it on some data first.",
            )
