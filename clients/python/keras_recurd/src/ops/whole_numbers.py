"""Bits and divisors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_recurd.src.ops.control_flow import fori_loop
from recurd import _ops as ops
from recurd._ops._core import broadcast_shapes, promoted
from recurd._tracer.tensor import Tensor, apply
from recurd.errors import WrongArgumentError

# Neighbouring Fibonacci numbers take the most steps of Euclid's algorithm, and 46 fit in int32.
_EUCLID_STEPS = 46


def _whole(name: str, *operands: Any, at_least: str = "int32") -> list[Tensor]:
    tensors = promoted(*operands, at_least=at_least)
    if tensors[0].dtype == "float32":
        raise WrongArgumentError(f"{name} takes only integers", "Cast its inputs to int32.")
    return tensors


def _on_bits(name: str, on_truth: Callable[..., Tensor] | None = None) -> Callable[..., Tensor]:
    def function(x: Any, y: Any) -> Tensor:
        a, b = _whole(name, x, y, at_least="bool" if on_truth else "int32")
        if on_truth and a.dtype == "bool":
            return on_truth(a, b)
        return apply(name, a, b, shape=broadcast_shapes(a.shape, b.shape), dtype="int32")

    function.__name__ = function.__qualname__ = name
    return function


bitwise_and = _on_bits("bitwise_and", ops.logical_and)
bitwise_or = _on_bits("bitwise_or", ops.logical_or)
bitwise_xor = _on_bits("bitwise_xor", ops.logical_xor)
left_shift = _on_bits("left_shift")
right_shift = _on_bits("right_shift")


def bitwise_not(x: Any) -> Tensor:
    return bitwise_xor(x, True if ops.dtype(x) == "bool" else -1)


def gcd(x1: Any, x2: Any) -> Tensor:
    def step(_: Any, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, b = pair
        return ops.where(b == 0, a, b), a % ops.maximum(b, 1)

    a, b = map(ops.absolute, _whole("gcd", x1, x2))
    return ops.convert_to_tensor(fori_loop(0, _EUCLID_STEPS, step, (a + 0 * b, b + 0 * a))[0])


def lcm(x1: Any, x2: Any) -> Tensor:
    return ops.absolute(x1) // ops.maximum(gcd(x1, x2), 1) * ops.absolute(x2)
