"""Scores and times, as users are shown them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from recurd._text import plain


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def score_text(value: Any) -> str:
    """Callbacks may log anything."""
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size
    if not is_array and not isinstance(value, numbers.Real):
        return plain(value)
    number = float(np.mean(value))
    return f"{number:.4f}" if number == 0 or 1e-3 <= abs(number) < 1e6 else f"{number:.4e}"
