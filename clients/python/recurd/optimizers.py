"""Optimizers. Their state, and the learning rate, are variables in the model's workspace."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

from recurd._arguments import choose, fraction, positive_number, refuse_unsupported
from recurd._graph import GraphBuilder, Symbol
from recurd._remote.workspace import Workspace
from recurd._types import INT32
from recurd._variable import Variable
from recurd.errors import InvalidArgumentError, UnsupportedError

__all__ = ["Adam", "Optimizer", "get"]


class Optimizer:
    def __init__(self, learning_rate: float, name: str) -> None:
        self.name = name
        self.iterations = Variable("optimizer/iterations", (), dtype=INT32)
        self._learning_rate = Variable("optimizer/learning_rate", ())
        self.learning_rate = learning_rate
        self._slots: dict[str, Variable] = {}
        self._workspace: Workspace | None = None
        self._used = False

    @property
    def learning_rate(self) -> Variable:
        """Read it with float(). Setting it takes effect at the next step."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        if not isinstance(value, numbers.Real) and not hasattr(value, "__array__"):
            raise UnsupportedError(
                f"A `learning_rate` of type {type(value).__name__} is not supported",
                "Give a number, and set optimizer.learning_rate between fits.",
            )
        if not 0 <= float(value) < math.inf:
            raise InvalidArgumentError(f"`learning_rate` is {value}", "Give a number, 0 or more.")
        self._learning_rate.assign(float(value))

    @property
    def variables(self) -> list[Variable]:
        return [self.iterations, self._learning_rate, *self._slots.values()]

    def join(self, workspace: Workspace) -> None:
        if self._used and self._workspace is not workspace:
            raise InvalidArgumentError(
                "This optimizer has already been used in another compile", "Make a new one."
            )
        self._workspace, self._used = workspace, True
        for variable in self.variables:
            variable.join(workspace)

    def retire(self) -> None:
        """Leaves its variables' memory to the optimizer that replaces it."""
        self._workspace = None
        for variable in self.variables:
            variable.retire()

    def lower(self, graph: GraphBuilder, loss: Symbol, weights: Sequence[Variable]) -> None:
        """Adds one update of `weights` to the graph."""
        gradients = graph.apply("gradient", loss, *weights)
        for index, weight in enumerate(weights):
            self._lower_update(graph, weight, gradients.result(index))
        graph.apply("increment", self.iterations)

    def _lower_update(self, graph: GraphBuilder, weight: Variable, gradient: Symbol) -> None:
        raise NotImplementedError

    def _slot(self, weight: Variable, role: str) -> Variable:
        assert self._workspace
        path = f"optimizer/{weight.path}_{role}"
        slot = self._slots.setdefault(path, Variable(path, weight.shape))
        slot.join(self._workspace)
        return slot


class Adam(Optimizer):
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *,
        name: str = "adam",
        **unsupported: object,
    ) -> None:
        refuse_unsupported(
            "Adam",
            unsupported,
            amsgrad=False,
            weight_decay=None,
            clipnorm=None,
            clipvalue=None,
            global_clipnorm=None,
            use_ema=False,
            loss_scale_factor=None,
            gradient_accumulation_steps=None,
        )
        super().__init__(learning_rate, name)
        self.beta_1 = fraction("beta_1", beta_1)
        self.beta_2 = fraction("beta_2", beta_2)
        self.epsilon = positive_number("epsilon", epsilon)

    def _lower_update(self, graph: GraphBuilder, weight: Variable, gradient: Symbol) -> None:
        graph.apply(
            "adam",
            weight,
            self._slot(weight, "momentum"),
            self._slot(weight, "velocity"),
            gradient,
            self.learning_rate,
            self.iterations,
            beta_1=self.beta_1,
            beta_2=self.beta_2,
            epsilon=self.epsilon,
        )


def get(identifier: str | Optimizer) -> Optimizer:
    if isinstance(identifier, Optimizer):
        return identifier
    name = identifier.lower() if isinstance(identifier, str) else identifier
    return choose("optimizer", name, {"adam": Adam})()
