"""Gives Keras's names under recurd's, so that `from recurd.layers import LSTM` works."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from recurd._keras import import_keras

# They are listed, so that asking recurd for a name that it lacks does not import Keras.
KERAS_NAMES = (
    *("DTypePolicy", "FloatDTypePolicy", "Function", "Initializer", "Input", "InputSpec"),
    *("KerasTensor", "Layer", "Loss", "Metric", "Model", "Operation", "Optimizer", "Quantizer"),
    *("Regularizer", "RematScope", "Sequential", "StatelessScope", "SymbolicScope", "Variable"),
    *("activations", "applications", "backend", "callbacks", "config", "constraints", "datasets"),
    *("device", "distillation", "distribution", "dtype_policies", "engine", "export"),
    *("initializers", "layers", "legacy", "losses", "metrics", "mixed_precision", "models"),
    *("name_scope", "ops", "optimizers", "preprocessing", "quantizers", "random", "regularizers"),
    *("remat", "saving", "tree", "utils", "version", "visualization", "wrappers"),
)


def look_up(*path: str) -> Any:
    """What Keras has under these attributes, its old spellings included."""
    found = import_keras()
    importlib.import_module("recurd.compat")
    for name in path:
        found = getattr(found, name)
    return found


class AliasFinder:
    """An import finder and loader, for which `recurd.layers` is the module `keras.layers`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, *path = name.split(".")
        if name.startswith("recurd.compat.tf."):
            parent = sys.modules[name.rpartition(".")[0]]
        elif package == "recurd" and path and path[0] in KERAS_NAMES:
            parent = look_up(*path[:-1])
        else:
            return None
        module = getattr(parent, path[-1], None)
        if not isinstance(module, ModuleType):
            return None
        return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a blank one, and sets its name and spec rather than those of Keras's."""

    def exec_module(self, blank: ModuleType) -> None:
        assert blank.__spec__
        sys.modules[blank.__name__] = blank.__spec__.loader_state
