"""What the benchmark asks of each framework."""

from dataclasses import dataclass
from typing import Protocol

from bench.workloads import Array, Workload


@dataclass(frozen=True)
class Target:
    device: str  # "cpu" or "cuda"
    address: str  # of a recurd daemon on that device


class Trainer(Protocol):
    def fit(self, x: Array, y: Array) -> float:
        """Trains for one epoch, in order, and returns its mean loss once the device is done."""

    def predict(self, x: Array) -> Array:
        """The output for one batch, from a cleared state."""


class Framework(Protocol):
    version: str

    def trainer(self, workload: Workload) -> Trainer:
        """A new model that holds the workload's first weights."""
