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

from keras_recurd.src.corrections import notice, windows
from keras_recurd.src.corrections.losses import keras_name
from keras_recurd.src.patching import replaces
from recurd._ops._following import MaskFollower
from recurd._ops._masking import filled, has_steps, mask_of, spread
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Tensor

_RECURRENT = (layers.RNN, layers.Bidirectional)
# Keras's layers that pass masks on, but whose operations may read across the steps.
_FOLLOWED = (
    *(Functional, layers.Lambda, layers.Activation),
    *(layers.LayerNormalization, layers.RMSNormalization, layers.UnitNormalization),
)
# Those that understand a mask of steps, but no other record of padding.
_FOLLOWED_IF_FINER = (layers.Softmax, layers.Dropout, layers.GlobalAveragePooling1D)


def _warn(message: Any, category: Any = None, stacklevel: int = 1) -> None:
    """Keras warns that a mask is destroyed, even where it is carried."""
    if "destroy the mask" not in str(message):
        warnings.warn(message, category, stacklevel=stacklevel + 1)


layer_module.warnings = types.SimpleNamespace(**vars(warnings) | {"warn": _warn})


@replaces("__call__", layers.Layer)
def _call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else next(iter(kwargs.values()), None)
    leaves = tree.flatten((args, kwargs))
    tensors = [each for each in leaves if isinstance(each, Tensor)]
    padded = [each for each in tensors if each.is_padded]
    if "compute_mask" in vars(layer) and not layer.supports_masking:
        layer.supports_masking = True
    if (padded or not tensors) and _differs_from_keras(layer, first, _has_state(args, kwargs)):
        notice.corrected.add(layer)
    if outer := context.follower:
        for each in padded:
            outer.settle(each)
    with changed(follower=None):
        follower = _follower(layer, padded)
        if padded:
            _refuse_lost_mask(layer, padded, kwargs)
            args = _hand_over_mask(layer, first, args, kwargs)
        if (
            not follower
            and any(each.valid is not None for each in padded)
            and keras_name(layer.call)
        ):
            args = tree.map_structure(_with_zeros, args)
        masks = [(each, each.mask) for each in padded]
        regularizer = vars(layer).get("activity_regularizer")
        if regularizer is not None:
            vars(layer)["activity_regularizer"] = None  # Keras would apply it before it sets masks.
        try:
            context.follower = follower
            outputs = original(layer, *args, **kwargs)
        finally:
            context.follower = None
            if regularizer is not None:
                vars(layer)["activity_regularizer"] = regularizer
            # MultiHeadAttention takes the masks off its inputs, which other layers may yet read.
            for tensor, mask in masks:
                tensor.mask = mask if tensor.mask is None else tensor.mask
        if follower:
            _finish(layer, follower, outputs)
        if padded or _sets_own_mask(layer):
            outputs = tree.map_structure(functools.partial(_passed_on, layer, first), outputs)
        if regularizer is not None:
            _add_activity_losses(layer, outputs)
        if isinstance(layer, layers.TimeDistributed) and layer.layer.activity_regularizer:
            _add_activity_losses(layer.layer, outputs)  # Keras ignores it.
    return outputs


def _follower(layer: Any, padded: list[Tensor]) -> MaskFollower | None:
    """In a user's layer or a model, a mask may also come from one of the layers inside."""
    is_users = isinstance(layer, (Functional, layers.Lambda)) or not keras_name(layer.call)
    is_finer = any(each.valid is not None for each in padded)
    kinds = (*_FOLLOWED, *_FOLLOWED_IF_FINER) if is_finer else _FOLLOWED
    is_unaware = bool(padded) and (
        isinstance(layer, kinds) or not (layer.supports_masking or _uses_masks(layer))
    )
    if not (is_users or is_unaware) or _sets_own_mask(layer):
        return None
    return MaskFollower(layer.name, not is_users, is_users and _uses_masks(layer))


def _with_zeros(x: Any) -> Any:
    """For a layer that knows only of a mask of steps."""
    return x if getattr(x, "valid", None) is None else filled(x, x.valid).with_mask(x.mask)


def _finish(layer: Any, follower: MaskFollower, outputs: Any) -> None:
    for each in tree.flatten(outputs):
        if isinstance(each, Tensor):
            follower.settle(each)
    keras_drops_it = isinstance(layer, Functional) or not layer.supports_masking
    if follower.has_filled or (follower.has_carried and keras_drops_it):
        notice.corrected.add(layer)


def _hand_over_mask(layer: Any, first: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    mask = mask_of(first)
    # Keras hands a mask only to a call that has one tensor, and `initial_state` is a second.
    if isinstance(layer, _RECURRENT) and len(args) < 3 and kwargs.get("mask") is None:
        kwargs["mask"] = mask
    # These take the last axis for features, so here they leave no steps.
    reads_steps = isinstance(layer, (layers.Dense, layers.BatchNormalization))
    if reads_steps and args and mask is not None and mask.ndim == first.ndim:
        return filled(first, mask), *args[1:]
    return args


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
    is_merged = isinstance(layer, Merge) and any(each.mask is not None for each in tensors)
    if not lost or not (is_merged or _uses_masks(layer)):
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
    if isinstance(layer, layers.Embedding) and masks and output.mask is not None:
        # Each id becomes a step, so a mask of whole rows of ids now covers all their steps.
        return (
            output.with_mask(spread(output.mask, inputs)) if masks[0].ndim < inputs.ndim else output
        )
    lost = next((x.lost_mask for x in tree.flatten(inputs) if getattr(x, "lost_mask", None)), None)
    if lost and output.mask is None and not output.lost_mask and keras_name(layer.call):
        # The record of a loss goes wherever the mask would have gone.
        output = output.with_mask(None)
        output.lost_mask = lost.within(output)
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
