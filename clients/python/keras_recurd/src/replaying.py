"""Keras's own layers and models skip their code when they are called on values again and again.

The user's own code always runs. The layers that it calls are replayed one by one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras.src import tree
from keras.src.backend.common.global_state import get_global_attribute

from recurd._integers import first_beyond
from recurd._tracer.context import context
from recurd._tracer.dependencies import TRAINING_ATTRIBUTES
from recurd._tracer.replay import Recording, Recordings
from recurd._tracer.tensor import DTYPE_NAMES, Tensor, TensorSpec, from_array, standard_dtype
from recurd._tracer.trace import MAX_INPUTS, Trace
from recurd._types import Array

_SETTINGS = (type(None), bool, int, str)


class _Recorded(NamedTuple):
    recording: Recording
    # Nested as the outputs are. None if there is only one.
    structure: Any
    # The layers' lists, which the call would clear.
    losses: list[list[Any]]


class Repetition(NamedTuple):
    """A call that was recorded, with the tensors that it is given now."""

    recorded: _Recorded
    inputs: list[Tensor]

    def replay(self, trace: Trace) -> Any:
        return self._packed(self.recorded.recording.replay(trace, self.inputs))

    def can_run_alone(self) -> bool:
        has_values = all(x.node.operation == "array" and not x.node.deferred for x in self.inputs)
        return has_values and not (context.deferred and context.deferred.assigned())

    def run(self) -> Any:
        arrays = [each.node.attributes["value"] for each in self.inputs]
        return self._packed(self.recorded.recording.run(arrays))

    def _packed(self, outputs: list[Tensor]) -> Any:
        structure = self.recorded.structure
        return outputs[0] if structure is None else tree.pack_sequence_as(structure, outputs)


class _NotRepeatableError(Exception):
    pass


def repetition(
    call: Callable[..., Any], layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Repetition | None:
    """None if `call` has to run."""
    leaves: list[Any] = []
    shared = get_global_attribute("current_call_ctx")
    inherited = shared and [each for each in vars(shared).items() if each[0] != "entry_layer"]
    try:
        kind = (
            context.scope,
            context.unmixed_precision,
            _outline((args, kwargs or None, inherited), leaves),
        )
    except _NotRepeatableError:
        return None
    calls = vars(layer).get("_recorded_calls")
    if calls is None:
        # On values, those for preprocessing compute on the host.
        if ".preprocessing." in type(layer).__module__ or not hasattr(layer, "_layers"):
            return None
        calls = vars(layer)["_recorded_calls"] = Recordings(TRAINING_ATTRIBUTES)
    if not 0 < len(leaves) <= MAX_INPUTS or not layer.built:
        return None
    recorded = calls.get(layer, kind, lambda: _record(call, layer, (args, kwargs), leaves))
    if not recorded or any(recorded.losses):
        return None
    exact = recorded.recording.casts_to_integers
    inputs = [x if type(x) is Tensor else _as_tensor(x, exact) for x in leaves]
    tensors = [each for each in inputs if each is not None]
    return Repetition(recorded, tensors) if len(tensors) == len(leaves) else None


def _outline(value: Any, leaves: list[Any]) -> Hashable:
    """All that Keras's code can tell apart. It adds each array and tensor to `leaves`, once."""
    kind: Any = type(value)
    if kind in _SETTINGS:
        return kind, value
    if kind is tuple or kind is list:
        return kind, *[_outline(each, leaves) for each in value]
    if kind is dict:
        return kind, *[(key, _outline(each, leaves)) for key, each in value.items()]
    if kind is np.ndarray:
        is_usual = value.dtype.kind in "fiub" and value.size > 0
    else:
        is_usual = kind is Tensor and value.is_plain and not hasattr(value, "is_encoded_text")
    if not is_usual:
        raise _NotRepeatableError
    for place, each in enumerate(leaves):
        if each is value:
            return place
    leaves.append(value)
    return value.shape, value.dtype if kind is Tensor else value.dtype.kind


def _as_tensor(array: Array, exact: bool) -> Tensor | None:
    """None if Keras, which may convert it to another type at once, could get other values."""
    if array.dtype in DTYPE_NAMES:
        return from_array(array.copy())
    dtype = standard_dtype(array.dtype)
    if first_beyond(array, dtype) is not None:
        return None
    with np.errstate(over="ignore"):
        narrow = np.array(array, dtype, order="C")
    return None if exact and dtype == "float32" and (narrow != array).any() else from_array(narrow)


def _record(
    call: Callable[..., Any], layer: Any, arguments: Any, leaves: Sequence[Any]
) -> _Recorded | None:
    structure, losses = None, [each._losses for each in layer._flatten_layers()]
    if any(losses):
        return None

    def flat_call(inputs: list[Tensor]) -> Any:
        nonlocal structure
        places = {id(old): new for old, new in zip(leaves, inputs)}
        args, kwargs = tree.map_structure(lambda x: places.get(id(x), x), arguments)
        outputs = call(layer, *args, **kwargs)
        if type(outputs) is not Tensor:
            structure = tree.map_structure(lambda _: 0, outputs)
        return tree.flatten(outputs)

    # Whatever needs values will run as usual, and a real fault will come up there.
    with contextlib.suppress(Exception), _unchanged(layer):
        specs = [TensorSpec(x.shape, standard_dtype(x.dtype), "array") for x in leaves]
        recording = Recording(flat_call, specs)
        if recording.is_sound and all(type(each) is Tensor for each in recording.outputs):
            return _Recorded(recording, structure, losses)
    return None


@contextlib.contextmanager
def _unchanged(layer: Any) -> Iterator[None]:
    """Raises if the block changes the layers, and takes back the tensors that it leaves in them."""
    before = [(each, dict(vars(each))) for each in layer._flatten_layers()]
    try:
        yield
    finally:
        has_changed = False
        for each, then in before:
            now = vars(each)
            changed = [name for name in list(now) if then.get(name, now) is not now[name]]
            has_changed |= bool(changed or each._losses)
            each._losses[:] = []
            for name in changed:
                if any(isinstance(x, Tensor) for x in tree.flatten(now[name])):
                    now[name] = then.get(name)
    if has_changed:
        raise _NotRepeatableError
