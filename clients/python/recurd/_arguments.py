"""Checks of users' arguments. None is ever ignored."""

from __future__ import annotations

import importlib
import numbers
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from recurd.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    MissingNameError,
    UnsupportedError,
)

_Choice = TypeVar("_Choice")


def refuse_unsupported(owner: str, given: Mapping[str, object], **defaults: object) -> None:
    """Refuses every argument in `given`, except one that spells out its value in `defaults`."""
    for name, value in given.items():
        if name not in defaults:
            raise UnsupportedError(f"{owner} does not support the argument `{name}`", "Remove it.")
        default = defaults[name]
        is_plain = value is None or isinstance(value, (str, numbers.Real))
        if not (is_plain and value == default):
            raise UnsupportedError(
                f"{owner} supports only `{name}={default!r}`", "Remove the argument."
            )


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InvalidArgumentError(
            f"`{name}` is {value!r}", f"Give a whole number, {minimum} or more."
        )
    return int(value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InvalidArgumentError(f"`{name}` is {value!r}", "Give a number from 0 to below 1.")
    return float(value)


def number_in_range(name: str, value: object, maximum: float = sys.float_info.max) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= maximum:
        wanted = f"from 0 to {maximum}" if maximum < sys.float_info.max else "that is 0 or more"
        raise InvalidArgumentError(f"`{name}` is {value!r}", f"Give a number {wanted}.")
    return float(value)


def choose(what: str, name: object, choices: Mapping[str, _Choice]) -> _Choice:
    if not isinstance(name, str) or name not in choices:
        raise UnsupportedError(
            f"The {what} {name!r} is not supported", f"Use one of: {', '.join(choices)}."
        )
    return choices[name]


def local_path(given: object, name: str = "filepath") -> str:
    if not isinstance(given, (str, bytes, os.PathLike)):
        raise InvalidArgumentError(
            f"`{name}` is a {type(given).__name__}", "Give a string or a pathlib.Path."
        )
    path = os.fsdecode(given)
    if "\0" in path:
        raise InvalidArgumentError(f"`{name}` is {path!r}", "Give a path without NUL.")
    if re.match(r"[A-Za-z][\w+.-]+://", path):
        raise UnsupportedError(
            f"`{name}` is {path}, which is not a local path",
            "Use a local one, and copy from there.",
        )
    return os.path.expanduser(path)


def optional_package(name: str, user: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as failure:
        raise FailedPreconditionError(
            f"{user} needs {name}, which cannot be imported: {failure}", f"Run: pip install {name}"
        ) from None


def missing_name(module: str, remedy: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, for the names that only Keras has."""

    def refuse(name: str) -> NoReturn:
        raise MissingNameError(f"{module} has no `{name}`", remedy)

    return refuse
