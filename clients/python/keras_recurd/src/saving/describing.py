"""A model's configuration as it is stored: with the names of functions, and never their code."""

from __future__ import annotations

import contextvars
import json
from typing import Any, NamedTuple

from keras.src import layers, models
from keras.src.saving import object_registration, serialization_lib

from keras_recurd.src.patching import replaces
from recurd._files.configs import (
    SHARED_ID,
    Config,
    entries,
    list_arrays,
    mark_first_uses,
    remove_code,
)
from recurd._reporting import warn

# Keras ignores it. It says of each Sequential whether its Input only follows its first data.
BUILT_BY_DATA = "recurd_built_by_data"

# While a model is described, each function and class that is named, with that name.
_named: contextvars.ContextVar[list[tuple[str, Any]] | None] = contextvars.ContextVar(
    "named", default=None
)


class Described(NamedTuple):
    """`code` has the user's own classes and functions. Those in `anonymous` had no name."""

    entry: Config
    code: dict[str, Any]
    anonymous: list[str]


@replaces("get_registered_name", object_registration)
def _note(original: Any, named: Any) -> Any:
    name = original(named)
    (_named.get() or []).append((name, named))
    return name


@replaces("serialize_keras_object", serialization_lib)
def _serialize(original: Any, obj: Any) -> Any:
    """Keras would read an anonymous function's source, and advise `safe_mode=False`."""
    named = _named.get()
    if named and callable(obj) and getattr(obj, "__name__", "") == "<lambda>":
        named.append(("<lambda>", obj))
        return {"class_name": "__lambda__", "config": {}}
    return original(obj)


def stacks_in(model: Any) -> list[Any]:
    return [x for x in layers_in(model) if isinstance(x, models.Sequential) and x._functional]


def layers_in(model: Any) -> list[Any]:
    return model._flatten_layers() if isinstance(model, layers.Layer) else []


def describe(model: Any) -> Described:
    named = [(x.name, x.function) for x in layers_in(model) if isinstance(x, layers.Lambda)]
    named.append((type(model).__name__, type(model)))
    token = _named.set(named)
    try:
        with serialization_lib.ObjectSharingScope():
            entry = json.loads(json.dumps(serialization_lib.serialize_keras_object(model)))
    finally:
        _named.reset(token)
    entry[BUILT_BY_DATA] = [hasattr(x._layers[0], "_is_from_data") for x in stacks_in(model)]
    list_arrays(entry.get("compile_config", {}))
    mark_first_uses(entry)
    numbers: dict[int, int] = {}  # Keras's are addresses, which differ from run to run.
    for each in entries(entry):
        if (key := each.pop(SHARED_ID, None)) and each["class_name"] != "DTypePolicy":
            each[SHARED_ID] = numbers.setdefault(key, len(numbers) + 1)
    code = dict(named)
    for name, each in named:
        # A name that stands for two things is better missed than guessed.
        if code.get(name) is not each or str(each.__module__).startswith(
            ("keras.", "keras_recurd.")
        ):
            code.pop(name, None)
    return Described(entry, code, remove_code(entry))


def describe_for_file(model: Any) -> Config:
    entry, _, anonymous = describe(model)
    if anonymous:
        wanted = ", ".join(f"{name!r}: function" for name in sorted(set(anonymous)))
        warn(f"Code is not saved. Load {model.name} with custom_objects={{{wanted}}}.")
    return entry


@replaces("to_json", models.Model)
def _to_json(_: Any, model: Any, **options: Any) -> str:
    return json.dumps(describe_for_file(model), **options)
