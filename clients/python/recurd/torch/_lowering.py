"""Turns a step's calls into the tracer's tensors, with a `scan` for calls that repeat.

A Python loop leaves the same calls over and over. They are a loop if each input of the body is, in
every round, the same earlier result of that round or of the one before, or else was there before
the loop began: as one tensor for all rounds, or as one for each. Rows that the code takes from a
sequence, or puts into one, differ in their index, so they are left out until something needs them.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from recurd import _ops as ops
from recurd._tracer.graph import MAX_NODES
from recurd._tracer.loops import Body
from recurd._tracer.tensor import Node, Tensor
from recurd.torch._layouts import Row, elementwise, stacked, stopped, whole
from recurd.torch._values import Op, storage_of

MIN_ROUNDS = 8
# How often a body's first operation may occur in it.
_MAX_RECURRENCES = 16

# The lowerings that may be given a `Row` for a tensor, those that belong in no loop, and those that
# are loops themselves, and slower inside another.
takes_rows: set[Callable[..., Any]] = set()
runs_once: set[Callable[..., Any]] = set()
fused_loops: set[Callable[..., Any]] = set()
# What each `scan` was made of, so that it can be made again with free axes.
bodies: WeakKeyDictionary[Node, tuple[Body, list[Tensor]]] = WeakKeyDictionary()


class Instruction(NamedTuple):
    """A call whose values are numbers. Its results are numbered from `first`."""

    op: Op
    inputs: tuple[int, ...]
    first: int


def take_row(x: Tensor, axis: int, position: int, keeps: bool) -> Tensor:
    return whole(Row(x, axis, position, keeps))


def put_row(x: Tensor, axis: int, position: int, row: Tensor) -> Tensor:
    """Only its shape is used: `_put_rows` does several at once."""
    return x


def lower(op: Op, inputs: Sequence[Any]) -> Any:
    """What its lowering returns. A `dtype` applies to its first input, as in PyTorch."""
    args, options = op.arguments(inputs)
    if isinstance(dtype := options.pop("dtype", None), torch.dtype):
        args[0] = elementwise(lambda x: ops.cast(x, storage_of(dtype)), args[0])
    return op.lowering(*args, **options)


def results_of(op: Op, inputs: Sequence[Any]) -> list[Tensor]:
    found = lower(op, inputs)
    results = [found] if isinstance(found, Tensor) else list(found)
    return [stopped(each) for each in results] if op.stops else results


def scan(body: Body, count: Any, results: list[Tensor], reverse: bool = False) -> list[Tensor]:
    found = body.loop(ops.convert_to_tensor(count), results, reverse=reverse)
    bodies[found[0].node] = body, results
    return found


class _Loop(NamedTuple):
    """`roles` says, for each input of each instruction in the body, where it comes from."""

    start: int
    period: int
    rounds: int
    roles: list[list[tuple[str, Any]]]


class Lowering:
    """`leaves` are the first values, and `weights` the numbers of those that are in variables."""

    def __init__(
        self, leaves: Sequence[Tensor | Row], weights: Iterable[int], code: Sequence[Instruction]
    ) -> None:
        self._values: dict[int, Tensor | Row] = dict(enumerate(leaves))
        self._code, self._weights = code, set(weights)
        rows = Counter(each.inputs[0] for each in code if each.op.lowering is take_row)
        self._put_off: dict[int, Instruction] = {}
        self._plain: list[Instruction] = []
        # For each value, the plain instruction that gives it, and the last one that it needs.
        self._made: dict[int, tuple[int, int]] = {}
        self._needs: dict[int, int] = dict.fromkeys(self._values, -1)
        for each in code:
            kind = each.op.lowering
            if kind is put_row or (kind is take_row and rows[each.inputs[0]] >= MIN_ROUNDS):
                self._put_off[each.first] = each
                self._needs[each.first] = max(self._needs[x] for x in each.inputs)
                continue
            for index, number in enumerate(_results(each)):
                self._made[number], self._needs[number] = (
                    (len(self._plain), index),
                    len(self._plain),
                )
            if kind in runs_once:
                self._weights.update(_results(each))
            self._plain.append(each)

    def run(self, wanted: Sequence[int]) -> list[Tensor | Row]:
        at, places = 0, dict[Op, list[int]]()
        for place, each in reversed(list(enumerate(self._plain))):
            places.setdefault(each.op, []).append(place)
        while at < len(self._plain):
            each = self._plain[at]
            later = places[each.op]
            while later and later[-1] <= at:
                later.pop()
            periods = [x - at for x in later[: -_MAX_RECURRENCES - 1 : -1]]
            loops: list[_Loop] = []
            for period in periods if len(later) >= MIN_ROUNDS - 1 else ():
                # Where a shorter body has already repeated so far, this one is several of those.
                is_covered = any(x.period * x.rounds >= MIN_ROUNDS * period for x in loops)
                if not is_covered and (found := self._find(at, period)):
                    loops.append(found)
            if loop := max(loops, key=lambda x: x.period * x.rounds, default=None):
                self._scan(loop, wanted)
                at += loop.period * loop.rounds
            else:
                get = self._get if each.op.lowering in takes_rows else self._tensor
                results = results_of(each.op, [get(x) for x in each.inputs])
                self._values.update(zip(_results(each), results))
                at += 1
        return [self._get(each) for each in wanted]

    def _tensor(self, number: int) -> Tensor:
        return whole(self._get(number))

    def _get(self, number: int) -> Tensor | Row:
        if number not in self._values:
            op, inputs, _ = self._put_off[number]
            if op.lowering is put_row:
                self._values[number] = self._put_rows(number)
            else:
                base = self._values[inputs[0]] = self._tensor(inputs[0])
                row = Row(*op.arguments([base])[0])
                self._values[number] = stopped(whole(row)) if op.stops else row
        return self._values[number]

    def _put_rows(self, number: int) -> Tensor:
        rows: dict[int, Tensor | Row] = {}
        axis = None
        while number not in self._values and self._put_off[number].op.lowering is put_row:
            op, inputs, _ = self._put_off[number]
            base, along, position, row = op.arguments(inputs)[0]
            if axis not in (None, along):
                break
            axis, number = along, base
            rows.setdefault(position, self._get(row))
        old = self._tensor(number)
        assert axis is not None
        count = old.shape[axis] or 0
        return stacked([rows.get(i, Row(old, axis, i)) for i in range(count)], axis)

    def _find(self, start: int, period: int) -> _Loop | None:
        body = self._plain[start : start + period]
        if start + MIN_ROUNDS * period > len(self._plain):
            return None
        rounds, roles = 1, None
        while found := self._roles(start, period, rounds):
            if roles and found != roles:
                break
            rounds, roles = rounds + 1, found
        if rounds < MIN_ROUNDS or not roles or any(x.op.lowering in runs_once for x in body):
            return None
        is_small = rounds * sum(each.op.nodes for each in body) < MAX_NODES // 2
        if is_small and any(each.op.lowering in fused_loops for each in body):
            return None
        return _Loop(start, period, rounds, roles)

    def _roles(self, start: int, period: int, round: int) -> list[list[tuple[str, Any]]] | None:
        """Those of the inputs in a later round. None unless the first round agrees with them."""
        at, roles = start + round * period, []
        if at + period > len(self._plain):
            return None
        for place in range(period):
            first, now = self._plain[start + place], self._plain[at + place]
            if first.op is not now.op:
                return None
            found: list[tuple[str, Any]] = []
            for old, new in zip(first.inputs, now.inputs):
                source, index = self._made.get(new, (-1, 0))
                if source >= at and self._made.get(old) == (source - at + start, index):
                    found.append(("inside", old))
                elif self._needs[old] >= start:
                    return None
                elif at - period <= source < at:
                    result = self._plain[source - at + period + start].first + index
                    found.append(("state", (result, old)))
                elif self._needs[new] >= start or (new != old and new in self._weights):
                    return None
                else:
                    found.append(("same", old) if new == old else ("sequence", None))
            roles.append(found)
        return roles

    def _scan(self, loop: _Loop, wanted: Sequence[int]) -> None:
        body, inner, arguments = Body(0), dict[int, Tensor](), dict[Hashable, Tensor]()
        carried: list[int] = []
        end = loop.start + loop.period * loop.rounds
        rounds = [
            self._plain[at : end : loop.period] for at in range(loop.start, end)[: loop.period]
        ]

        def operand(role: str, source: Any, numbers: tuple[int, ...]) -> Tensor:
            if role in ("inside", "same"):
                return inner[source] if role == "inside" else self._tensor(source)
            if role == "state" and source not in arguments:
                arguments[source] = body.state(self._tensor(source[1]))
                carried.append(source[0])
            elif role == "sequence" and numbers not in arguments:
                arguments[numbers] = body.element(stacked([self._get(x) for x in numbers]))
            return arguments[source if role == "state" else numbers]

        for calls, roles in zip(rounds, loop.roles):
            columns = zip(*(each.inputs for each in calls))
            inputs = [operand(*role, numbers) for role, numbers in zip(roles, columns)]
            inner.update(zip(_results(calls[0]), results_of(calls[0].op, inputs)))
        others = itertools.chain(self._plain[end:], self._put_off.values())
        used = {*wanted, *(number for each in others for number in each.inputs)}
        # For each of the body's results, its number in every round.
        series = {x[0]: x for calls in rounds for x in zip(*map(_results, calls))}
        stacks = [
            first
            for first, numbers in series.items()
            if not used.isdisjoint(numbers[:-1] if first in carried else numbers)
        ]
        results = scan(body, loop.rounds, [inner[each] for each in (*carried, *stacks)])
        self._values.update((series[first][-1], last) for first, last in zip(carried, results))
        for first, stack in zip(stacks, results[len(carried) :]):
            self._values.update((x, Row(stack, 0, i)) for i, x in enumerate(series[first]))


def _results(instruction: Instruction) -> range:
    return range(instruction.first, instruction.first + len(instruction.op.outputs))
