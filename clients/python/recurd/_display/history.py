"""The scores of every epoch, and what can be made of them."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from recurd._arguments import optional_package
from recurd._display.curves import Chart, Series, numbers_in
from recurd._reporting import briefly
from recurd._text import plain, spreadsheet_text
from recurd.errors import FailedPreconditionError, InvalidArgumentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CHARTS = 12


class HistoryViews:
    """What recurd adds to a class that keeps scores as Keras's History does."""

    epoch: list[int]
    # "loss", "val_loss" and each metric, with its value in every epoch.
    history: dict[str, list[Any]]

    def note_places(self, names: Iterable[str]) -> None:
        """Before an epoch with these scores is added. Validation may skip epochs."""
        for name in names:
            vars(self).setdefault("_places", {}).setdefault(name, []).append(len(self.epoch))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """For IPython, where it is the value of every cell that ends in fit."""
        epochs = f"{len(self.epoch)} epoch{'s' * (len(self.epoch) != 1)}"
        printer.text(plain(f"<History of {epochs}: {', '.join(map(str, self.history))}>"))

    @briefly
    def plot(self, *scores: str) -> Figure:
        """A matplotlib figure with a chart for each score named, beside its validation.

        By default it has all those that are one number, up to twelve.
        """
        optional_package("matplotlib", "plot")
        charts = self._charts(scores)
        figure: Figure = importlib.import_module("recurd._display.plots").draw(charts)
        return figure

    @briefly
    def to_dataframe(self) -> Any:
        """A pandas table with a row for each epoch, counted from 0, and a column for each number.

        Text that a spreadsheet would take for a formula gets an apostrophe.
        """
        pandas = optional_package("pandas", "to_dataframe")
        columns: dict[str, dict[int, Any]] = {}
        for epoch, score, value in self._entries():
            cells: dict[str, Any] = numbers_in(score, value) or {score: _cell_text(value)}
            for name, cell in cells.items():
                columns.setdefault(_cell_text(name), {})[epoch] = cell
        return pandas.DataFrame(columns).sort_index().rename_axis("epoch")

    def _series(self) -> Series:
        series = Series()
        for epoch, score, value in self._entries():
            series.add(epoch, {score: value})
        return series

    def _charts(self, scores: tuple[str, ...]) -> list[Chart]:
        series = self._series()
        titles = series.titles()
        if not titles:
            raise FailedPreconditionError("The history has no epochs yet", "Wait for one to end.")
        chosen = [] if scores else [each for each in titles if "[" not in each][:_MAX_CHARTS]
        for score in scores:
            stem = score.removeprefix("val_") if isinstance(score, str) else None
            found = [each for each in titles if each == stem or each.startswith(f"{stem}[")]
            if not found:
                raise InvalidArgumentError(
                    f"The history has no score {score!r}", f"Name some of: {', '.join(titles)}."
                )
            chosen += found
        return series.charts(dict.fromkeys(chosen or titles[:_MAX_CHARTS]))

    def _entries(self) -> Iterator[tuple[int, str, Any]]:
        """Each value with its epoch and name.

        One that was kept over several fits, or added to by hand, simply counts its values.
        """
        counts = {name: len(values) for name, values in self.history.items()}
        longest = max(counts.values(), default=0)
        is_one_run = longest <= len(self.epoch) == len(set(self.epoch))
        epochs = self.epoch if is_one_run else range(longest)
        for name, values in self.history.items():
            places = vars(self).get("_places", {}).get(name, [])
            is_known = is_one_run and len(places) == len(values) == len(set(places))
            is_known = is_known and max(places, default=0) < len(epochs)
            for place, value in zip(places if is_known else range(longest), values):
                yield epochs[place], str(name), value


def _cell_text(value: object) -> str:
    return spreadsheet_text(plain(value))
