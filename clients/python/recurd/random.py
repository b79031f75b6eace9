"""Random tensors, as in `keras.random`.

With a `SeedGenerator` or no seed the numbers differ at each step; with a plain number they do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable, Union

from recurd import ops
from recurd._arguments import fraction
from recurd._reporting import checked
from recurd._tracer.tensor import Tensor, TensorSpec, apply
from recurd._tracer.trace import SeedGenerator, draw
from recurd.ops._core import apply_shaped, as_float, as_lengths, may_equal, refuse, static

__all__ = ["SeedGenerator", "categorical", "dropout", "normal", "randint", "uniform"]

_Seed = Union[SeedGenerator, int, None]


def _noise(operation: str, shape: Any, seed: _Seed) -> Tensor:
    lengths, (step, number) = as_lengths(shape), draw(seed)
    return apply_shaped(operation, [step], lengths, TensorSpec(static(lengths)), seed=number)


@checked
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: _Seed = None
) -> Tensor:
    return ops.cast(_noise("random_normal", shape, seed) * stddev + mean, dtype or "float32")


@checked
def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: _Seed = None
) -> Tensor:
    values = _noise("random_uniform", shape, seed) * (maxval - minval) + minval
    return ops.cast(values, dtype or "float32")


@checked
def randint(
    shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: _Seed = None
) -> Tensor:
    return ops.cast(whole_numbers(_noise("random_uniform", shape, seed), minval, maxval), dtype)


def whole_numbers(noise: Tensor, minval: Any, maxval: Any) -> Tensor:
    """Spreads uniform noise from 0 to 1 over the whole numbers from `minval` to below `maxval`."""
    offsets = ops.cast(noise * (maxval - minval), "int32")
    return ops.minimum(offsets + minval, maxval - 1)


@checked
def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: _Seed = None) -> Tensor:
    chosen = gumbel_choice(logits, num_samples, lambda shape: _noise("random_uniform", shape, seed))
    return ops.cast(chosen, dtype)


def gumbel_choice(logits: Any, num_samples: int, noise_of: Callable[[Any], Tensor]) -> Tensor:
    """Draws classes for each row, by adding Gumbel noise and taking the largest."""
    scores = ops.expand_dims(logits, -2)
    *rows, _, classes = ops.shape(scores)
    noise = noise_of([*rows, num_samples, classes])
    return ops.argmax(scores - ops.log(-ops.log(noise)), -1)


@checked
def dropout(
    inputs: Any, rate: float, noise_shape: Sequence[Any] | None = None, seed: _Seed = None
) -> Tensor:
    return dropout_with(as_float(inputs), fraction("rate", rate), noise_shape, draw(seed))


@checked
def dropout_with(
    x: Tensor, rate: float, noise_shape: Sequence[Any] | None, drawn: tuple[Tensor, int]
) -> Tensor:
    """The same `drawn` gives the same mask again."""
    shared = None
    if noise_shape is not None:
        lengths = static(noise_shape)
        widest = tuple(None if n == 1 else n for n in lengths)
        if not may_equal(widest, x.shape[x.ndim - len(lengths) :]):
            raise refuse(
                f"`noise_shape` is {lengths}, but the input has shape {x.shape}",
                "Give each axis its own length, None, or 1 to share the mask along it.",
            )
        shared = [n or 0 for n in lengths]
    step, seed = drawn
    return apply("dropout", x, step, shape=x.shape, rate=rate, seed=seed, noise_shape=shared)
