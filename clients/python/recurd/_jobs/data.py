"""A job's data, all of which has to be on the daemon's disk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._data.datasets import ArrayBatches
from recurd._data.placement import DataPlacement
from recurd._data.samples import Samples
from recurd._training.feeds import holds_batches
from recurd._transport.connection import Connection
from recurd._types import INT32
from recurd.errors import ResourceExhaustedError, UnsupportedError
from recurd.v1 import dataset_pb2


def refuse_batches(name: str, given: Any) -> None:
    """Before any is read, so that a generator is as it was."""
    if holds_batches(given) and not (isinstance(given, ArrayBatches) and given.batch_size):
        raise UnsupportedError(
            f"{name} is a {type(given).__name__}, whose batches only this program can make, "
            "so a job cannot use it",
            "Give arrays, memory maps, recurd.data.windows or timeseries_dataset_from_array with "
            "a `batch_size`; or use fit.",
        )


class JobData(DataPlacement):
    """Unlike a fit, it cannot fall back on streaming."""

    def __init__(self, connection: Connection, samples: Sequence[Samples], verbose: bool) -> None:
        super().__init__(connection, dict.fromkeys(samples, 0), False, verbose)

    def columns_of(self, samples: Samples) -> list[dataset_pb2.Column]:
        return self._columns[samples]

    def upload(self) -> None:
        for contents in self._contents.values():
            self.connection.uploads.store_verified(self.connection._service(), contents)

    def give_up(self, cause: str) -> None:
        raise ResourceExhaustedError(
            f"A job's data must be stored on the daemon. {cause}",
            "Use less data or a larger quota, or use fit, which can stream it.",
        )

    def _is_worth_it(self, samples: Samples, rows: int, recurring: bool) -> bool:
        for column in samples.columns:
            if column.view.classes and column.row.dtype == INT32:
                raise UnsupportedError(
                    f"{column.name} is lazily one-hot, but the model takes whole numbers there",
                    "Give the ids themselves, or np.asarray of it.",
                )
        return True
