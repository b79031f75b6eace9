"""Products of matrices and tensors."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from recurd._ops import _core, _reductions
from recurd._ops._core import (
    Length,
    as_float,
    broadcast_shapes,
    may_equal,
    product,
    promoted,
    refuse,
    some_axes,
)
from recurd._ops._shaping import broadcast_to, expand_dims, ravel, reshape, squeeze, transpose
from recurd._tracer.tensor import Tensor, apply
from recurd.errors import UnsupportedError


def dense(x: Any, kernel: Any, bias: Any = None) -> Tensor:
    """`x @ kernel + bias`, in one of the daemon's operations."""
    rows, matrix = as_float(x), as_float(kernel)
    _check_inner(rows, matrix, 0)
    added = None if bias is None else as_float(bias)
    return apply("dense", rows, matrix, added, shape=(*rows.shape[:-1], matrix.shape[1]))


def _check_inner(a: Tensor, b: Tensor, axis: int) -> None:
    if not a.ndim or not b.ndim or not may_equal(a.shape[-1:], (b.shape[axis],)):
        raise refuse(
            f"the shapes {a.shape} and {b.shape} cannot be multiplied as matrices",
            "The last axis of the first must be as long as the second's columns.",
        )


def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2, at_least="int32")
    _check_inner(a, b, -min(b.ndim, 2))
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, -1)), -1)
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, 0), b), -2)
    if b.ndim == 2 and a.dtype == "float32":
        return dense(a, b)
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return apply("matmul", a, b, shape=shape, dtype=a.dtype)


def dot(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, [[-1], [-2]])


def outer(x1: Any, x2: Any) -> Tensor:
    return expand_dims(ravel(x1), 1) * ravel(x2)


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    a, b = promoted(x1, x2)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for first, second in zip(some_axes(axes[0], a.ndim), some_axes(axes[1], b.ndim)):
        right[second] = left[first]
    kept = [each for each in [*left, *right] if (each in left) != (each in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def einsum(subscripts: str, *operands: Any) -> Tensor:
    tensors = promoted(*operands, at_least="int32")
    terms, wanted = _parse(subscripts, [each.ndim for each in tensors])
    result, labels = tensors[0], terms[0]
    for index in range(1, len(terms)):
        later = wanted + "".join(terms[index + 1 :])
        result, labels = _sum_out(result, labels, later + terms[index])
        other, other_labels = _sum_out(tensors[index], terms[index], later + labels)
        result, labels = _contract(result, labels, other, other_labels, later)
    result, labels = _sum_out(result, labels, wanted)
    return transpose(result, [labels.index(each) for each in wanted])


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' labels and the result's, with digits for the axes under an ellipsis."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    digits = string.digits[: max(hidden, default=0)]
    terms = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, hidden)]
    if not arrow:
        letters = sorted(each for each in given if each.isalpha() and given.count(each) == 1)
        wanted = "..." + "".join(letters)
    wanted = wanted.replace("...", digits)
    fits = given.count(",") + 1 == len(ranks) and list(map(len, terms)) == list(ranks)
    if not fits or not set(wanted) <= set("".join(terms)):
        raise refuse(
            f"{subscripts!r} does not describe operands with {list(ranks)} axes",
            "Give one letter for each axis.",
        )
    if any(len(set(term)) < len(term) for term in [*terms, wanted]):
        raise UnsupportedError(
            f"ops.einsum does not support the diagonal in {subscripts!r}", "Multiply by ops.eye."
        )
    return terms, wanted


def _sum_out(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return (_reductions.sum(x, axes) if axes else x), kept


def _contract(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    """One batched product of matrices."""
    shared = [each for each in left if each in right]
    batch = [each for each in shared if each in needed]
    inner = [each for each in shared if each not in needed]
    rows = [each for each in left if each not in right]
    columns = [each for each in right if each not in left]
    lengths: dict[str, Length] = dict(zip(right, _core.shape(b)))
    for label, length, fixed in zip(left, _core.shape(a), a.shape):
        if label in right:
            broadcast_shapes((fixed,), (b.shape[right.index(label)],))
        if fixed != 1 or label not in right:
            lengths[label] = length

    def as_matrices(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        full = [lengths[each] for each in labels]
        if any(n == 1 != wanted for n, wanted in zip(x.shape, _core.static(full))):
            x = broadcast_to(x, full)
        x = transpose(x, [labels.index(each) for group in (batch, *groups) for each in group])
        merged = [product(lengths[each] for each in group) for group in groups]
        return reshape(x, [*(lengths[each] for each in batch), *merged])

    result = matmul(as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns))
    labels = batch + rows + columns
    return reshape(result, [lengths[each] for each in labels]), "".join(labels)
