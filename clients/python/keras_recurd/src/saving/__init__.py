"""Atomic saves, and safe loading of old and new files. Importing it applies them."""

from keras_recurd.src.saving import arguments, jobs, reading, writing

__all__ = ["arguments", "jobs", "reading", "writing"]
