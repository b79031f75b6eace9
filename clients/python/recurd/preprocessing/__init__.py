"""Text and sequences made into arrays, under Keras 2's import paths. It all runs in the client."""

from recurd.data import text_dataset_from_directory, timeseries_dataset_from_array
from recurd.preprocessing import sequence, text

__all__ = ["sequence", "text", "text_dataset_from_directory", "timeseries_dataset_from_array"]
