"""The table that `summary` prints."""

from __future__ import annotations

from collections.abc import Sequence

from recurd._types import ELEMENT_BYTES
from recurd.models._interface import SummaryRow


def _size(parameters: int) -> str:
    size, units = float(parameters * ELEMENT_BYTES), ["B", "KiB", "MiB", "GiB"]
    while size >= 1024 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{parameters:,} ({size:.2f} {units[0]})"


def summary_lines(name: str, layers: Sequence[SummaryRow], trainable: int) -> list[str]:
    rows = [("Layer (type)", "Output Shape", "Param #")]
    rows += [(each.title, str(each.output_shape), f"{each.parameters:,}") for each in layers]
    widths = [max(map(len, column)) for column in zip(*rows)]
    header, *body = (f"{a:{widths[0]}}   {b:{widths[1]}}   {c:>{widths[2]}}" for a, b, c in rows)
    rule = "-" * len(header)
    total = sum(layer.parameters for layer in layers)
    return [
        f'Model: "{name}"',
        header,
        rule,
        *body,
        rule,
        f"Total params: {_size(total)}",
        f"Trainable params: {_size(trainable)}",
        f"Non-trainable params: {_size(total - trainable)}",
    ]
