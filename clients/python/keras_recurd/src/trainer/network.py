"""A Keras model, as the feeds and passes of recurd._training see one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keras.src import tree

from keras_recurd.src.trainer.turns import turns_of
from recurd._tracer.tensor import TensorSpec
from recurd.errors import InvalidArgumentError


def _is_from_data(start: Any) -> bool:
    return hasattr(start._keras_history.operation, "_is_from_data")


class Network:
    """One is made for each call of fit, evaluate or predict."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.name: str = model.name
        self.turns = turns_of(model)
        self.lock = self.turns.lock
        self.stateful_layers = [
            each for each in model._flatten_layers() if getattr(each, "stateful", False)
        ]
        # What the latest step to be traced or used returns: the logs' names, and for a prediction
        # a nest of TensorSpec.
        self.log_names: Sequence[str] = ("loss",)
        self.outputs: Any = None

    def overrides(self, method: str) -> bool:
        """Whether the user has given the model another version of it."""
        module = getattr(getattr(self.model, method), "__module__", None) or ""
        return not module.startswith(("keras.", "keras_recurd."))

    def needs_targets(self) -> bool:
        is_usual = not any(map(self.overrides, ("train_step", "test_step", "compute_loss")))
        return is_usual and getattr(self.model, "loss", None) is not None

    def input_count(self) -> int:
        """0 if only its `call` knows."""
        stack = self.model.layers if hasattr(self.model, "_functional") else ()
        home = type(stack[0]).__module__ if stack else ""
        takes_one = home.startswith("keras.") and not {"merging", "attention"} & {*home.split(".")}
        return len(self._inputs()) or int(takes_one)

    def integer_inputs(self) -> set[str]:
        """Each way in which x can hold an input that was declared as whole numbers."""
        inputs = self._inputs()
        return {
            role
            for place, each in enumerate(inputs)
            if "int" in str(each.dtype)
            for role in (f"x[{place}]", f"x[{each.name!r}]", "x" if len(inputs) == 1 else "")
        }

    def takes_class_ids(self) -> bool:
        loss = self.model.loss
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        return "sparse" in name.lower()

    def states(self) -> list[Any]:
        held = [getattr(each, "states", None) for each in self.stateful_layers]
        return [each for each in tree.flatten(held) if each is not None]

    def check_features(self, name: str, shape: tuple[int, ...]) -> None:
        """Keras does not hold a Sequential to its Input, and its layers may take other lengths."""
        declared = [x for x in self._inputs() if x.dtype != "string" and not _is_from_data(x)]
        [wanted, *others] = [each.shape for each in declared] or [()]
        if not others and len(wanted) == len(shape) > 2 and wanted[-1] not in (None, shape[-1]):
            raise InvalidArgumentError(
                f"{self.name} takes shape {wanted}, but {name} has shape {shape}",
                "Give each step that many features, or change the Input.",
            )

    def is_sample(self, x: Any) -> bool:
        return [getattr(x, "shape", None)] == [each.shape[1:] for each in self._inputs()]

    def _inputs(self) -> list[Any]:
        graph = getattr(self.model, "_functional", None) or self.model
        return list(getattr(graph, "_inputs", None) or ())

    def _declared_rows(self) -> int | None:
        shapes = (each.shape for each in self._inputs() if not _is_from_data(each))
        return next((each[0] for each in shapes if each), None)

    def _state_rows(self) -> int | None:
        return next((x.shape[0] for x in self.states()), None) if self.stateful_layers else None

    def _resize_states(self, rows: int) -> None:
        for layer in self.stateful_layers:
            if hasattr(layer, "_resize_states"):
                layer._resize_states(rows)

    def packed(self, outputs: Sequence[Any]) -> Any:
        remaining = iter(outputs)

        def value(spec: TensorSpec | None) -> Any:
            output = spec and next(remaining)
            # The daemon holds truth as float32.
            is_truth = spec and spec.dtype == "bool" and hasattr(output, "astype")
            return output != 0 if is_truth else output

        return tree.pack_sequence_as(self.outputs, list(map(value, tree.flatten(self.outputs))))
