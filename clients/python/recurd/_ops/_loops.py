"""A loop over a Python function, as the daemon's `scan` where that can stand for it.

The function is first rehearsed on the first step's own tensors. That builds its layers, fills its
caches (a cell's dropout masks) and shows which variables it assigns. If the states keep their
shapes, it is then traced as a body, and the rehearsal is dropped. Otherwise the rehearsal counts as
a step and the next one is tried, so a loop that can be no `scan` ends up unrolled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from recurd._ops import _reductions as reductions
from recurd._ops._core import Length, cast, convert_to_tensor, refuse, shape, stop_gradient
from recurd._ops._creation import arange
from recurd._ops._elementwise import where
from recurd._ops._indexing import get_item
from recurd._ops._shaping import broadcast_to, concatenate, expand_dims, slice_axis
from recurd._tracer.context import changed, context, untraceable
from recurd._tracer.graph import MAX_NODES
from recurd._tracer.loops import Body, Effects, differ_in_numbers, held_back
from recurd._tracer.tensor import Node, Tensor
from recurd._tracer.trace import Trace, evaluate
from recurd._tracer.variable import Variable

# Outside a trace a loop this short simply runs, so that its Python code may do anything.
_MAX_PLAIN_STEPS = 100
_MAX_JOINED = 512
_RESIZING = ("concatenate", "pad", "repeat", "slice", "tile")
# For these, a second input of int32 that cannot halt the step.
_HARMLESS = {"floor_divide": 1, "mod": 1} | dict.fromkeys(
    ["take", "take_along_axis", "embedding", "sparse_softmax_crossentropy"], 0
)

Tensors = list[Tensor]


@dataclass
class Loop:
    """`step(states, elements)` gives the next states, and the outputs that are to be stacked.

    The sequences and the stacks run along `axis`. A sequence may be a range, whose elements are
    Python's numbers in a step that is not traced as a body.
    """

    step: Callable[[Tensors, list[Any]], tuple[Tensors, Tensors]]
    count: Length
    sequences: Sequence[Tensor | range] = ()
    axis: int = 0
    reverse: bool = False
    # If the first step adds states, this gives the first value of each from its next one.
    begin: Callable[[Tensor], Tensor] | None = None
    # A scalar. Where it is false the caller discards the results, and the steps do no harm.
    only_if: Tensor | None = None

    def run(self, states: Tensors) -> tuple[Tensors, Tensors]:
        """The final states, and the stacks."""
        trace, count = context.trace, self.count
        may_scan = isinstance(count, Tensor) or count > (1 if trace else _MAX_PLAIN_STEPS)
        parts: list[Tensors] = []
        while isinstance(count, Tensor) or len(parts) < count:
            with held_back(trace, {}) if trace else contextlib.nullcontext(Effects()) as effects:
                following, outputs = self.step(states, self._elements(len(parts)))
            with changed(follower=None):
                added = following[len(states) :] if self.begin else []
                states = [*states, *(self.begin(each) for each in added if self.begin)]
                part = [_as_stack(each, self.axis) for each in outputs]
            rehearsal = _Rehearsal(states, following, outputs, effects)
            if isinstance(count, Tensor):
                return self._scan(0, rehearsal)
            if may_scan and rehearsal.is_steady and len(parts) + 1 < count:
                if scanned := self._try_scan(len(parts), rehearsal):
                    kept = parts if trace else [*parts, part]
                    return scanned[0], self._joined([*kept, scanned[1]])
                may_scan = False
            if trace:
                effects.commit(trace)
            states = following
            parts.append(part)
        return states, self._joined(parts)

    def _elements(self, done: int) -> list[Any]:
        index = -1 - done if self.reverse else done
        key = (*[slice(None)] * self.axis, index)
        with changed(follower=None):
            return [x[index] if isinstance(x, range) else get_item(x, key) for x in self.sequences]

    def _joined(self, parts: list[Tensors]) -> Tensors:
        def join(pieces: Sequence[Tensor]) -> Tensor:
            if len(pieces) > _MAX_JOINED:
                return join([join(pieces[:_MAX_JOINED]), join(pieces[_MAX_JOINED:])])
            if len(pieces) == 1:
                return pieces[0]
            return _with_padding_of(pieces, lambda each: concatenate(each, self.axis))

        with changed(follower=None):
            return [join(each) for each in zip(*(parts[::-1] if self.reverse else parts))]

    def _try_scan(self, done: int, rehearsal: _Rehearsal) -> tuple[Tensors, Tensors] | None:
        """None if the loop has to be unrolled."""
        assert isinstance(self.count, int)
        if context.trace:
            try:
                return self._scan(done, rehearsal)
            except _ChangingBody as failure:
                raise failure.error from None
            except Exception:
                # Code can trip over a tensor without a value in any way.
                if self.count > MAX_NODES:
                    raise
                return None
        # Here the rehearsal's assignments have been made, so it counts as a step.
        with Trace(eager=True) as trace:
            try:
                states, stacks = self._scan(done + 1, rehearsal.advanced())
            except _ChangingBody as failure:
                raise failure.error from None
            except Exception:
                return None
        evaluate([*states, *stacks], trace.updates())
        return states, stacks

    def _scan(self, done: int, rehearsal: _Rehearsal) -> tuple[Tensors, Tensors]:
        """The steps after the first `done`, as one node."""
        trace = context.trace
        assert trace
        carried, update_count = list(rehearsal.effects.assigned), len(trace._updates)
        while True:
            body = Body(self.axis)
            try:
                with changed(follower=None):
                    states = list(map(body.state, rehearsal.first_states()))
                    for state, like in zip(states, rehearsal.following):
                        copy_padding(like, state)
                    elements = [body.element(self._rest(x, done)) for x in self.sequences]
                    values = {each: body.state(trace.read(each)) for each in carried}
                with held_back(trace, values) as effects:
                    following, outputs = self.step(states, elements)
                if len(trace._updates) > update_count:
                    del trace._updates[update_count:]
                    raise refuse("a loop's body applies an update", "Apply it after the loop.")
            finally:
                body.close()
            # A branch that the rehearsal did not take may assign others.
            if not (more := [each for each in effects.assigned if each not in values]):
                break
            carried += more
        traced = _Rehearsal(states, following, outputs, effects)
        _check(body, rehearsal, traced, is_unrollable=self._is_short())
        with changed(follower=None):
            return self._finish(
                body, self.count - done if done else self.count, rehearsal, traced, values
            )

    def _is_short(self) -> bool:
        return isinstance(self.count, int) and self.count <= _MAX_PLAIN_STEPS

    def _rest(self, sequence: Tensor | range, done: int) -> Tensor:
        start, stop = (None, -done or None) if self.reverse else (done or None, None)
        if isinstance(sequence, range):
            return arange(sequence[start:stop].start, sequence[start:stop].stop)
        return slice_axis(sequence, self.axis, start, stop)

    def _finish(
        self,
        body: Body,
        count: Length,
        rehearsal: _Rehearsal,
        traced: _Rehearsal,
        values: dict[Variable, Tensor],
    ) -> tuple[Tensors, Tensors]:
        trace, assigned, terms = context.trace, traced.effects.assigned, traced.effects.terms
        assert trace
        records = [x for each in traced.outputs for x in (each.mask, each.valid) if x is not None]
        results = [
            *traced.following,
            *(assigned.get(variable, value) for variable, value in values.items()),
            *traced.outputs,
            *records,
            *(_with_axes(each.value, self.axis) for each in terms),
        ]
        if not results:
            return [], []
        guard = None if self.only_if is None else self._without_gradient
        if self.only_if is not None:
            results = _disarmed(body.inside(results), results, self.only_if)
        found = iter(
            body.loop(convert_to_tensor(count), results, reverse=self.reverse, guard=guard)
        )
        states = [copy_padding(like, next(found)) for like in traced.following]
        finals = {each: next(found) for each in values}
        stacks = [next(found) for _ in traced.outputs]
        for stack, output in zip(stacks, traced.outputs):
            # A node of its own, or all the loop's results would count as masks.
            stack._keras_mask = None if output.mask is None else stop_gradient(next(found))
            stack.valid = None if output.valid is None else next(found)
            stack.lost_mask = output.lost_mask
        # What only the rehearsal assigns happens once, such as drawing a mask that is then cached.
        kept = rehearsal.effects.assigned | {each: finals[each] for each in assigned}
        totals = [each._replace(value=reductions.sum(next(found))) for each in terms]
        Effects(kept, totals).commit(trace)
        return states, stacks

    def _without_gradient(self, x: Tensor) -> Tensor:
        """A discarded step passes back 0 times its derivative, which may be NaN."""
        return where(self.only_if, x, stop_gradient(x)) if x.dtype == "float32" else x


@dataclass
class _Rehearsal:
    """One call of a loop's function."""

    states: Tensors
    following: Tensors
    outputs: Tensors
    effects: Effects
    is_comparable: bool = True

    @property
    def is_steady(self) -> bool:
        return [each.spec for each in self.states] == [each.spec for each in self.following]

    def advanced(self) -> _Rehearsal:
        return _Rehearsal(self.following, self.following, self.outputs, self.effects)

    def first_states(self) -> Tensors:
        """No step can be taken ahead of a loop of free length, so its states are broadcast."""
        if self.is_steady:
            return self.states
        with contextlib.suppress(ValueError):
            pairs = zip(self.states, self.following, strict=True)
            return [
                x if x.spec == like.spec else broadcast_to(cast(x, like.dtype), shape(like))
                for x, like in pairs
            ]
        raise self.unsteadiness()

    def unsteadiness(self) -> Exception:
        before, after = (
            ", ".join(f"{x.dtype}{list(x.shape)}" for x in each)
            for each in (self.states, self.following)
        )
        return refuse(
            f"a step of a loop turns the states {before} into {after}",
            "Start each state with the shape and type that a step gives it, and write into one of "
            "the full size with ops.slice_update.",
        )


