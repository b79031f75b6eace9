"""HTML in which every string is only text, and the few shapes that all of our output is made of.

Styles are inline, since some viewers drop style sheets. Text takes the page's colour, and the few
colours here can be read on white and on black, so that no theme has to be detected.
"""

from __future__ import annotations

import html
from collections.abc import Container, Iterable, Sequence

from recurd._text import plain

BLUE, ORANGE, GREEN, RED, GREY = "#2f81e6", "#d9730d", "#2a9d55", "#e5484d", "#858585"
RULE = "rgba(128,128,128,.3)"

_FAINT = "opacity:.72"
_CELL = "padding:3px 16px 3px 0;border:0;max-width:16em;white-space:normal;overflow-wrap:break-word"


class Markup(str):
    """What `tag` made, and so needs no escaping."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An underscore in an attribute's name stands for a hyphen, or at its end for nothing."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(plain(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(
        each if isinstance(each, Markup) else html.escape(plain(each)) for each in children
    )
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def output(*children: object) -> str:
    """The whole of one output. The classes keep MathJax from typesetting a name like $x$."""
    style = "max-width:760px;padding:2px 0;line-height:1.5;font-variant-numeric:tabular-nums"
    return str(tag("div", *children, class_="tex2jax_ignore mathjax_ignore", style=style))


def row(*children: object) -> Markup:
    style = "display:flex;flex-wrap:wrap;align-items:baseline;column-gap:14px;margin:4px 0"
    return tag("div", *(tag("span", each) for each in children if each != ""), style=style)


def strong(text: str) -> Markup:
    return tag("b", text, style="overflow-wrap:anywhere")


def faint(text: str) -> Markup:
    return tag("span", text, style=_FAINT)


def fact(name: str, value: object) -> Markup:
    return tag("span", faint(name), " ", value)


def badge(text: str, colour: str) -> Markup:
    return tag(
        "span", tag("span", "\u25cf ", style=f"color:{colour}"), text, style="white-space:pre"
    )


def notice(text: str, colour: str = ORANGE) -> Markup:
    style = f"border-left:3px solid {colour};padding-left:8px;margin:6px 0"
    return tag("div", text, style=style) if text else Markup()


def meter(fraction: float, colour: str = BLUE, width: str = "100%") -> Markup:
    percent = round(100 * min(max(fraction, 0), 1), 1)
    filled = tag("div", style=f"width:{percent}%;height:6px;border-radius:3px;background:{colour}")
    return tag(
        "div",
        filled,
        role="progressbar",
        aria_valuenow=percent,
        style=f"width:{width};margin:6px 0;border-radius:3px;background:{RULE}",
    )


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Container[int] = ()
) -> Markup:
    """The columns numbered in `numeric` are aligned to the right."""

    def line(kind: str, cells: Sequence[object], style: str) -> Markup:
        sides = ["right" if index in numeric else "left" for index in range(len(cells))]
        return tag(
            "tr",
            *(
                tag(kind, cell, style=f"text-align:{side};{_CELL};{style}")
                for cell, side in zip(cells, sides)
            ),
            style=f"background:none;border-bottom:1px solid {RULE}",
        )

    return tag(
        "table",
        tag("thead", line("th", headings, f"font-weight:normal;{_FAINT}"), style="border:0"),
        tag("tbody", *(line("td", cells, "") for cells in rows)),
        style="border-collapse:collapse;table-layout:auto;margin:4px 0 8px;font-size:inherit",
    )
