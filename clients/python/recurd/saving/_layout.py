"""The path that Keras 3 gives each layer and optimizer of a model in a weights file.

It follows attributes in alphabetical order, private ones last, and names a member of a list after
its class. What is reached twice keeps its first path.
"""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from recurd._files.hdf5 import join
from recurd._serialization import snake_case
from recurd.errors import UnsupportedError
from recurd.layers import Layer, MultiHeadAttention
from recurd.models._model import Model
from recurd.models._sequential import Sequential
from recurd.optimizers import Optimizer

# Attributes that can hold layers here, and that Keras does not follow or does not have.
_UNFOLLOWED = {"_init_arguments", "_stack", "_facts", "activity_regularizer"}
_OWN_STORAGE = ("save_own_variables", "load_own_variables", "save_assets", "load_assets")


class Part(NamedTuple):
    path: str
    owner: Layer | Optimizer


def parts_of(model: Model) -> list[Part]:
    found: dict[int, Part] = {}
    _visit(model, "", found, set())
    return list(found.values())


def _visit(value: Any, path: str, found: dict[int, Part], open_containers: set[int]) -> None:
    if id(value) in found or id(value) in open_containers:
        return
    if isinstance(value, (Layer, Optimizer)):
        found[id(value)] = Part(path, value)
    if isinstance(value, Layer):
        _refuse_own_storage(value)
        for name, child in _attributes(value):
            _visit(child, join(path, name), found, open_containers)
    elif isinstance(value, (list, tuple, dict)):
        for name, member in _members(value):
            _visit(member, join(path, name), found, open_containers | {id(value)})


def _refuse_own_storage(layer: Layer) -> None:
    for method in _OWN_STORAGE:
        if hasattr(layer, method):
            raise UnsupportedError(
                f"{type(layer).__name__} defines `{method}`, which is not supported",
                "Keep its state in weights, or in what get_config returns.",
            )


def _attributes(layer: Layer) -> Iterator[tuple[str, Any]]:
    attributes = {k: v for k, v in vars(layer).items() if k not in _UNFOLLOWED}
    for kind in type(layer).__mro__:
        if not kind.__module__.startswith("recurd."):
            for name, _ in inspect.getmembers(kind, lambda each: isinstance(each, property)):
                if not hasattr(Layer, name) and not hasattr(Model, name):
                    with contextlib.suppress(Exception):
                        attributes[name] = getattr(layer, name)
    if isinstance(layer, MultiHeadAttention):
        attributes |= {k[1:]: v for k, v in attributes.items() if k.endswith("_dense")}
    if isinstance(layer, Model):
        attributes |= {"layers": layer.layers, "optimizer": layer.optimizer}
        if layer._is_functional or isinstance(layer, Sequential):
            yield "layers", layer.layers
    for name in sorted(attributes, key=lambda name: (name.startswith("_"), name)):
        yield name, attributes[name]


def _members(container: Any) -> Iterator[tuple[str, Any]]:
    uses: Counter[str] = Counter()
    for member in container.values() if isinstance(container, dict) else container:
        if isinstance(member, (Layer, Optimizer, list, tuple, dict)):
            is_container = isinstance(member, (list, tuple, dict))
            stem = "container" if is_container else snake_case(type(member).__name__)
            yield f"{stem}_{uses[stem]}" if uses[stem] else stem, member
            uses[stem] += 1
