"""Runs PyTorch code on tensors without values, to make a graph that serves many batches.

Whatever would make a later batch go otherwise is refused: values that are read, random numbers from
this process, hooks, and attributes that change. The code runs twice, to show the last.
"""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Node, Tensor, TensorSpec, from_array
from recurd._tracer.trace import Trace, chosen_seeds
from recurd.errors import FailedPreconditionError, UnsupportedError
from recurd.torch import _steps
from recurd.torch._layouts import whole
from recurd.torch._modules import stores_of
from recurd.torch._programs import Program, assign
from recurd.torch._recording import host_value
from recurd.torch._tensor import Remote, stored_in, swap, wrap
from recurd.torch._values import Kind, Stored, Value, pending
from recurd.torch._writing import copy_into

Code = Callable[..., Sequence[Any]]


class Traced(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    updates: list[Node]

    def graph(self, names: Sequence[str] = (), is_loose: bool = False) -> Graph:
        """One that `is_loose` declares no lengths, so that the daemon may have it already."""
        specs = {
            x.node: TensorSpec((None,) * x.ndim if is_loose else x.shape, x.dtype, name)
            for x, name in zip(self.inputs, names or [""] * len(self.inputs))
        }
        graph = Graph(specs, self.outputs, self.updates)
        chosen_seeds[graph] = []
        return graph


def _carried() -> UnsupportedError:
    return UnsupportedError(
        "The module uses a tensor kept from an earlier batch, or a PackedSequence's data",
        "Keep a state in a buffer, from register_buffer. Unpack a sequence before you use it.",
    )


def _chance() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()


def _numbers(modules: Sequence[Any]) -> dict[str, Any]:
    return {
        f"{type(module).__name__}.{name}#{place}": each
        for place, module in enumerate(modules)
        for name, each in vars(module).items()
        if type(each) in (int, float)
    }


def trace(net: Any, code: Code, kinds: Sequence[Kind], counter: Stored | None = None) -> Traced:
    """`counter` numbers the steps, for random operations."""
    modules = list(net.modules())
    for module in modules:
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            if not type(hook).__module__.startswith("torch.nn.utils"):
                raise UnsupportedError(
                    f"{type(module).__name__} has a forward hook, which would run only once",
                    "Remove it first.",
                )
    with _tracing(modules, counter):
        first, numbers = _record(modules, code, kinds)[0], _numbers(modules)
        chance = pickle.dumps(_chance())
        program, wanted, written = _record(modules, code, kinds)
        changed = [name for name, x in _numbers(modules).items() if numbers.get(name) != x]
        arrays = zip(first.inputs(), program.inputs())
        if chance != pickle.dumps(_chance()):
            raise UnsupportedError(
                "The module or the loss draws random numbers in this process, but is traced once",
                "Use dropout, torch.rand_like or torch.randn_like, which run on the daemon.",
            )
        if changed or first.key != program.key or not all(np.array_equal(*x) for x in arrays):
            what = (
                changed[0].partition("#")[0] if changed else "What the module or the loss computes"
            )
            raise UnsupportedError(
                f"{what} changes from call to call, but the code is traced once",
                "Keep what changes in a buffer, from register_buffer.",
            )
    with Trace() as recording:
        inputs = [recording.input(each.spec) for each in kinds]
        tensors = program.lower(wanted, from_array, inputs)
        count = len(tensors) - len(written)
        for stored, tensor in zip(written, tensors[count:]):
            assign(recording, stored, tensor)
        return Traced(inputs, list(map(whole, tensors[:count])), recording.updates())


@contextlib.contextmanager
def _tracing(modules: Sequence[Any], counter: Stored | None) -> Iterator[None]:
    with pending.lock:
        _steps.hand_over(stores_of(modules[0]))
        attributes, chance = [dict(vars(each)) for each in modules], _chance()
        before = pending.handles, pending.gradients, pending.writes
        pending.handles, pending.gradients, pending.writes = [], [], WeakKeyDictionary()
        pending.is_tracing, pending.counter = True, counter
        try:
            yield
        finally:
            pending.is_tracing, pending.counter = False, None
            pending.handles, pending.gradients, pending.writes = before
            random.setstate(chance[0])
            np.random.set_state(chance[1])
            torch.set_rng_state(torch.from_numpy(chance[2]))
            for module, own in zip(modules, attributes):
                vars(module).clear()
                vars(module).update(own)


def _record(
    modules: Sequence[Any], code: Code, kinds: Sequence[Kind]
) -> tuple[Program, list[Value], list[Stored]]:
    """The calls, the outputs followed by the new values of some stored tensors, and those."""
    given, pending.draws = [Value(each) for each in kinds], 0
    buffers = [(x._buffers, name, old) for x in modules for name, old in x._buffers.items()]
    try:
        results = code(*map(wrap, given))
        wanted = [x._handle.value if type(x) is Remote else host_value(x) for x in results]
        del results
        for table, name, old in buffers:
            if (new := table[name]) is not old and stored_in(old) and new.shape == old.shape:
                with torch.no_grad():
                    table[name] = copy_into(old, new)
        written = list(pending.writes)
        wanted += [each.value for each in written]
        if any(alive() is not None for alive, _ in pending.converted):
            raise _carried()
        if any(table[name] is not old for table, name, old in buffers):
            raise UnsupportedError(
                "A buffer changes its shape", "Register it with its final shape."
            )
        return Program(wanted, given), wanted, written
    except FailedPreconditionError:
        raise _carried() from None
    finally:
        for table, name, old in buffers:
            table[name] = old
        for stored in list(pending.writes):
            stored.refresh()
        for alive, original in pending.converted:
            if (tensor := alive()) is not None:
                swap(tensor, original)
        pending.converted = []
