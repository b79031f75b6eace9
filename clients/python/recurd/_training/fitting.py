"""What a fit is to do. A front end runs it, or has a job made of it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from recurd._training.interface import Network
from recurd._training.passes import Pass


@dataclass
class Fit:
    model: Network
    training: Pass
    validation: Pass | None
    # Every so many epochs, or those with these numbers, counted from 1.
    validation_freq: int | Container[int]
    epochs: range
    verbose: int
