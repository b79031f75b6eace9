"""Atomic saves, safe loading of old and new files, and export. Importing it applies them."""

from keras_recurd.src.saving import exporting, jobs, reading, subclasses, writing

__all__ = ["exporting", "jobs", "reading", "subclasses", "writing"]
