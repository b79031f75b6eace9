"""A Sequential without an Input is built by its first data, whose batch size binds nothing."""

from __future__ import annotations

from typing import Any

from keras.src.models import Sequential

from keras_recurd.src.patching import replaces


@replaces("_build_from_call_spec", Sequential)
def _build(original: Any, model: Any, call_spec: Any) -> None:
    before = list(model._layers)
    try:
        original(model, call_spec)
    except BaseException:
        model._layers = before  # Keras keeps the refused shape, and then refuses every other.
        raise
    if len(model._layers) > len(before):
        model._layers[0]._is_from_data = True
