"""`GradientTape`, for training loops of the user's own."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

from recurd import _ops as ops
from recurd import _tree
from recurd._ops._gradients import differentiable_copy, gradients
from recurd._tape.deferred_step import DeferredStep
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Node, Tensor, from_array, in_order, node_serials
from recurd._tracer.variable import Variable
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError

# One step may span this many tapes in a row, if the earlier ones have not been asked yet.
_MAX_WAITING_TAPES = 4

_waiting: weakref.WeakSet[GradientTape] = weakref.WeakSet()


class GradientTape:
    """Records what is computed in its block. The step runs when the gradients are applied."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._is_persistent, self._watches_all = persistent, watch_accessed_variables
        self._watched: set[Variable] = set()
        self._deferred: DeferredStep | None = None
        self._generation = 0
        # The serial number of its first node, unless nothing had been recorded before it.
        self._first_serial: int | None = None
        self._is_spent = False
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> GradientTape:
        if context.trace and context.trace is not context.deferred:
            self._first_serial = self._first_serial or next(node_serials)
            return self
        deferred = context.deferred = context.deferred or DeferredStep()
        if not context.trace:
            waiting = [each for each in _waiting if each._is_open_in(deferred)]
            if not 0 < len(waiting) < _MAX_WAITING_TAPES:
                deferred.flush()
            self._exits.enter_context(changed(trace=deferred))
        if not self._is_open_in(deferred):
            self._deferred, self._generation = deferred, deferred.generation
            self._first_serial = next(node_serials) if deferred.held() else None
        _waiting.add(self)
        return self

    def __exit__(self, *failure: object) -> None:
        self._exits.close()

    def watch(self, tensor: Any) -> None:
        """Makes tensors, or variables that are not trainable, sources of gradients."""
        for each in _tree.flatten(tensor):
            if isinstance(source := _source(each), Variable):
                self._watched.add(source)
            elif self._deferred and not (each.node.deferred or each.node.symbolic):
                # A node of its own, since equal constants are one node in the daemon's graph.
                each.node, each.index = from_array(each.numpy()).node, 0
                each.node.deferred = self._deferred
                self._deferred.note_made(each)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = "none",
    ) -> Any:
        """The gradients of the sum of `target`, nested like `sources`."""
        if unconnected_gradients not in ("none", "zero"):
            raise InvalidArgumentError(
                f"`unconnected_gradients` is {unconnected_gradients!r}", 'Give "none" or "zero".'
            )
        self._spend()
        flat = [_source(each) for each in _tree.flatten(sources)]
        followed = list(dict.fromkeys(each for each in flat if self._follows(each)))
        with changed(trace=context.trace or context.deferred):
            total, factors = _total(target, output_gradients)
            ends: list[Any] = [total, *followed]
            first = self._first_serial or 0
            if _reads_any(factors, followed) or (first and _passes_earlier_nodes(ends, first)):
                ends = _from_serial_on(ends, first, factors)
            total, *origins = ends
            found = dict(zip(followed, gradients(total, origins)))
        results = [found.get(each) for each in flat]
        if unconnected_gradients == "zero":
            pairs = zip(results, flat)
            results = [ops.zeros(x.shape) if result is None else result for result, x in pairs]
        return _tree.pack(sources, results)

    def stop_recording(self) -> NoReturn:
        raise UnsupportedError("`stop_recording` is not supported", "Use ops.stop_gradient.")

    def jacobian(self, *arguments: object, **options: object) -> NoReturn:
        raise UnsupportedError(
            "Jacobians are not supported", "Take a gradient for each output, on a persistent tape."
        )

    batch_jacobian = jacobian

    def _is_open_in(self, deferred: DeferredStep) -> bool:
        return self._deferred is deferred and self._generation == deferred.generation

    def _spend(self) -> None:
        if self._is_spent:
            raise FailedPreconditionError(
                "This tape has already given its gradients", "Make it with persistent=True."
            )
        if self._deferred and not self._is_open_in(self._deferred):
            raise FailedPreconditionError(
                "The step that this tape recorded has already run, because an optimizer or the "
                "program needed one of its variables",
                "Take every gradient before applying any, or setting weights or states.",
            )
        self._is_spent = not self._is_persistent
        _waiting.discard(self)

    def _follows(self, source: Variable | Tensor) -> bool:
        if source.dtype != "float32":
            return False
        if isinstance(source, Tensor):
            return True
        return source in self._watched or (self._watches_all and source.trainable)


