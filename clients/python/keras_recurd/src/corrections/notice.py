"""Tells whoever saves or loads a model that it computes something else on another back end."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

from keras.src.saving import saving_api

from keras_recurd.src.patching import replaces

# The layers whose results a correction has changed, and those that the user has been told of.
corrected: weakref.WeakSet[Any] = weakref.WeakSet()
_told: weakref.WeakSet[Any] = weakref.WeakSet()


def _tell(model: Any) -> None:
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else []
    new = [each for each in layers if each in corrected and each not in _told]
    if new:
        _told.update(new)
        warnings.warn(
            f"On Keras's other back ends, padding counts as data in or after "
            f"{', '.join(each.name for each in new)}. Here it does not, so for padded input "
            f"{model.name} gives other results than it does there.",
            stacklevel=4,
        )


@replaces("save_model", saving_api)
def _save_model(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(model, *args, **kwargs)
    _tell(model)
    return result


@replaces("load_model", saving_api)
def _load_model(original: Any, *args: Any, **kwargs: Any) -> Any:
    model = original(*args, **kwargs)
    _tell(model)
    return model
