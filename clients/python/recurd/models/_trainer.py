"""Compiling, fitting, evaluating and predicting, whatever the arrangement of the layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from recurd._arguments import refuse_unsupported, whole_number
from recurd._data import Samples
from recurd._types import Array
from recurd.callbacks import History
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.models import _checks, _passes, _steps
from recurd.models._interface import Network, Step
from recurd.models._passes import Pass
from recurd.models._progress import verbosity
from recurd.models._summary import summary_lines

_DEFAULT_BATCH_SIZE = 32


class Trainer(Network):
    def __init__(self) -> None:
        self.history: History | None = None
        self._objective: _steps.Objective | None = None

    @property
    def optimizer(self) -> Any:
        return self._objective and self._objective.optimizer

    @property
    def loss(self) -> Any:
        return self._objective and self._objective.loss

    @property
    def metrics_names(self) -> list[str]:
        return self._objective.metrics_names(self) if self._objective else ["loss"]

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        **unsupported: object,
    ) -> None:
        """Chooses what `fit` minimises, and how. A new optimizer starts afresh; weights stay."""
        refuse_unsupported(
            "compile",
            unsupported,
            run_eagerly=False,
            steps_per_execution=1,
            jit_compile="auto",
            auto_scale_loss=True,
        )
        objective = _steps.Objective(optimizer, loss, loss_weights, metrics, weighted_metrics)
        objective.attach(self, self._objective)
        self._objective = objective

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        *,
        validation_split: float = 0.0,
        validation_data: Sequence[Any] | None = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        validation_batch_size: int | None = None,
        **unsupported: object,
    ) -> History:
        """Trains from epoch `initial_epoch` up to `epochs`.

        After an error or Ctrl-C the model keeps the steps it took, and `history` the whole epochs.
        """
        refuse_unsupported(
            "fit",
            unsupported,
            callbacks=None,
            class_weight=None,
            sample_weight=None,
            steps_per_epoch=None,
            validation_steps=None,
            validation_freq=1,
        )
        if shuffle not in (True, False):
            raise InvalidArgumentError(f"`shuffle` is {shuffle!r}", "Give True or False.")
        span = range(
            whole_number("initial_epoch", initial_epoch, 0), whole_number("epochs", epochs, 0)
        )
        level = verbosity(verbose)
        samples, held_out = self._labelled("x", x, "y", y, batch_size), None
        if validation_data is not None:
            held_out = self._validation_samples(validation_data)
        elif validation_split:
            samples, held_out = _checks.split_for_validation(samples, validation_split)
        batch_size = self._batch_size(batch_size, samples, "training samples")
        validation = None
        if held_out:
            size = batch_size if validation_batch_size is None else validation_batch_size
            size = self._batch_size(size, held_out, "validation samples")
            validation = Pass(
                self._graph_id(_steps.test_step(self, self._compiled(), (0,))), held_out, size
            )
        training = Pass(
            self._graph_id(_steps.train_step(self, self._compiled(), (0,))),
            samples,
            batch_size,
            trains=True,
        )
        history = History({"verbose": verbose, "epochs": epochs, "steps": training.steps})
        self.history = history
        fit = _passes.Fit(training, validation, self.metrics_names, span, shuffle, level, history)
        fit.run(self._workspace)
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        *,
        return_dict: bool = False,
        **unsupported: object,
    ) -> Any:
        """The loss; with metrics, a list of the loss and then each metric."""
        refuse_unsupported("evaluate", unsupported, sample_weight=None, steps=None, callbacks=None)
        level = verbosity(verbose)
        samples = self._labelled("x", x, "y", y, batch_size)
        batch_size = self._batch_size(batch_size, samples, "samples")
        test = Pass(
            self._graph_id(_steps.test_step(self, self._compiled(), (0,))), samples, batch_size
        )
        scores = _passes.evaluate(self._workspace, test, self.metrics_names, level)
        if return_dict:
            return scores
        return list(scores.values()) if len(scores) > 1 else scores["loss"]

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        **unsupported: object,
    ) -> Array:
        refuse_unsupported("predict", unsupported, steps=None, callbacks=None)
        level = verbosity(verbose)
        samples = self._unlabelled("x", x, batch_size)
        batch_size = self._batch_size(batch_size, samples, "samples")
        graph_id = self._graph_id(_steps.predict_step(self))
        inference = Pass(graph_id, samples, batch_size)
        return _passes.predict(self._workspace, inference, self._predicted_shape(samples), level)

    def summary(self, *, print_fn: Any = print, **unsupported: object) -> None:
        """Prints the layers, their output shapes and their sizes. It needs no daemon."""
        refuse_unsupported(
            "summary", unsupported, line_length=None, expand_nested=False, show_trainable=False
        )
        trainable = sum(weight.size for weight in self.trainable_weights)
        for line in summary_lines(self.name, self._summary_rows(), trainable):
            (print_fn or print)(line)

    def _call_on_arrays(self, x: Any, training: bool | None = None) -> Any:
        refuse_unsupported(self.name, {"training": bool(training)}, training=False)
        return self.predict(x, batch_size=len(x), verbose=0)

    def _graph_id(self, step: Step) -> int:
        return self._workspace.graph_id(step.key, step.build)

    def _compiled(self) -> _steps.Objective:
        if not self._objective:
            raise FailedPreconditionError(
                f"{self.name} has not been compiled", 'Call compile("adam", loss) first.'
            )
        return self._objective

    def _unlabelled(self, name: str, x: Any, batch_size: int | None) -> Samples:
        array = _checks.sample_array(name, x)
        if not self.built:
            self._build_for((batch_size, *array.shape[1:]))
        return Samples(_checks.feature_column(name, array, self._input_specs()[0].shape))

    def _labelled(
        self, x_name: str, x: Any, y_name: str, y: Any, batch_size: int | None = None
    ) -> Samples:
        objective = self._compiled()
        features = self._unlabelled(x_name, x, batch_size)
        [spec] = objective.target_specs(self, [self._predicted_shape(features)])
        targets = _checks.target_column(
            y_name,
            _checks.sample_array(y_name, y),
            self._predicted_shape(features),
            bool(spec and spec.ids),
        )
        return Samples(*features.columns, targets)

    def _validation_samples(self, pair: object) -> Samples:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise UnsupportedError(
                "`validation_data` is supported only as a pair", "Give (inputs, targets)."
            )
        return self._labelled("validation_data[0]", pair[0], "validation_data[1]", pair[1])

    def _predicted_shape(self, samples: Samples) -> tuple[int, ...]:
        [shape] = self._output_shapes([samples.batch_types(samples.count)[0].shape])
        return cast("tuple[int, ...]", shape)

    def _batch_size(self, asked: int | None, samples: Samples, what: str) -> int:
        default = self._state_rows() or self._input_specs()[0].shape[0] or _DEFAULT_BATCH_SIZE
        size = default if asked is None else whole_number("batch_size", asked)
        if self._state_rows():
            if size != default:
                self._resize_states(size)
            _checks.check_stateful_batches(what, samples.count, size)
        return size
