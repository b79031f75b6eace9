"""Makes a model from the configuration that any Keras wrote, and runs no code from it."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from keras.src import api_export, layers, models
from keras.src.models import functional
from keras.src.models import model as model_module
from keras.src.ops import core, linalg, math, nn, numpy
from keras.src.saving import object_registration, serialization_lib

from keras_recurd.src.patching import replaces
from keras_recurd.src.saving.describing import BUILT_BY_DATA, layers_in, stacks_in
from recurd._files.configs import (
    SHARED_ID,
    Config,
    check_custom_objects,
    entries,
    list_arrays,
    mark_first_uses,
    remove_code,
)
from recurd._files.old_configs import upgraded
from recurd._files.old_training import map_objects, upgraded_compile_config
from recurd._files.old_wiring import references
from recurd._files.source import Source
from recurd.errors import InvalidArgumentError, UnsupportedError

# Keras 3.3 to 3.6 wrote these names.
_RENAMED = {"OrthogonalInitializer": "Orthogonal", "IdentityInitializer": "Identity"}
_MODELS = {"Sequential": "keras", "Functional": "keras.src.models.functional"}
_OPERATIONS = (numpy, nn, math, core, linalg)
_HOLDS_LAYERS = ("layers", "layer", "backward_layer", "cell", "cells")
_BUILT_IN = {name for name, each in vars(layers).items() if isinstance(each, type)}
# The parts of Keras whose functions only compute. Others read files, or change settings.
_PARTS = ("activations", "constraints", "initializers", "layers", "losses", "metrics", "ops")
_PARTS_WITH_FUNCTIONS = tuple(f"keras.{each}" for each in (*_PARTS, "random", "regularizers"))

_is_making = contextvars.ContextVar("is_making", default=False)


@contextlib.contextmanager
def _making(source: Source, what: str, custom_objects: Any) -> Iterator[None]:
    check_custom_objects(custom_objects)
    scope = object_registration.CustomObjectScope(custom_objects)
    token = _is_making.set(True)
    try:
        with source.making(what), scope, serialization_lib.SafeModeScope(True):
            yield
    finally:
        _is_making.reset(token)


@replaces("_retrieve_class_or_fn", serialization_lib)
def _find(original: Any, name: Any, registered_name: Any, module: Any, **options: Any) -> Any:
    """Keras would import the module that a file names. Here it is used only if it is imported."""
    if not _is_making.get():
        return original(name, registered_name, module, **options)
    kind = options["obj_type"]
    symbol = api_export.get_symbol_from_name(f"{module}.{name}")
    is_usable = isinstance(symbol, type) or module in sys.modules
    if symbol and not isinstance(symbol, type):
        is_usable = module.startswith(_PARTS_WITH_FUNCTIONS)
    with contextlib.suppress(TypeError, ValueError):
        return original(name, registered_name, module if is_usable else None, **options)
    # Its package may have been left out when it was registered, or when it was saved.
    for short in (name, str(name).rpartition(">")[2]):
        if _is_custom(short):
            return object_registration.get_registered_object(short)
    raise UnsupportedError(
        f"The {kind} {name!r} is not known, and no code in a file is run",
        f"Give custom_objects={{{name!r}: {kind}}}, or first import the package that has it.",
    )


@replaces("model_from_json", model_module)
def _model_from_json(_: Any, json_string: str, custom_objects: Any = None) -> Any:
    source = Source("The JSON", len(json_string))
    entry = source.json_object(json_string)
    source.note_version(entry.get("keras_version", source.version))
    return make_model(entry, source, custom_objects)


@replaces("functional_from_config", functional)
def _wire(original: Any, kind: type, config: Config, custom_objects: Any = None) -> Any:
    """A configuration counts a layer's calls in one model, but Keras those in all that share it."""
    made = {}
    is_ours = _is_making.get() and all("module" in each for each in config["layers"])
    for entry in config["layers"] if is_ours else ():
        entry.setdefault(SHARED_ID, f"layer {id(entry)}")  # So Keras does not make it again.
        made[entry["name"]] = serialization_lib.deserialize_keras_object(entry, custom_objects)
    earlier = {name: sum(not x.is_input for x in made[name]._inbound_nodes) for name in made}
    if any(earlier.values()):
        nodes = [each["inbound_nodes"] for each in config["layers"]]
        tensors = [x["config"] for x in entries(nodes) if x["class_name"] == "__keras_tensor__"]
        for call in references([config["output_layers"], tensors]):
            call[1] += earlier[call[0]]
    return original(kind, config, custom_objects)


