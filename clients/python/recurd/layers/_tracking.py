"""Finds the layers and variables among a layer's attributes, in Keras's order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from recurd._tracer.variable import Variable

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
        if not _may_hold_members(value):
            return []
        self.members()
        self._held[name] = value
        found = _contents([value], [])
        for each in found:
            self._ranks.setdefault(id(each), len(self._ranks))
        return found

    def members(self) -> list[Any]:
        found = {id(each): each for each in _contents(self._held.values(), [])}
        if not found.keys() <= self._ranks.keys():
            appended = [each for key, each in found.items() if key not in self._ranks]
            for each in sorted(appended, key=lambda each: getattr(each, "_serial", 0)):
                self._ranks[id(each)] = len(self._ranks)
        return [found[key] for key in sorted(found, key=self._ranks.__getitem__)]


def _may_hold_members(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_may_hold_members, value))
    return isinstance(value, (Trackable, Variable, list, dict))


def _contents(values: Iterable[Any], found: list[Any]) -> list[Any]:
    """Adds to `found`, and returns it."""
    for value in values:
        if isinstance(value, (Trackable, Variable)):
            found.append(value)
        elif isinstance(value, (list, tuple, dict)) and value:
            members = value.values() if isinstance(value, dict) else value
            # A long run of plain values is a vocabulary or the like.
            if len(members) < 100 or not isinstance(next(iter(members)), (str, int, float)):
                _contents(members, found)
    return found
