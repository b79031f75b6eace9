"""Layers that apply another layer."""

from __future__ import annotations

from typing import Any, Callable, ClassVar

from recurd import _tree, ops
from recurd._arguments import choose
from recurd._serialization import Config, CustomObjects, serialize
from recurd._tracer.tensor import Tensor
from recurd._types import Shape
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer
from recurd.layers._calling import takes
from recurd.layers._core import Dense
from recurd.layers._recurrent import RNN, set_states

_MERGES: dict[str, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], -1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
}


def _with_layers(config: Config, custom_objects: CustomObjects | None) -> Config:
    from recurd.layers import deserialize  # It imports this module.

    keys = [key for key in ("layer", "backward_layer") if config.get(key)]
    return config | {key: deserialize(config[key], custom_objects) for key in keys}


class Wrapper(Layer):
    _config_names: ClassVar[tuple[str, ...]] = ("layer",)

    def __init__(self, layer: Layer, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(layer, Layer):
            raise InvalidArgumentError(f"`layer` is {layer!r}", "Give a layer, such as Dense(1).")
        self.layer = layer

    def build(self, input_shape: Any) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        return cls(**_with_layers(config, custom_objects))


def _merge_time(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, *ops.shape(x)[2:]))


class TimeDistributed(Wrapper):
    """Applies a layer to each step."""

    supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 3:
            raise InvalidArgumentError(
                f"{self.name} takes (batch, time, ...), but its input has shape {input_shape}",
                "Give a recurrent layer before it return_sequences=True, or add RepeatVector.",
            )
        super().build((input_shape[0], *input_shape[2:]))

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if type(self.layer) is Dense:
            # Keras loses a softmax's logits here, and so clips the probabilities in a loss.
            return ops.copy(self.layer(ops.copy(inputs)))
        if mask is not None and not (
            takes(self.layer.call, "mask") and mask.ndim == inputs.ndim - 1
        ):
            mask = None
        if any(each._mixes_samples for each in self.layer._flatten_layers()):
            steps = ops.unstack(inputs, axis=1)
            masks = [None] * len(steps) if mask is None else ops.unstack(mask, axis=1)
            return ops.stack(list(map(self._apply, steps, masks)), 1)
        outputs = self._apply(_merge_time(inputs), None if mask is None else _merge_time(mask))
        return ops.reshape(outputs, (*ops.shape(inputs)[:2], *ops.shape(outputs)[1:]))

    def _uses_masks(self) -> bool:
        return bool(self.layer._uses_masks())

    def _apply(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        outputs = self.layer(inputs, **({} if mask is None else {"mask": mask}))
        if not isinstance(outputs, Tensor):
            raise InvalidArgumentError(
                f"The layer in {self.name} has several outputs", "Give it one that has a single."
            )
        return outputs


class Bidirectional(Layer):
    """Runs a recurrent layer's copies each way. States come forward first, and then backward."""

    _config_names = ("merge_mode", "backward_layer")

    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(weights=weights, **options)
        for each in (layer, layer if backward_layer is None else backward_layer):
            if not isinstance(each, RNN):
                raise InvalidArgumentError(
                    f"{each!r} is not a recurrent layer", "Give an LSTM, GRU, SimpleRNN or RNN."
                )
        if merge_mode is not None:
            choose("`merge_mode`", merge_mode, _MERGES)
        self.merge_mode = merge_mode
        self._declared_shape = self._declared_shape or layer._declared_shape
        self.forward_layer = _copy(layer, "forward")
        self.backward_layer = backward_layer or _copy(
            layer, "backward", go_backwards=not layer.go_backwards
        )
        self._check_halves()
        self.stateful, self.return_state = layer.stateful, layer.return_state
        self.return_sequences = layer.return_sequences
        for half in (self.forward_layer, self.backward_layer):
            half.zero_output_for_mask = half.return_sequences

    @property
    def states(self) -> Any:
        halves = (self.forward_layer.states, self.backward_layer.states)
        return (*halves[0], *halves[1]) if all(halves) else None

    @states.setter
    def states(self, values: Any) -> None:
        set_states(self.name, self.states, values)

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        self.forward_layer.build(sequences_shape)
        self.backward_layer.build(sequences_shape)

    def call(self, sequences: Tensor, initial_state: Any = None, mask: Any = None) -> Any:
        given: list[Any] = [None, None]
        if initial_state is not None:
            states, cut = _tree.flatten(initial_state), len(self.forward_layer.state_size)
            given = [states[:cut], states[cut:]]
        # The halves get the mask that this layer got, or none.
        sequences, backward = ops.copy(sequences), self.backward_layer
        turns_itself = backward.go_backwards and takes(backward.call, "in_input_order")
        order = {"in_input_order": True} if turns_itself else {}
        results = (
            self.forward_layer(sequences, initial_state=given[0], mask=mask),
            backward(sequences, initial_state=given[1], mask=mask, **order),
        )
        (ahead, *first), (behind, *second) = (r if self.return_state else [r] for r in results)
        if self.return_sequences and not turns_itself:
            behind = ops.flip(behind, 1)
        merged = _MERGES[self.merge_mode](ahead, behind) if self.merge_mode else [ahead, behind]
        outputs = (*merged, *first, *second)
        return outputs[0] if len(outputs) == 1 else outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        passed = self.forward_layer.compute_mask(inputs, mask)
        return passed if self.merge_mode else (passed, passed)

    def reset_states(self) -> None:
        self.forward_layer.reset_states()
        self.backward_layer.reset_states()

    reset_state = reset_states

    def get_config(self) -> Config:
        return super().get_config() | {"layer": serialize(self.forward_layer)}

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        return cls(**_with_layers(config, custom_objects))

    def _check_halves(self) -> None:
        for name in ("go_backwards", "stateful", "return_sequences", "return_state"):
            must_differ = name == "go_backwards"
            halves = (self.forward_layer, self.backward_layer)
            if (getattr(halves[0], name) != getattr(halves[1], name)) != must_differ:
                raise InvalidArgumentError(
                    f"The two layers of {self.name} {'agree' if must_differ else 'differ'} "
                    f"in `{name}`",
                    "They must differ in `go_backwards`, and agree in what they carry and return.",
                )


def _copy(layer: RNN, direction: str, **changes: Any) -> RNN:
    from recurd.layers import copy_of  # It imports this module.

    name = f"{direction}_{layer.name.removeprefix(f'{direction}_')}"
    twin: RNN = copy_of(layer, name=name, **changes)
    twin._first_weights = layer._first_weights
    return twin
