"""The shapes and types of what a function returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

from keras_recurd.src.dtypes import taken_as
from keras_recurd.src.ops.refusals import refuse_layout
from recurd._tracer.inference import infer
from recurd._tracer.tensor import Tensor, TensorSpec


def compute_output_spec(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Traces `fn` on tensors without values. A free axis stays free."""
    leaves = tree.flatten((args, kwargs))
    places = [index for index, each in enumerate(leaves) if isinstance(each, KerasTensor)]
    for index in places:
        refuse_layout(leaves[index].sparse, leaves[index].ragged)
    specs = [TensorSpec(leaves[index].shape, taken_as(leaves[index].dtype)) for index in places]
    outputs = None

    def flat_call(tensors: list[Tensor]) -> list[Any]:
        nonlocal outputs
        given = dict(enumerate(leaves)) | dict(zip(places, tensors))
        positional, named = tree.pack_sequence_as((args, kwargs), list(given.values()))
        outputs = fn(*positional, **named)
        return list(tree.flatten(outputs))

    with StatelessScope(), SymbolicScope():
        results = infer(flat_call, specs)
    described = [
        KerasTensor(each.shape, each.dtype) if isinstance(each, TensorSpec) else each
        for each in results
    ]
    return tree.pack_sequence_as(outputs, described)
