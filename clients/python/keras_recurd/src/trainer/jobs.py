"""`submit`.

The metrics are variables of the job's workspace. The daemon zeroes them before each pass, and the
graph of scores that it runs afterwards reads them, in place of the sums that it is given.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from keras.src import ops
from keras.src.backend.common import KerasVariable

from keras_recurd.src.trainer import callbacks
from keras_recurd.src.trainer.binding import Layout
from keras_recurd.src.trainer.fitting import arrange
from keras_recurd.src.trainer.job_models import FRONT_END, optimizers_of, structure_of
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.resets import zeroed_by_reset
from keras_recurd.src.trainer.steps import Step, Traced, flat_logs
from recurd._jobs import fingerprint, passes, submitting
from recurd._jobs.callbacks import JobCallbacks, scheduled_rate
from recurd._jobs.description import Structure
from recurd._jobs.fingerprint import Identity, Start
from recurd._jobs.front_ends import Inventory
from recurd._jobs.job import Job
from recurd._tracer.graph_cache import GraphCache
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd._training.interface import Totals
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.v1 import job_pb2


class _JobStep(Step):
    """Its only output is the loss. Logs that are not the metrics' results stay in variables."""

    def __init__(self, network: Network, mode: str, layout: Layout) -> None:
        super().__init__(network, mode, layout)
        self._graphs = GraphCache()
        self._graphs.learns_shapes = True
        self._last_logs: dict[str, Variable] = {}

    def scores(self) -> dict[str, Tensor]:
        kept = {name: each.value for name, each in self._last_logs.items()}
        return kept or flat_logs(self._network.model.get_metrics_result())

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


class _TracedPass(passes.TracedPass):
    def __init__(self, network: Any, what: Any, prefix: str = "") -> None:
        super().__init__(network, what, prefix)
        if what.trains and not self.graph.trains:
            raise InvalidArgumentError(
                f"The train_step of {network.name} changes no weight",
                "Make some layer trainable, or apply the gradients.",
            )
        resets = zeroed_by_reset(network.model)
        if resets is None:
            raise UnsupportedError(
                "A metric's reset_state sets other values than zeros, which a job cannot do",
                "Keep its state as the difference from that value, or compile without it.",
            )
        self.resets = resets

    def _scores(self, step: Any, totals: Totals) -> Mapping[str, Tensor]:
        scores: dict[str, Tensor] = step.scores()
        return scores

    def _needs_graph(self, network: Any) -> bool:
        return True


class _Callbacks(JobCallbacks):
    front_end = FRONT_END

    def listed(self, given: Any) -> Sequence[Any]:
        names = ("EarlyStopping", "ReduceLROnPlateau", "ModelCheckpoint", "TerminateOnNaN")
        self.kinds = [getattr(callbacks.library(), name) for name in names]
        return callbacks.listed(given)

    def rises(self, callback: Any) -> bool:
        if callback.monitor_op is None:
            callback._set_monitor_op()
        return callback.monitor_op is ops.greater

    def rate_variable(self, optimizer: Any) -> str:
        if not isinstance(optimizer._learning_rate, KerasVariable):
            raise scheduled_rate()
        return str(optimizer._learning_rate.storage.key)


class _Submitter(submitting.Submitter):
    pass_class = _TracedPass

    def structure(self) -> Structure:
        return structure_of(self.model)

    def start_of(self, variables: Sequence[Variable], known: Start) -> Start:
        start, zeroed = dict(known), set(zeroed_by_reset(self.model) or ())
        start.update((each, "zeroed") for each in variables if each in zeroed)
        # The steps tell a model that has been trained from one that has not.
        for optimizer in optimizers_of(self.model).values():
            start.setdefault(optimizer._iterations.storage, int(optimizer._iterations))
        return fingerprint.completed_start(variables, start)

    def identity(
        self,
        inventory: Inventory,
        passes: Sequence[passes.TracedPass],
        plan: job_pb2.JobPlan,
        start: Start,
    ) -> Identity:
        outputs = getattr(self.model, "output_names", None) or ()
        return fingerprint.exact_identity(inventory, passes, plan, start, outputs)


def submit(model: Any, name: str, given: Mapping[str, Any]) -> Job:
    """`given` has the arguments of `fit` by name."""
    submitting.check_arguments(name, given, _Callbacks)
    if any(each.use_ema for each in optimizers_of(model).values()):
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
    return _Submitter(model, fit, _Callbacks(fit.callbacks.callbacks)).submit(name)
