"""Random numbers.

A generator's state is a variable, so a traced step advances it on the daemon. With a plain number
as the seed and a fixed shape the result is a constant, and is drawn here: that is how Keras's
initializers ask.
"""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from keras.src.random.seed_generator import SeedGenerator, draw_seed, global_seed_generator
from keras.src.random.seed_generator import make_default_seed as make_default_seed  # Keras asks.

from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.ordering import argsort
from recurd import _ops as ops
from recurd._ops._core import apply_shaped, as_float, as_lengths, refuse, static
from recurd._random import is_by_chance
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor, TensorSpec, apply, constant, from_array
from recurd._types import Array, Shape

# A truncated normal number lies within this many deviations.
_BOUND = 2.0
# With this many tries, one element in 10^13 finds none within the bound, and is the mean.
_TRIES = 10
# From this shape on, the gradient of a gamma number is that of its normal approximation.
_NEARLY_NORMAL = 500.0
_ADVANCE = np.array([0, 1], np.int32)


def seed_dtype() -> str:
    return "int32"


def draw(seed: Any) -> tuple[Tensor, int]:
    """The `step` and `seed` for one of the daemon's random operations. It advances a generator."""
    generator = global_seed_generator() if seed is None else seed
    if not isinstance(generator, SeedGenerator):
        draw_seed(seed)  # It refuses what is no seed.
        if context.trace and not is_by_chance(seed):
            context.trace.chosen_seeds.append(int(seed))
        return constant(0, "int32"), int(seed) % 2**32
    # The state is the seed and a count. An attribute cannot follow a variable, so it holds the
    # first seed, and any change to that since goes into the step.
    storage = generator.state.storage
    first = int(storage.first()[0]) if storage is not None and storage.first else 0
    state = generator.state.value
    generator.state.assign(state + _ADVANCE)
    # The limit keeps the sum within int32.
    return ops.sum(ops.minimum(state, 2**30 - 1)), first % 2**32


def _host_generator(shape: Any, seed: Any) -> np.random.Generator | None:
    if isinstance(seed, numbers.Integral) and None not in static(as_lengths(shape)):
        return np.random.default_rng(int(seed) % 2**32)
    return None


def _fixed(shape: Any) -> list[int]:
    return [int(each) for each in as_lengths(shape)]


def _on_daemon(operation: str, shape: Any, drawn: tuple[Tensor, int], stream: int = 0) -> Tensor:
    lengths, (step, seed) = as_lengths(shape), drawn
    result = TensorSpec(static(lengths))
    return apply_shaped(operation, [step], lengths, result, seed=seed, stream=stream or None)


def _unit_uniform(shape: Any, seed: Any) -> Tensor:
    if generator := _host_generator(shape, seed):
        return from_array(generator.random(_fixed(shape), np.float32))
    return _on_daemon("random_uniform", shape, draw(seed))


def _scaled(noise: Tensor, scale: Any, offset: Any, dtype: Any) -> Tensor:
    return ops.cast(noise * scale + offset, computed_as(dtype))


