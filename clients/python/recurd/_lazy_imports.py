"""Keeps Keras from importing its optional packages before they are used.

Where they are installed they take three quarters of the time of `import keras`, for plots, audio
files and the like.
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

# Keras imports these at the top of a module, and uses them only in functions.
_OPTIONAL = {"IPython", "cv2", "huggingface_hub", "matplotlib", "pydot", "requests", "scipy"}
# It imports JAX and changes it, for a back end that is not running.
_ORBAX = "keras.src.callbacks.orbax_checkpoint"


class _LazyModule(ModuleType):
    """It is not in sys.modules, so only Keras has it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self.__name__), name)

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(self.__name__))


def _lazy_import(name: str, members: Sequence[str]) -> ModuleType:
    """What `__import__` returns. Any `members` must be modules."""
    first, *rest = name.split(".")
    top = module = _LazyModule(first)
    for part in rest:
        module = vars(module).setdefault(part, _LazyModule(f"{module.__name__}.{part}"))
    vars(module).update({each: _LazyModule(f"{name}.{each}") for each in members})
    return module if members else top


def _is_put_off(name: str, members: Sequence[str], importer: str) -> bool:
    if (name, *members) == ("keras", "wrappers"):
        return True  # It subclasses scikit-learn's classes, so it is put off whole.
    if not importer.startswith("keras.src."):
        return False
    package = name.partition(".")[0]
    return package in _OPTIONAL and (
        package in sys.modules or bool(importlib.util.find_spec(package))
    )


@contextlib.contextmanager
def optional_packages_put_off() -> Iterator[None]:
    """Around `import keras`. The collector rests too: all that an import makes is kept."""
    original, was_collecting = builtins.__import__, gc.isenabled()

    def hook(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer = str((globals or {}).get("__name__"))
        if (importer, name) == (_ORBAX, "jax"):
            raise ImportError(name)
        if not level and _is_put_off(name, fromlist or (), importer):
            return _lazy_import(name, fromlist or ())
        return original(name, globals, locals, fromlist, level)

    builtins.__import__ = hook
    gc.disable()
    try:
        yield
    finally:
        builtins.__import__ = original
        if was_collecting:
            gc.enable()
