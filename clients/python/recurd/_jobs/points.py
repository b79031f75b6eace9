"""A job's history by step, as plain values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from recurd._jobs.passes import regrouped
from recurd.v1 import metrics_pb2

Point = dict[str, Any]

_FIELDS = ("step", "steps", "epoch", "loss", "learning_rate", "gradient_norm", "samples", "time")
_TIMES = ("computing_seconds", "waiting_for_data_seconds", "waiting_for_device_seconds")


def as_points(responses: Iterable[metrics_pb2.WatchMetricsResponse]) -> Iterator[Point]:
    """The scores of the epoch so far are "epoch_loss", "epoch_accuracy" and so on."""
    names: list[str] = []
    for response in responses:
        names = list(response.score_names) or names
        for each in response.points:
            scores = regrouped(names, each.scores or [float("nan")] * len(names))
            yield (
                {name: getattr(each, name) for name in _FIELDS}
                | {name: getattr(each.spent, name) for name in _TIMES}
                | {f"epoch_{name}": value for name, value in scores.items()}
            )
