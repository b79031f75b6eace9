"""Keras leaves its own frames out of a traceback, and so it does recurd's."""

from __future__ import annotations

from typing import Any

from keras.src.utils import traceback_utils

from keras_recurd.src.patching import replaces
from recurd.errors import users_frames


@replaces("_process_traceback_frames", traceback_utils)
def _frames(original: Any, traceback: Any) -> Any:
    return users_frames(traceback)
