"""Spreads a Ray Tune search over several daemons. Ray is imported only when these are called."""

from recurd.tune._fitting import WEIGHTS_FILE, fit
from recurd.tune._spreading import spread

__all__ = ["WEIGHTS_FILE", "fit", "spread"]
