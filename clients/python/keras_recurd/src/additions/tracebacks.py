"""Keras leaves its own frames out of a traceback, and so it does recurd's."""

from __future__ import annotations

from typing import Any

from keras.src.trainers.compile_utils import CompileLoss
from keras.src.utils import traceback_utils

from keras_recurd.src.patching import replaces
from recurd.errors import Error, users_frames


@replaces("_process_traceback_frames", traceback_utils)
def _frames(original: Any, traceback: Any) -> Any:
    return users_frames(traceback)


@replaces("_call_loss", CompileLoss)
def _call_loss(original: Any, *args: Any) -> Any:
    """Keras wraps what a loss raises, which would hide an error's type and remedy."""
    try:
        return original(*args)
    except ValueError as failure:
        if isinstance(failure.__cause__, Error):
            raise failure.__cause__ from None
        raise
