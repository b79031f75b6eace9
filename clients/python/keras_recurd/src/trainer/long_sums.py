"""Kahan's summation for the metrics of a long pass.

In float32, a mean over a million steps would be about 2% off. For a total s and a step's term x,
with c the error that earlier steps have left:

    y = x - c,    s' = s + y,    c' = (s' - s) - y
"""

from __future__ import annotations

from collections.abc import Iterable

from recurd import _ops as ops
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable

# Up to here plain sums keep four digits at worst, and a step is spared the extra operations.
MAX_PLAIN_STEPS = 10_000


def compensate(trace: Trace, totals: Iterable[Variable]) -> None:
    """Rewrites the step's assignment to each of them that it only adds to."""
    for total in totals:
        terms = _terms_added(total, trace._assigned.get(total))
        if not terms or total.dtype != "float32":
            continue
        error = Variable(None, total.shape, trainable=False, name=f"{total.path}/error")
        before = total._as_found()
        # A total that has been reset has no error.
        term = sum(terms[1:], terms[0]) - ops.where(before == 0, 0.0, error.value)
        after = before + term
        total.assign(after)
        error.assign((after - before) - term)


def _terms_added(total: Variable, value: Tensor | None) -> list[Tensor]:
    """Empty unless `value` is the total as the step found it, plus those."""
    terms: list[Tensor] = []
    while value is not None and value.node.operation in ("add", "stop_gradient"):
        value, *added = value.node.inputs
        terms += [each for each in added if each is not None]
    return terms if value is not None and value.node.variable is total else []