class _ChangingBody(Exception):
    """Unrolling is no way out, since the body's Python code has already run once too often."""

    def __init__(self) -> None:
        self.error = untraceable(
            "the body of this loop uses a Python value that changes from step to step, but it is "
            "traced once for all the steps",
            "Carry that value as a state, or write the loop with Python's `for`.",
        )


def _check(body: Body, rehearsal: _Rehearsal, traced: _Rehearsal, is_unrollable: bool) -> None:
    """Raises an error unless the body can stand for every step."""
    if not traced.is_steady:
        raise traced.unsteadiness()
    before, results = ([*x.following, *x.outputs] for x in (rehearsal, traced))
    if rehearsal.is_steady and differ_in_numbers(before, results):
        raise _ChangingBody
    records = [x for each in traced.following for x in (each.mask, each.valid) if x is not None]
    if body.inside(records):
        raise refuse(
            "the mask of a loop's state changes from step to step",
            "Carry the mask as a state of its own, and pass it to the layers as `mask=`.",
        )
    if any(each.custom_gradient for each in body.inside(results)):
        raise refuse(
            "ops.custom_gradient is used in the body of a loop that cannot be unrolled",
            "Write the same with ops.stop_gradient.",
        )
    if is_unrollable and (_may_resize(body, traced.following) or _loses_mask(before, results)):
        raise refuse("this loop is better unrolled", "Write it with Python's `for`.")


