"""Makes and fills the models of jobs, also of those that recurd 0.1.0 stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from keras.src import layers, models, tree
from keras.src.saving import saving_lib
from keras.src.utils.naming import to_snake_case

from keras_recurd.src.saving.describing import describe
from keras_recurd.src.saving.legacy import own_weights
from keras_recurd.src.saving.structure import compile_model, make_model
from keras_recurd.src.saving.writing import require_built
from keras_recurd.src.trainer.job_models import FORMAT, inventory, stored
from keras_recurd.src.trainer.network import Network
from recurd._files.configs import entries
from recurd._files.hdf5 import join
from recurd._files.source import Source
from recurd._jobs.description import Description, Structure
from recurd._jobs.front_ends import FrontEnd, Inventory, front_ends
from recurd.errors import InvalidArgumentError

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


def _old_inventory(model: Any) -> Inventory:
    """0.1.0 named variables as a weights file does."""
    found = Inventory({}, {}, {}, {})
    for path, layer in _layers(model, "", {}):
        found.weights.update(stored(f"{path}/vars", own_weights(layer)))
        if isinstance(layer, layers.RNN) and layer.states:
            found.states.update(stored(f"{path}/states", tree.flatten(layer.states)))
    if optimizer := getattr(model, "optimizer", None):
        found.optimizer.update(stored(type(optimizer).__name__, optimizer.variables))
    return found


def _structure(model: Any) -> Structure:
    try:
        entry, code, _ = describe(model)
    except (NotImplementedError, TypeError, ValueError) as failure:
        return Structure(None, obstacle=" ".join(str(failure).split())[:300].rstrip("."))
    for each in entries(entry):
        # A table of initial values is of no use once there are weights.
        if each["class_name"] == "Constant" and each.get("module") == "keras.initializers":
            value = each["config"]["value"]
            each["config"]["value"] = value if isinstance(value, (int, float)) else 0.0
    return Structure.checked(entry, code)


def _new_model(
    listed: Callable[[Any], Inventory], job: Description, custom_objects: Any, compiled: bool
) -> Any:
    source = Source(job.title, job.packed_bytes)
    model = make_model(job.entry, source, custom_objects)
    frozen = {each for path, each in listed(model).weights.items() if path in job.frozen}
    for weight in model.weights:
        weight.trainable = weight.storage not in frozen
    if compiled and job.entry.get("compile_config"):
        compile_model(model, job.entry["compile_config"], source, custom_objects)
    return model


def _prepare(listed: Callable[[Any], Inventory], model: Any, job: Description) -> None:
    if not isinstance(model, models.Model):
        raise InvalidArgumentError(f"{model!r} is not a Keras model", "Give one.")
    require_built(model)
    optimizer = getattr(model, "optimizer", None)
    if optimizer and not optimizer.built:
        optimizer.build(model.trainable_variables)
    network = Network(model)
    rows = next((each.shape[0] for each in job.states.values()), None)
    if rows and network._state_rows() not in (None, rows):
        job.check_fits(listed(model)._replace(states={}))
        for each in network.states():
            each.storage.reset()
        network._resize_states(rows)


for _format, _listed in ((FORMAT, inventory), ("recurd-job-1", _old_inventory)):
    front_ends[_format] = FrontEnd(
        _listed, _structure, partial(_new_model, _listed), partial(_prepare, _listed)
    )
