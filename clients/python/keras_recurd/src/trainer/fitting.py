"""The shared loop of `fit`, with what Keras does at its beginning and end."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.trainers.data_adapters.array_slicing import train_validation_split
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from keras_recurd.src.trainer.binding import Binder
from keras_recurd.src.trainer.callbacks import Callbacks
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.passes import ScoredPass, naming_bad_data
from keras_recurd.src.trainer.steps import Step
from recurd._arguments import whole_number
from recurd._data.datasets import accept_loader_options
from recurd._display.progress import ProgressBar, verbosity
from recurd._random import seeds_following
from recurd._training import fitting
from recurd._training.arguments import check_before_training, checked_frequency, open_feeds
from recurd._training.feeds import Seeds
from recurd._training.interface import Logs
from recurd._training.origins import note_fit
from recurd._training.passes import Sender
from recurd._training.slowness import stepping_notices
from recurd._transport.session import Session
from recurd.errors import NonFiniteError


class Fit(fitting.Fit):
    model: Network
    training: ScoredPass
    validation: ScoredPass | None
    callbacks: Callbacks
    # Set if the model has an `evaluate` of its own, which Keras calls for validation.
    own_evaluate: Callable[[], Logs] | None = None

    def run(self) -> None:
        model, feed = self.model.model, self.training.feed
        model.history = self.history
        origins = [each.storage.origin for each in model.trainable_weights]
        note_fit(origins, feed.samples, feed.steps, self.epochs)
        with naming_bad_data(self.training, self.validation):
            super().run()

    def _notices(self) -> list[str]:
        layers = [x for x in self.model.model._flatten_layers() if hasattr(x, "_why_stepped")]
        return stepping_notices({why: x.name for x in layers if (why := x._why_stepped())})

    def _begin(self) -> None:
        super()._begin()
        self.history.on_train_begin()
        # BackupAndRestore sets it.
        self.epochs = range(self.model.model._initial_epoch or self.epochs.start, self.epochs.stop)

    def _end(self) -> None:
        model = self.model.model
        finalize = getattr(model.optimizer, "finalize_variable_values", None)
        if finalize and self.epochs and model.optimizer.built:
            finalize(model.trainable_weights)
        super()._end()

    def _validate(self, sender: Sender, validation: Any) -> Callable[[], Logs]:
        if not self.own_evaluate:
            return super()._validate(sender, validation)
        sender.session.wait()
        return dict(self.own_evaluate()).copy

    def _terminate(self, divergence: NonFiniteError, batch: int) -> None:
        if not self.callbacks.end_on_divergence(batch):
            raise divergence

    def _end_epoch(
        self, session: Session, epoch: int, bar: ProgressBar, steps: int, logs: Logs
    ) -> None:
        # Without callbacks this runs on any thread, and the next pass looks instead.
        if self.validation and self.callbacks.callbacks:
            self.validation.refuse_spoiled()
        super()._end_epoch(session, epoch, bar, steps, logs)


def _seeds() -> Seeds:
    """They follow NumPy's generator, as Keras's own shuffling does, which set_random_seed seeds."""
    seeds = None

    def next_seed() -> int:
        nonlocal seeds
        seeds = seeds or seeds_following(int(np.random.randint(2**31)))
        return next(seeds)

    return next_seed


def accept_workers(data: Any) -> None:
    """Says that a PyDataset's batches are made in the calling thread, if it asks for others."""
    if isinstance(data, PyDataset) and hasattr(data, "workers"):
        accept_loader_options(data.workers, data.use_multiprocessing, data.max_queue_size)


def capped(name: str, asked: Any, most: int | None) -> Any:
    """Keras's settings for short trial runs."""
    if not most or (asked is not None and asked <= most):
        return asked
    warnings.warn(f"Limiting {name} to {most}", stacklevel=2)
    return most


def arrange(model: Any, given: Mapping[str, Any], kind: type[Step] = Step) -> Fit:
    """Checks `fit`'s arguments, which are given by name, and opens its data."""
    model._assert_compile_called("fit")
    first = whole_number("initial_epoch", given["initial_epoch"], 0)
    last = capped("epochs", whole_number("epochs", given["epochs"], 0), config.max_epochs())
    level, frequency = verbosity(given["verbose"]), checked_frequency(given["validation_freq"])
    names = ["steps_per_epoch", *["validation_steps"] * (given["validation_data"] is not None)]
    limits = {name: capped(name, given[name], config.max_steps_per_epoch()) for name in names}
    network = Network(model)
    accept_workers(given["x"])
    accept_workers(given["validation_data"])
    training, validation = open_feeds({**given, **limits}, partial(Binder, network), _seeds())
    check_before_training(network, training, validation)
    params = {"verbose": given["verbose"], "epochs": last, "steps": training.steps}
    callbacks = Callbacks(given["callbacks"], model, **params)
    history = callbacks.take_history()
    history.set_model(model)
    history.set_params(params)
    fit = Fit(
        network,
        ScoredPass(network, "train", training, kind),
        ScoredPass(network, "test", validation, kind) if validation else None,
        frequency,
        range(first, last),
        0 if callbacks.has_progress_bar() else level,
        callbacks,
        history,
    )
    if validation and network.overrides("evaluate"):
        fit.own_evaluate = _own_evaluate(model, given, callbacks)
    return fit


def _own_evaluate(model: Any, given: Mapping[str, Any], callbacks: Callbacks) -> Callable[[], Logs]:
    data = given["validation_data"]
    if data is None:
        whole = (given["x"], given["y"], given["sample_weight"])
        data = train_validation_split(whole, given["validation_split"])[1]
    x, y, weights = unpack_x_y_sample_weight(data)
    options = {"steps": given["validation_steps"], "verbose": 0, "return_dict": True}
    options["batch_size"] = given["validation_batch_size"] or given["batch_size"]
    return partial(model.evaluate, x=x, y=y, sample_weight=weights, callbacks=callbacks, **options)