def _may_resize(body: Body, states: Tensors) -> bool:
    """A state may grow along a free axis, and still have the same shape here."""
    free = [each for each in states if None in each.shape[1:]]
    nodes = body.inside(free)
    tensors = [*free, *(x for node in nodes for x in node.inputs if x is not None)]
    resized = {x for x in tensors if x.node.operation in _RESIZING and x.node in nodes}
    return any(x.shape[x.node.attributes["axis"]] is None for x in resized)


def _loses_mask(before: Tensors, after: Tensors) -> bool:
    """A tensor as an index loses a mask, where a Python number does not."""
    return any(new.lost_mask and not old.lost_mask for old, new in zip(before, after))


def _disarmed(nodes: list[Node], results: Tensors, condition: Tensor) -> Tensors:
    """The same results, from lookups and divisions that cannot fail if the condition is false."""
    twins: dict[Node, Node] = {}

    def twin(x: Tensor) -> Tensor:
        return Tensor(twins[x.node], x.shape, x.dtype, x.index) if x.node in twins else x

    for node in nodes:
        inputs = [None if each is None else twin(each) for each in node.inputs]
        if node.operation in _HARMLESS and not node.is_length:
            operand = inputs[1]
            if operand is not None and operand.dtype == "int32":
                inputs[1] = where(condition, operand, _HARMLESS[node.operation])
        twins[node] = node.with_inputs(inputs)
    return list(map(twin, results))


def _with_axes(x: Tensor, count: int) -> Tensor:
    return expand_dims(x, range(count - x.ndim))


def _as_stack(x: Tensor, axis: int) -> Tensor:
    return _with_padding_of([x], lambda each: expand_dims(each[0], axis))


def _with_padding_of(parts: Sequence[Tensor], combine: Callable[[Tensors], Tensor]) -> Tensor:
    """Combines the parts, and likewise the records of their padding."""
    result = combine(list(parts))
    masks = [x.mask for x in parts if x.mask is not None]
    valids = [x.valid for x in parts if x.valid is not None]
    result._keras_mask = combine(masks) if len(masks) == len(parts) else None
    result.valid = combine(valids) if len(valids) == len(parts) else None
    result.lost_mask = next((x.lost_mask for x in parts if x.lost_mask), None)
    return result


def copy_padding(source: Tensor, target: Tensor) -> Tensor:
    target.mask, target.valid, target.lost_mask = source.mask, source.valid, source.lost_mask
    return target
