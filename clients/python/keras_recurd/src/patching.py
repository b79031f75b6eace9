"""How the back end changes Keras's own classes, where Keras has no hook."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

# In this order, so that a correction wraps the fused form of a method.
_PATCHES = (
    "keras_recurd.src.seeds",
    "keras_recurd.src.additions",
    "keras_recurd.src.fusing",
    "keras_recurd.src.saving",
    "keras_recurd.src.corrections",
    "keras_recurd.src.mixed_precision",
    "keras_recurd.src.layer_calls",
    "keras_recurd.src.settings",
    "keras_recurd.src.preprocessing",
)


class _ImportWatcher:
    """An import finder that finds nothing, and acts at the first import after `keras.src` is whole.

    Keras goes on to import its public modules, so that comes before `import keras` returns.
    """

    done = False

    def find_spec(self, *_: object) -> None:
        # `__version__` is the last name that `keras.src` defines.
        if not self.done and hasattr(sys.modules.get("keras.src"), "__version__"):
            self.done = True
            # A new list, as the import system is going through the old one.
            sys.meta_path = [each for each in sys.meta_path if id(each) != id(self)]
            for name in _PATCHES:
                importlib.import_module(name)


def apply_after_import() -> None:
    """Keras imports its back end before it defines the classes that are to be changed."""
    sys.meta_path.insert(0, _ImportWatcher())


def replaces(name: str, *owners: Any) -> Callable[[_Function], _Function]:
    """Puts a function in the place of `name` in classes or modules. It gets the original first."""

    def install(function: _Function) -> _Function:
        for owner in owners:
            setattr(owner, name, _bound(function, getattr(owner, name)))
        return function

    return install


def _bound(function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return function(original, *args, **kwargs)

    # Keras reads some signatures in a way that does not follow `__wrapped__`.
    vars(replacement)["__signature__"] = inspect.signature(original)
    return replacement


def overrides(instance: object, base: type, names: Iterable[str]) -> bool:
    """Whether the instance, or its class, has its own version of one of these methods of `base`."""
    return any(
        name in vars(instance)
        or getattr(type(instance), name, None) is not getattr(base, name, None)
        for name in names
    )
