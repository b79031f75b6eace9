"""Dicts of targets and weights go by the outputs' names. Keras takes some in sorted order."""

from __future__ import annotations

from typing import Any

from keras.src import tree
from keras.src.trainers.compile_utils import CompileLoss, CompileMetrics

from keras_recurd.src.patching import replaces
from recurd.errors import InvalidArgumentError


def _like_outputs(what: str, given: Any, owner: Any, y_pred: Any, default: Any = None) -> Any:
    if not isinstance(given, dict):
        return given
    if not tree.is_nested(y_pred):
        return next(iter(given.values())) if len(given) == 1 else given
    names = list(y_pred) if isinstance(y_pred, dict) else owner.output_names or ()
    if not len(names) == len(y_pred) == len(tree.flatten(y_pred)):
        return given
    if unknown := [key for key in given if key not in names]:
        raise InvalidArgumentError(
            f"`{what}` has the key {unknown[0]!r}, but the model has no such output",
            f"Use these keys: {', '.join(map(repr, names))}.",
        )
    values = [given.get(name, default) for name in names]
    return dict(zip(names, values)) if isinstance(y_pred, dict) else tuple(values)


@replaces("call", CompileLoss)
@replaces("update_state", CompileMetrics)
def _score(original: Any, owner: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    if not isinstance(y_pred, dict):
        y_true = _like_outputs("y", y_true, owner, y_pred)
    weights = _like_outputs("sample_weight", sample_weight, owner, y_pred)
    return original(owner, y_true, y_pred, weights)


@replaces("build", CompileLoss)
def _build(original: Any, owner: Any, y_true: Any, y_pred: Any) -> None:
    loss, weights, names = owner._user_loss, owner._user_loss_weights, owner.output_names
    if isinstance(y_pred, (list, tuple)):
        weights = _like_outputs("loss_weights", weights, owner, y_pred, 1.0)
        if isinstance(loss, dict) and loss.keys() < set(names or ()):
            loss = _like_outputs("loss", loss, owner, y_pred)
        elif isinstance(weights, (list, tuple)) and not tree.is_nested(loss):
            loss = [loss] * len(y_pred)
    elif not names and not tree.is_nested(y_pred):  # As in a Sequential.
        loss, weights = (_like_outputs("loss", each, owner, y_pred) for each in (loss, weights))
    owner._user_loss, owner._user_loss_weights = loss, weights
    original(owner, y_true, y_pred)


@replaces("_call_loss", CompileLoss)
def _need_targets(original: Any, owner: Any, loss: Any, y_true: Any, *rest: Any) -> Any:
    if y_true is None and len(owner.output_names or ()) > 1:
        raise InvalidArgumentError(
            f"The output {rest[-1]!r} has a loss, but no targets", "Give them, or None as its loss."
        )
    return original(owner, loss, y_true, *rest)
