"""Runs what is pending, as one step on the daemon.

Writes to parameters wait until something needs their result. So the forward pass, the gradients,
their clipping and every optimizer's update are one step. The tensors that the program still holds
could not be computed afterwards, so that step sends the small ones and keeps the others.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from recurd import _ops as ops
from recurd._tape.kept import MAX_FETCHED_ELEMENTS, MAX_FETCHED_TENSORS
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import DTYPE_NAMES, Tensor, TensorSpec
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable, write_variables
from recurd._types import Array
from recurd.errors import NonFiniteError
from recurd.torch._layouts import inverse, reshaped, stacked, untransposed, whole
from recurd.torch._programs import Program, assign, lost_value, read_place
from recurd.torch._values import (
    ELSEWHERE,
    FROM_GRADIENT,
    Axes,
    Handle,
    Home,
    Kind,
    Place,
    Stored,
    Value,
    pending,
    reads_of,
)

_MAX_PLANS = 256
# How many values of one size stay on the daemon: of a parameter's shape, and of any other.
_MAX_STEADY_SLOTS, _MAX_SLOTS = 128, 8


class _Plan(NamedTuple):
    graph: Graph
    # The order of the axes of each value that it keeps.
    axes: list[Axes | None]


def fetch(values: Sequence[Value]) -> list[Array]:
    """The arrays must not be changed."""
    values = [_without_detaching(each) for each in values]
    if waiting := [each for each in values if each.is_pending]:
        # Whatever else is pending would need the same forward pass again.
        reads = reads_of(waiting)
        related = [x.value for x in _alive(pending.handles) if x.value.reads & reads]
        written = _writes_beside(reads)
        try:
            _run(waiting, related, written)
        except NonFiniteError:
            # A loop may test its loss for NaN, and skip the update.
            if any(each.needs_gradient for each in written):
                raise
            _run(waiting, [each for each in related if not each.reads & FROM_GRADIENT])
    return [_array(each) for each in values]


def _without_detaching(value: Value) -> Value:
    while value.call and value.is_pending and value.call.op.lowering is detached:
        value = value.call.inputs[0]
    return value


def detached(x: Tensor) -> Tensor:
    return x


def _array(value: Value) -> Array:
    if value.known is not None:
        return value.known
    if value.place is None:
        raise lost_value()
    return read_place(value.place, value.kind)


def _alive(references: Iterable[weakref.ref[Handle]]) -> list[Handle]:
    return list(dict.fromkeys(handle for each in references if (handle := each())))


def _writes_beside(reads: int) -> list[Stored]:
    """The pending writes of the modules that have any of those variables."""
    writes = list(pending.writes)
    homes = {each.place.home for each in writes if each.value.reads & reads}
    return [each for each in writes if each.place.home in homes]


def commit(reads: int) -> None:
    _run(written=_writes_beside(reads))


def hand_over(stores: Sequence[Stored]) -> None:
    """Before other code reads or writes their variables."""
    _run(written=_writes_beside(sum({each.bit for each in stores})), changing=stores)


def settle_gradients(reads: int) -> None:
    """Before more are added, so that a step holds the activations of only one batch."""
    gradients = [each.value for each in _alive(pending.gradients) if each.value.reads & reads]
    if gradients:
        _run((), gradients)


def settle_results(reads: int) -> None:
    """Computes what no gradient will pass, so that a loop which reads nothing has bounded steps."""
    handles = _alive(pending.handles)
    pending.handles = list(map(weakref.ref, handles))
    values = [each.value for each in handles if each.value.reads & reads]
    if ready := [x for x in values if x.is_pending and not (x.sources or x.reads & FROM_GRADIENT)]:
        _run((), ready, _writes_beside(reads))
    pending.first, pending.nodes, pending.elements = None, 0, 0


def _run(
    wanted: Sequence[Value] = (),
    also: Sequence[Value] = (),
    written: Sequence[Stored] = (),
    changing: Sequence[Stored] = (),
) -> None:
    """Fetches the `wanted` values, settles the others, and applies the writes."""
    changed = sum({each.bit for each in (*written, *changing)})
    handles = _alive(pending.handles)
    outdated = [each.value for each in handles if each.value.reads & changed]
    settled = [*wanted, *also, *_needed_later(outdated, changed)]
    settled = [x for x in dict.fromkeys(settled) if x.is_pending or isinstance(x.origin, Stored)]
    computed = [each for each in written if each.value.known is None]
    try:
        if settled or computed:
            _step(set(wanted), settled, computed)
        if given := {x.place: x.value.known for x in written if x not in computed}:
            arrays = [x.transpose(place.axes) if place.axes else x for place, x in given.items()]  # type: ignore[union-attr]
            write_variables([each.variable for each in given], arrays)
    except BaseException as failure:
        _abandon(failure, [*settled, *outdated], any(x.needs_gradient for x in written))
        changed = 0
        raise
    finally:
        for each in (*written, *changing):
            if changed and each.found.origin is each:
                each.found.place = None
            each.refresh()
        _note_end(handles, outdated, changed)


def _needed_later(outdated: Sequence[Value], changed: int) -> Iterable[Value]:
    """Those values, and what a gradient that can still pass them will need of the old variables."""
    yield from outdated
    stack, seen = [x for x in outdated if x.sources and not x.sources & changed], set()
    while stack:
        call = stack.pop().call
        if call and call.serial not in seen:
            seen.add(call.serial)
            stack += [each for each in call.inputs if each.sources]
            yield from (x for x in call.inputs if not x.sources and x.reads & changed)


def _abandon(failure: BaseException, values: Sequence[Value], was_update: bool) -> None:
    """What has failed once must not fail the next step too."""
    is_harmless = isinstance(failure, NonFiniteError)
    for each in values:
        if each.is_pending and (not is_harmless or (was_update and each.reads & FROM_GRADIENT)):
            each.call, each.reads = None, 0


def _note_end(handles: Sequence[Handle], outdated: Sequence[Value], changed: int) -> None:
    for each in handles:
        if each.view and each.memory.value.is_pending and each.memory.value.reads & changed:
            each.part_from_base(each.value)
    for value in outdated:
        if value.sources & changed:
            value.call, value.reads, value.sources = None, 0, ELSEWHERE
    pending.handles = [weakref.ref(each) for each in handles if each.value.reads or each.value.call]
    pending.gradients = [weakref.ref(x) for x in _alive(pending.gradients) if x.value.is_pending]
    pending.first, pending.nodes, pending.elements = None, 0, 0


def _step(wanted: Collection[Value], settled: list[Value], written: Sequence[Stored]) -> None:
    program = Program([*settled, *(each.value for each in written)])
    places = [*(x.place for x in written), *(x.place for x in program.leaves if x.place)]
    home = next((each.home for each in places), None) or Home()
    gradients = {each.value for each in _alive(pending.gradients)}
    fetched, kept = list[Value](), dict[Variable, Value]()
    for value in settled:
        stays = value.kind.size > MAX_FETCHED_ELEMENTS or value in gradients
        if stays and value not in wanted and (slot := _free_slot(home, value.kind, kept)):
            kept[slot] = value
        else:
            fetched.append(value)
    results = [*fetched, *kept.values(), *(each.value for each in written)]
    targets = (*kept, *(each.place for each in written))
    key = program.key, tuple(map(program.number, results)), targets
    plan = home.plans.pop(key, None) or _plan(program, results, fetched, list(kept), written)
    home.plans[key] = plan
    if len(home.plans) > _MAX_PLANS:
        home.plans.popitem(last=False)
    arrays: Iterable[Any] = plan.graph.run(program.inputs())
    if len(fetched) > MAX_FETCHED_TENSORS:
        fetched = [each for group in _by_kind(fetched, fetched) for each in group]
        arrays = (stack[i, ...] for stack in arrays for i in range(len(stack)))
    for value, array in zip(fetched, arrays):
        _settle(value, array, None)
    for (slot, value), axes in zip(kept.items(), plan.axes):
        home.slots[slot.shape, slot.dtype][slot] = weakref.ref(value)
        _settle(value, None, Place(slot, axes, home))


def _settle(value: Value, known: Array | None, place: Place | None) -> None:
    value.known, value.place, value.origin = known, place, None
    if not value.sources:
        value.call, value.reads = None, 0


def _free_slot(home: Home, kind: Kind, taken: dict[Variable, Value]) -> Variable | None:
    """A variable has one size for good, so the sizes that may vary are rounded up."""
    shape = (kind.size if kind.is_steady else 1 << (kind.size - 1).bit_length(),)
    slots = home.slots.setdefault((shape, kind.spec.dtype), {})
    for slot, holder in slots.items():
        if holder() is None and slot not in taken:
            return slot
    if len(slots) >= (_MAX_STEADY_SLOTS if kind.is_steady else _MAX_SLOTS):
        return None
    slot = Variable(None, shape, kind.spec.dtype, False, name="kept")
    slot._needs_first_value, slots[slot] = False, type(None)
    return slot


def _by_kind(values: Sequence[Value], items: Sequence[Any]) -> Iterable[list[Any]]:
    groups: dict[Kind, list[Any]] = {}
    for value, item in zip(values, items):
        groups.setdefault(value.kind, []).append(item)
    return groups.values()


def _plan(
    program: Program,
    results: Sequence[Value],
    fetched: Sequence[Value],
    slots: Sequence[Variable],
    written: Sequence[Stored],
) -> _Plan:
    def enter(array: Array) -> Tensor:
        # With free axes, steps that differ only in their lengths are one graph on the daemon.
        free = trace.input(TensorSpec((None,) * array.ndim, DTYPE_NAMES[array.dtype]))
        return Tensor(free.node, array.shape, free.dtype)

    with Trace() as trace:
        tensors, orders = iter(program.lower(results, enter)), []
        rows = [next(tensors) for _ in fetched]
        if len(rows) > MAX_FETCHED_TENSORS:
            rows = [stacked(each) for each in _by_kind(fetched, rows)]
        for slot in slots:
            inner, axes = untransposed(whole(next(tensors)))
            flat = reshaped(inner, [-1])
            spare = slot.size - len(flat)
            trace.assign(slot, ops.pad(flat, [(0, spare)]) if spare else flat)
            orders.append(axes and inverse(axes))
        for stored, tensor in zip(written, tensors):
            assign(trace, stored, tensor)
        return _Plan(trace.finish(map(whole, rows)), orders)
