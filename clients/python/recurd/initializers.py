"""Initial weights, from Keras's distributions. The random numbers themselves are not Keras's."""

from __future__ import annotations

import math
from typing import Callable

import numpy as np

from recurd._arguments import choose, whole_number
from recurd._random import draw_seed
from recurd._types import Array

__all__ = ["Constant", "GlorotUniform", "Initializer", "Ones", "Orthogonal", "Zeros", "get"]


class Initializer:
    """Gives the same values each time it is called with a shape."""

    def __call__(self, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError


class Constant(Initializer):
    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def __call__(self, shape: tuple[int, ...]) -> Array:
        return np.full(shape, self.value, np.float32)


class Zeros(Constant):
    def __init__(self) -> None:
        super().__init__(0.0)


class Ones(Constant):
    def __init__(self) -> None:
        super().__init__(1.0)


class _RandomInitializer(Initializer):
    def __init__(self, seed: int | None = None) -> None:
        # Drawn now, so that the weights do not depend on when the model is first used.
        self.seed = draw_seed() if seed is None else whole_number("seed", seed, minimum=0)


class GlorotUniform(_RandomInitializer):
    def __call__(self, shape: tuple[int, ...]) -> Array:
        fans = 2 * shape[0] if len(shape) == 1 else math.prod(shape[:-2]) * sum(shape[-2:])
        limit = math.sqrt(6 / fans)
        values = np.random.default_rng(self.seed).random(shape, np.float32)
        values *= 2 * limit
        values -= limit
        return values


class Orthogonal(_RandomInitializer):
    """One QR over the whole matrix, as in Keras: not one for each gate."""

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def __call__(self, shape: tuple[int, ...]) -> Array:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        tall = (max(rows, columns), min(rows, columns))
        q, r = np.linalg.qr(np.random.default_rng(self.seed).standard_normal(tall))
        q *= self.gain * np.sign(np.diagonal(r))
        return np.ascontiguousarray(q.T if rows < columns else q, np.float32).reshape(shape)


_BY_NAME: dict[str, Callable[[], Initializer]] = {
    "glorot_uniform": GlorotUniform,
    "ones": Ones,
    "orthogonal": Orthogonal,
    "zeros": Zeros,
}


def get(identifier: str | Initializer) -> Initializer:
    if isinstance(identifier, Initializer):
        return identifier
    return choose("initializer", identifier, _BY_NAME)()
