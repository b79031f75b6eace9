"""The arguments of a layer's `call`, and those that Keras fills in for it."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, Callable

from recurd import _tree, ops
from recurd._tracer.tensor import LostMask, Tensor
from recurd.errors import InvalidArgumentError

_signatures: weakref.WeakKeyDictionary[Any, inspect.Signature] = weakref.WeakKeyDictionary()


def signature(method: Callable[..., Any]) -> inspect.Signature:
    function = getattr(method, "__func__", method)
    if function not in _signatures:
        _signatures[function] = inspect.signature(method)
    return _signatures[function]


def takes(method: Callable[..., Any], name: str) -> bool:
    return name in signature(method).parameters


def mask_of(leaf: Any) -> Tensor | None:
    return leaf.mask if isinstance(leaf, Tensor) else None


def has_tensor(nest: Any) -> bool:
    return any(isinstance(each, Tensor) for each in _tree.flatten(nest))


def shapes_of(nest: Any) -> Any:
    return _tree.map_leaves(lambda each: getattr(each, "shape", None), nest)


def _as_tensor(leaf: Any) -> Any:
    return ops.convert_to_tensor(leaf) if hasattr(leaf, "__array__") else leaf


def _bind(wanted: inspect.Signature, args: Any, named: dict[str, Any]) -> inspect.BoundArguments:
    """`training` and `mask` are filled in later, so they need no default."""
    absent = {
        name: None
        for position, (name, parameter) in enumerate(wanted.parameters.items())
        if name in ("training", "mask")
        and parameter.default is parameter.empty
        and (position >= len(args) or parameter.kind is parameter.KEYWORD_ONLY)
    }
    return wanted.bind(*args, **absent | named)


class Arguments:
    """What a layer was called with, arrays turned into tensors. `training` is kept apart."""

    def __init__(self, owner: str, call: Callable[..., Any], args: Any, kwargs: Any) -> None:
        args, kwargs = _tree.map_leaves(_as_tensor, (args, kwargs))
        if args and isinstance(args[0], (list, int, float)) and not has_tensor(args[0]):
            args = (ops.convert_to_tensor(args[0]), *args[1:])
        self.args, self.kwargs = args, kwargs
        self._call = call
        named = {key: each for key, each in kwargs.items() if key != "training"}
        try:
            self._bound = _bind(signature(call), args, named)
        except TypeError as failure:
            raise InvalidArgumentError(
                f"{owner} cannot take these arguments: {failure}",
                f"Its call takes ({', '.join(signature(call).parameters)}).",
            ) from None
        given = self._bound.arguments
        by_position = given.get("training")
        self._training: bool | None = kwargs.get("training") if by_position is None else by_position
        self.tensors = {name: each for name, each in given.items() if has_tensor(each)}
        self.first = args[0] if args else next(iter(self.tensors.values()), None)
        self._fill_in_masks()

    @property
    def mask(self) -> Any:
        given = self._bound.arguments.get("mask")
        return _tree.map_leaves(mask_of, self.first) if given is None else given

    @property
    def lost_mask(self) -> LostMask | None:
        """One that would have come with a tensor, unless the caller gave a mask instead."""
        if any(name.rpartition("_")[2] == "mask" for name in self.tensors):
            return None
        leaves = _tree.flatten(list(self.tensors.values()))
        return next(filter(None, (getattr(each, "lost_mask", None) for each in leaves)), None)

    @property
    def shapes(self) -> dict[str, Any]:
        """As the arguments of `build` name them."""
        others = {
            f"{name}_shape": shapes_of(each)
            for name, each in self.tensors.items()
            if name != "mask" and not name.endswith("_mask")
        }
        is_named = any(each is self.first for each in self.tensors.values())
        return others if is_named and others else {"input_shape": shapes_of(self.first)}

    def training_within(self, outer: bool | None) -> bool | None:
        """What it was given, or else what its caller was, or else the default of its `call`."""
        parameter = signature(self._call).parameters.get("training")
        default = parameter.default if parameter and isinstance(parameter.default, bool) else None
        return next((each for each in (self._training, outer) if each is not None), default)

    def call(self, training: bool | None) -> Any:
        if training is not None and takes(self._call, "training"):
            self._bound.arguments["training"] = training
        return self._call(*self._bound.args, **self._bound.kwargs)

    def _fill_in_masks(self) -> None:
        """One tensor argument's mask goes to `mask`; with several, each goes to `NAME_mask`."""
        # Keras records the mask with the call only in this case, and its order of layers shows it.
        is_plain = len(self.args) == 1 and not self.kwargs and isinstance(self.first, Tensor)
        for source, tensors in self.tensors.items():
            name = "mask" if len(self.tensors) == 1 else f"{source}_mask"
            if takes(self._call, name) and self._bound.arguments.get(name) is None:
                masks = _tree.map_leaves(mask_of, tensors)
                if has_tensor(masks):
                    if is_plain:
                        self.kwargs[name] = masks
                    self._bound.arguments[name] = masks
