"""Initial weights, from Keras's distributions. The random numbers themselves are not Keras's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from recurd._arguments import choose, finite_number, positive_number, whole_number
from recurd._integers import converted
from recurd._random import draw_seed
from recurd._serialization import Config, Configurable, CustomObjects, by_name, resolve, serialize
from recurd._serialization import deserialize as _deserialize
from recurd._types import Array
from recurd.errors import InvalidArgumentError, must_define

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "deserialize",
    "get",
    "serialize",
]

_Shape = tuple[int, ...]

# What is left of a standard deviation of 1 when the tails beyond 2 are cut off.
_TRUNCATED_DEVIATION = 0.87962566103423978
_BLOCK_ELEMENTS = 1 << 20


class Initializer(Configurable):
    """Gives the same values each time it is called with a shape."""

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Array:
        return converted(type(self).__name__, self._values(tuple(shape)), dtype or np.float32)

    def _values(self, shape: _Shape) -> Array:
        raise must_define(self, "__call__(shape, dtype=None)")


class Constant(Initializer):
    """A number or an array. A float32 table is not copied: leave it alone until it is used."""

    def __init__(self, value: npt.ArrayLike = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Array:
        if np.dtype(dtype or np.float32).kind not in "iu":
            return super().__call__(shape, dtype)
        return converted("Constant", self._values(tuple(shape), np.float64), dtype)

    def _values(self, shape: _Shape, dtype: Any = np.float32) -> Array:
        try:
            value = np.asarray(self.value, dtype)
        except (TypeError, ValueError) as failure:
            raise InvalidArgumentError(
                f"Constant's `value` is not numbers: {failure}", "Give a number or an array."
            ) from None
        try:
            return np.broadcast_to(value, shape)
        except ValueError:
            raise InvalidArgumentError(
                f"Initial values of shape {value.shape} do not suit a weight of shape {shape}",
                "Give an array of the weight's shape, or change the layer's sizes.",
            ) from None

    def get_config(self) -> Config:
        return {"value": serialize(self.value)}


class Zeros(Initializer):
    def _values(self, shape: _Shape) -> Array:
        return np.zeros(shape, np.float32)


class Ones(Initializer):
    def _values(self, shape: _Shape) -> Array:
        return np.ones(shape, np.float32)


class Identity(Initializer):
    def __init__(self, gain: float = 1.0) -> None:
        self.gain = finite_number("gain", gain)

    def _values(self, shape: _Shape) -> Array:
        _require_matrix(self, shape, len(shape) == 2)
        values = np.zeros(shape, np.float32)
        np.fill_diagonal(values, self.gain)
        return values

    def get_config(self) -> Config:
        return self._settings("gain")


def _require_matrix(initializer: Initializer, shape: _Shape, is_matrix: bool) -> None:
    if not is_matrix:
        raise InvalidArgumentError(
            f"{type(initializer).__name__} makes matrices, but the weight has shape {shape}",
            "Use another initializer for it.",
        )


class _RandomInitializer(Initializer):
    """Draws straight into the result, so a large table takes its own size and no more."""

    def __init__(self, seed: int | None = None) -> None:
        self._given_seed = None if seed is None else whole_number("seed", seed, minimum=0)
        # Drawn now, so that the weights do not depend on when the model is first used.
        self.seed = draw_seed() if self._given_seed is None else self._given_seed

    def get_config(self) -> Config:
        return {"seed": self._given_seed}

    def _uniform(self, shape: _Shape, low: float, high: float) -> Array:
        values = np.random.default_rng(self.seed).random(shape, np.float32)
        values *= high - low
        values += low
        return values

    def _normal(self, shape: _Shape, mean: float, deviation: float, truncated: bool) -> Array:
        generator = np.random.default_rng(self.seed)
        values = generator.standard_normal(math.prod(shape), np.float32)
        for start in range(0, values.size if truncated else 0, _BLOCK_ELEMENTS):
            block = values[start : start + _BLOCK_ELEMENTS]
            outside = np.flatnonzero(np.abs(block) > 2)
            while outside.size:
                block[outside] = generator.standard_normal(outside.size, np.float32)
                outside = outside[np.abs(block[outside]) > 2]
        values *= deviation
        values += mean
        return values.reshape(shape)


class RandomUniform(_RandomInitializer):
    def __init__(
        self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval, self.maxval = finite_number("minval", minval), finite_number("maxval", maxval)

    def _values(self, shape: _Shape) -> Array:
        return self._uniform(shape, self.minval, self.maxval)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("minval", "maxval")


class RandomNormal(_RandomInitializer):
    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = finite_number("mean", mean), finite_number("stddev", stddev)

    def _values(self, shape: _Shape) -> Array:
        return self._normal(shape, self.mean, self.stddev, truncated=False)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("mean", "stddev")


class TruncatedNormal(RandomNormal):
    def _values(self, shape: _Shape) -> Array:
        return self._normal(shape, self.mean, self.stddev, truncated=True)


class VarianceScaling(_RandomInitializer):
    """Values whose variance is `scale` divided by the weight's fan."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(seed)
        self.scale = positive_number("scale", scale)
        self._share_of_fan_in = choose("mode", mode, {"fan_in": 1, "fan_avg": 0.5, "fan_out": 0})
        self.mode = mode
        kinds = {each: each for each in ("uniform", "truncated_normal", "untruncated_normal")}
        kinds["normal"] = "truncated_normal"
        self.distribution = choose("distribution", str(distribution).lower(), kinds)
        self.input_axes, self.output_axes = input_axes, output_axes

    def _fans(self, shape: _Shape) -> tuple[int, int]:
        if self.input_axes is not None and self.output_axes is not None:
            fan_in = math.prod(shape[axis] for axis in self.input_axes)
            return fan_in, math.prod(shape[axis] for axis in self.output_axes)
        if len(shape) < 2:
            return math.prod(shape), math.prod(shape)
        return math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]

    def _values(self, shape: _Shape) -> Array:
        fan_in, fan_out = self._fans(shape)
        fan = self._share_of_fan_in * fan_in + (1 - self._share_of_fan_in) * fan_out
        variance = self.scale / max(1, fan)
        if self.distribution == "uniform":
            limit = math.sqrt(3 * variance)
            return self._uniform(shape, -limit, limit)
        if self.distribution == "untruncated_normal":
            return self._normal(shape, 0, math.sqrt(variance), truncated=False)
        return self._normal(shape, 0, math.sqrt(variance) / _TRUNCATED_DEVIATION, truncated=True)

    def get_config(self) -> Config:
        config = super().get_config()
        if not isinstance(self, _NamedScaling):
            config |= self._settings("scale", "mode", "distribution")
        # Earlier releases of Keras 3 do not know these two.
        if self.input_axes is not None:
            config |= self._settings("input_axes", "output_axes")
        return config


