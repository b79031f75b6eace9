"""The layers that are not recurrent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd import activations, initializers
from recurd._arguments import fraction, whole_number
from recurd._graph import GraphBuilder, Symbol
from recurd._random import draw_seed
from recurd._types import Shape
from recurd.activations import ActivationFunction
from recurd.errors import InvalidArgumentError
from recurd.initializers import Initializer
from recurd.layers._base import Layer


class InputLayer(Layer):
    """Gives a model's input its shape. None leaves an axis, such as time, free."""

    _fixed_arguments = (("sparse", None), ("ragged", None), ("optional", False))

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        **options: Any,
    ) -> None:
        for older_name, value in (("input_shape", shape), ("batch_input_shape", batch_shape)):
            if value is not None and options.setdefault(older_name, value) is not value:
                raise InvalidArgumentError("The input's shape is given twice", "Give it once.")
        super().__init__(batch_size=batch_size, **options)
        if self.declared_shape is None:
            raise InvalidArgumentError("The input has no shape", "Give `shape` or `batch_shape`.")


Input = InputLayer


class Dense(Layer):
    _fixed_arguments = (
        ("kernel_regularizer", None),
        ("bias_regularizer", None),
        ("kernel_constraint", None),
        ("bias_constraint", None),
        ("lora_rank", None),
    )

    def __init__(
        self,
        units: int,
        activation: str | ActivationFunction | None = None,
        use_bias: bool = True,
        kernel_initializer: str | Initializer = "glorot_uniform",
        bias_initializer: str | Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = whole_number("units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Shape) -> None:
        features = self._feature_count(input_shape)
        self.kernel = self._add_weight("kernel", (features, self.units), self.kernel_initializer)
        if self.use_bias:
            self.bias = self._add_weight("bias", (self.units,), self.bias_initializer)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        return self.activation.lower(graph, graph.apply("dense", x, *self.weights))


class Activation(Layer):
    def __init__(self, activation: str | ActivationFunction | None, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        return self.activation.lower(graph, x)


class Dropout(Layer):
    """Active only in `fit`. Its mask depends on the seed and the step, so runs repeat."""

    _fixed_arguments = (("noise_shape", None),)

    def __init__(self, rate: float, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.rate = fraction("rate", rate)
        self.seed = draw_seed() if seed is None else whole_number("seed", seed, minimum=0)

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        if graph.training_step is None or self.rate == 0:
            return x
        return graph.apply(
            "dropout", x, graph.training_step, rate=self.rate, seed=self.seed % 2**32
        )
