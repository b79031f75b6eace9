"""`submit`.

The metrics are variables of the job's workspace. The daemon zeroes them before each pass, and the
graph of scores that it runs afterwards reads them, in place of the sums that it is given.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keras_recurd.src.trainer.binding import Layout
from keras_recurd.src.trainer.fitting import arrange
from keras_recurd.src.trainer.job_callbacks import JobCallbacks
from keras_recurd.src.trainer.job_models import FORMAT, optimizers_of, unwrapped
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.resets import zeroed_by_reset
from keras_recurd.src.trainer.steps import Step, Traced, flat_logs
from recurd._jobs import submitting
from recurd._jobs.data import refuse_batches
from recurd._jobs.job import Job
from recurd._tracer.graph_cache import GraphCache
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd.errors import UnsupportedError


class _JobStep(Step):
    """Its only output is the loss. Logs that are not the metrics' results stay in variables."""

    def __init__(self, network: Network, mode: str, layout: Layout, is_long: bool) -> None:
        super().__init__(network, mode, layout, is_long)
        self._graphs = GraphCache()
        self._graphs.learns_shapes = True
        self._last_logs: dict[str, Variable] = {}

    def scores(self, means: Tensor) -> dict[str, Tensor]:
        kept = {name: each.value for name, each in self._last_logs.items()}
        return kept or flat_logs(self._network.model.get_metrics_result())

    def resets(self) -> list[Variable]:
        resets = zeroed_by_reset(self._network.model)
        if resets is None:
            raise UnsupportedError(
                "A metric's reset_state sets other values than zeros, which a job cannot do",
                "Keep its state as the difference from that value, or compile without it.",
            )
        return resets

    def _scores(self, trace: Trace, result: Any) -> tuple[list[Tensor], Traced]:
        logs, final = self._logs(trace, result)
        for name, value in () if final or self._logs_are_results() else logs.items():
            if name not in self._last_logs:
                self._last_logs[name] = _variable_for(name, value)
            self._last_logs[name].assign(value)
        return [self._loss(trace, logs)], Traced({}, logs=tuple(logs))


def _variable_for(name: str, log: Tensor) -> Variable:
    shape = [each for each in log.shape if each is not None]
    if len(shape) != log.ndim:
        raise UnsupportedError(
            f"The log {name!r} has no fixed shape, so a job cannot keep it", "Return its mean."
        )
    return Variable(None, shape, trainable=False, name=f"logs/{name}")


def submit(model: Any, naming: submitting.Naming, given: Mapping[str, Any]) -> Job:
    """`given` has the arguments of `fit` by name."""
    # What no job can do is refused before any data is read.
    callbacks = JobCallbacks(given["callbacks"])
    for argument in ("x", "validation_data"):
        refuse_batches(argument, given[argument])
    if any(unwrapped(each).use_ema for each in optimizers_of(model).values()):
        raise UnsupportedError(
            "With `use_ema`, training ends by copying the averages to the weights, "
            "which a job cannot do",
            "Use fit, or leave `use_ema` out.",
        )
    fit = arrange(model, given, _JobStep)
    if fit.own_evaluate:
        raise UnsupportedError(
            f"{model.name} overrides `evaluate`, which the daemon cannot call for validation",
            "Move that code to `test_step`, or use fit.",
        )
    lookups = [each for each in model._flatten_layers() if hasattr(each, "get_vocabulary")]
    vocabularies = [list(map(str, each.get_vocabulary())) for each in lookups]
    return submitting.submit(naming, model, FORMAT, fit, callbacks, {"vocabulary": vocabularies})
