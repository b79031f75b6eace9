"""Traces a model's prediction with its batch and time axes free, to be exported or published."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from keras.src import tree

from keras_recurd.src.text_inputs import encoder_of, is_text_input
from keras_recurd.src.trainer.network import Network
from recurd import _ops as ops
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import TensorSpec, in_order, standard_dtype
from recurd._tracer.trace import Trace
from recurd._training.ids import id_counts
from recurd._types import Array
from recurd.errors import InvalidArgumentError

_LOOPS = {"lstm", "gru", "simple_rnn", "scan"}
_ALONG_TIME = {*_LOOPS, "conv", "attention"}
_SAMPLE_LENGTH = 32


class _Inputs(NamedTuple):
    """`nest` has them as the model takes them."""

    nest: Any
    specs: list[TensorSpec]


class _Traced(NamedTuple):
    graph: Graph
    # The same without its assignments, so that running it changes nothing.
    reading: Graph
    output_names: list[str]
    # The place of each in the graph's outputs, nested as the model returns them.
    output_places: Any
    operations: set[str]
    # By the place of each input that holds ids, how many there are.
    id_counts: dict[int, int]


def trace_inference(model: Any, input_signature: Any) -> tuple[_Inputs, _Traced]:
    """Without a signature, the inputs are those that the model declares."""
    if input_signature is not None:
        inputs = _given(input_signature)
        return inputs, _trace(model, inputs)
    inputs = _declared(model)
    # The states of a stateful model may have been sized for another batch since it was built.
    if rows := Network(model)._state_rows():
        inputs = inputs._replace(
            specs=[replace(x, shape=(rows, *x.shape[1:])) for x in inputs.specs]
        )
    return inputs, _with_free_time(model, inputs, _trace(model, inputs))


def _with_names(nest: Any, described: Sequence[Any]) -> _Inputs:
    """Each of `described` has a shape, and may have a type and a name."""
    specs: list[TensorSpec] = []
    for place, each in enumerate(described):
        dtype = str(getattr(each.dtype, "name", each.dtype) or "float32")
        name = (
            each.name if each.name not in (None, "", *(x.name for x in specs)) else f"input_{place}"
        )
        specs.append(TensorSpec(tuple(each.shape), standard_dtype(dtype), name))
    return _Inputs(nest, specs)


def _given(signature: Any) -> _Inputs:
    """As in Keras, it lists the arguments of a call."""
    nest = (
        signature[0] if isinstance(signature, (list, tuple)) and len(signature) == 1 else signature
    )
    described = tree.flatten(nest)
    have_shapes = [getattr(x, "shape", None) is not None and hasattr(x, "name") for x in described]
    if not described or not all(have_shapes):
        raise InvalidArgumentError(
            "`input_signature` is empty, or holds something without a shape",
            'Give one such as [keras.InputSpec(shape=(None, None, 8), dtype="float32")].',
        )
    return _with_names(nest, described)


def _declared(model: Any) -> _Inputs:
    nest = getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)
    if nest is not None:
        return _with_names(nest, [_as_numbers(model, each) for each in tree.flatten(nest)])
    if not model._build_shapes_dict:
        raise InvalidArgumentError(
            f"{model.name} has never been called, so its inputs are unknown",
            "Call it once, or give `input_signature`.",
        )
    shapes = next(iter(model._build_shapes_dict.values()))
    nest = tree.map_shape_structure(lambda shape: TensorSpec((None, *shape[1:])), shapes)
    return _with_names(nest, tree.flatten(nest))


def _as_numbers(model: Any, start: Any) -> Any:
    """The layer that reads text stays outside, so the graph takes what that layer gives."""
    if hasattr(start._keras_history.operation, "_is_from_data"):
        return TensorSpec((None, *start.shape[1:]), start.dtype, start.name)
    if not is_text_input(start):
        return start
    encoded = encoder_of(model, start).encode(np.full([n or 1 for n in start.shape], "a", object))
    shape = [None if encoded.dtype.kind == "i" else n for n in encoded.shape[1:]]
    return TensorSpec((None, *shape), standard_dtype(encoded.dtype), start.name)


def _with_free_time(model: Any, inputs: _Inputs, fixed: _Traced) -> _Traced:
    """Inputs that must be equally long can only be freed together. Others are tried one by one."""
    places = [i for i, spec in enumerate(inputs.specs) if _has_fixed_time(fixed, i, spec)]
    best, free = fixed, set[int]()
    lengths = {each: inputs.specs[each].shape[1] for each in places}
    alike = [tuple(x for x in places if lengths[x] == n) for n in lengths.values()]
    for more in map(set, dict.fromkeys([tuple(places), *alike, *zip(places)])):
        if more <= free:
            continue
        specs = [
            replace(x, shape=(x.shape[0], None, *x.shape[2:])) if i in free | more else x
            for i, x in enumerate(inputs.specs)
        ]
        # Code that needs a fixed length can trip over None, or over another length, in any way.
        with contextlib.suppress(Exception):
            traced = _trace(model, inputs._replace(specs=specs))
            if _takes_any_length(traced, fixed, free | more):
                best, free = traced, free | more
    return best


def _has_fixed_time(traced: _Traced, place: int, spec: TensorSpec) -> bool:
    rank = len(spec.shape)
    is_sequence = rank == 3 or (rank == 2 and _holds_ids(traced, place))
    along = _ALONG_TIME if is_sequence else _LOOPS if rank > 3 else set()
    return bool(traced.operations & along) and spec.shape[1] is not None


def _holds_ids(traced: _Traced, place: int) -> bool:
    return place in traced.id_counts or traced.graph.inputs[place].dtype != "float32"


def _takes_any_length(traced: _Traced, fixed: _Traced, free: set[int]) -> bool:
    """Tracing cannot tell: a Dense after a Flatten meets the length only when it runs, and code
    may take another branch for None. A length that does not fit raises an error."""

    def samples(factor: int, extra: int) -> list[Array]:
        random, arrays = np.random.default_rng(0), []
        for place, spec in enumerate(fixed.graph.inputs):
            shape = [n or (_SAMPLE_LENGTH if axis else 2) for axis, n in enumerate(spec.shape)]
            if place in free:
                shape[1] = shape[1] * factor + extra
            arrays.append(np.ones(shape) if _holds_ids(fixed, place) else random.random(shape))
        return arrays

    # Pooling hides a small change of length, and a large one may be a multiple by chance.
    traced.reading.run(samples(1, 1))
    traced.reading.run(samples(2, 1))
    found, expected = (each.reading.run(samples(1, 0)) for each in (traced, fixed))
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )


def _trace(model: Any, inputs: _Inputs) -> _Traced:
    with Trace() as trace:
        tensors = [trace.input(each) for each in inputs.specs]
        result = model.predict_step((tree.pack_sequence_as(inputs.nest, tensors),))
        named = [(p, x) for p, x in tree.flatten_with_path(result) if x is not None]
        outputs = [ops.convert_to_tensor(x) for _, x in named]
    roots = [each.node for each in outputs]
    stem = () if isinstance(result, Mapping) else ("output",)
    taken = {each.name for each in inputs.specs}
    names = ["_".join(map(str, (*stem, *path))) for path, _ in named]
    places = itertools.count()
    return _Traced(
        trace.finish(outputs),
        Graph({x.node: spec for x, spec in zip(tensors, inputs.specs)}, outputs),
        [f"{each}_output" if each in taken else each for each in names],
        tree.pack_sequence_as(
            result, [x if x is None else next(places) for x in tree.flatten(result)]
        ),
        {each.operation for each in in_order(roots)},
        id_counts(tensors, roots),
    )
