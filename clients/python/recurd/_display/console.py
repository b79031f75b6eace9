"""Standard output, whose last line may be one that is about to be drawn again."""

from __future__ import annotations

import os
import sys
import unicodedata

from recurd._text import plain

_transient_width = 0


def in_kernel() -> bool:
    """Whether what is printed goes to a Jupyter kernel's front end, and has not been redirected."""
    return hasattr(sys.stdout, "pub_thread") and "IPython" in sys.modules


def shows_html() -> bool:
    # Spyder's console runs a kernel, but shows only its text.
    return in_kernel() and "spyder_kernels" not in sys.modules


def can_redraw() -> bool:
    return in_kernel() or bool(getattr(sys.stdout, "isatty", bool)())


def write_transient(line: str) -> None:
    """Takes the place of the last such line. It is cut, since one that wraps cannot be erased."""
    global _transient_width
    widths = [2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in line]
    width, room = sum(widths), _columns() - 1
    while widths and width > room:
        width -= widths.pop()
    padding = " " * (min(_transient_width, room) - width)
    _print(f"\r{line[: len(widths)]}{padding}", end="")
    _transient_width = width


def erase() -> None:
    global _transient_width
    if _transient_width:
        _print("\r" + " " * min(_transient_width, _columns() - 1), end="\r")
    _transient_width = 0


def write(line: str) -> None:
    erase()
    _print(plain(line), end="\n")


def say(message: str) -> None:
    """A line from recurd itself, as opposed to the progress of a fit."""
    erase()
    # A notebook shows standard error as it does a failure.
    print(f"recurd: {plain(message)}", file=sys.stdout if in_kernel() else sys.stderr, flush=True)


def _print(text: str, end: str) -> None:
    # A name that the log's encoding lacks is no reason to stop training.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def _columns() -> int:
    try:
        # A kernel's descriptor may be the terminal that its server was started in.
        columns = 0 if in_kernel() else os.get_terminal_size(sys.stdout.fileno()).columns
    except (AttributeError, OSError, ValueError):
        columns = 0
    return columns or sys.maxsize
