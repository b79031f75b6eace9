"""Text in the client: reading it from users' data, and TensorFlow's functions on it."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from recurd._data.elements import host_array, map_items
from recurd._types import Array
from recurd.errors import InvalidArgumentError, UnsupportedError

# As in TensorFlow, only ASCII has case.
LOWER: dict[int, int | None] = {ord(each): ord(each.lower()) for each in string.ascii_uppercase}

_NAMED_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "punct": re.escape(string.punctuation),
    "space": r"\s",
    "upper": "A-Z",
}
# An escape, a class in brackets, or the end of the text.
_PATTERN_PARTS = re.compile(r"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\$", re.DOTALL)


def as_strings(owner: str, data: Any, encoding: str = "utf-8") -> Array:
    """Python's strings, in an array of the data's shape. Bytes that do not decode are kept."""
    is_plain = isinstance(data, (list, tuple, str, bytes))
    array = np.asarray(data if is_plain else np.asarray(data), object)
    for position, text in enumerate(array.flat):
        if not isinstance(text, (str, bytes)):
            raise InvalidArgumentError(
                f"{owner} takes strings, but item {position} is {text!r:.40}",
                "Drop or fill missing values, and give it the texts without their labels.",
            )

    def decoded(text: str | bytes) -> str:
        return text.decode(encoding, "surrogateescape") if isinstance(text, bytes) else str(text)

    return map_items(decoded, array)


def _each(owner: str, function: Callable[[str], str], data: Any) -> Any:
    if isinstance(data, str):
        return function(data)
    return host_array(map_items(function, as_strings(owner, data)))


def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    if encoding not in ("", "utf-8"):
        raise UnsupportedError(f"`encoding` is {encoding!r}", 'Give "" for ASCII, or "utf-8".')
    change = str.lower if encoding else lambda text: text.translate(LOWER)
    return _each("strings.lower", change, input)


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str]:
    """TensorFlow's patterns are RE2's, which has named classes and a stricter `$`."""
    by_line = re.search(r"\(\?[a-zA-Z]*m", pattern)

    def translated(part: re.Match[str]) -> str:
        if part[0] == "$":
            return "$" if by_line else r"\Z"
        inner = re.sub(r"\[:(\^?\w+):\]", lambda name: _NAMED_CLASSES[name[1]], part[0][1:])
        return part[0][0] + inner

    try:
        return re.compile(_PATTERN_PARTS.sub(translated, pattern), re.ASCII)
    except (re.error, KeyError) as failure:
        raise UnsupportedError(
            f"The pattern {pattern!r} is not supported: {failure}",
            "Write it as Python's re module takes it.",
        ) from None


def regex_replace(
    input: Any, pattern: str, rewrite: str, replace_global: bool = True, name: str | None = None
) -> Any:
    r"""In `rewrite`, \0 is the whole match and \1 to \9 are its groups."""
    compiled = _compiled(pattern)
    for escaped in re.findall(r"\\(.?)", rewrite):
        if escaped != "\\" and not (escaped.isdecimal() and int(escaped) <= compiled.groups):
            raise InvalidArgumentError(
                f"`rewrite` has \\{escaped}, and the pattern has {compiled.groups} groups",
                "Follow a backslash with a group's number, or with another backslash.",
            )
    template = re.sub(r"\\(.)", lambda m: m[0] if m[1] == "\\" else rf"\g<{m[1]}>", rewrite)

    def replaced(text: str) -> str:
        last_end = -1

        def expand(match: re.Match[str]) -> str:
            nonlocal last_end
            # RE2 ignores an empty match that touches the one before.
            touches, last_end = match.end() == last_end, match.end()
            return "" if touches else match.expand(template)

        return compiled.sub(expand, text, count=0 if replace_global else 1)

    return _each("strings.regex_replace", replaced, input)


def _single(owner: str, data: Any) -> str:
    texts = as_strings(owner, data)
    if texts.ndim:
        raise UnsupportedError(
            f"{owner} of several strings gives a ragged tensor, which is not supported",
            "Split one string at a time.",
        )
    return str(texts.item())


def split(input: Any, sep: str | None = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The parts of one string, as a `split` function of TextVectorization is given."""
    # As bytes, for which only ASCII has white space.
    text = _single("strings.split", input).encode("utf-8", "surrogateescape")
    parts = text.split(sep.encode() if sep else None, maxsplit)
    return host_array(as_strings("strings.split", parts))


def unicode_split(input: Any, input_encoding: str, name: str | None = None) -> Any:
    """The characters of one string. Bytes that are not UTF-8 become U+FFFD."""
    if input_encoding.upper() != "UTF-8":
        raise UnsupportedError(f"`input_encoding` is {input_encoding!r}", 'Give "UTF-8".')
    text = _single("strings.unicode_split", input).encode("utf-8", "surrogateescape")
    return host_array(np.array(list(text.decode("utf-8", "replace")), object))


def reduce_join(
    inputs: Any,
    axis: int | None = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Any:
    """Joins the strings along one axis, or all of them."""
    texts = as_strings("strings.reduce_join", inputs)
    rows = texts.ravel() if axis is None else np.moveaxis(texts, axis, -1)
    joined = np.empty(rows.shape[:-1], object)
    for place in np.ndindex(joined.shape):
        joined[place] = separator.join(rows[place])
    if keepdims:
        joined = np.expand_dims(joined, tuple(range(texts.ndim)) if axis is None else axis)
    return host_array(joined)
