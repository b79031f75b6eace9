"""Text and sequences made into arrays, under Keras 2's import paths. It all runs in the client."""

from recurd.preprocessing import sequence, text

__all__ = ["sequence", "text"]