def make_model(entry: Config, source: Source, custom_objects: Any) -> Any:
    """It is not compiled."""
    with _making(source, "a model", custom_objects), serialization_lib.ObjectSharingScope():
        entry = _with_tuples(entry)
        if source.is_from_keras_2:
            entry = upgraded(entry, _BUILT_IN)
        entry = entry | {"compile_config": None}
        _place_layer(entry, source.is_from_keras_2)
        remove_code(entry)
        for each in entries(entry):
            _modernise(each)
        mark_first_uses(entry)
        model = serialization_lib.deserialize_keras_object(entry)
        for each in layers_in(model):
            if isinstance(each, models.Sequential) and not each.built:
                each._maybe_rebuild()
        for stack, is_from_data in zip(stacks_in(model), entry.get(BUILT_BY_DATA, ())):
            if is_from_data:
                stack._layers[0]._is_from_data = True
    source.lacks_structure = False
    return model


def _with_tuples(nest: Any) -> Any:
    """Older files mark their tuples, in two ways that Keras no longer reads."""
    if isinstance(nest, list):
        return [_with_tuples(each) for each in nest]
    if not isinstance(nest, dict) or nest.get("class_name") in ("__numpy__", "__tensor__"):
        return nest
    if nest.get("class_name") == "__tuple__":
        return tuple(_with_tuples(nest["items"] if "items" in nest else nest["config"]["value"]))
    return {key: _with_tuples(each) for key, each in nest.items()}


def _is_custom(name: str) -> bool:
    return object_registration.get_registered_object(name) is not None


def _modernise(entry: Config) -> None:
    kind = entry["class_name"]
    if kind in _RENAMED and not _is_custom(kind):
        entry.update(class_name=_RENAMED[kind], module="keras.initializers", registered_name=None)
    elif kind == "__keras_tensor__":  # Keras wants these, and uses only the history.
        entry["config"] = {"shape": (), "dtype": "float32"} | entry["config"]
    elif kind == "__ellipsis__":
        entry.setdefault("config", {})
    elif str(entry.get("module")).startswith("keras.src.ops.") and entry.get("inbound_nodes"):
        _move_settings(entry)


def _move_settings(entry: Config) -> None:
    """Some arguments that an operation once took with each call are now its settings."""
    kind = getattr(sys.modules.get(entry["module"]), entry["class_name"], None)
    if isinstance(kind, type) and hasattr(kind, "call"):
        called, node = inspect.getfullargspec(kind.call), entry["inbound_nodes"][0]
        names = [x for x in inspect.getfullargspec(kind).args if x not in called.args]
        count = len(node["args"] if called.varargs else called.args[1:])
        entry["config"].update(zip(names, node["args"][count:]))
        entry["config"].update((x, node["kwargs"].pop(x)) for x in names if x in node["kwargs"])
        node["args"] = node["args"][:count]


def _place(entry: Config, module: str) -> None:
    """Says where its class is, which the older files leave out."""
    name = entry.get("registered_name") or entry["class_name"]
    if _is_custom(name) or not api_export.get_symbol_from_name(f"{module}.{entry['class_name']}"):
        entry.update(module=None, registered_name=name)
    else:
        entry.update(module=module, registered_name=None)


