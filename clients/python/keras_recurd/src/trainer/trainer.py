"""The methods that a back end adds to Keras's Model."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from keras.src import tree
from keras.src.backend import config
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import BaseTrainer

from keras_recurd.src.patching import overrides
from keras_recurd.src.trainer.binding import Binder
from keras_recurd.src.trainer.callbacks import Callbacks
from keras_recurd.src.trainer.fitting import accept_workers, arrange, capped, evaluate
from keras_recurd.src.trainer.jobs import submit
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.passes import Inference, ScoredPass, naming_bad_data
from keras_recurd.src.trainer.predicting import predict, predict_batches
from keras_recurd.src.trainer.single_batches import Batch
from recurd import _ops as ops
from recurd._arguments import refuse_unsupported
from recurd._data.samples import Samples
from recurd._display.progress import verbosity
from recurd._jobs.job import Job, checked_name
from recurd._jobs.labels import as_labels
from recurd._jobs.submitting import Naming
from recurd._reporting import briefly, checked
from recurd._tape.tape import GradientTape
from recurd._tracer.graph_cache import GraphCache
from recurd._tracer.variable import read_variables, write_variables
from recurd._training.feeds import ArrayFeed, Feed, open_feed, optional_count
from recurd._training.interface import ARGUMENT_NAMES, Logs
from recurd._training.passes import Sender
from recurd._types import Array
from recurd.errors import (
    InvalidArgumentError,
    NotCompiledError,
    UnsupportedError,
    WrongArgumentError,
)


class Trainer(BaseTrainer):
    """Each step is traced once, and runs on the daemon.

    So `jit_compile` and `steps_per_execution` change nothing: as many steps go in one command as
    the callbacks allow.
    """

    def __init__(self) -> None:
        super().__init__()
        self.train_function = self.test_function = self.predict_function = None
        self._step_graphs = GraphCache()
        self._step_graphs.learns_shapes = True

    @property
    def run_eagerly(self) -> bool:
        return False

    @run_eagerly.setter
    def run_eagerly(self, value: bool) -> None:
        if value:
            raise UnsupportedError(
                "`run_eagerly=True` is not supported, since steps run on the daemon",
                "Leave it out. To see a step's values, call model.train_step((x, y)) yourself.",
            )

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with GradientTape() as tape:
            predictions = self._forward(x, training=True)
            loss = self._tracked_loss(x, y, predictions, sample_weight, training=True)
            if ops.convert_to_tensor(loss).ndim and not overrides(
                self, BaseTrainer, ["compute_loss"]
            ):
                raise UnsupportedError(
                    "Training needs one number from the loss, but it has no `reduction`",
                    'Leave that argument out, or give "sum".',
                )
            if self.optimizer is not None:
                loss = self.optimizer.scale_loss(loss)
        if weights := self.trainable_weights:
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        elif self.weights and not all(each.trainable for each in self._flatten_layers()):
            raise InvalidArgumentError(
                f"All weights of {self.name} are frozen, and `trainable` counts as it is now",
                "Set it to True before training this model. For a GAN's discriminator, set it to "
                "False again before each step of the combined model.",
            )
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        return self.compute_metrics(x, y, predictions, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        predictions = self._forward(x, training=False)
        self._tracked_loss(x, y, predictions, sample_weight, training=False)
        return self.compute_metrics(x, y, predictions, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def make_train_function(self, force: bool = False) -> None:
        """A step is traced again whenever its code may have changed, so only `force` does more."""
        if force:
            self._step_graphs.clear()

    make_test_function = make_predict_function = make_train_function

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
    ) -> Any:
        """After an error the model keeps the steps it took, and `history` the whole epochs."""
        fit = arrange(self, dict(locals()))
        fit.run()
        return fit.history

    @briefly
    def submit(
        self,
        x: Any = None,
        y: Any = None,
        *args: Any,
        name: str,
        params: Any = None,
        tags: Any = None,
        **kwargs: Any,
    ) -> Job:
        """Has the daemon run `fit`, with these arguments, on a copy of the model.

        It returns once the job is on the daemon's disk. If you have this very job under `name`
        already, that is the one returned. Its `wait` leaves this model as `fit` would.
        `params` and `tags` are kept with the job, for `recurd.jobs().to_dataframe()`.
        """
        try:
            given = inspect.signature(Trainer.fit).bind(self, x, y, *args, **kwargs)
        except TypeError as failure:
            raise WrongArgumentError(f"submit got {failure}", "Give those of fit.") from None
        given.apply_defaults()
        return submit(self, Naming(checked_name(name), as_labels(params, tags)), given.arguments)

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
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        refuse_unsupported("evaluate", kwargs)
        level, network = verbosity(verbose), Network(self)
        feed = _open(network, (x, y, sample_weight), batch_size, steps, predicts=False)
        hooks = Callbacks(callbacks, self, verbose=verbose, epochs=1, steps=feed.steps)
        test = ScoredPass(network, "test", feed)
        logs = evaluate(test, hooks, 0 if hooks.has_progress_bar() else level)
        return self._returned(logs, return_dict)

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
    ) -> Any:
        """`out` is an array or memory map to fill, or several, arranged as the outputs are."""
        level = verbosity(verbose)
        is_plain = not (level or callbacks) and steps is None and out is None
        # A batch size that is no whole number must meet its check.
        is_plain &= batch_size is None or type(batch_size) is int
        batch = Batch(self, "predict", (x,), ("predict", batch_size)) if is_plain else None
        if batch and (outputs := batch.predictions()) is not None:
            return outputs
        network = Network(self)
        feed = _open(network, (x, None, None), batch_size, steps, predicts=True)
        hooks = Callbacks(callbacks, self, verbose=verbose, epochs=1, steps=feed.steps)
        level = 0 if hooks.has_progress_bar() else level
        outputs = predict(Inference(network, feed), hooks, level, out)
        if (
            batch
            and isinstance(feed, ArrayFeed)
            and (feed.steps, feed.rows) == (1, feed.samples.count)
        ):
            batch.learn(network, feed.samples)
        return outputs

    @briefly
    def predict_batches(
        self, x: Any, batch_size: int | None = None, steps: int | None = None
    ) -> Iterator[Any]:
        """Gives the predictions a batch at a time, so that they need not fit in memory."""
        network = Network(self)
        feed = _open(network, (x, None, None), batch_size, steps, predicts=True)
        return predict_batches(Inference(network, feed))

    @briefly
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        return self._score_once("train", (x, y, sample_weight), class_weight, return_dict)

    @briefly
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        return self._score_once("test", (x, y, sample_weight), None, return_dict)

    @briefly
    def predict_on_batch(self, x: Any) -> Any:
        batch = Batch(self, "predict", (x,))
        if (outputs := batch.predictions()) is not None:
            return outputs
        network = Network(self)
        samples = Binder(network, predicts=True)(x, names=ARGUMENT_NAMES)
        outputs = predict(Inference(network, _one_batch(samples)), Callbacks(None, self), 0)
        batch.learn(network, samples)
        return outputs

    def reset_states(self) -> None:
        """Zeroes the state of every stateful layer. Nothing else ever does."""
        for layer in self._flatten_layers(include_self=False):
            if getattr(layer, "stateful", False) and hasattr(layer, "reset_states"):
                layer.reset_states()

    reset_state = reset_states

    @briefly
    def accept_rollback(self) -> None:
        """Goes on from the snapshot that a crash took it back to. If none did, it does nothing."""
        for placement in dict.fromkeys(each.storage.placement for each in self.weights):
            if placement:
                placement.accept_rollback()

    def get_weights(self) -> list[Array]:
        """In one call, so they are all from the same moment."""
        return read_variables([each.storage for each in self.weights])

    @checked
    def set_weights(self, weights: Any) -> None:
        """Sets all of them, or none."""
        variables = [each.storage for each in self.weights]
        if len(weights) != len(variables):
            raise InvalidArgumentError(
                f"{self.name} has {len(variables)} weights, but set_weights got {len(weights)}",
                "Give values in the order and shapes of get_weights().",
            )
        write_variables(variables, list(weights))

    def _assert_compile_called(self, method_name: str) -> None:
        if not self.compiled:
            raise NotCompiledError(
                f"{self.name} has not been compiled",
                f"You must call `compile()` before using the model's `{method_name}`.",
            )
        super()._assert_compile_called(method_name)

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _tracked_loss(self, x: Any, y: Any, predictions: Any, weights: Any, training: bool) -> Any:
        loss = self._compute_loss(x, y, predictions, weights, training=training)
        rows = ops.shape(next(each for each in tree.flatten(x) if each is not None))[0]
        self._loss_tracker.update_state(loss, sample_weight=rows)
        return loss

    def _score_once(
        self, mode: str, data: tuple[Any, Any, Any], class_weight: Any, return_dict: bool
    ) -> Any:
        batch = Batch(self, mode, (*data, class_weight))
        if known := batch.scores():
            return self._returned(known[0], return_dict, known[1])
        network = Network(self)
        samples = Binder(network, class_weight=class_weight)(*data, names=ARGUMENT_NAMES)
        what = ScoredPass(network, mode, _one_batch(samples))
        scores = what.begin()
        with naming_bad_data(what), Sender(network, runs_user_code=False) as sender:
            sender.send_epoch(what, scores)
        batch.learn(network, samples)
        return self._returned(scores.batch_logs(), return_dict)

    def _returned(self, logs: Logs, return_dict: bool, order: list[str] | None = None) -> Any:
        values = [logs[name] for name in order or self._in_returned_order(logs)]
        return logs if return_dict else values[0] if len(values) == 1 else values

    def _in_returned_order(self, names: Iterable[str]) -> list[str]:
        """Keras gives a score twice if a weighted metric has its name."""
        ordered = self._flatten_metrics_in_order({name: name for name in names})
        return list(dict.fromkeys(tree.flatten(ordered)))


def _open(
    network: Network, data: tuple[Any, Any, Any], batch_size: Any, steps: Any, predicts: bool
) -> Feed:
    accept_workers(data[0])
    size = optional_count("batch_size", batch_size)
    limit = capped("steps", optional_count("steps", steps), config.max_steps_per_epoch())
    feed = open_feed(Binder(network, size, predicts=predicts), data, ARGUMENT_NAMES, size, limit)
    if feed.samples:
        feed.samples.check()
    return feed


def _one_batch(samples: Samples) -> ArrayFeed:
    samples.check()
    return ArrayFeed(samples, samples.count, int, None)
