"""Users' data, checked and cut into batches without ever being copied whole."""

from recurd._data.arrays import as_array, describe_first, describe_non_finite

__all__ = ["as_array", "describe_first", "describe_non_finite"]
