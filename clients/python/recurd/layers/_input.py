"""Where data enters a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._serialization import Config
from recurd._tracer.symbolic import Call, KerasTensor, has_keras_tensor
from recurd._tracer.tensor import Tensor, TensorSpec, standard_dtype
from recurd._types import Array, Shape
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer
from recurd.layers._state import derived


class InputLayer(Layer):
    """Gives a model's input its shape. None leaves an axis, such as time, free."""

    _config_names = ()

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: Any = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        **options: Any,
    ) -> None:
        for older_name, value in (("input_shape", shape), ("batch_input_shape", batch_shape)):
            if value is not None and options.setdefault(older_name, value) is not value:
                raise InvalidArgumentError("The input's shape is given twice", "Give it once.")
        # Any of these that is set reaches Layer, which refuses it.
        off = [key for key in ("sparse", "ragged", "optional") if not options.get(key)]
        super().__init__(
            batch_size=batch_size, **{k: v for k, v in options.items() if k not in off}
        )
        if self._declared_shape is None:
            raise InvalidArgumentError("The input has no shape", "Give `shape` or `batch_shape`.")
        self.batch_shape = self._declared_shape
        is_text = dtype is str or getattr(dtype, "name", dtype) == "string"
        self.dtype = "string" if is_text else standard_dtype(dtype or "float32")
        self._first_call = Call((), {}, TensorSpec(self.batch_shape, self.dtype))
        self.built = True

    @derived
    def input_shape(self) -> Shape:
        return self.batch_shape

    def get_config(self) -> Config:
        config = {"batch_shape": self.batch_shape, "dtype": self.dtype, "name": self.name}
        return config | {"sparse": False, "ragged": False, "optional": False}


def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: Any = None,
    **options: Any,
) -> KerasTensor:
    """The output of a new `InputLayer`, to begin a model with."""
    tensor: KerasTensor = InputLayer(shape, batch_size, dtype, **options).output
    return tensor


class Encoder(Layer):
    """A model's first layer that runs in the client, on data that the daemon cannot take.

    A graph's input is what `encode` gave, so in a graph the layer does nothing.
    """

    def encode(self, data: Any) -> Array:
        raise NotImplementedError

    @property
    def encoded_shape(self) -> Shape:
        """Without the batch axis."""
        raise NotImplementedError

    @property
    def encoded_dtype(self) -> Any:
        raise NotImplementedError

    def __call__(self, inputs: Any, **options: Any) -> Any:
        if has_keras_tensor(inputs) and not isinstance(inputs.source, InputLayer):
            raise InvalidArgumentError(
                f"{self.name} comes after {inputs.name}", "Apply it to the model's Input."
            )
        if isinstance(inputs, Tensor):
            return super().__call__(inputs, **options)
        return self.encode(inputs)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def compute_output_spec(self, inputs: Any, **options: Any) -> TensorSpec:
        shape = (inputs.shape[0], *self.encoded_shape)
        return TensorSpec(shape, standard_dtype(self.encoded_dtype))
