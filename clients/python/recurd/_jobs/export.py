"""A job's history as TensorBoard's event files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recurd._display.tensorboard import Scalar, by_run, scalars_of, whole_file
from recurd._files.paths import replacing
from recurd._jobs.events import Epoch


def export(log_dir: str, submitted_at: float, epochs: Sequence[Epoch]) -> None:
    """Under the callback's tags. A file's name is the job's own, so a later export replaces it."""
    for run in ("train", "validation"):
        scalars = list(_epoch_scalars(run, submitted_at, epochs))
        if scalars or run == "train":
            name = f"events.out.tfevents.{submitted_at:.6f}.job.v2"
            with replacing(os.path.join(log_dir, run, name), overwrite=True) as file:
                file.writelines(whole_file(submitted_at, scalars))


def _epoch_scalars(run: str, time: float, epochs: Sequence[Epoch]) -> Iterator[Scalar]:
    for epoch in epochs:
        time += epoch.device_seconds
        scores: Mapping[str, Any] = by_run(epoch.logs)[run]
        yield from scalars_of("epoch_{}", scores, epoch.number, time)
        if run == "validation":
            yield from scalars_of("evaluation_{}_vs_iterations", scores, epoch.step, time)
