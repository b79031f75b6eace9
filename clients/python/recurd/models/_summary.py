"""The table that `summary` prints."""

from __future__ import annotations

from collections.abc import Sequence

from recurd._sizes import size_text
from recurd._types import ELEMENT_BYTES
from recurd.models._interface import SummaryRow


def _size(parameters: int) -> str:
    return f"{parameters:,} ({size_text(parameters * ELEMENT_BYTES)})"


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
