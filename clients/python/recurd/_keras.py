"""Puts Keras on recurd. A process has one Keras, whose back end is chosen as it is imported."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from recurd._lazy_imports import optional_packages_put_off
from recurd.errors import FailedPreconditionError

# The back end is written against `keras.src`, which changes between minor versions.
KERAS_VERSION = "3.16"
# TensorFlow imports Keras whether or not the program uses it.
_UNAFFECTED_BY_RELOAD = ("keras", "tensorflow")


class BackendChooser:
    """An import finder that chooses recurd when any module imports Keras."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "keras" or not _installed_version().startswith(f"{KERAS_VERSION}."):
            return None
        os.environ.update(KERAS_BACKEND="recurd", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
        spec = PathFinder.find_spec(name)
        if spec and spec.loader:
            vars(spec.loader)["exec_module"] = optional_packages_put_off()(spec.loader.exec_module)
        return spec


def import_keras() -> Any:
    if "keras" not in sys.modules or "keras_recurd.src" not in sys.modules:
        _require_version()
        _unload_other_keras()
    return importlib.import_module("keras")


def _installed_version() -> str:
    metadata = importlib.import_module("importlib.metadata")  # Slow, and only Keras needs it.
    return next((str(each.version) for each in metadata.distributions(name="keras")), "")


def _require_version() -> None:
    if not (version := _installed_version()).startswith(f"{KERAS_VERSION}."):
        found = f"{version} is installed" if version else "it is not installed"
        raise FailedPreconditionError(
            f"recurd needs Keras {KERAS_VERSION}, but {found}",
            f'Run: pip install "keras~={KERAS_VERSION}.0"',
        )


def _unload_other_keras() -> None:
    """One that was imported on another back end can go, unless some module has kept part of it."""
    if "keras" not in sys.modules:
        return
    modules = dict(sys.modules)
    holders = {
        package
        for name, module in modules.items()
        if (package := name.partition(".")[0]) not in _UNAFFECTED_BY_RELOAD and _holds_keras(module)
    }
    if holders:
        names = ", ".join("your program" if x == "__main__" else x for x in sorted(holders))
        raise FailedPreconditionError(
            f"Keras is already in use on another back end, by {names}, and a process has only one",
            "Put `import recurd` before every other import. In a notebook, restart the kernel too.",
        )
    for name in modules:
        if _is_keras(name):
            del sys.modules[name]


def _holds_keras(module: object) -> bool:
    """It asks no object for an attribute, which could set off a lazy import."""
    values = vars(module).values() if issubclass(type(module), ModuleType) else ()
    return any(_is_keras(_home_of(each)) for each in list(values))


def _home_of(value: Any) -> object:
    if type(value) is ModuleType:
        return vars(value).get("__name__")
    return (value if issubclass(type(value), (type, FunctionType)) else type(value)).__module__


def _is_keras(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] == "keras"
