"""Keras 2's methods and arguments of models."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import keras
from keras.src.models import Functional
from keras.src.models import model as model_module

from keras_recurd.src.patching import replaces
from keras_recurd.src.trainer.trainer import Trainer
from recurd._data.datasets import accept_loader_options
from recurd._reporting import briefly
from recurd._tracer.trace import Trace
from recurd._types import Array

_LOADER_DEFAULTS = {"workers": 1, "use_multiprocessing": False, "max_queue_size": 10}


def _with_old_options(original: Any, /, *args: Any, **options: Any) -> Any:
    accept_loader_options(*(options.pop(*each) for each in _LOADER_DEFAULTS.items()))
    if "nb_epoch" in options and "epochs" not in options:
        options["epochs"] = options.pop("nb_epoch")
    return original(*args, **options)


for _name in ("fit", "submit", "evaluate", "predict"):
    replaces(_name, Trainer)(_with_old_options)
    setattr(Trainer, _name, briefly(getattr(Trainer, _name)))


def _plural(options: dict[str, Any]) -> dict[str, Any]:
    return {f"{key}s" if key in ("input", "output") else key: x for key, x in options.items()}


@replaces("__init__", Functional)
def _init(original: Any, model: Any, /, *args: Any, **options: Any) -> None:
    original(model, *args, **_plural(options))


@replaces("functional_init_arguments", model_module)
def _is_functional(original: Any, args: Any, options: Any) -> Any:
    """`Model(input=x, output=y)`."""
    return original(args, _plural(options))


class _OldMethods:
    """Its members are copied to Keras's Model."""

    def fit_generator(
        self: Any,
        generator: Any,
        steps_per_epoch: int | None = None,
        epochs: int = 1,
        verbose: int | str = 1,
        callbacks: Any = None,
        validation_data: Any = None,
        validation_steps: int | None = None,
        **options: Any,
    ) -> Any:
        return self.fit(
            generator,
            steps_per_epoch=steps_per_epoch,
            epochs=options.pop("nb_epoch", epochs),
            verbose=verbose,
            callbacks=callbacks,
            validation_data=validation_data,
            validation_steps=validation_steps,
            **options,
        )

    def evaluate_generator(
        self: Any, generator: Any, steps: int | None = None, *, verbose: Any = 0, **options: Any
    ) -> Any:
        return self.evaluate(generator, steps=steps, verbose=verbose, **options)

    def predict_generator(
        self: Any, generator: Any, steps: int | None = None, *, verbose: Any = 0, **options: Any
    ) -> Any:
        return self.predict(generator, steps=steps, verbose=verbose, **options)

    def predict_proba(self: Any, x: Any, batch_size: int | None = None, verbose: Any = 0) -> Any:
        return self.predict(x, batch_size, verbose)

    def predict_classes(
        self: Any, x: Any, batch_size: int | None = None, verbose: Any = 0
    ) -> Array:
        """The likeliest class; for a single output, whether it is above 0.5."""
        scores = self.predict(x, batch_size, verbose)
        classes: Array = (
            scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype("int32")
        )
        return classes

    def compiled_loss(
        self: Any, y: Any, y_pred: Any, sample_weight: Any = None, regularization_losses: Any = None
    ) -> Any:
        """It adds only the penalties that it is given, and updates the `loss` log."""
        loss = self._compile_loss(y, y_pred, sample_weight)
        loss = sum(map(keras.ops.sum, regularization_losses or ()), loss)
        rows = keras.ops.shape(keras.tree.flatten(y_pred)[0])[0]
        self._loss_tracker.update_state(loss, sample_weight=rows)
        return loss

    @property
    def metrics_names(self: Any) -> list[str]:
        """A name for each value that `evaluate` gives, where Keras 3 has one for all metrics."""
        if self._compile_metrics is not None and not self._compile_metrics.built:
            return [each.name for each in self.metrics if each is not self._compile_metrics]
        with Trace():  # So that no value is computed.
            return list(self._in_returned_order(self.get_metrics_result()))

    @property
    def compiled_metrics(self: Any) -> Any:
        """Not the metric itself, which Keras would then save under this name."""

        def update_state(y: Any, y_pred: Any, sample_weight: Any = None) -> None:
            if self._compile_metrics is not None:
                self._compile_metrics.update_state(y, y_pred, sample_weight)

        return SimpleNamespace(update_state=update_state)


for _name, _member in vars(_OldMethods).items():
    if not _name.startswith("_"):
        setattr(keras.Model, _name, _member)
