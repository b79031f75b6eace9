"""Models and weights in Keras's files. Saving is atomic, and loading runs no code from a file."""

from recurd._files.paths import check_path
from recurd._serialization import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)
from recurd._serialization import serialize as serialize_keras_object
from recurd.saving._files import load_model, load_weights, save_model, save_weights
from recurd.saving._keras import from_keras
from recurd.saving._structure import deserialize_keras_object, model_from_json

CustomObjectScope = custom_object_scope

__all__ = [
    "CustomObjectScope",
    "check_path",
    "custom_object_scope",
    "deserialize_keras_object",
    "from_keras",
    "get_custom_objects",
    "load_model",
    "load_weights",
    "model_from_json",
    "register_keras_serializable",
    "save_model",
    "save_weights",
    "serialize_keras_object",
]
