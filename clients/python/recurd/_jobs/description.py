"""What a job stores so that any client can make its model: compressed JSON, and never code."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from recurd import _tree
from recurd._serialization import Config, CustomObjects, noting_code
from recurd._sizes import size_text
from recurd._tracer.variable import Variable
from recurd.errors import FailedPreconditionError, UnsupportedError
from recurd.layers import RNN, Layer
from recurd.models import Model
from recurd.saving._layout import parts_of
from recurd.saving._optimizer_state import state_of
from recurd.saving._source import Source
from recurd.saving._structure import _entries, compile_model, describe_for_file, make_model

_FORMAT = "recurd-job-1"
# It shares a message with the plan.
_MAX_PACKED_BYTES = 384 << 10
_MAX_UNPACKED_BYTES = 64 << 20

Variables = dict[str, Variable]


class Inventory(NamedTuple):
    """A model's variables, under paths that do not depend on the names of its layers."""

    weights: Variables
    states: Variables
    optimizer: Variables

    @staticmethod
    def of(model: Model) -> Inventory:
        found = Inventory({}, {}, {})
        for path, owner in parts_of(model):
            if isinstance(owner, Layer):
                found.weights.update(_numbered(f"{path}/vars", owner._own_weights()))
            if isinstance(owner, RNN) and owner.states:
                found.states.update(_numbered(f"{path}/states", _tree.flatten(owner.states)))
        if optimizer := model.optimizer:
            optimizer.build(model.trainable_weights)
            own = state_of(optimizer, model.trainable_weights)
            found.optimizer.update(_numbered(type(optimizer).__name__, own))
        return found

    def everything(self) -> Variables:
        return self.weights | self.states | self.optimizer


def _numbered(stem: str, variables: list[Variable]) -> Variables:
    return {f"{stem}/{index}".lstrip("/"): each for index, each in enumerate(variables)}


class Structure(NamedTuple):
    """A model's configuration, or else why there is none. `code` is the user's own in it."""

    entry: Config | None
    code: CustomObjects | None = None
    obstacle: str = ""

    @staticmethod
    def of(model: Model) -> Structure:
        try:
            with noting_code() as noted:
                entry = describe_for_file(model, include_optimizer=True)
        except (UnsupportedError, NotImplementedError) as failure:
            return Structure(None, obstacle=getattr(failure, "cause", str(failure)))
        for each in _entries(entry):
            # A table of initial values is of no use once there are weights.
            if each["class_name"] == "Constant" and each.get("module") == "keras.initializers":
                value = each["config"]["value"]
                each["config"]["value"] = value if isinstance(value, (int, float)) else 0.0
        size = len(_packed(entry))
        if size > _MAX_PACKED_BYTES:
            sizes = f"{size_text(size)} compressed, of at most {size_text(_MAX_PACKED_BYTES)}"
            return Structure(None, obstacle=f"Its configuration takes {sizes}")
        # A name that stands for two things is better missed than guessed.
        code = dict(noted)
        for name, each in noted:
            if code.get(name) is not each or each.__module__.startswith("recurd."):
                code.pop(name, None)
        return Structure(entry, code)


def _packed(contents: Config) -> bytes:
    return zlib.compress(json.dumps(contents, separators=(",", ":")).encode())


def describe(structure: Structure, inventory: Inventory) -> bytes:
    """The variables must have been placed. The weights are in the order of the plan's."""
    places = {
        part: {path: [each.key, each.shape] for path, each in variables.items()}
        for part, variables in inventory._asdict().items()
    }
    frozen = [path for path, each in inventory.weights.items() if not each.trainable]
    whole: Config = {"model": structure.entry, "obstacle": structure.obstacle, "frozen": frozen}
    whole["best_has_optimizer"] = True
    return _packed({"format": _FORMAT} | whole | places)


class Place(NamedTuple):
    """Where a variable is in a job's workspace."""

    key: str
    shape: tuple[int, ...]


class Description:
    """`title` names the job in errors."""

    def __init__(self, title: str, packed: bytes) -> None:
        self._source = Source(title, len(packed))
        try:
            contents = json.loads(zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES))
            if contents["format"] != _FORMAT:
                raise ValueError(contents["format"])
            self.weights, self.states, self.optimizer = (
                _places(contents[part]) for part in Inventory._fields
            )
            self._entry, self._obstacle = contents["model"], str(contents["obstacle"])
            self._frozen = set(contents["frozen"])
            # A job that 0.1.0 stored kept only the weights of its best epoch.
            self.best_has_optimizer = bool(contents.get("best_has_optimizer"))
        except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UnsupportedError(
                f"{title} was not submitted by this release of recurd's Python client",
                "Fetch its model with the client that submitted it.",
            ) from None

    def new_model(self, custom_objects: CustomObjects | None, compiled: bool) -> Model:
        """With fresh weights."""
        if self._entry is None:
            raise FailedPreconditionError(
                f"{self._source.name} does not hold its model's structure. {self._obstacle}",
                "Build the model again, and give it to the job's load_into.",
            )
        model = make_model(self._entry, self._source, custom_objects)
        for path, weight in Inventory.of(model).weights.items():
            weight.trainable = path not in self._frozen
        if compiled:
            compile_model(model, self._entry["compile_config"], self._source, custom_objects)
        return model


def _places(entries: Mapping[str, Any]) -> dict[str, Place]:
    return {path: Place(str(key), tuple(map(int, shape))) for path, (key, shape) in entries.items()}
