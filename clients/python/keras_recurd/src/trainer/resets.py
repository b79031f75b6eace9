"""Finds out whether a model's metrics can be reset without waiting for the daemon."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src import host
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd.errors import Error


def zeroed_by_reset(model: Any) -> list[Variable] | None:
    """The variables that `reset_metrics` fills with zeros, or None if it does more than that."""
    try:
        with Trace() as trace:
            model.reset_metrics()
    except Error:
        return None  # It needs values. A real fault comes up again outside a trace.
    values = map(host.value_of, trace._assigned.values())
    if trace._updates or any(each is None or np.any(each) for each in values):
        return None
    return list(trace._assigned)