class _NamedScaling(VarianceScaling):
    _recipe: tuple[float, str, str]

    def __init__(
        self,
        seed: int | None = None,
        input_axes: Sequence[int] | None = None,
        output_axes: Sequence[int] | None = None,
    ) -> None:
        super().__init__(*self._recipe, seed, input_axes, output_axes)


class GlorotUniform(_NamedScaling):
    _recipe = (1.0, "fan_avg", "uniform")


class GlorotNormal(_NamedScaling):
    _recipe = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_NamedScaling):
    _recipe = (2.0, "fan_in", "uniform")


class HeNormal(_NamedScaling):
    _recipe = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_NamedScaling):
    _recipe = (1.0, "fan_in", "uniform")


class LecunNormal(_NamedScaling):
    _recipe = (1.0, "fan_in", "truncated_normal")


class Orthogonal(_RandomInitializer):
    """One QR over the whole matrix, as in Keras: not one for each gate."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = finite_number("gain", gain)

    def _values(self, shape: _Shape) -> Array:
        _require_matrix(self, shape, len(shape) >= 2)
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = (max(rows, columns), min(rows, columns))
        q, r = np.linalg.qr(np.random.default_rng(self.seed).standard_normal(tall))
        q *= self.gain * np.sign(np.diagonal(r))
        return np.ascontiguousarray(q.T if rows < columns else q, np.float32).reshape(shape)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("gain")


constant, identity, ones, orthogonal, zeros = Constant, Identity, Ones, Orthogonal, Zeros
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
variance_scaling = VarianceScaling

_BUILTINS = by_name(
    *(globals()[name] for name in __all__ if name[0].isupper() and name != "Initializer")
) | {
    "normal": RandomNormal,
    "uniform": RandomUniform,
    "one": Ones,
    "zero": Zeros,
    "IdentityInitializer": Identity,
    "OrthogonalInitializer": Orthogonal,
}


def get(identifier: Any) -> Any:
    """An initializer, from its name or configuration, an array, or a function of a shape."""
    if isinstance(identifier, (np.ndarray, np.generic)):
        return Constant(identifier)
    return resolve(identifier, _BUILTINS, "initializer")


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Any:
    return _deserialize(config, _BUILTINS, "initializer", custom_objects)
