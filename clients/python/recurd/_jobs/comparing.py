"""Several jobs side by side: as a table, and as curves."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from recurd._arguments import optional_package
from recurd._display.curves import Chart, Curve, Series
from recurd._jobs.labels import params_in
from recurd._jobs.status import JobStatus
from recurd._text import plain, spreadsheet_text
from recurd.errors import FailedPreconditionError, InvalidArgumentError
from recurd.v1 import job_pb2

# As many as matplotlib has colours that can be told apart.
MAX_PLOTTED_JOBS = 10
_FACTS = ("name", "owner", "state", "epoch", "epochs", "device_seconds", "submitted_at")


def _cell(value: Any) -> Any:
    return spreadsheet_text(plain(value)) if isinstance(value, str) else value


def _scores(job: job_pb2.Job) -> dict[str, float]:
    """Where it is not known which way is better, it has both."""
    found: dict[str, float] = {}
    for score in job.scores.scores:
        ends = {
            job_pb2.SCORE_DIRECTION_LOWER: {"best": score.least},
            job_pb2.SCORE_DIRECTION_HIGHER: {"best": score.most},
        }.get(score.better, {"min": score.least, "max": score.most})
        found |= {f"{kind}_{score.name}": x for kind, x in (ends | {"last": score.last}).items()}
    return found


def table_of(jobs: Sequence[job_pb2.Job]) -> Any:
    pandas = optional_package("pandas", "to_dataframe")
    statuses, scores = list(map(JobStatus.of, jobs)), list(map(_scores, jobs))
    facts = [{name: getattr(each, name) for name in _FACTS} for each in statuses]
    taken = {*_FACTS, "tags", *itertools.chain(*scores)}
    params = [
        {
            f"params.{name}" if name in taken else name: x
            for name, x in params_in(job.labels).items()
        }
        for job in jobs
    ]
    tags = [{"tags": ", ".join(job.labels.tags)} for job in jobs]
    names = dict.fromkeys(itertools.chain(_FACTS, ["tags"], *params, *scores))
    rows = [a | b | c | d for a, b, c, d in zip(facts, tags, params, scores)]
    return pandas.DataFrame({_cell(n): [_cell(row.get(n)) for row in rows] for n in names})


def _default_score(histories: Iterable[Series]) -> str:
    return "val_loss" if any("val_loss" in each.values for each in histories) else "loss"


def plot_of(histories: Mapping[str, Series], scores: Sequence[str]) -> Any:
    """A chart for each score, with a curve for each history that has it."""
    known = dict.fromkeys(name for each in histories.values() for name in each.values)
    if not known:
        raise FailedPreconditionError("None of the jobs has an epoch yet", "Wait for one to end.")
    charts = []
    for score in scores or [_default_score(histories.values())]:
        if not isinstance(score, str) or score not in known:
            raise InvalidArgumentError(
                f"None of the jobs has a score {score!r}",
                f"Name some of: {plain(', '.join(known))}.",
            )
        curves = [
            Curve(plain(label), np.array(x.epochs[score]) + 1.0, np.array(x.values[score]), f"C{i}")
            for i, (label, x) in enumerate(histories.items())
            if score in x.values
        ]
        charts.append(Chart(plain(score), curves))
    return importlib.import_module("recurd._display.plots").draw(charts, names_every_curve=True)
