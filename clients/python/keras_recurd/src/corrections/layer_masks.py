"""Layers that in Keras pass on no mask, or the wrong one, or misread the one that they get."""

from __future__ import annotations

from typing import Any

from keras.src import layers, ops, tree
from keras.src.backend.common import get_keras_mask

from keras_recurd.src.patching import replaces
from recurd._ops._masking import mask_of, widened
from recurd.errors import UnsupportedError


@replaces("__init__", layers.RNN, layers.Bidirectional, layers.TimeDistributed)
def _pass_masks_on(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    self.supports_masking = True


@replaces("compute_mask", layers.RNN)
def _recurrent_mask(original: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    """The outputs of a layer that goes backwards are in reverse order, so their mask is too."""
    mask = tree.flatten(mask)[0]
    if mask is not None and layer.go_backwards and layer.return_sequences:
        mask = ops.flip(mask, 1)
    return original(layer, inputs, mask)


@replaces("compute_mask", layers.Bidirectional)
def _bidirectional_mask(_: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    """Keras's own fails for a stateful layer that returns its states."""
    passed = tree.flatten(layer.forward_layer.compute_mask(inputs, mask))[0]
    return passed if layer.merge_mode else (passed, passed)


@replaces("compute_mask", layers.TimeDistributed)
def _distributed_mask(_: Any, layer: Any, inputs: Any, mask: Any) -> Any:
    """A step is valid if any part of it is, such as a word with one character."""
    if mask is None or len(mask.shape) <= 2:
        return mask
    return ops.any(mask, axis=tuple(range(2, len(mask.shape))))


@replaces("compute_mask", layers.Lambda)
def _lambda_mask(original: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
    """So that `supports_masking = True` means here what it means for any other layer."""
    if layer.mask is None and layer.supports_masking:
        return mask
    return original(layer, inputs, mask)


@replaces("__init__", layers.Dot)
def _drop_masks(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> None:
    """Keras says that it supports masks, and then passes none on."""
    original(self, *args, **kwargs)
    self.supports_masking = False


@replaces("compute_mask", layers.Dot)
def _dot_mask(_: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
    return tree.flatten(mask)[0] if layer.supports_masking else None


@replaces("call", layers.Softmax)
def _softmax(original: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
    """Keras lines a mask of steps up with the last axes, where the features are."""
    if mask is not None and mask is get_keras_mask(inputs) and mask.ndim < inputs.ndim:
        is_over_steps = any(axis % inputs.ndim < mask.ndim for axis in tree.flatten(layer.axis))
        mask = widened(mask, inputs.ndim) if is_over_steps else None
    return original(layer, inputs, mask)


@replaces("call", layers.GroupNormalization)
def _refuse_groups(original: Any, layer: Any, inputs: Any) -> Any:
    mask = mask_of(inputs)
    if mask is not None and mask.ndim > 1:
        raise UnsupportedError(
            f"{layer.name} normalizes over all the steps, so it would take padding for data",
            "Use LayerNormalization or BatchNormalization on masked sequences.",
        )
    return original(layer, inputs)
