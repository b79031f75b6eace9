"""Tells the seeds that a program chose from those that Keras drew, which no job is known by."""

from __future__ import annotations

from typing import Any

from keras.src import backend
from keras.src.random import seed_generator
from keras.src.utils import rng_utils

from keras_recurd.src.patching import replaces
from recurd._random import as_drawn, is_by_chance, restart_seeds
from recurd._tracer.origins import Origin


@replaces("set_random_seed", rng_utils)
def _set_seed(original: Any, seed: Any) -> None:
    """Keras's own record of it does not outlast `clear_session`, though its effect does."""
    original(seed)
    restart_seeds(seed)


@replaces("make_default_seed", seed_generator, backend.random)
def _default_seed(original: Any) -> int:
    return as_drawn(original())


@replaces("__init__", seed_generator.SeedGenerator)
def _new_generator(
    original: Any, generator: Any, seed: Any = None, name: Any = None, **kwargs: Any
) -> None:
    drawn = seed_generator.make_default_seed() if seed is None else seed
    original(generator, drawn, name, **kwargs)
    if seed is None:
        generator._initial_seed = None
    if not is_by_chance(drawn):
        return
    state = generator.state
    if getattr(state, "storage", None) is not None:
        state.storage.origin = Origin("seed", is_random=True)
    elif state._initializer is not None:
        state._initializer.seed = drawn  # Keras has put off calling it.
