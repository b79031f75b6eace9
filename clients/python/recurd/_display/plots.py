"""Charts as a matplotlib figure. Importing this imports matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recurd._display.curves import Chart

_COLUMNS = 3
_INCHES = (4.2, 3.0)
_MAX_MARKED_POINTS = 25


class _ShownOnce(Figure):
    def _repr_mimebundle_(self, **options: object) -> dict[str, object]:
        """A notebook shows a cell's value, and then also every figure that is still open."""
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return {}


def draw(charts: Sequence[Chart], names_every_curve: bool = False) -> Figure:
    columns = 2 if len(charts) == 4 else min(len(charts), _COLUMNS)
    rows = math.ceil(len(charts) / columns)
    size = (columns * _INCHES[0], rows * _INCHES[1])
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
    for number, chart in enumerate(charts, 1):
        _draw_chart(figure.add_subplot(rows, columns, number), chart, names_every_curve)
    return figure


def _draw_chart(axes: Axes, chart: Chart, names_every_curve: bool) -> None:
    for curve in chart.curves:
        style: dict[str, Any] = {"label": curve.label}
        if curve.is_faint:
            style = {"linewidth": 0.6, "alpha": 0.35}
        elif len(curve.x) <= _MAX_MARKED_POINTS:
            style["marker"] = "."
        axes.plot(curve.x, curve.y, color=curve.colour, **style)
    axes.set_title(chart.title, loc="left", parse_math=False, usetex=False)
    axes.set(xlabel="epoch", yscale="log" if chart.is_logarithmic() else "linear")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    named = [(line, x.label) for line, x in zip(axes.lines, chart.curves) if not x.is_faint]
    if len(named) > 1 or names_every_curve:
        # Given afterwards, a label is only text, even if it starts with `_` or holds `$`.
        legend = axes.legend([line for line, _ in named], ["x"] * len(named), frameon=False)
        for text, (_, label) in zip(legend.get_texts(), named):
            text.set(text=label, parse_math=False, usetex=False)
