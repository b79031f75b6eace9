"""Products, lookups, masks, and functions as layers."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Callable, ClassVar

from recurd import _serialization, _tree, activations, ops
from recurd._arguments import whole_number
from recurd._serialization import Config, CustomObjects
from recurd._tracer.tensor import Tensor, apply
from recurd._types import Shape
from recurd.errors import InvalidArgumentError
from recurd.initializers import VarianceScaling
from recurd.layers._base import Layer, weight_settings
from recurd.layers._calling import shapes_of
from recurd.layers._options import imply_input_shape
from recurd.ops._core import may_equal
from recurd.ops._products import dense

_UNQUANTIZED = {"lora_rank": None, "lora_alpha": None, "quantization_config": None}


class Projection(Layer):
    """A kernel, perhaps a bias, and an activation."""

    _fixed_arguments: ClassVar[Mapping[str, object]] = _UNQUANTIZED
    quantization_config = None
    kernel_initializer: Any

    def __init__(
        self,
        activation: Any,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)
        self._plan_weight("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._plan_weight("bias", bias_initializer, bias_regularizer, bias_constraint)


class Dense(Projection):
    supports_masking = True
    _config_names = (
        *("units", "activation", "use_bias"),
        *weight_settings("kernel", "bias"),
        "quantization_config",
    )

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        *,
        input_dim: int | None = None,
        **options: Any,
    ) -> None:
        if input_dim is not None:
            imply_input_shape(options, input_dim)
        super().__init__(activation, **options)
        self.units = whole_number("units", units)
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        self.kernel = self._make_weight("kernel", (self._fixed_length(input_shape), self.units))
        self.bias = self._make_weight("bias", (self.units,)) if self.use_bias else None

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, *[None] * max(ops.ndim(inputs) - 1, 1), self.kernel.shape[0])
        return self.activation(dense(inputs, self.kernel, self.bias))


class EinsumDense(Projection):
    """A kernel applied by an equation such as "abc,cde->abde". `output_shape` omits the batch."""

    _config_names = (
        *("equation", "activation", "bias_axes", "activity_regularizer"),
        *weight_settings("kernel", "bias"),
        "quantization_config",
    )

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: Any = None,
        bias_axes: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(activation, **options)
        self.equation, self.bias_axes = equation, bias_axes
        self.partial_output_shape = tuple(_tree.flatten(output_shape))

    def build(self, input_shape: Shape) -> None:
        try:
            given, kernel, result = self.equation.replace("->", ",").split(",")
            given, result = given.removeprefix("..."), result.removeprefix("...")
            lengths = dict(zip(result[::-1], self.partial_output_shape[::-1]))
            lengths.update(zip(given[::-1], input_shape[::-1]))
            kernel_shape = [whole_number(label, lengths[label]) for label in kernel]
            first = min(map(result.index, self.bias_axes or result))
        except (KeyError, ValueError):
            raise InvalidArgumentError(
                f"{self.equation!r} does not suit {self.name}'s input of shape {input_shape}",
                "Give every axis of the kernel a length, in the input or in `output_shape`.",
            ) from None
        initializer = copy.copy(self.kernel_initializer)
        if isinstance(initializer, VarianceScaling) and initializer.input_axes is None:
            initializer.input_axes = [i for i, each in enumerate(kernel) if each not in result]
            initializer.output_axes = [i for i, each in enumerate(kernel) if each not in given]
        self.kernel = self._make_weight("kernel", kernel_shape, initializer=initializer)
        self.bias = None
        if self.bias_axes:
            shape = [(each in self.bias_axes and lengths[each]) or 1 for each in result[first:]]
            self.bias = self._make_weight("bias", shape)

    def call(self, inputs: Tensor) -> Tensor:
        result = ops.einsum(self.equation, inputs, self.kernel)
        return self.activation(result if self.bias is None else result + self.bias)

    def get_config(self) -> Config:
        return super().get_config() | {"output_shape": self.partial_output_shape}


class Embedding(Layer):
    _config_names = (
        *("input_dim", "output_dim", "mask_zero", "activity_regularizer", "quantization_config"),
        *weight_settings("embeddings"),
    )
    _fixed_arguments = _UNQUANTIZED
    quantization_config = None

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        mask_zero: bool = False,
        weights: Any = None,
        *,
        input_length: int | None = None,
        **options: Any,
    ) -> None:
        if input_length is not None:
            imply_input_shape(options, input_length)
        is_listed = weights is None or (isinstance(weights, (list, tuple)) and len(weights) == 1)
        super().__init__(weights=weights if is_listed else [weights], **options)
        self.input_dim = whole_number("input_dim", input_dim)
        self.output_dim = whole_number("output_dim", output_dim)
        self.mask_zero = self.supports_masking = mask_zero
        settings = (embeddings_initializer, embeddings_regularizer, embeddings_constraint)
        self._plan_weight("embeddings", *settings)
        if weights is not None:
            self.build()

    def build(self, input_shape: Shape | None = None) -> None:
        self.embeddings = self._make_weight("embeddings", (self.input_dim, self.output_dim))

    def call(self, inputs: Tensor) -> Tensor:
        ids = ops.convert_to_tensor(inputs)
        return apply("embedding", self.embeddings.value, ids, shape=(*ids.shape, self.output_dim))

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None


class Masking(Layer):
    """Masks, and zeroes, each step whose features all equal `mask_value`."""

    _config_names = ("mask_value",)

    def __init__(self, mask_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.mask_value = mask_value

    def call(self, inputs: Tensor) -> Tensor:
        mask = self.compute_mask(inputs)
        return (ops.cast(inputs, "float32") * ops.expand_dims(mask, -1)).with_mask(mask)

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> Tensor:
        return ops.any(ops.not_equal(inputs, self.mask_value), axis=-1)


class Identity(Layer):
    _config_names = ()
    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs


class Lambda(Layer):
    """A function of tensors. To be saved it needs a name, and to be loaded, `custom_objects`."""

    _config_names = ("function", "arguments")

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.function, self.mask, self.arguments = function, mask, dict(arguments or {})
        self.supports_masking = mask is not None
        self._promised_shape = output_shape

    def call(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        wanted = inspect.signature(self.function).parameters
        offered = {"mask": mask, "training": training}
        extras = {name: value for name, value in offered.items() if name in wanted}
        outputs = self.function(inputs, **{**self.arguments, **extras})
        if self._promised_shape is not None and isinstance(outputs, Tensor):
            self._check_promise(shapes_of(inputs), outputs.shape)
        return outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self.mask is None:
            return mask if self.supports_masking else None
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    def _runs_user_code(self) -> bool:
        return True

    def _uses_masks(self) -> bool:
        return "mask" in inspect.signature(self.function).parameters

    def get_config(self) -> Config:
        extras = {"output_shape": self._promised_shape, "mask": self.mask}
        given = {key: value for key, value in extras.items() if value is not None}
        config: Config = super().get_config() | _serialization.serialize(given)
        return config

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        known = {name: getattr(ops, name) for name in ops.__all__}
        functions = {
            key: _serialization.deserialize(config[key], known, "function", custom_objects)
            for key in ("function", "output_shape", "mask")
            if isinstance(config.get(key), dict)
        }
        return cls(**config | functions)

    def _check_promise(self, input_shape: Any, found: Shape) -> None:
        promise = self._promised_shape
        shape = tuple(promise(input_shape)) if callable(promise) else (None, *promise)
        if not may_equal(shape, found):
            raise InvalidArgumentError(
                f"{self.name} gives shape {found}, but its `output_shape` says {shape}",
                "Leave `output_shape` out: it is worked out from the function.",
            )
