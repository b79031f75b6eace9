"""Keras's scopes for names and devices."""

from __future__ import annotations

import contextlib
from typing import Any

from keras.src.backend.common.name_scope import current_path
from keras.src.backend.common.name_scope import name_scope as keras_name_scope

from recurd._tracer.context import context
from recurd.errors import UnsupportedError


class name_scope(keras_name_scope):
    """Also prefixes the names of nodes, so that the daemon's errors point at a layer."""

    def __enter__(self) -> name_scope:
        super().__enter__()
        self._outer_scope, context.scope = context.scope, f"{current_path()}/"
        return self

    def __exit__(self, *failure: Any) -> None:
        context.scope = self._outer_scope
        super().__exit__(*failure)


def device_scope(device_name: Any) -> contextlib.AbstractContextManager[None]:
    """Keras asks for the CPU to keep data on the host, which is where arrays stay until used."""
    if device_name is None or str(device_name).lower().lstrip("/").partition(":")[0] == "cpu":
        return contextlib.nullcontext()
    raise UnsupportedError(
        f"recurd does not support `keras.device({device_name!r})`: the daemon chooses the device",
        "Leave the scope out, and see `recurd serve --help` for how to choose a device.",
    )
