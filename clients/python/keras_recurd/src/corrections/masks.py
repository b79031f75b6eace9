"""Masks reach every layer that would use them, or the layer that lost one is named in an error."""

from __future__ import annotations

import functools
import types
import warnings
from typing import Any

from keras.src import layers, ops, tree
from keras.src.backend.common import get_keras_mask
from keras.src.layers import layer as layer_module
from keras.src.layers.merging.base_merge import Merge
from keras.src.models import Functional, Sequential
from keras.src.ops.operation import Operation

from keras_recurd.src.corrections import notice, windows
from keras_recurd.src.corrections.padding import filled, has_steps, mask_of, widened
from keras_recurd.src.patching import replaces
from recurd._reporting import warn
from recurd._tracer import lost_masks
from recurd._tracer.tensor import Tensor, in_order

_RECURRENT = (layers.RNN, layers.Bidirectional)


@replaces("__call__", Operation)
def _operate(original: Any, operation: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For arithmetic between the layers of a functional model, such as `x * 2` or `x + y`."""
    output = original(operation, *args, **kwargs)
    if isinstance(operation, layers.Layer) or not isinstance(output, Tensor):
        return output
    masked = [each for each in tree.flatten((args, kwargs)) if mask_of(each) is not None]
    if not masked:
        return lost_masks.inherited(output, args)
    is_alike = len({each.mask.ndim for each in masked}) == 1
    if output.mask is not None or not is_alike:
        return output
    kind = type(operation).__name__
    if not all(lost_masks.acts_on_each_step(each, output) for each in masked):
        warn(f"The operation {kind} reads every step, padded or not, and passes no mask on.")
        return output
    warn(f"{kind} treats each step alone, so its input's mask is passed on. Keras drops it.")
    return output.with_mask(functools.reduce(ops.logical_or, map(mask_of, masked)))


def _warn(message: Any, category: Any = None, stacklevel: int = 1) -> None:
    """Keras warns that a mask is destroyed, even where it is carried. `_passed_on` says which."""
    if "destroy the mask" not in str(message):
        warnings.warn(message, category, stacklevel=stacklevel + 1)


layer_module.warnings = types.SimpleNamespace(**vars(warnings) | {"warn": _warn})


@replaces("__call__", layers.Layer)
def _call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else next(iter(kwargs.values()), None)
    if "compute_mask" in vars(layer) and not layer.supports_masking:
        layer.supports_masking = True
    if _differs_from_keras(layer, first, has_state=_has_state(args, kwargs)):
        notice.corrected.add(layer)
    tensors = [each for each in tree.flatten((args, kwargs)) if isinstance(each, Tensor)]
    if not tensors:
        return original(layer, *args, **kwargs)
    _refuse_lost_mask(layer, tensors, kwargs)
    # Keras hands a mask only to a call that has one tensor, and `initial_state` is a second.
    if isinstance(layer, _RECURRENT) and len(args) < 3 and kwargs.get("mask") is None:
        kwargs["mask"] = mask_of(first)
    masks = [(each, each.mask) for each in tensors if each.mask is not None]
    regularizer = vars(layer).get("activity_regularizer")
    if regularizer is not None:
        vars(layer)["activity_regularizer"] = None  # Keras would apply it before it sets masks.
    try:
        outputs = original(layer, *args, **kwargs)
    finally:
        if regularizer is not None:
            vars(layer)["activity_regularizer"] = regularizer
        # MultiHeadAttention takes the masks off its inputs, which other layers may yet read.
        for tensor, mask in masks:
            tensor.mask = mask if tensor.mask is None else tensor.mask
    if masks or any(each.lost_mask for each in tensors) or _sets_own_mask(layer):
        outputs = tree.map_structure(functools.partial(_passed_on, layer, first), outputs)
    if regularizer is not None:
        _add_activity_losses(layer, outputs)
    return outputs


def _has_state(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return (args[1] if len(args) > 1 else kwargs.get("initial_state")) is not None


def _differs_from_keras(layer: Any, inputs: Any, has_state: bool) -> bool:
    masked = [get_keras_mask(each) is not None for each in tree.flatten(inputs)]
    if not any(masked):
        return False
    if isinstance(layer, _RECURRENT):
        return has_state or bool(layer.return_sequences)
    if isinstance(layer, Merge):
        return not all(masked) and not isinstance(layer, layers.Dot)
    if isinstance(layer, layers.GlobalAveragePooling1D):
        return False
    return isinstance(layer, layers.TimeDistributed) or windows.reads_mask(layer)


def _is_mask_argument(name: str) -> bool:
    return name.rpartition("_")[2] == "mask"


def _uses_masks(layer: Any) -> bool:
    if isinstance(layer, (Functional, Sequential)):
        return False  # Their layers speak for themselves.
    if isinstance(layer, layers.TimeDistributed):
        return _uses_masks(layer.layer)
    if isinstance(layer, layers.Lambda):
        return bool(layer._fn_expects_mask_arg)
    names = layer._call_signature.parameters
    return windows.reads_mask(layer) or any(map(_is_mask_argument, names))


def _refuse_lost_mask(layer: Any, tensors: list[Tensor], kwargs: dict[str, Any]) -> None:
    lost = next((each.lost_mask for each in tensors if each.lost_mask and each.mask is None), None)
    if not lost or not _uses_masks(layer):
        return
    given = tree.flatten([each for name, each in kwargs.items() if _is_mask_argument(name)])
    if all(each is None for each in given):
        raise lost.refusal(layer.name)


def _sets_own_mask(layer: Any) -> bool:
    """Whether the user has said what its mask is, so that None is what they mean."""
    if isinstance(layer, layers.Lambda) and layer.mask is not None:
        return True
    return not (getattr(layer.compute_mask, "__module__", None) or "").startswith("keras.")


def _passed_on(layer: Any, inputs: Any, output: Any) -> Any:
    """One of a layer's outputs, with the mask that holds for it, or the record of a lost one."""
    if not isinstance(output, Tensor) or isinstance(layer, (Functional, Sequential)):
        return output
    if _sets_own_mask(layer):
        return output.with_mask(output.mask) if output.lost_mask else output
    masks = [mask for mask in map(mask_of, tree.flatten(inputs)) if mask is not None]
    if isinstance(layer, Merge) and _merges_steps(layer, inputs, masks, output):
        return output.with_mask(functools.reduce(ops.logical_or, masks))
    if output.mask is not None:
        return output
    if not masks or layer.supports_masking or windows.reads_mask(layer):
        return lost_masks.inherited(output, inputs)
    # The layers inside it may have read the mask, though its own `call` does not take one.
    saw_mask = _uses_masks(layer) or masks[0].node in in_order([output.node])
    output = lost_masks.guessed(layer.name, output, inputs, saw_mask)
    if output.mask is None:
        return output
    notice.corrected.add(layer)
    if isinstance(layer, layers.Embedding):
        # Each id becomes a step, so a mask of whole rows of ids now covers all their steps.
        steps = ops.broadcast_to(widened(output.mask, inputs.ndim), ops.shape(inputs))
        return output.with_mask(steps)
    return output


def _merges_steps(layer: Any, inputs: Any, masks: list[Tensor], output: Tensor) -> bool:
    """Whether masked and unmasked inputs meet step by step. Keras then counts every step."""
    if not 0 < len(masks) < len(inputs) or isinstance(layer, layers.Dot):
        return False
    if isinstance(layer, layers.Concatenate) and layer.axis % output.ndim < masks[0].ndim:
        return False
    return all(each.ndim == masks[0].ndim and has_steps(output, each) for each in masks)


def _add_activity_losses(layer: Any, outputs: Any) -> None:
    """As Keras does, but without the masked steps."""
    for output in tree.flatten(outputs):
        if isinstance(output, Tensor):
            mask = mask_of(output)
            valid = output if mask is None or not has_steps(output, mask) else filled(output, mask)
            samples = ops.cast(ops.shape(output)[0], "float32") if output.ndim else 1.0
            layer.add_loss(layer.activity_regularizer(valid) / samples)
