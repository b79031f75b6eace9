"""A whole model's configuration: what goes in a file, and the model that comes of one."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Any

from recurd import (
    activations,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    optimizers,
    regularizers,
)
from recurd._files.configs import disarm, entries, mark_first_uses
from recurd._files.old_configs import upgraded
from recurd._files.old_training import upgraded_compile_config
from recurd._files.source import Source
from recurd._reporting import checked, warn
from recurd._serialization import (
    SHARED_ID,
    Config,
    CustomObjects,
    custom_object_scope,
    deserialize_values,
    is_custom_object,
    reading_a_whole,
    serialize,
    writing_a_whole,
)
from recurd._tracer.symbolic import OPERATIONS
from recurd._tracer.trace import SeedGenerator
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.models._model import Model
from recurd.models._sequential import Sequential

_MODULES = {
    each.__name__.replace("recurd", "keras"): each
    for each in (
        constraints,
        initializers,
        losses,
        metrics,
        optimizers,
        regularizers,
        optimizers.schedules,
    )
}
# Keras ignores these. With them, dropout goes on as if training had not stopped, and a Sequential
# that its first data built still takes other lengths.
_SEEDS = "recurd_seeds"
_BUILT_BY_DATA = "recurd_built_by_data"


def describe(model: Model) -> Config:
    """An anonymous function is written as the name of its Lambda layer."""
    every = model._flatten_layers()
    names = {each.function: each.name for each in every if isinstance(each, layers.Lambda)}
    with writing_a_whole(names) as whole:
        entry: Config = serialize(model)
    if whole.anonymous:
        wanted = ", ".join(f"{name!r}: function" for name in sorted(whole.anonymous))
        warn(f"Code is not saved. Load {model.name} with custom_objects={{{wanted}}}.")
    objects = dict(whole.objects.values())
    numbered = [each for each in entries(entry) if SHARED_ID in each]
    uses = Counter(each[SHARED_ID] for each in numbered)
    for each in numbered:
        described = objects[each[SHARED_ID]]
        if isinstance(described, layers.TextVectorization):
            each["config"] |= _learnt(described)
        if uses[each[SHARED_ID]] == 1:
            del each[SHARED_ID]
    return entry


def _learnt(layer: layers.TextVectorization) -> Config:
    """In the configuration, a vocabulary reaches Keras from either format, whatever its tokens."""
    if not layer.get_vocabulary(include_special_tokens=False):
        return {}
    weights = None if layer.idf_weights is None else layer.idf_weights.tolist()
    return {"vocabulary": layer.get_vocabulary(), "idf_weights": weights}


def describe_for_file(model: Model, include_optimizer: bool) -> Config:
    entry = describe(model)
    if not include_optimizer:
        for each in entries(entry):
            each.pop("compile_config", None)
    return entry | {
        _SEEDS: [each.seed for each in _generators(model)],
        _BUILT_BY_DATA: [each.graphs.learns_shapes for each in _wired_stacks(model)],
    }


def deserialize_keras_object(
    config: Any, custom_objects: CustomObjects | None = None, safe_mode: bool = True
) -> Any:
    """Undoes `serialize_keras_object`. Whatever `safe_mode` says, no code in `config` is run."""
    if isinstance(config, (list, tuple)):
        return [deserialize_keras_object(each, custom_objects) for each in config]
    if not isinstance(config, dict):
        return config
    if "class_name" not in config:
        return {key: deserialize_keras_object(each, custom_objects) for key, each in config.items()}
    value = deserialize_values(config)
    if value is not config:
        return value
    modules: list[Any] = [_MODULES.get(config.get("module") or "", layers)]
    if config["class_name"] == "function":
        modules = [activations, losses, metrics]
    for module in modules[:-1]:
        with contextlib.suppress(UnsupportedError):
            return module.deserialize(config, custom_objects)
    return modules[-1].deserialize(config, custom_objects)


@checked
def model_from_json(json_string: str, custom_objects: CustomObjects | None = None) -> Any:
    """The model that `to_json` described, here or in Keras, with fresh weights."""
    source = Source("The JSON", len(json_string))
    entry = source.json_object(json_string)
    source.note_version(entry.get("keras_version", source.version))
    return make_model(entry, source, custom_objects)


def make_model(entry: Config, source: Source, custom_objects: CustomObjects | None) -> Model:
    with source.making("a model"), custom_object_scope(custom_objects), reading_a_whole():
        entry = upgraded(entry, layers.BUILT_IN) if source.is_from_keras_2 else entry
        for each in entries(entry):
            disarm(each, is_custom_object)
            _mark_operation(each)
        mark_first_uses(entry)
        model = layers.deserialize(entry)
        if not isinstance(model, Model):
            raise source.damaged(f"it describes a {type(model).__name__}, and not a model")
        for generator, seed in zip(_generators(model), entry.get(_SEEDS, ())):
            generator.seed = int(seed)
        for stack, is_built_by_data in zip(_wired_stacks(model), entry.get(_BUILT_BY_DATA, ())):
            if is_built_by_data:
                stack._take_inputs_from(stack.input.spec)
    if source.is_from_keras_2:
        _warn_of_lost_masks(model)
    source.lacks_structure = False
    return model


def compile_model(
    model: Model, compiled: Config, source: Source, custom_objects: CustomObjects | None
) -> None:
    try:
        with source.making("a way to train"), custom_object_scope(custom_objects):
            is_old = source.is_from_keras_2
            model.compile_from_config(upgraded_compile_config(compiled) if is_old else compiled)
    except InvalidArgumentError as failure:
        remedy = f"{failure.remedy} To load the model without it, give compile=False."
        raise type(failure)(failure.cause, remedy) from failure.__cause__


def _warn_of_lost_masks(model: Model) -> None:
    wirings = [each._wiring for each in model._flatten_layers() if isinstance(each, Model)]
    for call, layer in (each for wiring in wirings if wiring for each in wiring.calls.items()):
        ignores_mask = "initial_state" in call.kwargs and "mask" not in call.kwargs
        if ignores_mask and call.inputs[0].mask is not None:
            warn(
                f"In Keras 2, {layer.name} skipped masked steps. Like Keras 3, it now reads them, "
                "as it has an `initial_state`. To keep them out, build the model again with "
                "`mask=` in that call, and use load_weights."
            )


def _wired_stacks(model: Model) -> list[Sequential]:
    return [
        each for each in model._flatten_layers() if isinstance(each, Sequential) and each._wiring
    ]


def _generators(model: Model) -> list[SeedGenerator]:
    held = (each for layer in model._flatten_layers() for each in vars(layer).values())
    return [each for each in held if isinstance(each, SeedGenerator)]


def _mark_operation(entry: Config) -> None:
    """In an .h5 file only a lack of `trainable` tells the operation Add from the layer."""
    is_bare = "inbound_nodes" in entry and "module" not in entry
    is_layer = entry["class_name"] == "InputLayer" or "trainable" in entry.get("config", ())
    if is_bare and not is_layer and entry["class_name"] in OPERATIONS:
        entry["module"] = "keras.src.ops"
