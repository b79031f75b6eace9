"""Models."""

from recurd.models._model import Model
from recurd.models._sequential import Sequential

__all__ = ["Model", "Sequential"]
