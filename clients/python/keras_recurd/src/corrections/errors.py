"""Keras rebuilds an error in a layer's `call` from its first argument, which loses the remedy."""

from __future__ import annotations

from typing import Any

from keras.src.utils import traceback_utils

from keras_recurd.src.patching import replaces
from recurd.errors import Error


@replaces("inject_argument_info_in_error", traceback_utils)
def _keep_our_errors(original: Any, error: Exception, *args: Any, **kwargs: Any) -> Any:
    return error if isinstance(error, Error) else original(error, *args, **kwargs)
