"""Small charts for a notebook, which need no package and take the colour of its text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recurd._display.curves import Chart, Curve, thinned
from recurd._display.markup import RULE, Markup, badge, row, tag
from recurd._types import Array

_WIDTH, _HEIGHT = 368, 172
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 354, 8, 138
_MAX_POINTS = 300
# Beyond float32, so only a callback can log it. The span of two such values could overflow.
_LARGEST = 1e100


class _Axis(NamedTuple):
    """From `low` to `high`, which like the ticks are exponents if it `is_logarithmic`."""

    low: float
    high: float
    ticks: Sequence[float]
    is_logarithmic: bool = False

    def place(self, values: Array | float, start: float, end: float) -> Any:
        return np.interp(values, (self.low, self.high), (start, end))


def charts(several: Iterable[Chart], epochs: range) -> Markup:
    style = "display:flex;flex-wrap:wrap;align-items:flex-end;column-gap:20px"
    return tag("div", *(_chart(each, epochs) for each in several), style=style)


def _chart(chart: Chart, epochs: range) -> Markup:
    first = min(float(each.x[0]) for each in chart.curves)
    last = max(epochs.stop, first + 1)
    step = max(_round_step((last - first) / 6), 1)
    ticks = np.arange(math.ceil(first / step), last // step + 1) * step
    across = _Axis(first, last, ticks.tolist())
    up = _value_axis(chart)
    picture = tag(
        "svg",
        *_scales(across, up),
        *(_line(thinned(each, _MAX_POINTS), across, up) for each in chart.curves),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{chart.title} by epoch",
        style=f"width:{_WIDTH}px;max-width:100%;font-size:11px",
    )
    legend = [badge(each.label, each.colour) for each in chart.curves if not each.is_faint]
    heading = row(chart.title, *(legend if len(legend) > 1 else ()))
    indented = tag("div", heading, style=f"margin:8px 0 0 {_LEFT}px;overflow-wrap:anywhere")
    return tag("div", indented, picture, style=f"width:{_WIDTH}px;max-width:100%")


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(each * power for each in (1, 2, 5, 10, 20) if each * power >= least)


def _value_axis(chart: Chart) -> _Axis:
    values = chart.finite_values().clip(-_LARGEST, _LARGEST)
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    if is_logarithmic := chart.is_logarithmic() and low < _LARGEST:
        low, high = math.log10(low), math.log10(high)
    elif high - low <= max(abs(high) * 1e-4, 1 / _LARGEST):
        margin = abs(high) / 10 if abs(high) > 1 / _LARGEST else 1
        low, high = low - margin, high + margin
    step = max(_round_step((high - low) / 4), is_logarithmic)
    ticks = np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step
    return _Axis(ticks[0], ticks[-1], ticks.tolist(), is_logarithmic)


def _scales(across: _Axis, up: _Axis) -> list[Markup]:
    def label(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
        place = {"x": f"{x:.0f}", "y": f"{y:.0f}"}
        return tag("text", text, **place, text_anchor=anchor, fill="currentColor", opacity=0.72)

    parts = [label("epoch", (_LEFT + _RIGHT) / 2, _HEIGHT - 4)]
    for tick in across.ticks:
        parts.append(label(f"{tick:.0f}", float(across.place(tick, _LEFT, _RIGHT)), _BOTTOM + 16))
    for tick in up.ticks:
        y = round(float(up.place(tick, _BOTTOM, _TOP))) + 0.5
        text = f"{10.0**tick if up.is_logarithmic else tick:.6g}"
        parts.append(tag("path", d=f"M{_LEFT} {y}H{_RIGHT}", stroke=RULE))
        parts.append(label(text, _LEFT - 6, y + 3, "end"))
    return parts


def _line(curve: Curve, across: _Axis, up: _Axis) -> Markup:
    """It has a gap wherever a value is not finite. A point by itself shows as a dot."""
    values = np.where(np.isfinite(curve.y), curve.y.clip(-_LARGEST, _LARGEST), np.nan)
    xs = across.place(curve.x, _LEFT, _RIGHT)
    ys = up.place(np.log10(values) if up.is_logarithmic else values, _BOTTOM, _TOP)
    moves, is_drawing = [], False
    for x, y in zip(xs, ys):
        if not math.isnan(y):
            moves.append(f"L{x:.1f} {y:.1f}" if is_drawing else f"M{x:.1f} {y:.1f}h0")
        is_drawing = not math.isnan(y)
    return tag(
        "path",
        d="".join(moves),
        fill="none",
        stroke=curve.colour,
        stroke_width=1.5 if curve.is_faint else 5 if len(xs) == 1 else 2,
        stroke_linecap="round",
        stroke_linejoin="round",
        opacity=0.5 if curve.is_faint else 1,
    )
