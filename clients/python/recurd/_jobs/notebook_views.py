"""How a notebook shows a job, and a list of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from recurd._display import markup, svg
from recurd._display.curves import Series
from recurd._display.formatting import duration, score_text
from recurd._display.panel import leading_charts, scores_row
from recurd._jobs.events import Epoch
from recurd._jobs.status import JobStatus

_MAX_ROWS = 50
_COLOURS = {
    "queued": markup.ORANGE,
    "running": markup.BLUE,
    "finished": markup.GREEN,
    "failed": markup.RED,
}


def job_view(status: JobStatus, epochs: Sequence[Epoch], caveat: str = "") -> str:
    series, logs = Series(), {}
    for epoch in epochs:
        series.add(epoch.number, epoch.logs)
        logs.update(epoch.logs)
    is_failed = status.state == "failed"
    return markup.output(
        markup.row(
            markup.strong(status.name),
            _state(status),
            f"{status.epoch} of {status.epochs} epochs",
            markup.faint(_device_time(status)) if status.device_seconds else "",
            markup.faint(f"submitted by {status.owner}, {_submitted(status)}"),
            markup.faint(f"expires {status.expires_at:%Y-%m-%d %H:%M}")
            if status.expires_at
            else "",
        ),
        _meter(status, "100%"),
        markup.notice(status.reason, markup.RED if is_failed else markup.GREY),
        markup.notice(status.warning),
        markup.notice(caveat),
        scores_row(logs),
        svg.charts(leading_charts(series), range(epochs[-1].number + 1 if epochs else 0)),
    )


def jobs_view(statuses: Sequence[JobStatus]) -> str:
    if not statuses:
        return markup.output(markup.faint("There are no jobs."))
    headings = ("Job", "Owner", "State", "", "Epochs", "Loss", "Time", "Submitted")
    rows = [
        (
            each.name,
            each.owner,
            _state(each),
            _meter(each, "80px"),
            f"{each.epoch}/{each.epochs}",
            "" if math.isnan(each.loss) else score_text(each.loss),
            duration(each.device_seconds) if each.device_seconds else "",
            _submitted(each),
        )
        for each in statuses[-_MAX_ROWS:]
    ]
    rest = f"These are the latest {len(rows)} of {len(statuses)} jobs."
    return markup.output(
        markup.table(headings, rows, numeric=(4, 5, 6)),
        markup.faint(rest) if len(statuses) > len(rows) else "",
    )


def _state(status: JobStatus) -> markup.Markup:
    place = f" in place {status.queue_place}" if status.state == "queued" else ""
    return markup.badge(status.state + place, _COLOURS.get(status.state, markup.GREY))


def _meter(status: JobStatus, width: str) -> markup.Markup:
    done = status.epoch + status.epoch_step / max(status.epoch_steps, 1)
    colour = _COLOURS.get(status.state, markup.GREY)
    return markup.meter(done / max(status.epochs, 1), colour, width)


def _device_time(status: JobStatus) -> str:
    return f"{duration(status.device_seconds)} on {status.device}"


def _submitted(status: JobStatus) -> str:
    return f"{status.submitted_at:%Y-%m-%d %H:%M}"
