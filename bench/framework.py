"""What the benchmark asks of each framework."""

from dataclasses import dataclass
from typing import Protocol

from bench.call_kinds import Work
from bench.workloads import Array, Workload


@dataclass(frozen=True)
class Target:
    device: str  # "cpu" or "cuda"
    address: str | None  # of a recurd daemon on that device; None for a private one


class Trainer(Protocol):
    def set_weights(self, weights: list[list[Array]]) -> None:
        """Each layer's, in Keras's order and layout."""

    def fit(self, x: Array, y: Array, epochs: int = 1) -> float:
        """Trains in order, and returns the last epoch's mean loss once the device is done."""

    def reset(self) -> None:
        """Clears the recurrent state."""

    def predict(self, x: Array) -> Array:
        """The output for one batch."""


class Framework(Protocol):
    version: str

    def trainer(self, workload: Workload) -> Trainer:
        """A new model."""

    def calls(self, work: Work) -> object:
        """A new model with its first weights, and a method for each `Work.call` that it has."""
