"""The step that a thread's tapes have recorded, until it runs.

Its tensors are lazy: they stand for the variables as the step found them. So the step runs before
any of those is written, and every tensor that the program still holds gets its value then.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from recurd import _ops as ops
from recurd._tape.kept import MAX_FETCHED_ELEMENTS, MAX_FETCHED_TENSORS, keep, size_of
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Node, Tensor, in_order
from recurd._tracer.trace import Trace, become_value, compute
from recurd._tracer.variable import Variable
from recurd.errors import FailedPreconditionError, NonFiniteError


class DeferredStep(Trace):
    def __init__(self) -> None:
        super().__init__(eager=True)
        # Rises each time a step runs, after which its tensors have no gradients.
        self.generation = 0
        self._made: list[weakref.ref[Tensor]] = []
        self._reads: list[weakref.ref[Node]] = []

    @property
    def uses_variables(self) -> bool:
        return bool(self._reads or self._assigned)

    def note_made(self, tensor: Tensor) -> None:
        if not tensor.node.symbolic:  # One in the body of a loop never gets a value.
            self._made.append(weakref.ref(tensor))

    def note_read(self, node: Node) -> None:
        node.deferred = self
        self._reads.append(weakref.ref(node))

    def held(self) -> list[Tensor]:
        return [tensor for ref in self._made if (tensor := ref()) is not None]

    def record_reset(self, variables: Sequence[Variable]) -> bool:
        """Makes zeroing them part of the step, if it assigns any of them."""
        if context.trace not in (None, self) or self._assigned.keys().isdisjoint(variables):
            return False
        with changed(trace=self):
            for variable in variables:
                self.assign(variable, ops.zeros(variable.shape, variable.dtype))
        return True

    def flush_if_conflicting(self, read: Iterable[Variable], written: Iterable[Variable]) -> None:
        """Runs the step, if something else is about to use variables that it changes or needs."""
        if not self.uses_variables:
            return
        needed = {*self._assigned, *self._variables_read()}
        if not needed.isdisjoint(written) or not self._assigned.keys().isdisjoint(read):
            self.flush()

    def flush(self) -> None:
        """Runs the step though nobody has asked. If it fails, whoever reads its tensors is told."""
        updates = self.updates()
        _detach(updates)
        try:
            self.run()
        except NonFiniteError:
            # A loop may skip a step whose loss is NaN, and its state must advance all the same.
            with changed(trace=None, deferred=None):
                compute((), updates)
        except FailedPreconditionError:
            # Its model is gone with its connection.
            pass

    def compute_early(self, wanted: Sequence[Tensor]) -> None:
        """Computes tensors early. The step will draw the same masks again, and write only then."""
        roots = [each.node for each in wanted]
        nodes = set(in_order(roots))
        outside = (each for each in nodes if each.operation == "variable" and not each.deferred)
        self._reads += map(weakref.ref, outside)
        # Whoever reads one gradient reads the others, and they cost a whole pass.
        gradients = {each for each in roots if each.operation == "gradient"}
        beside = [
            each
            for each in self.held()
            if each.known is None and (each.node in gradients or _is_scalar_of(each, nodes))
        ]
        with changed(deferred=None):
            compute(list(dict.fromkeys([*wanted, *beside[:MAX_FETCHED_TENSORS]])), ())

    def run(self, wanted: Sequence[Tensor] = (), updates: Sequence[Node] = ()) -> None:
        """Runs the step with these further updates, and starts a new one."""
        overridden = {_target(each) for each in updates if each.operation == "assign"}
        updates = [*(each for each in self.updates() if _target(each) not in overridden), *updates]
        weight_shapes = {each.shape for each in self._variables_read()}
        self.generation += bool(self._made)
        self._assigned, self._updates, self._reads = {}, [], []
        self.trained, self._offers = set(), []
        held = self._held_by_the_program(updates)
        self._made = []
        with changed(trace=None, deferred=None, follower=None, scope=""):
            fetched, keeping = dict.fromkeys(wanted), {}
            for tensor in held:
                if tensor.known is not None or tensor in fetched:
                    continue
                if _is_small(tensor) and len(fetched) < MAX_FETCHED_TENSORS:
                    fetched[tensor] = None
                else:
                    keeping[tensor] = keep(_twin(tensor), tensor.shape in weight_shapes)
            try:
                compute(list(fetched), [*updates, *(update for update, _ in keeping.values())])
            except BaseException as failure:
                _abandon(held, failure)
                raise
            finally:
                self._made = []
            for tensor in {*held, *fetched} - keeping.keys():
                become_value(tensor)
            for tensor, (_, kept) in keeping.items():
                tensor.node, tensor.index = kept.node, kept.index

    def _variables_read(self) -> list[Variable]:
        nodes = (node for ref in self._reads if (node := ref()))
        return [node.variable for node in nodes if node.variable is not None]

    def _held_by_the_program(self, updates: Sequence[Node]) -> list[Tensor]:
        """Nodes get copies of their inputs. The tensors that are still alive have other owners."""
        _detach({*updates, *(each.node for each in self.held())})
        _forget_logits(self.held())
        return self.held()


def _abandon(tensors: Iterable[Tensor], failure: BaseException) -> None:
    """Computed later, they would see other weights."""
    lost = Node("lost", (), {"cause": getattr(failure, "cause", "it was interrupted")})
    for tensor in tensors:
        if tensor.known is None:
            tensor.node, tensor.index = lost, 0
        else:
            become_value(tensor)


def _detach(nodes: Iterable[Node]) -> None:
    for node in nodes:
        node.inputs = tuple(map(_private_copy, node.inputs))


def _forget_logits(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        tensor.logits = None


def _private_copy(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or not tensor.node.deferred else _twin(tensor)


def _twin(tensor: Tensor) -> Tensor:
    twin = object.__new__(Tensor)
    vars(twin).update(vars(tensor), mask=None, logits=None)
    return twin


def _target(update: Node) -> Variable | None:
    assert update.inputs[0] is not None
    return update.inputs[0].node.variable


def _is_scalar_of(tensor: Tensor, nodes: set[Node]) -> bool:
    return not tensor.ndim and tensor.node in nodes


def _is_small(tensor: Tensor) -> bool:
    return None in tensor.shape or size_of(tensor) <= MAX_FETCHED_ELEMENTS
