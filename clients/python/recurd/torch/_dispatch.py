"""Finds what to do for each of PyTorch's functions.

One that the daemon lacks runs in this process, on copies. If a gradient passes it, the user is
told, since the daemon then computes its part twice.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from recurd._reporting import warn
from recurd._tracer.context import untraceable
from recurd.torch._gradients import brought_here
from recurd.torch._recording import Function, NotOnDaemonError
from recurd.torch._tensor import (
    META,
    Remote,
    apply,
    composites,
    copies_of,
    lowerings,
    python_composites,
    views,
)
from recurd.torch._values import pending
from recurd.torch._writing import assign, copy_into, like, reshape_in_place, writable

_Handler = Callable[[Any, dict[str, Any]], Any]

_OTHER_NAMES = {
    **{f"__{x}__": x for x in ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "matmul")},
    **{f"__{r}{x}__": f"bitwise_{x}" for x in ("and", "or", "xor") for r in ("", "r")},
    **{f"__i{x}__": f"bitwise_{x}_" for x in ("and", "or", "xor")},
    "__invert__": "bitwise_not",
    "__ifloordiv__": "floor_divide_",
    "__imod__": "remainder_",
}
_CHECKS = {f"has_torch_function{each}" for each in ("", "_unary", "_variadic")}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
# These need only what the tensor's own record in this process holds.
_OF_THE_RECORD = {
    *("numel", "nelement", "ndimension", "element_size", "itemsize", "nbytes", "layout", "names"),
    *("stride", "output_nr", "retains_grad", "result_type", "_is_view", "_base", "__dir__"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_signed", "is_pinned", "is_inference"),
    *("is_same_size", "is_conj", "is_neg", "dim", "size"),
}
_NO_MEMORY = "Its memory is on the daemon. Use a copy, from `tensor.detach().cpu()`."
_REFUSED = {
    **dict.fromkeys(["data_ptr", "storage", "untyped_storage", "_typed_storage"], _NO_MEMORY),
    **dict.fromkeys(["share_memory_", "set_", "resize_", "resize_as_", "_version"], _NO_MEMORY),
    "retain_grad": "Use `x = x.cpu()`, which is an ordinary tensor, and go on with that.",
    "register_post_accumulate_grad_hook": "Call the function after `backward`.",
    "autograd.grad": "Call `backward`, and read the `grad` of a parameter or an ordinary tensor.",
}

_handlers: dict[Function, _Handler] = {}


def _name_of(function: Any) -> str:
    name: str = function.__name__
    if name in ("__get__", "__set__"):
        return f"{function.__self__.__name__}{'=' * (name == '__set__')}"
    if function is torch.autograd.grad:
        return "autograd.grad"
    return _OTHER_NAMES.get(name, name).removeprefix("linalg_").removeprefix("special_")


def _torch_function(function: Any, _: Any, args: Any = (), options: Any = None) -> Any:
    handler = _handlers.get(function) or _handlers.setdefault(function, _handler_of(function))
    with pending.lock:
        try:
            return handler(args, options or {})
        except NotOnDaemonError as failure:
            reason = str(failure)
        return _run_here(function, args, options or {}, reason)


def _handler_of(function: Any) -> _Handler:
    name, code = _name_of(function), getattr(function, "__code__", None)
    if name in _REFUSED:
        return partial(_refuse, name)
    is_attribute = function.__name__ == "__get__"
    if name in _OF_THE_RECORD or (
        is_attribute and name.startswith("is_") and name not in composites
    ):
        return partial(_of_the_record, function)
    if name in python_composites:
        return lambda args, options: python_composites[name](*args, **options)
    known = composites.keys() | lowerings.keys()
    # A method in Python may call its namesake in C++, which would come back here as itself.
    is_method = name in known and function is getattr(torch.Tensor, name, None)
    checks_itself = code and not function.__globals__.keys().isdisjoint(_CHECKS & {*code.co_names})
    if checks_itself and not is_method:
        inner = _past_its_check(function)
        return lambda args, options: inner(*args, **options)
    if name not in known and name.removesuffix("_") in known:
        plain = getattr(torch.Tensor, name[:-1], None)
        return partial(_in_place, partial(_known, name[:-1], plain), lowerings.get(name[:-1]))
    return partial(_known, name, function)


def _past_its_check(function: Any) -> Function:
    """A function in Python asks first whether a tensor overrides it. For this copy, none does."""
    names = function.__globals__ | dict.fromkeys(_CHECKS, lambda *_: False)
    copy = types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _refuse(name: str, args: Any, options: Any) -> None:
    raise untraceable(f"recurd does not support `{name}` of a tensor on the daemon", _REFUSED[name])


def _of_the_record(function: Function, args: Any, options: dict[str, Any]) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **options)


def _known(name: str, function: Function | None, args: Any, options: dict[str, Any]) -> Any:
    if options:
        options = {
            _KEYWORDS.get(k, k): x for k, x in options.items() if k != "out" or x is not None
        }
        args = (options.pop("input"), *args) if "input" in options else args
        if "out" in options:
            raise NotOnDaemonError("it is given `out`")
    if composite := composites.get(name):
        try:
            return composite(*args, **options)
        except TypeError as failure:
            if failure.__traceback__ and failure.__traceback__.tb_next:
                raise
            raise NotOnDaemonError("it has such arguments") from None
    if name not in lowerings:
        raise NotOnDaemonError("the daemon has no such operation")
    return apply(lowerings[name], function, args, options)


def _in_place(compute: _Handler, lowering: Function | None, args: Any, options: Any) -> Any:
    target = writable(*args, *options.values())
    result = compute(args, options)
    if lowering in views:
        return reshape_in_place(target, result)
    if result.shape != target.shape or (result._kind.is_float and not target._kind.is_float):
        raise NotOnDaemonError("its result does not fit")
    if result is not target:
        assign(
            target, result._handle.value if result._kind is target._kind else like(target, result)
        )
    return target


def _is_recorded(x: Any) -> bool:
    """Whether PyTorch's graph has more of it than the copy that a function was given."""
    return getattr(x, "grad_fn", None) is not None and "Clone" not in x.grad_fn.name()


