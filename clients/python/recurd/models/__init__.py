"""Models."""

from recurd.models._cloning import clone_model, model_from_json
from recurd.models._model import Functional, Model
from recurd.models._sequential import Sequential

__all__ = ["Functional", "Model", "Sequential", "clone_model", "model_from_json"]
