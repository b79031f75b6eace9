"""Sizes in bytes, as users are shown them."""

from __future__ import annotations


def size_text(size_bytes: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while size_bytes >= 1024 and len(units) > 1:
        size_bytes, units = size_bytes / 1024, units[1:]
    return f"{size_bytes:.2f} {units[0]}"
