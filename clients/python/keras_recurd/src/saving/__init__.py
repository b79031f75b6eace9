"""Atomic saves, and safe loading of old and new files. Importing it applies them."""

from keras_recurd.src.saving import old_jobs, reading, writing

__all__ = ["old_jobs", "reading", "writing"]
