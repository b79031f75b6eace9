"""A model of Keras's own layers that is called on values again and again skips Keras's code."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Hashable
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.models import Functional

from keras_recurd.src.patching import replaces
from recurd._tracer.context import context, revision
from recurd._tracer.dependencies import Dependencies
from recurd._tracer.replay import Recording
from recurd._tracer.tensor import Tensor

_MAX_SHAPES = 64


class _Calls:
    """A model's recordings, by the shapes of their inputs. None is for what cannot be replayed."""

    def __init__(self, model: Any) -> None:
        found, self._revision = Dependencies(model._operations), revision()
        self.dependencies = None if found.reach_users_code else found
        self.seen: set[Hashable] = set()
        self.recordings: dict[Hashable, Recording | None] = {}

    def is_stale(self) -> bool:
        return self._revision != revision() or bool(
            self.dependencies and self.dependencies.have_changed()
        )


_calls: weakref.WeakKeyDictionary[Any, _Calls | None] = weakref.WeakKeyDictionary()


@replaces("_run_through_graph", Functional)
def _run(original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    trace, flat = context.trace, tree.flatten(inputs)
    is_plain = all(type(x) is Tensor and not x.is_padded for x in flat)
    is_usual = is_plain and not (args or kwargs or in_stateless_scope())
    recording = _recording(original, model, flat) if trace and trace.eager and is_usual else None
    if not trace or not recording:
        return original(model, inputs, *args, **kwargs)
    return tree.pack_sequence_as(model._outputs_struct, recording.replay(trace, flat))


def _recording(run: Any, model: Any, inputs: list[Tensor]) -> Recording | None:
    """What happens only once is not worth recording. The user's own code always runs."""
    if model not in _calls:
        _calls[model] = None
        return None
    calls = _calls[model]
    if not calls or calls.is_stale():
        calls = _calls[model] = _Calls(model)
    if not calls.dependencies:
        return None
    key = (model._get_call_context().get_value("training"), *(each.spec for each in inputs))
    if key in calls.seen and key not in calls.recordings:
        calls.recordings[key] = _record(run, model, inputs)
    elif len(calls.seen) < _MAX_SHAPES:
        calls.seen.add(key)
    return calls.recordings.get(key)


def _record(run: Any, model: Any, inputs: list[Tensor]) -> Recording | None:
    follower, recording = context.follower, None
    losses = [(layer, list(layer._losses)) for layer in model._flatten_layers()]

    def flat_run(tensors: list[Tensor]) -> Any:
        context.follower = follower
        return tree.flatten(run(model, tensors))

    # Whatever needs values will run as usual, and a real fault will come up there.
    with contextlib.suppress(Exception):
        recording = Recording(flat_run, inputs)
    adds_losses = any(len(layer._losses) != len(before) for layer, before in losses)
    for layer, before in losses:
        layer._losses[:] = before
    if (
        not recording
        or adds_losses
        or any(x.lost_mask or x.valid is not None for x in recording.outputs)
    ):
        return None
    return recording
