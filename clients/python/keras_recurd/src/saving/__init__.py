"""Atomic saves, safe loading, export and publishing. Importing it applies them."""

from keras_recurd.src.saving import exporting, jobs, publishing, reading, subclasses, writing

__all__ = ["exporting", "jobs", "publishing", "reading", "subclasses", "writing"]
