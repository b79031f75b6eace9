"""Models."""

from recurd.models._cloning import clone_model
from recurd.models._model import Functional, Model
from recurd.models._sequential import Sequential
from recurd.saving import load_model, model_from_json, save_model

__all__ = [
    "Functional",
    "Model",
    "Sequential",
    "clone_model",
    "load_model",
    "model_from_json",
    "save_model",
]
