"""Finds the layers and variables among a layer's attributes, in Keras's order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from recurd._variable import Variable

_serials = itertools.count()


class Trackable:
    """What an attribute can hold, besides a variable, to become part of a layer."""

    _serial: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        vars(made)["_serial"] = next(_serials)
        return made


class Tracker:
    """Lists and dicts are searched afresh each time, as they may have grown."""

    def __init__(self) -> None:
        self._held: dict[object, Any] = {}
        self._ranks: dict[int, int] = {}

    def __getstate__(self) -> tuple[dict[object, Any], list[Any]]:
        return self._held, self.members()

    def __setstate__(self, state: tuple[dict[object, Any], list[Any]]) -> None:
        self._held, members = state
        self._ranks = {id(each): rank for rank, each in enumerate(members)}

    def copy(self) -> Tracker:
        twin = Tracker()
        twin._held, twin._ranks = dict(self._held), dict(self._ranks)
        return twin

    def note(self, name: object, value: Any) -> list[Any]:
        """Returns what it found in `value`."""
        self._held.pop(name, None)
        if not isinstance(value, (Trackable, Variable, list, tuple, dict)):
            return []
        self.members()
        self._held[name] = value
        found = list(_contents(value))
        for each in found:
            self._ranks.setdefault(id(each), len(self._ranks))
        return found

    def members(self) -> list[Any]:
        found = {id(each): each for value in self._held.values() for each in _contents(value)}
        appended = [each for key, each in found.items() if key not in self._ranks]
        for each in sorted(appended, key=lambda each: getattr(each, "_serial", 0)):
            self._ranks[id(each)] = len(self._ranks)
        return sorted(found.values(), key=lambda each: self._ranks[id(each)])


def _contents(value: Any) -> Iterator[Any]:
    if isinstance(value, (Trackable, Variable)):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        members = value.values() if isinstance(value, dict) else value
        # A long run of plain values is a vocabulary or the like.
        if len(members) < 100 or not isinstance(next(iter(members)), (str, int, float)):
            for each in members:
                yield from _contents(each)
