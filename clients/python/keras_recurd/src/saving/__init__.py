"""Atomic saves, and safe loading of old and new files. Importing it applies them."""

from keras_recurd.src.saving import jobs, reading, subclasses, writing

__all__ = ["jobs", "reading", "subclasses", "writing"]
