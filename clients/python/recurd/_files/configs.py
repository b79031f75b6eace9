"""The objects that a model's configuration describes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from recurd.errors import InvalidArgumentError, UnsupportedError

Config = dict[str, Any]
CustomObjects = Mapping[str, Any]

SHARED_ID = "shared_object_id"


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
        if nest.get("class_name") not in ("__numpy__", "__tensor__"):
            yield from entries(list(nest.values()))
    elif isinstance(nest, (list, tuple)):
        for each in nest:
            if isinstance(each, (dict, list, tuple)):
                yield from entries(each)


def disarm(entry: Config, is_custom_object: Callable[[str], bool]) -> None:
    """Puts the user's function in the place of a Lambda layer's code."""
    kind, config = entry["class_name"], entry.get("config")
    if kind != "Lambda" or not config:
        return
    config.pop("output_shape", None)  # It is worked out from the function.
    if config["function"]["class_name"] == "__lambda__":
        config["function"] = {"class_name": "function", "config": config["name"]}
    name = config["function"]["config"]
    if config["function"].get("module") is None and not is_custom_object(name):
        raise UnsupportedError(
            f"The Lambda layer {config['name']} needs its function: no code in a file is run",
            f"Give custom_objects={{{name!r}: function}}.",
        )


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
