"""What a job stores so that any client can make its model: compressed JSON, and never code."""

from __future__ import annotations

import importlib
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from recurd._files.configs import Config, CustomObjects
from recurd._jobs.front_ends import FrontEnd, Inventory, front_ends
from recurd._sizes import size_text
from recurd._tracer.variable import Variable
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError

TORCH_FORMAT = "recurd-torch-job-1"

# It shares a message with the plan.
_MAX_PACKED_BYTES = 384 << 10
_MAX_UNPACKED_BYTES = 64 << 20


class Structure(NamedTuple):
    """A model's configuration, or else why there is none. `code` is the user's own in it."""

    entry: Config | None
    code: CustomObjects | None = None
    obstacle: str = ""

    @staticmethod
    def checked(entry: Config, code: CustomObjects) -> Structure:
        size = len(_packed(entry))
        if size > _MAX_PACKED_BYTES:
            sizes = f"{size_text(size)} compressed, of at most {size_text(_MAX_PACKED_BYTES)}"
            return Structure(None, obstacle=f"Its configuration takes {sizes}")
        return Structure(entry, code)


def _packed(contents: Config) -> bytes:
    return zlib.compress(json.dumps(contents, separators=(",", ":")).encode())


def describe(format: str, structure: Structure, inventory: Inventory) -> bytes:
    """The variables must have been placed. The weights are in the order of the plan's."""
    places = {
        part: {path: [each.key, each.shape] for path, each in variables.items()}
        for part, variables in inventory._asdict().items()
    }
    frozen = [path for path, each in inventory.weights.items() if not each.trainable]
    whole: Config = {"model": structure.entry, "obstacle": structure.obstacle, "frozen": frozen}
    return _packed({"format": format} | whole | places)


class Place(NamedTuple):
    """Where a variable is in a job's workspace."""

    key: str
    shape: tuple[int, ...]


class Description:
    """`title` names the job in errors."""

    def __init__(self, title: str, packed: bytes) -> None:
        self.title, self.packed_bytes = title, len(packed)
        try:
            contents = json.loads(zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES))
            self._format = str(contents["format"])
            # A job that 0.1.0 stored has no seeds, and kept only the weights of its best epoch.
            self.best_is_whole = "seeds" in contents
            self.weights, self.states, self.optimizer, self.seeds = (
                _places(({"seeds": {}} | contents)[part]) for part in Inventory._fields
            )
            self.entry, self._obstacle = contents["model"], str(contents["obstacle"])
            self.frozen = set(contents["frozen"])
        except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _from_another_release(title) from None

    def front_end(self) -> FrontEnd:
        if self._format not in front_ends:
            # The program has not used that yet. Keras comes as `import recurd as keras` gives it.
            is_torch = self._format == TORCH_FORMAT
            importlib.import_module("recurd.torch" if is_torch else "recurd.compat")
        if self._format not in front_ends:
            raise _from_another_release(self.title)
        return front_ends[self._format]

    def new_model(self, custom_objects: CustomObjects | None, compiled: bool) -> Any:
        """With fresh weights."""
        if self.entry is None:
            raise FailedPreconditionError(
                f"{self.title} does not hold its model's structure. {self._obstacle}",
                "Build the model again, and give it to the job's load_into.",
            )
        return self.front_end().new_model(self, custom_objects, compiled)

    def check_fits(self, inventory: Inventory) -> None:
        """A model may lack an optimizer, and either side may lack states."""
        self._check("weights", inventory.weights, self.weights)
        if inventory.optimizer:
            # The job has no slots for a weight that its steps never train.
            slots = {path: x for path, x in inventory.optimizer.items() if path in self.optimizer}
            self._check("optimizer's variables", slots, self.optimizer)
        if inventory.states and self.states:
            self._check("states", inventory.states, self.states)

    def _check(
        self, what: str, variables: Mapping[str, Variable], places: Mapping[str, Place]
    ) -> None:
        for path in (*places, *variables):
            ours, theirs = (
                each[path].shape if path in each else "none" for each in (variables, places)
            )
            if ours != theirs:
                raise InvalidArgumentError(
                    f"{self.title} does not fit the model's {what}: at {path!r} it has {theirs}, "
                    f"and the model has {ours}",
                    "Build the model as it was submitted, and compile it alike or not at all.",
                )


def _places(entries: Mapping[str, Any]) -> dict[str, Place]:
    return {path: Place(str(key), tuple(map(int, shape))) for path, (key, shape) in entries.items()}


def _from_another_release(title: str) -> UnsupportedError:
    return UnsupportedError(
        f"{title} was not submitted by this release of recurd's Python client",
        "Fetch its model with the client that submitted it.",
    )
