"""New models from the structure of old ones."""

from __future__ import annotations

from typing import Any, Callable

from recurd import _tree, layers
from recurd._reporting import checked
from recurd.errors import InvalidArgumentError
from recurd.layers import Input, InputLayer, Layer
from recurd.models._model import Model
from recurd.models._sequential import Sequential


@checked
def clone_model(
    model: Model, input_tensors: Any = None, clone_function: Callable[[Layer], Any] | None = None
) -> Any:
    """The same structure with fresh weights, or with the layers that `clone_function` gives."""
    clone = clone_function or layers.copy_of
    wiring = model._wiring
    if not wiring and not isinstance(model, Sequential):
        if input_tensors is not None or clone_function:
            raise InvalidArgumentError(
                f"{model.name} is a subclass, which is cloned from its configuration alone",
                "Give no `input_tensors` and no `clone_function`.",
            )
        return clone(model)
    if wiring and input_tensors is None:
        input_tensors = _tree.map_leaves(
            lambda x: Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), wiring.inputs
        )
    clones = {each: clone(each) for each in model.layers if not isinstance(each, InputLayer)}
    if isinstance(model, Sequential):
        first = [] if input_tensors is None else _tree.flatten(input_tensors)
        return Sequential([*first, *(clones[each] for each in model.layers)], name=model.name)
    assert wiring
    outputs = wiring.run(
        wiring.arranged(model.name, input_tensors),
        lambda source, args, kwargs: clones.get(source, source)(*args, **kwargs),
    )
    return Model(input_tensors, outputs, name=model.name)
