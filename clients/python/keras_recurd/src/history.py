"""Applies recurd's additions."""

from keras_recurd.src import additions

__all__ = ["additions"]
