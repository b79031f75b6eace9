"""The record of a fit."""

from __future__ import annotations

from collections.abc import Mapping

__all__ = ["History"]


class History:
    """`history` maps "loss", "val_loss" and each metric to its value in every epoch."""

    def __init__(self, params: Mapping[str, object]) -> None:
        self.params = dict(params)
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def on_epoch_end(self, epoch: int, logs: Mapping[str, float]) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
