"""Data that is larger than memory, or would be once it is cut into windows or made one-hot."""

from __future__ import annotations

from typing import Any

from recurd._arguments import refuse_unsupported, whole_number
from recurd._data.changes import watch_for_changes
from recurd._data.datasets import ArrayBatches
from recurd._data.placement import contents_of, narrowest_type
from recurd._data.samples import Column, Rule
from recurd._data.text_files import text_dataset_from_directory
from recurd._data.views import LazyArray, View, as_view, windows_of
from recurd._keras import import_keras
from recurd._reporting import checked
from recurd._transport.connection import Connection
from recurd._transport.discovery import current_connection
from recurd._types import FLOAT32, TensorType
from recurd.errors import InvalidArgumentError, MissingNameError
from recurd.v1.dataset_pb2 import DeleteDatasetRequest

__all__ = [
    "LazyArray",
    "UploadedArray",
    "one_hot",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "upload",
    "windows",
]


class UploadedArray(LazyArray):
    """An array with a copy on the daemon's disk, which is known there by `dataset_id`."""

    def __init__(self, view: View, connection: Connection, dataset_id: str) -> None:
        super().__init__(view)
        self.dataset_id = dataset_id
        self._connection = connection

    def delete(self) -> None:
        """Deletes the daemon's copy. From then on this is like any other array."""
        request = DeleteDatasetRequest(dataset_id=self.dataset_id)
        self._connection._service().delete_dataset(request)
        self._view.table.is_as_uploaded = None


@checked
def upload(array: Any) -> UploadedArray:
    """Stores an array on the daemon's disk, so that using it again costs no time at all.

    A whole NumPy array is read-only until the result is deleted or dropped. Anything that cannot
    be protected that way is read at each use, and once it has changed is like any other array.
    """
    view = as_view("array", array).trimmed()
    _check("array", view, Rule())
    contents = contents_of(view.table, narrowest_type(view.table, holds_ids=bool(view.classes)))
    connection = current_connection()
    connection.uploads.store_verified(connection._service(), contents._replace(is_temporary=False))
    view.table.is_as_uploaded = watch_for_changes(view.table)
    return UploadedArray(view, connection, contents.id)


@checked
def one_hot(ids: Any, num_classes: int | None = None) -> LazyArray:
    """As `utils.to_categorical`, but each batch is made from the ids when it is needed."""
    view = as_view("ids", ids).trimmed()
    if view.classes:
        raise InvalidArgumentError("ids is already one-hot", "Give class numbers.")
    if num_classes is None:
        _check("ids", view, Rule.of_classes(2**31 - 1))
        num_classes = int(view.table.bounds()[1]) + 1
    classes = whole_number("num_classes", num_classes)
    _check("ids", view, Rule.of_classes(classes))
    row = view.row[:-1] if view.row[-1:] == (1,) else view.row
    return LazyArray(view._replace(row=row, classes=classes))


@checked
def windows(data: Any, length: int, stride: int = 1, sampling_rate: int = 1) -> LazyArray:
    """Row i is `length` rows of `data`, `sampling_rate` apart, from row i * `stride` on."""
    view = windows_of(
        "data",
        as_view("data", data),
        whole_number("length", length),
        whole_number("stride", stride),
        whole_number("sampling_rate", sampling_rate),
    )
    return LazyArray(view)


def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: str = "tf",
    **unsupported: object,
) -> ArrayBatches:
    """Batches of windows. `targets[i]` goes with the window that starts at `data[i]`."""
    refuse_unsupported(
        "timeseries_dataset_from_array", {"format": format, **unsupported}, format="tf"
    )
    series, stride = as_view("data", data), whole_number("sequence_stride", sequence_stride)
    start = 0 if start_index is None else whole_number("start_index", start_index, 0)
    end = series.length if end_index is None else whole_number("end_index", end_index)
    if not start < end <= series.length:
        raise InvalidArgumentError(
            f"data has {series.length} rows, so it has none from {start} up to {end}",
            "Correct `start_index` or `end_index`.",
        )
    x = windows_of(
        "data",
        series.select(range(start, end)),
        whole_number("sequence_length", sequence_length),
        stride,
        whole_number("sampling_rate", sampling_rate),
    )
    y = None
    if targets is not None:
        view = as_view("targets", targets)
        starts = range(start, min(end, view.length), stride)[: x.length]
        if not starts:
            raise InvalidArgumentError(
                f"targets has {view.length} rows, but the first window starts at row {start}",
                "Give a target for each row of data.",
            )
        x, y = x.select(range(len(starts))), LazyArray(view.select(starts))
    size = None if batch_size is None else whole_number("batch_size", batch_size)
    seed = None if seed is None else whole_number("seed", seed, 0)
    return ArrayBatches(LazyArray(x), y, size, shuffle, seed)


def _check(name: str, view: View, rule: Rule) -> None:
    Column(name, view, TensorType(FLOAT32, ()), rule).check()


def __getattr__(name: str) -> Any:
    """`PyDataset` is Keras's, which is imported only when it is asked for."""
    if name != "PyDataset":
        raise MissingNameError(f"recurd.data has no `{name}`", "docs/data.md lists what it has.")
    return import_keras().utils.PyDataset
