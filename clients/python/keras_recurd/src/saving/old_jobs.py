"""Fetches the jobs of recurd 0.1.0 as Keras models. They name variables as a weights file does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keras.src import layers, tree
from keras.src.saving import saving_lib
from keras.src.utils.naming import to_snake_case

from keras_recurd.src.saving.structure import compile_model, make_model
from keras_recurd.src.saving.writing import require_built
from keras_recurd.src.trainer.job_models import FRONT_END
from recurd._files.hdf5 import join
from recurd._files.source import Source
from recurd._jobs.description import Description
from recurd._jobs.front_ends import Inventory, front_ends, numbered

_FORMAT = "recurd-job-1"
_CONTAINERS = (list, tuple, dict)


def _layers(value: Any, path: str, seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    """Each with its path. What is reached twice keeps the first."""
    if id(value) in seen or not isinstance(value, (layers.Layer, *_CONTAINERS)):
        return
    seen[id(value)] = value
    if isinstance(value, layers.Layer):
        yield path, value
        for name, child in saving_lib._walk_saveable(value):
            yield from _layers(child, join(path, name), seen)
        return
    uses: dict[str, int] = {}
    for each in value.values() if isinstance(value, dict) else value:
        stem = "container" if isinstance(each, _CONTAINERS) else to_snake_case(type(each).__name__)
        yield from _layers(each, join(path, saving_lib._get_unique_name(stem, uses)), seen)


def _weights(model: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, layer in _layers(model, "", {}):
        weights = set(map(id, layer.weights))
        own = layer._trainable_variables + layer._non_trainable_variables
        found |= numbered(f"{path}/vars", [each for each in own if id(each) in weights])
    return found


def _inventory(model: Any) -> Inventory:
    found = Inventory({path: each.storage for path, each in _weights(model).items()}, {}, {})
    for path, layer in _layers(model, "", {}):
        if isinstance(layer, layers.RNN) and layer.states:
            states = [each.storage for each in tree.flatten(layer.states)]
            found.states.update(numbered(f"{path}/states", states))
    if optimizer := getattr(model, "optimizer", None):
        variables = [each.storage for each in optimizer.variables]
        found.optimizer.update(numbered(type(optimizer).__name__, variables))
    return found


def _new_model(job: Description, custom_objects: Any, compiled: bool) -> Any:
    source = Source(job.title, job.packed_bytes)
    model = make_model(job.entry, source, custom_objects)
    for path, weight in _weights(model).items():
        weight.trainable = path not in job.frozen
    if compiled:
        compile_model(model, job.entry["compile_config"], source, custom_objects)
    return model


def _prepare(model: Any, job: Description) -> None:
    require_built(model)
    optimizer = getattr(model, "optimizer", None)
    if optimizer and not optimizer.built:
        optimizer.build(model.trainable_variables)


front_ends[_FORMAT] = FRONT_END._replace(
    format=_FORMAT, inventory=_inventory, new_model=_new_model, prepare=_prepare, submits=False
)
