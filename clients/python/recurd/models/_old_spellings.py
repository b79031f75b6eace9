"""The methods that older releases of Keras had."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from recurd._types import Array


class OldSpellings:
    if TYPE_CHECKING:
        fit: Callable[..., Any]
        evaluate: Callable[..., Any]
        predict: Callable[..., Any]

    def fit_generator(
        self,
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
            epochs=epochs,
            verbose=verbose,
            callbacks=callbacks,
            validation_data=validation_data,
            validation_steps=validation_steps,
            **options,
        )

    def evaluate_generator(
        self, generator: Any, steps: int | None = None, *, verbose: int | str = 0, **options: Any
    ) -> Any:
        return self.evaluate(generator, steps=steps, verbose=verbose, **options)

    def predict_generator(
        self, generator: Any, steps: int | None = None, *, verbose: int | str = 0, **options: Any
    ) -> Any:
        return self.predict(generator, steps=steps, verbose=verbose, **options)

    def predict_proba(self, x: Any, batch_size: int | None = None, verbose: int | str = 0) -> Any:
        return self.predict(x, batch_size, verbose)

    def predict_classes(
        self, x: Any, batch_size: int | None = None, verbose: int | str = 0
    ) -> Array:
        """The likeliest class; for a single output, whether it is above 0.5."""
        scores = self.predict(x, batch_size, verbose)
        classes: Array = (
            scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype("int32")
        )
        return classes
