"""Resets a model's metrics without waiting for the daemon."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src import host
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable, reset_variables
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


def reset_metrics(model: Any) -> None:
    """Zeros go with the next command. Any other value takes a round trip."""
    zeroed = zeroed_by_reset(model)
    if zeroed is None:
        model.reset_metrics()
    else:
        reset_variables([each for each in zeroed if not each.is_zero])