def _place_layer(entry: Config, is_old: bool) -> None:
    kind, config = entry["class_name"], entry["config"]
    module = entry.get("module", "keras") or ""
    is_bare = "module" not in entry
    # In an .h5 file only a lack of `trainable` tells the operation Add from the layer.
    is_operation = "inbound_nodes" in entry and kind != "InputLayer" and "trainable" not in config
    home = next((each for each in _OPERATIONS if hasattr(each, kind)), None)
    if is_operation and home and (is_bare or is_old) and not _is_custom(kind):
        entry.update(module=home.__name__, registered_name=kind)
        config.setdefault("name", entry["name"])
    elif (is_bare or is_old) and module.startswith(("keras", "tf_keras")):
        _place(entry, "keras.layers")
        if kind in _MODELS:
            entry.update(module=_MODELS[kind], registered_name=kind)
        if "build_input_shape" in config:
            entry.setdefault("build_config", {"input_shape": config["build_input_shape"]})
    if is_old and kind in _BUILT_IN:
        entry.pop("build_config", None)  # Keras 2 gave `build` other arguments.
        if config.pop("time_major", False):
            raise UnsupportedError(
                f"{config.get('name')} has `time_major=True`, which Keras 3 lacks",
                "Build the model with the batch as the first axis, and use load_weights.",
            )
    for key in _HOLDS_LAYERS:
        held = config.get(key)
        for each in held if isinstance(held, list) else [held]:
            if isinstance(each, dict) and "class_name" in each:
                _place_layer(each, is_old)


def compile_model(model: Any, compiled: Config, source: Source, custom_objects: Any) -> None:
    try:
        with _making(source, "a way to train", custom_objects):
            if source.is_from_keras_2 or "optimizer_config" in compiled:
                compiled = _compile_arguments(model, compiled, source.is_from_keras_2)
            remove_code(compiled)
            list_arrays(compiled)
            configs = [x["config"] for x in entries(compiled) if isinstance(x.get("config"), dict)]
            if any(each.get("decay") or "schedule_decay" in each for each in configs):
                importlib.import_module("recurd.compat")  # Keras 3 alone has neither.
            model.compile_from_config(compiled)
    except InvalidArgumentError as failure:
        remedy = f"{failure.remedy} To load the model without it, give compile=False."
        raise type(failure)(failure.cause, remedy) from failure.__cause__


def _compile_arguments(model: Any, compiled: Config, is_old: bool) -> Config:
    """Those of an .h5 file or of Keras 2, as a .keras file of Keras 3 holds them."""
    compiled = upgraded_compile_config(compiled) if is_old else compiled
    found = {
        "optimizer": map_objects(_optimizer, compiled["optimizer"]),
        "loss": map_objects(lambda each: _placed(each, "keras.losses"), compiled.get("loss")),
        "loss_weights": compiled.get("loss_weights"),
    }
    for key in ("metrics", "weighted_metrics"):
        metrics = map_objects(lambda each: _placed(each, "keras.metrics"), compiled.get(key))
        found[key] = _by_output(model, metrics) if is_old else metrics
    return found


def _by_output(model: Any, metrics: Any) -> Any:
    """Keras 2 gave a flat list to every output, and might nest the list of a single output."""
    if not metrics or not isinstance(metrics, list):
        return metrics
    if any(isinstance(each, list) for each in metrics):
        return metrics[0] if len(metrics) == 1 else metrics
    count = len(getattr(model, "outputs", None) or ())
    return [metrics] * count if count > 1 else metrics


def _placed(entry: Any, module: str) -> Any:
    if isinstance(entry, str):
        return _function(entry, module) if _is_custom(entry) else entry
    if entry["class_name"] == "function":
        return entry if _is_custom(entry["config"]) else entry["config"]
    _place(entry, module)
    if isinstance(function := entry["config"].get("fn"), str):
        entry["config"]["fn"] = _function(function, module)
    return entry


def _function(name: str, module: str) -> Config:
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def _optimizer(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    config = entry["config"]
    for key in ("jit_compile", "is_legacy_optimizer"):
        config.pop(key, None)
    if not config.get("decay"):
        config.pop("decay", None)
    if isinstance(config.get("learning_rate"), dict):
        _place(config["learning_rate"], "keras.optimizers.schedules")
    _place(entry, "keras.optimizers")
    return entry