def _run_here(function: Any, args: Any, options: dict[str, Any], reason: str) -> Any:
    name = _name_of(function)
    if pending.is_tracing:
        raise untraceable(
            f"`{name}` cannot run on the daemon, as {reason}", "Write it with other operations."
        )
    tensors = list({id(x): x for x in tree_leaves((args, options)) if type(x) is Remote}.values())
    fetched = brought_here(tensors)
    copies = {id(x): copy.clone() for x, copy in zip(tensors, fetched)}
    args, options = tree_map_only(Remote, lambda x: copies[id(x)], (args, options))
    result = function(*args, **options)
    outputs = tree_leaves(args[0] if result is None else result)
    if any(map(_is_recorded, outputs)):
        warn(f"`{name}` runs in this process, since {reason}. That makes each step slower.")
    for tensor, before in zip(tensors, fetched):
        after = copies[id(tensor)]
        if _is_recorded(after) or not torch.allclose(after, before, 0, 0, equal_nan=True):
            with torch.set_grad_enabled(_is_recorded(after)):
                copy_into(tensor, after)
        if result is after:
            return tensor
        if any(getattr(each, "_base", None) is after for each in outputs):
            raise untraceable(
                f"recurd does not support the view that `{name}` gives, as {reason}",
                "Take it of `tensor.cpu()`, which is a copy.",
            )
    return result


def _torch_dispatch(function: Any, _: Any, args: Any = (), options: Any = None) -> Any:
    """For code in C++ that takes a tensor without asking it, such as `torch.tensor`."""
    if function is torch.ops.aten.detach.default:
        return composites["detach"](*args)
    if function is torch.ops.aten.alias.default:
        return composites["alias"](*args)
    tensors = [each for each in tree_leaves((args, options)) if type(each) is Remote]
    if function._schema.is_mutable or any(each._handle.value.sources for each in tensors):
        raise untraceable(
            f"`{function}` is called from C++ or TorchScript, on a tensor that is on the daemon",
            "Give that code `tensor.cpu()`.",
        )
    copies = iter(copies_of(tensors))
    args, options = tree_map_only(Remote, lambda _: next(copies), (args, options or {}))
    return function(*args, **{k: x for k, x in options.items() if x != META})


Remote.__torch_function__ = classmethod(lambda _, *arguments: _torch_function(*arguments))
Remote.__torch_dispatch__ = classmethod(lambda _, *arguments: _torch_dispatch(*arguments))  # type: ignore[assignment]
