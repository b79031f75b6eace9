"""How warnings and errors reach the user: at their own line, and without our frames."""

from __future__ import annotations

import functools
import inspect
import os
import reprlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from traceback import walk_tb
from types import FrameType
from typing import Any, TypeVar, cast

from recurd._text import plain
from recurd.errors import Error, WrongArgumentError, is_ours, shows_every_frame, users_frames

_Function = TypeVar("_Function", bound=Callable[..., Any])

_STANDARD_LIBRARY = os.path.dirname(functools.__file__) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Points at the line that called recurd."""
    level, frame = 1, inspect.currentframe()
    while frame and is_ours(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(plain(message), category, stacklevel=level)


def briefly(function: _Function) -> _Function:
    """For the calls that users make: an error's traceback keeps only their frames."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as failure:
            # With no frame beyond this one, the arguments did not match the signature.
            if type(failure) is TypeError and len(list(walk_tb(failure.__traceback__))) == 1:
                raise _blame(function, args, kwargs, failure) from None
            failure.__traceback__ = users_frames(failure.__traceback__)
            raise

    return cast(_Function, call)


def checked(function: _Function) -> _Function:
    """`briefly`, for a function that depends only on its arguments: they are to blame if it fails.

    A failure in the user's own code, which it may call, is left as it is.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Error as error:
            error.__traceback__ = users_frames(error.__traceback__)
            raise
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as failure:
            if not all(_is_library(frame) for frame, _ in walk_tb(failure.__traceback__)):
                raise
            cause = failure if shows_every_frame() else None
            raise _blame(function, args, kwargs, failure) from cause

    return cast(_Function, call)


def _is_library(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_standard = path.startswith(("<frozen", _STANDARD_LIBRARY)) and "-packages" not in path
    return is_ours(frame) or is_standard or frame.f_globals.get("__name__", "")[:6] == "numpy."


def _blame(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], failure: Exception
) -> WrongArgumentError:
    name = function.__name__
    if args and next(iter(inspect.signature(function).parameters), "") == "self":
        owner, args = type(args[0]).__name__, args[1:]
        name = owner if name == "__init__" else f"{owner}.{name}"
    given = [*map(_shown, args), *(f"{key}={_shown(each)}" for key, each in kwargs.items())]
    return WrongArgumentError(
        f"{name}({', '.join(given)}) cannot be done: {failure}",
        "Check the name and type of each argument.",
    )


def _shown(value: object) -> str:
    """Asking a tensor for its repr could run a step."""
    leaves = value if isinstance(value, (list, tuple)) else [value]
    is_simple = all(each is None or isinstance(each, (str, int, float)) for each in leaves)
    return reprlib.repr(value) if is_simple else f"<{type(value).__name__}>"