def _source(value: Any) -> Variable | Tensor:
    value = getattr(value, "storage", value)  # A Keras variable keeps its value in one of ours.
    if not isinstance(value, (Variable, Tensor)):
        raise InvalidArgumentError(
            f"A tape follows tensors and variables, not a {type(value).__name__}",
            "Convert it with ops.convert_to_tensor, before it is used.",
        )
    return value


def _total(target: Any, weights: Any) -> tuple[Tensor, list[Node]]:
    """The weighted sum, and the weights' nodes, which only a tape around this one may follow."""
    parts = _tree.flatten(target)
    if not parts or not all(isinstance(each, Tensor) and each.dtype == "float32" for each in parts):
        raise InvalidArgumentError(
            "The target of a gradient must be a float tensor, or a list of them",
            "Compute the loss with keras.ops, and not with NumPy or float().",
        )
    factors: list[Tensor] = []
    if weights is not None:
        given = _tree.flatten(weights) if len(parts) > 1 else [weights]
        factors = [differentiable_copy(ops.cast(each, "float32")) for each in given]
        if any(each.custom_gradient for each in in_order(x.node for x in (*parts, *factors))):
            # That has no second derivative, and cannot be computed again.
            parts, factors = [x * ops.stop_gradient(y) for x, y in zip(parts, factors)], []
        else:
            parts = [x * y for x, y in zip(parts, factors)]
    sums = [ops.sum(each) if each.ndim else each for each in parts]
    total: Tensor = sum(sums[1:], sums[0])
    return total, [each.node for each in factors]


def _reads_any(nodes: Sequence[Node], sources: Sequence[Variable | Tensor]) -> bool:
    wanted = {each if isinstance(each, Variable) else each.node for each in sources}
    return any(each in wanted or each.variable in wanted for each in in_order(nodes))


def _passes_earlier_nodes(ends: Sequence[Any], first_serial: int) -> bool:
    """Whether a gradient would pass from the target to a source by what came before the tape."""
    target, *sources = ends
    wanted = {each if isinstance(each, Variable) else each.node for each in sources}
    nodes = list(in_order([target.node]))

    def passed_to(node: Node) -> list[Node]:
        inputs = () if node.operation == "stop_gradient" else node.inputs
        return [each.node for each in inputs if each is not None and each.dtype == "float32"]

    dependent: set[Node] = set()
    for node in nodes:
        if node.variable in wanted or any(x in dependent or x in wanted for x in passed_to(node)):
            dependent.add(node)
    reached = {target.node}
    for node in reversed(nodes):
        if node in reached and node.serial > first_serial:
            reached.update(passed_to(node))
    return any(each.serial < first_serial for each in reached & dependent)


def _from_serial_on(ends: Sequence[Any], first_serial: int, kept: Sequence[Node]) -> list[Any]:
    """The target computed again, and for each source a copy that only the tape's own nodes read.

    Stopping the gradient at the earlier nodes would also stop that of a tape around this one.
    The `kept` nodes go on reading the sources themselves.
    """
    target, *sources = ends

    def key(x: Tensor | Variable) -> object:
        return x if isinstance(x, Variable) else x.node.variable or (x.node, x.index)

    copies: dict[object, Tensor] = {}
    twins: dict[Node, Node] = {}
    wanted = set(map(key, sources))
    variables = {each for each in sources if isinstance(each, Variable)}

    def twin(x: Tensor) -> Tensor:
        new = Tensor(twins[x.node], x.shape, x.dtype, x.index) if x.node in twins else x
        if key(x) not in wanted or (key(x) in variables and x.node.serial < first_serial):
            return new
        if key(x) not in copies:
            copies[key(x)] = differentiable_copy(new)
        return copies[key(x)]

    with changed(follower=None):
        for node in in_order([target.node]):
            if node.serial > first_serial and node not in kept:
                inputs = [None if each is None else twin(each) for each in node.inputs]
                if any(new is not old for new, old in zip(inputs, node.inputs)):
                    twins[node] = node.with_inputs(inputs)
        total = twin(target)
        # A source that the tape's nodes do not read gets a node that nothing reads.
        return [total, *(copies.get(key(each), ops.zeros((1,))) for each in sources)]
