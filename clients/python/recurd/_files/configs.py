"""The objects that a model's configuration describes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from recurd.errors import InvalidArgumentError

Config = dict[str, Any]
CustomObjects = Mapping[str, Any]

SHARED_ID = "shared_object_id"
_ARRAYS = ("__numpy__", "__tensor__")


def check_custom_objects(custom_objects: CustomObjects | None) -> None:
    if not isinstance(custom_objects or {}, Mapping):
        raise InvalidArgumentError(
            f"`custom_objects` is a {type(custom_objects).__name__}",
            'Give a dictionary, such as {"Pooling": Pooling}.',
        )


def entries(nest: Any) -> Iterator[Config]:
    """Every object that is described in `nest`, parents first."""
    if isinstance(nest, dict):
        if "class_name" in nest:
            yield nest
        if nest.get("class_name") not in _ARRAYS:
            yield from entries(list(nest.values()))
    elif isinstance(nest, (list, tuple)):
        for each in nest:
            if isinstance(each, (dict, list, tuple)):
                yield from entries(each)


def remove_code(whole: Config) -> list[str]:
    """Puts a name in the place of each function that is stored as code, and lists those names."""
    names = []
    for entry in entries(whole):
        config = entry.get("config")
        if entry["class_name"] == "Lambda" and config:
            if isinstance(config.get("output_shape"), dict):
                del config["output_shape"]  # It is worked out from the function.
            if config["function"]["class_name"] == "__lambda__":
                config["function"]["name"] = config["name"]
        elif entry["class_name"] == "__lambda__":
            names.append(name := entry.pop("name", "<lambda>"))
            entry.update(module=None, class_name="function", config=name, registered_name=name)
    return names


def list_arrays(compiled: Config) -> None:
    """Keras describes an array in its own metric's or loss's settings, and cannot read it back."""
    for entry in entries(compiled):
        config = entry.get("config")
        if str(entry.get("module")).startswith("keras.") and isinstance(config, dict):
            for key, each in config.items():
                if isinstance(each, dict) and each.get("class_name") in _ARRAYS:
                    config[key] = each["config"]["value"]


def mark_first_uses(whole: Config) -> None:
    """Keras leaves the number off a shared layer's first entry, if that is in a Sequential."""
    named = [
        each
        for each in entries(whole)
        if isinstance(each.get("config"), dict) and "trainable" in each["config"]
    ]
    uses = Counter(each.get(SHARED_ID) for each in named)
    unnumbered: dict[tuple[str, str], Config] = {}
    for each in named:
        key = each["class_name"], each["config"].get("name")
        if SHARED_ID not in each:
            unnumbered[key] = each
        elif uses[each[SHARED_ID]] == 1 and key in unnumbered:
            unnumbered.pop(key)[SHARED_ID] = each[SHARED_ID]
