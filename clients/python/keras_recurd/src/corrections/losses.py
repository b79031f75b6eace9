"""A masked step adds nothing to a loss or its gradient, whatever its target holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import backend, losses, ops, tree
from keras.src.losses.loss import reduce_weighted_values

from keras_recurd.src.patching import replaces
from recurd._ops._following import MaskFollower
from recurd._ops._masking import (
    as_padded_as,
    filled,
    fitted,
    has_steps,
    mask_of,
    spread,
    step_weights,
    widened,
)
from recurd._tracer.context import changed
from recurd._tracer.tensor import SCORES, Tensor

# Keras's functions that treat each element alone, and then take the mean over the last axis.
_OF_ELEMENTS = frozenset(
    "accuracy binary_accuracy binary_crossentropy binary_focal_crossentropy hinge huber log_cosh "  # noqa: SIM905
    "mean_absolute_error mean_absolute_percentage_error mean_squared_error "
    "mean_squared_logarithmic_error poisson squared_hinge".split()
)
# Those that add up over all the steps, to which a zero adds nothing.
_OF_OVERLAPS = frozenset(["dice", "tversky"])


def keras_name(function: Any) -> str:
    """The name of one of Keras's own functions, and nothing for the user's."""
    is_own = (getattr(function, "__module__", None) or "").startswith("keras.")
    return getattr(function, "__name__", "") if is_own else ""


def loss_name(loss: Any) -> str:
    """The `keras_name` of the function that a loss object computes."""
    return keras_name(getattr(loss, "fn", None)) if keras_name(type(loss).call) else ""


def step_terms(
    compute: Callable[[Any, Any], Any], name: str, y_true: Any, y_pred: Tensor
) -> tuple[Tensor, Tensor | None]:
    """A loss's or a metric's terms, and the mask that holds for them. `name` is a `keras_name`.

    No mask holds for terms that are not one for each step, such as those of CTC. They are computed
    from the targets' values as they came.
    """
    mask = mask_of(y_pred)
    if mask is not None and has_steps(y_true, mask) and name != "ctc":
        if name in _OF_OVERLAPS:
            return compute(filled(y_true, mask), filled(y_pred, mask)), None
        # The user's own function may find the padding by its targets.
        targets = filled(y_true, mask) if name else as_padded_as(y_true, mask)
        # A crossentropy of logits is finite, and its predictions may be the step's largest tensor.
        is_safe = name.endswith("crossentropy") and (is_logit(y_pred) or y_pred.logits is not None)
        predictions = y_pred if is_safe else _without_gradient(y_pred, mask)
        if name in _OF_ELEMENTS and y_pred.ndim == mask.ndim:
            targets, predictions = widened(targets, mask.ndim + 1), _with_last_axis(predictions)
        terms = _terms(compute, name, targets, predictions)
        if has_steps(terms, mask):
            return terms, mask
        # Labels that give one term to each sequence may be as many as the steps by chance.
        if not name and (terms.ndim != 1 or y_true.ndim == y_pred.ndim):
            y_true = targets
    terms = _terms(compute, name, y_true, y_pred)
    mask = None if mask is None else fitted(mask, terms)
    return terms, mask if mask is not None and has_steps(terms, mask) else None


def _terms(compute: Callable[[Any, Any], Any], name: str, y_true: Any, y_pred: Tensor) -> Tensor:
    """The user's own function may reduce over the steps, and padding is then left out."""
    follower = None if name else MaskFollower(SCORES)
    with changed(follower=follower):
        terms: Tensor = ops.convert_to_tensor(compute(y_true, y_pred))
    if follower:
        follower.settle(terms)
        terms.lost_mask = None if follower.may_mask else terms.lost_mask
    return terms


def _without_gradient(x: Tensor, mask: Tensor) -> Tensor:
    """At the masked steps. A weight of 0 would not do, as 0 times NaN is NaN."""
    result = filled(x, mask, ops.stop_gradient(x)).with_mask(mask)
    result.logits = None if x.logits is None else _without_gradient(x.logits, mask)
    return result


def _with_last_axis(x: Tensor) -> Tensor:
    result = widened(x, x.ndim + 1)
    result.logits = None if x.logits is None else _with_last_axis(x.logits)
    return result


def is_logit(y_pred: Any) -> bool:
    """Whether a loss has read this very tensor as logits."""
    return getattr(y_pred, "_read_as_logits", False)


@replaces("__call__", losses.SparseCategoricalCrossentropy, losses.Loss)
@changed(follower=None)
def _call(original: Any, loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    if not isinstance(y_pred, Tensor):
        return original(loss, y_true, y_pred, sample_weight)
    from_logits = getattr(loss, "from_logits", False)
    if from_logits and y_pred.logits is None:
        vars(y_pred)["_read_as_logits"] = True
    if y_pred.mask is None and not y_pred.lost_mask:
        return original(loss, y_true, y_pred, sample_weight)
    with backend.name_scope(loss.name):
        dtype = None if isinstance(loss, losses.SparseCategoricalCrossentropy) else loss.dtype
        y_true = tree.map_structure(lambda each: ops.convert_to_tensor(each, dtype), y_true)
        name = loss_name(loss)
        terms, mask = step_terms(loss.call, name, y_true, y_pred)
        own_mask = None if terms is y_pred else mask_of(terms)
        if mask is None:
            _refuse_lost_mask(loss, y_pred if name else terms, terms, sample_weight)
            return reduce_weighted_values(
                terms, sample_weight, own_mask, loss.reduction, loss.dtype
            )
        mask = spread(mask, terms)
        if own_mask is not None:
            mask = ops.logical_and(mask, widened(own_mask, terms.ndim))
        return _reduced(filled(terms, mask), mask, sample_weight, loss.reduction)


def _reduced(terms: Tensor, mask: Tensor, sample_weight: Any, reduction: str | None) -> Any:
    counted = ops.cast(mask, "float32")
    if sample_weight is not None:
        weights = step_weights(sample_weight, terms, mask)
        terms = terms * weights
        counted = weights if reduction == "mean_with_sample_weight" else counted
    if reduction in (None, "none"):
        return terms
    total = ops.sum(terms)
    return total if reduction == "sum" else ops.divide_no_nan(total, ops.sum(counted))


def _refuse_lost_mask(loss: Any, y_pred: Tensor, terms: Tensor, sample_weight: Any) -> None:
    """Weights for each step, or `ignore_class`, are other ways to leave padding out."""
    lost = y_pred.lost_mask if y_pred.mask is None else None
    is_weighted = sample_weight is not None and ops.convert_to_tensor(sample_weight).ndim > 1
    if lost and terms.ndim >= len(lost.shape) and terms.mask is None and not is_weighted:
        raise lost.refusal(f"the loss {loss.name}")
