"""Compiling, fitting, evaluating and predicting, whatever the arrangement of the layers."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from recurd._arguments import function_given, refuse_unsupported, whole_number
from recurd._data.datasets import accept_loader_options
from recurd._data.samples import Run
from recurd._display.progress import verbosity
from recurd._random import shuffling_seed
from recurd._reporting import briefly
from recurd._serialization import Config
from recurd._tracer.origins import note_fit
from recurd._training import fitting, predicting
from recurd._training.arguments import check_before_training, checked_frequency, open_feeds
from recurd._training.feeds import (
    ArrayFeed,
    open_feed,
    optional_count,
)
from recurd._training.interface import ARGUMENT_NAMES
from recurd._training.passes import Pass, Sender
from recurd.callbacks import CallbackList, History
from recurd.errors import (
    FailedPreconditionError,
    WrongArgumentError,
)
from recurd.models import _fitting, _steps, _summary
from recurd.models._binding import Binder
from recurd.models._fitting import SummedPass
from recurd.models._interface import Network, Step
from recurd.models._objective import compile_arguments
from recurd.models._old_spellings import OldSpellings
from recurd.models._scores import Scores

if TYPE_CHECKING:
    from recurd._jobs.job import Job


def _accept_old_options(method: str, options: dict[str, object]) -> None:
    if options:
        accept_loader_options(
            options.pop("workers", 1),
            options.pop("use_multiprocessing", False),
            options.pop("max_queue_size", 10),
        )
        refuse_unsupported(method, options)


class Trainer(Network, OldSpellings):
    # A callback sets one of these to end the work after the current batch or epoch.
    stop_training = stop_evaluating = stop_predicting = False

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
    def metrics(self) -> list[Any]:
        return self._objective.metrics(self) if self._objective else []

    @property
    def metrics_names(self) -> list[str]:
        return self._objective.metrics_names(self) if self._objective else ["loss"]

    @briefly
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

    def get_compile_config(self) -> Config | None:
        return self._objective.get_config() if self._objective else None

    def compile_from_config(self, config: Config) -> None:
        self.compile(**compile_arguments(config))

    @briefly
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
        **old_options: Any,
    ) -> History:
        """Trains from epoch `initial_epoch` up to `epochs`.

        After an error or Ctrl-C the model keeps the steps it took, and `history` the whole epochs.
        """
        fit = self._arrange("fit", dict(locals()))
        self.history = fit.history
        origins, feed = [each.origin for each in self.trainable_weights], fit.training.feed
        note_fit(origins, feed.samples, feed.steps, fit.epochs)
        fit.run()
        return fit.history

    @briefly
    def submit(self, x: Any = None, y: Any = None, *args: Any, name: str, **kwargs: Any) -> Job:
        """Has the daemon run `fit`, with these arguments, on a copy of the model.

        It returns once the job is on the daemon's disk. If you have this very job under `name`
        already, that is the one returned. Its `wait` leaves this model as `fit` would.
        """
        # They import the models.
        from recurd._jobs import submitting
        from recurd.models._job_models import Callbacks, Submitter

        try:
            given = inspect.signature(Trainer.fit).bind(self, x, y, *args, **kwargs)
        except TypeError as failure:
            raise WrongArgumentError(f"submit got {failure}", "Give those of fit.") from None
        given.apply_defaults()
        submitting.check_arguments(name, given.arguments, Callbacks)
        fit = self._arrange("submit", given.arguments)
        return Submitter(self, fit, Callbacks(fit.callbacks)).submit(name)

    @briefly
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **old_options: Any,
    ) -> Any:
        """The loss; with metrics, a list of the loss and then each metric."""
        _accept_old_options("evaluate", old_options)
        level, size = verbosity(verbose), optional_count("batch_size", batch_size)
        binder, limit = Binder(self, self._compiled(), size), optional_count("steps", steps)
        feed = open_feed(binder, (x, y, sample_weight), ARGUMENT_NAMES, size, limit)
        if feed.samples:
            feed.samples.check()
        callbacks = CallbackList(callbacks, model=self, verbose=verbose, epochs=1, steps=feed.steps)
        logs = fitting.evaluate(self, SummedPass(feed, self._test_step), callbacks, level)
        return _as_keras_returns(logs, return_dict)

    @briefly
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        *,
        out: Any = None,
        **old_options: Any,
    ) -> Any:
        """`out` is an array or memory map to fill, or several, arranged as the outputs are."""
        _accept_old_options("predict", old_options)
        level, inference = verbosity(verbose), self._inference(x, batch_size, steps)
        steps = inference.feed.steps
        callbacks = CallbackList(callbacks, model=self, verbose=verbose, epochs=1, steps=steps)
        return self._pack_outputs(predicting.predict(self, inference, callbacks, level, out))

    @briefly
    def predict_batches(
        self, x: Any, batch_size: int | None = None, steps: int | None = None
    ) -> Iterator[Any]:
        """Gives the predictions a batch at a time, so that they need not fit in memory."""
        return predicting.predict_batches(self, self._inference(x, batch_size, steps))

    @briefly
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """One step. It returns that batch's scores, from before the update."""
        feed = self._one_batch(self._compiled(), x, y, sample_weight, class_weight)
        return self._score_once(Pass(feed, self._train_step, trains=True), return_dict)

    @briefly
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        feed = self._one_batch(self._compiled(), x, y, sample_weight)
        return self._score_once(Pass(feed, self._test_step), return_dict)

    @briefly
    def predict_on_batch(self, x: Any) -> Any:
        inference = Pass(self._one_batch(None, x), self._predict_step)
        return self._pack_outputs(predicting.predict(self, inference, CallbackList(), verbose=0))

    def reset_metrics(self) -> None:
        """Every call starts them afresh anyway, so only what their `result` gives is changed."""
        for metric in self._objective.metrics(self) if self._objective else ():
            metric.reset_state()

    @briefly
    def summary(
        self,
        line_length: int | None = None,
        positions: object = None,
        print_fn: Any = None,
        *,
        batch_size: int | None = None,
        timesteps: int = 100,
        **unsupported: object,
    ) -> None:
        """Prints the layers, and once it is compiled, the memory that training will need.

        That is for batches of `batch_size`, with `timesteps` as the length of every free axis.
        """
        defaults = {"expand_nested": False, "show_trainable": False, "layer_range": None}
        refuse_unsupported(
            "summary", {"positions": positions, **unsupported}, positions=None, **defaults
        )
        size, timesteps = (
            optional_count("batch_size", batch_size),
            whole_number("timesteps", timesteps),
        )
        write = function_given("print_fn", print_fn or print)
        for line in _summary.layer_lines(self, optional_count("line_length", line_length) or 0):
            write(line)
        for line in _summary.memory_lines(self, size, timesteps):
            write(line)

    def _repr_html_(self) -> str:
        return _summary.notebook_view(self)

    def _compiled(self) -> _steps.Objective:
        if not self._objective:
            raise FailedPreconditionError(
                f"{self.name} has not been compiled", 'Call compile("adam", loss) first.'
            )
        return self._objective

    def _score_rises(self, name: str) -> bool | None:
        """Whether a higher value of the score is better, if its metric says."""
        return self._objective.rises(self, name) if self._objective else None

    def _train_step(self, weight_ranks: tuple[int, ...]) -> Step:
        return _steps.train_step(self, self._compiled(), weight_ranks)

    def _test_step(self, weight_ranks: tuple[int, ...]) -> Step:
        return _steps.test_step(self, self._compiled(), weight_ranks)

    def _predict_step(self, weight_ranks: tuple[int, ...]) -> Step:
        return _steps.predict_step(self)

    def _arrange(self, method: str, given: Mapping[str, Any]) -> _fitting.Fit:
        """Checks `fit`'s arguments, which are given by name, and opens its data."""
        epochs, old_options = given["epochs"], given["old_options"]
        if "nb_epoch" in old_options and epochs == 1:
            epochs = old_options.pop("nb_epoch")
        _accept_old_options(method, old_options)
        first = whole_number("initial_epoch", given["initial_epoch"], 0)
        last = whole_number("epochs", epochs, 0)
        level, frequency = verbosity(given["verbose"]), checked_frequency(given["validation_freq"])
        callbacks, history = CallbackList(given["callbacks"], model=self), History()
        training, validation = open_feeds(
            given, partial(Binder, self, self._compiled()), shuffling_seed
        )
        check_before_training(self, training, validation)
        history.set_model(self)
        for each in (callbacks, history):
            each.set_params(
                {"verbose": given["verbose"], "epochs": epochs, "steps": training.steps}
            )
        return _fitting.Fit(
            self,
            SummedPass(training, self._train_step, trains=True),
            SummedPass(validation, self._test_step) if validation else None,
            frequency,
            range(first, last),
            level,
            callbacks,
            history,
        )

    def _inference(self, x: Any, batch_size: int | None, steps: int | None) -> Pass:
        size, limit = optional_count("batch_size", batch_size), optional_count("steps", steps)
        feed = open_feed(Binder(self, None, size), (x, None, None), ARGUMENT_NAMES, size, limit)
        # Otherwise each batch is checked as it is read, since a refusal then spoils nothing.
        if feed.samples and self._state_rows():
            feed.samples.check()
        return Pass(feed, self._predict_step)

    def _one_batch(
        self,
        objective: _steps.Objective | None,
        x: Any,
        y: Any = None,
        weights: Any = None,
        class_weight: Any = None,
    ) -> ArrayFeed:
        binder = Binder(self, objective, class_weight=class_weight, whole_batches=True)
        samples = binder(x, y, weights, names=ARGUMENT_NAMES)
        return ArrayFeed(samples, samples.count, int, None)

    def _score_once(self, what: Pass, return_dict: bool) -> Any:
        assert what.feed.samples
        what.feed.samples.check()
        scores = Scores()
        with Sender(self, runs_user_code=False) as sender:
            sender.send(what, Run.whole(what.feed.samples), scores)
        return _as_keras_returns(scores.logs(), return_dict)


def _as_keras_returns(logs: dict[str, float], return_dict: bool) -> Any:
    if return_dict:
        return logs
    return list(logs.values()) if len(logs) > 1 else logs["loss"]
