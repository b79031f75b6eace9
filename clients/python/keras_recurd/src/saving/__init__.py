"""Atomic saves, and safe loading of old and new files. Importing it applies them."""

from keras_recurd.src.saving import reading, writing

__all__ = ["reading", "writing"]
