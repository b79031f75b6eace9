"""How warnings and errors reach the user: at their own line, and without our frames."""

from __future__ import annotations

import functools
import inspect
import warnings
from typing import Any, Callable, TypeVar, cast

from recurd._text import plain
from recurd.errors import Error, is_ours, users_frames

_Function = TypeVar("_Function", bound=Callable[..., Any])


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Points at the line that called recurd."""
    level, frame = 1, inspect.currentframe()
    while frame and is_ours(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(plain(message), category, stacklevel=level)


def briefly(function: _Function) -> _Function:
    """For the calls that users make: the traceback of a `recurd.Error` keeps only their frames."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Error as error:
            error.__traceback__ = users_frames(error.__traceback__)
            raise

    return cast(_Function, call)