def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    width = as_float(maxval) - as_float(minval)
    return _scaled(_unit_uniform(shape, seed), width, minval, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    if generator := _host_generator(shape, seed):
        noise = from_array(generator.standard_normal(_fixed(shape), np.float32))
    else:
        noise = _on_daemon("random_normal", shape, draw(seed))
    return _scaled(noise, stddev, mean, dtype)


def _truncated_on_host(generator: np.random.Generator, shape: list[int]) -> Array:
    values = generator.standard_normal(math.prod(shape), np.float32)
    outside = np.flatnonzero(np.abs(values) > _BOUND)
    while outside.size:
        values[outside] = generator.standard_normal(outside.size, np.float32)
        outside = outside[np.abs(values[outside]) > _BOUND]
    return values.reshape(shape)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    if generator := _host_generator(shape, seed):
        noise = from_array(_truncated_on_host(generator, _fixed(shape)))
    else:
        noise, drawn = constant(0, "float32"), draw(seed)
        for stream in range(_TRIES):
            tried = _on_daemon("random_normal", shape, drawn, stream)
            noise = ops.where(abs(tried) <= _BOUND, tried, noise)
    return _scaled(noise, stddev, mean, dtype)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    offsets = ops.cast(_unit_uniform(shape, seed) * (maxval - minval), "int32")
    return ops.cast(ops.minimum(offsets + minval, maxval - 1), computed_as(dtype))


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Tensor:
    """Draws classes for each row, by adding Gumbel noise and taking the largest."""
    scores = ops.expand_dims(logits, -2)
    *rows, _, classes = ops.shape(scores)
    noise = _unit_uniform([*rows, num_samples, classes], seed)
    return ops.cast(ops.argmax(scores - ops.log(-ops.log(noise)), -1), computed_as(dtype))


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    x = as_float(inputs)
    if not isinstance(rate, numbers.Real):
        lengths = ops.shape(x)
        given = lengths if noise_shape is None else tuple(noise_shape)
        pairs = zip(given, lengths[len(lengths) - len(given) :])
        shape = [whole if each is None else each for each, whole in pairs]
        kept = _on_daemon("random_uniform", shape, draw(seed)) >= rate
        return ops.where(kept, ops.divide_no_nan(x, 1 - as_float(rate)), 0.0)
    if not 0 <= float(rate) <= 1:
        raise refuse(f"the `rate` of dropout is {rate}", "Give a number from 0 to 1.")
    if rate == 1:
        return ops.zeros_like(x)
    shared = None if noise_shape is None else _noise_lengths(static(noise_shape), x)
    step, first = draw(seed)
    return apply(
        "dropout", x, step, shape=x.shape, rate=float(rate), seed=first, noise_shape=shared
    )


def _noise_lengths(lengths: Shape, x: Tensor) -> list[int]:
    widest = tuple(None if n == 1 else n for n in lengths)
    if not ops.may_equal(widest, x.shape[x.ndim - len(lengths) :]):
        raise refuse(
            f"`noise_shape` is {lengths}, but the input has shape {x.shape}",
            "Give each axis its own length, None, or 1 to share the mask along it.",
        )
    return [n or 0 for n in lengths]


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    count = ops.shape(x)[axis]
    return ops.take(x, argsort(_unit_uniform([count], seed)), axis)


def _sampled(
    operation: str, shape: Any, drawn: tuple[Tensor, int], stream: int, *parameters: Any
) -> Tensor:
    spread = [ops.broadcast_to(as_float(each), shape) for each in parameters]
    step, seed = drawn
    return apply(operation, step, *spread, shape=spread[0].shape, seed=seed, stream=stream or None)


def _gradient_of_log_gamma(a: Tensor, x: Tensor) -> Tensor:
    """Zero, with the gradient for `a` that log x has if the draw x keeps its quantile.

    For a large `a` the density would lose its digits, but x is then nearly a + z sqrt(a).
    """
    small, fixed = ops.minimum(a, _NEARLY_NORMAL), ops.stop_gradient(a)
    level = ops.gammainc(small, x)
    density = ops.stop_gradient(ops.exp(small * ops.log(x) - x - ops.lgamma(small)))
    exact = ops.divide_no_nan(ops.stop_gradient(level) - level, density)
    return ops.where(a < _NEARLY_NORMAL, exact, (a - fixed) * ops.rsqrt(fixed * x))


def _log_of_gamma(shape: Any, alpha: Any, drawn: tuple[Tensor, int], stream: int) -> Tensor:
    """Gamma(a) is Gamma(a + 1) times U ** (1 / a). For a small `a` only its logarithm fits."""
    a = as_float(alpha)
    x = _sampled("random_gamma", shape, drawn, stream, a + 1)
    logarithm = ops.log(x)
    if not isinstance(alpha, (int, float, np.ndarray)):
        logarithm += _gradient_of_log_gamma(a + 1, x)
    unit = 1 - _on_daemon("random_uniform", shape, drawn, stream + 1)
    return ops.where(a > 0, logarithm + ops.log(unit) / a, math.nan)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return ops.cast(ops.exp(_log_of_gamma(shape, alpha, draw(seed), 0)), computed_as(dtype))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    drawn = draw(seed)
    log_odds = _log_of_gamma(shape, alpha, drawn, 0) - _log_of_gamma(shape, beta, drawn, 2)
    return ops.cast(ops.sigmoid(log_odds), computed_as(dtype))


def binomial(
    shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None
) -> Tensor:
    successes = _sampled("random_binomial", shape, draw(seed), 0, counts, probabilities)
    return ops.cast(successes, computed_as(dtype))
