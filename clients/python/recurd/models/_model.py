"""Compiling, fitting, evaluating and predicting, whatever the arrangement of the layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from recurd import losses, optimizers
from recurd._arguments import refuse_unsupported, whole_number
from recurd._data import Samples
from recurd._graph import GraphBuilder, Symbol
from recurd._metrics import Metric
from recurd._remote.workspace import Workspace
from recurd._types import FLOAT32, INT32, Array, Shape
from recurd._variable import Variable
from recurd.callbacks import History
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.layers import Layer
from recurd.models import _checks, _passes
from recurd.models._passes import Pass
from recurd.models._progress import verbosity
from recurd.models._summary import summary_lines
from recurd.v1 import graph_pb2

_DEFAULT_BATCH_SIZE = 32


class Model(Layer):
    """The base of `Sequential`. A subclass supplies `build`, `compute_output_shape` and `lower`."""

    _workspace: Workspace

    def __init__(self, *inputs_and_outputs: object, **options: Any) -> None:
        if type(self).lower is Layer.lower or inputs_and_outputs:
            raise UnsupportedError(
                "Functional and subclassed models are not supported", "Use Sequential."
            )
        super().__init__(**options)
        self.optimizer: optimizers.Optimizer | None = None
        self.loss: losses.Loss | None = None
        self.history: History | None = None
        self._workspace = Workspace()
        self._layers: list[Layer] = []
        self._metrics: list[Metric] = []
        self._input_shape: Shape = ()

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)

    @property
    def weights(self) -> list[Variable]:
        return [weight for layer in self._layers for weight in layer.weights]

    @property
    def trainable_weights(self) -> list[Variable]:
        layers = self._layers if self.trainable else []
        return [weight for layer in layers for weight in layer.trainable_weights]

    @property
    def input_shape(self) -> Shape:
        self._require_built()
        return self._input_shape

    @property
    def output_shape(self) -> Shape:
        return self.compute_output_shape(self.input_shape)

    @property
    def metrics_names(self) -> list[str]:
        return ["loss", *(metric.name for metric in self._metrics)]

    def compile(
        self,
        optimizer: str | optimizers.Optimizer = "rmsprop",
        loss: str | losses.Loss | None = None,
        *,
        metrics: Sequence[str] | None = None,
        **unsupported: object,
    ) -> None:
        """Chooses what `fit` minimises, and how. A new optimizer starts afresh; weights stay."""
        refuse_unsupported(
            "compile",
            unsupported,
            loss_weights=None,
            weighted_metrics=None,
            run_eagerly=False,
            steps_per_execution=1,
            jit_compile="auto",
            auto_scale_loss=True,
        )
        if not isinstance(metrics, (list, tuple, type(None))):
            raise InvalidArgumentError(f"`metrics` is {metrics!r}", "Give a list of names.")
        optimizer, loss = optimizers.get(optimizer), losses.get(loss)
        by_name = {metric.name: metric for metric in (Metric(each, loss) for each in metrics or ())}
        optimizer.join(self._workspace)
        if self.optimizer and self.optimizer is not optimizer:
            self.optimizer.retire()
        self.optimizer, self.loss, self._metrics = optimizer, loss, list(by_name.values())
        self._workspace.forget_graphs()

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
            validation = Pass(self._evaluation_graph_id(), held_out, size)
        training = Pass(self._training_graph_id(), samples, batch_size, trains=True)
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
        test = Pass(self._evaluation_graph_id(), samples, batch_size)
        scores = _passes.evaluate(self._workspace, test, self.metrics_names, level)
        if return_dict:
            return scores
        return list(scores.values()) if self._metrics else scores["loss"]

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
        graph_id = self._workspace.graph_id("predict", self._prediction_graph)
        inference = Pass(graph_id, samples, batch_size)
        return _passes.predict(self._workspace, inference, self._predicted_shape(samples), level)

    def reset_states(self) -> None:
        """Zeroes the state of every stateful layer. Nothing else ever does, as in Keras."""
        self._workspace.reset(state.path for state in self._all_states())

    def summary(self, *, print_fn: Any = print, **unsupported: object) -> None:
        """Prints the layers, their output shapes and their sizes. It needs no daemon."""
        refuse_unsupported(
            "summary", unsupported, line_length=None, expand_nested=False, show_trainable=False
        )
        trainable = sum(weight.size for weight in self.trainable_weights)
        for line in summary_lines(self.name, self._layers, self.input_shape, trainable):
            (print_fn or print)(line)

    def _all_states(self) -> list[Variable]:
        return [state for layer in self._layers for state in layer.states]

    def _compiled(self) -> tuple[optimizers.Optimizer, losses.Loss]:
        if not self.optimizer or not self.loss:
            raise FailedPreconditionError(
                f"{self.name} has not been compiled", 'Call compile("adam", loss) first.'
            )
        return self.optimizer, self.loss

    def _unlabelled(self, name: str, x: Any, batch_size: int | None) -> Samples:
        array = _checks.sample_array(name, x)
        if not self.built:
            stateful = any(getattr(layer, "stateful", False) for layer in self._layers)
            self.build((batch_size if stateful else None, *array.shape[1:]))
        return Samples(_checks.feature_column(name, array, self._input_shape))

    def _labelled(
        self, x_name: str, x: Any, y_name: str, y: Any, batch_size: int | None = None
    ) -> Samples:
        _, loss = self._compiled()
        features = self._unlabelled(x_name, x, batch_size)
        targets = _checks.target_column(
            y_name,
            _checks.sample_array(y_name, y),
            self._predicted_shape(features),
            loss.takes_class_ids,
        )
        return Samples(*features.columns, targets)

    def _validation_samples(self, pair: object) -> Samples:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise UnsupportedError(
                "`validation_data` is supported only as a pair", "Give (inputs, targets)."
            )
        return self._labelled("validation_data[0]", pair[0], "validation_data[1]", pair[1])

    def _predicted_shape(self, samples: Samples) -> tuple[int, ...]:
        shape = self.compute_output_shape(samples.batch_types(samples.count)[0].shape)
        return cast("tuple[int, ...]", shape)

    def _batch_size(self, asked: int | None, samples: Samples, what: str) -> int:
        default = self._input_shape[0] or _DEFAULT_BATCH_SIZE
        size = default if asked is None else whole_number("batch_size", asked)
        if self._all_states():
            _checks.check_stateful_batches(what, samples.count, size, default)
        return size

    def _training_graph_id(self) -> int:
        key = ("train", *(weight.path for weight in self.trainable_weights))
        return self._workspace.graph_id(key, self._training_graph)

    def _evaluation_graph_id(self) -> int:
        return self._workspace.graph_id("evaluate", self._evaluation_graph)

    def _training_graph(self) -> graph_pb2.Graph:
        if not self.trainable_weights:
            raise InvalidArgumentError(
                f"{self.name} has no trainable weights", "Add a layer that has, or unfreeze one."
            )
        optimizer, _ = self._compiled()
        graph = GraphBuilder(training_step=optimizer.iterations)
        scores = self._lower_scores(graph)
        with graph.scope("optimizer"):
            optimizer.lower(graph, scores[0], self.trainable_weights)
        return graph.finish(scores)

    def _evaluation_graph(self) -> graph_pb2.Graph:
        graph = GraphBuilder()
        return graph.finish(self._lower_scores(graph))

    def _prediction_graph(self) -> graph_pb2.Graph:
        graph = GraphBuilder()
        return graph.finish([self._lower_predictions(graph)])

    def _lower_predictions(self, graph: GraphBuilder) -> Symbol:
        return self.lower(graph, graph.input("x", FLOAT32, (None, *self._input_shape[1:])))

    def _lower_scores(self, graph: GraphBuilder) -> list[Symbol]:
        """One batch's loss and metrics."""
        _, loss = self._compiled()
        predictions = self._lower_predictions(graph)
        shape = (None, *self.output_shape[1:])
        if loss.takes_class_ids:
            targets = graph.input("y", INT32, shape[:-1])
        else:
            targets = graph.input("y", FLOAT32, shape)
        with graph.scope("loss"):
            scores = [graph.apply("mean", loss.lower(graph, targets, predictions))]
        for metric in self._metrics:
            with graph.scope(metric.name):
                terms = metric.lower(graph, targets, predictions, shape[-1])
                scores.append(graph.apply("mean", terms))
        return scores
