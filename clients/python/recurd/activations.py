"""Activation functions. A layer takes one of these, or its name."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from recurd._arguments import choose
from recurd._graph import GraphBuilder, Symbol


@dataclass(frozen=True)
class ActivationFunction:
    """An operation of the daemon's, with Keras's default parameters."""

    name: str
    attributes: dict[str, float] = field(default_factory=dict)
    operation: str = ""

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        if self.name == "linear":
            return x
        y = graph.apply(self.operation or self.name, x, **self.attributes)
        return replace(y, logits=x) if self.name in ("sigmoid", "softmax") else y


elu = ActivationFunction("elu", {"alpha": 1.0})
exponential = ActivationFunction("exponential", operation="exp")
gelu = ActivationFunction("gelu")
hard_sigmoid = ActivationFunction("hard_sigmoid")
leaky_relu = ActivationFunction("leaky_relu", {"slope": 0.2})
linear = ActivationFunction("linear")
relu = ActivationFunction("relu")
selu = ActivationFunction("selu")
sigmoid = ActivationFunction("sigmoid")
silu = swish = ActivationFunction("silu")
softmax = ActivationFunction("softmax")
softplus = ActivationFunction("softplus")
softsign = ActivationFunction("softsign")
tanh = ActivationFunction("tanh")

_BY_NAME = {name: each for name, each in globals().items() if isinstance(each, ActivationFunction)}


def get(identifier: str | ActivationFunction | None) -> ActivationFunction:
    if isinstance(identifier, ActivationFunction):
        return identifier
    return linear if identifier is None else choose("activation", identifier, _BY_NAME)
