"""The TensorBoard callback writes scalars by itself. For more, Keras needs another package."""

from __future__ import annotations

import os
import time
from typing import Any

from keras.src.callbacks import TensorBoard

from keras_recurd.src.patching import replaces
from recurd._arguments import local_path
from recurd._display.tensorboard import EventFile, scalars_of
from recurd._reporting import warn
from recurd.errors import using_file


def _writes_only_scalars(board: Any) -> bool:
    return not (board.histogram_freq or board.embeddings_freq)


@replaces("__init__", TensorBoard)
def _init(original: Any, board: Any, *args: Any, **kwargs: Any) -> None:
    original(board, *args, **kwargs)
    if _writes_only_scalars(board):
        board.log_dir = local_path(board.log_dir, "log_dir")
        if kwargs.get("write_graph") or any(args[2:3]):
            warn("TensorBoard writes only scalars, and no graph. Remove `write_graph`.")


@replaces("_create_writer", TensorBoard)
def _create_writer(original: Any, board: Any, path: str) -> Any:
    return EventFile(path, ".v2") if _writes_only_scalars(board) else original(board, path)


@replaces("_write_scalar", TensorBoard)
def _write(original: Any, board: Any, writer: Any, name: str, value: Any, step: int) -> None:
    if not isinstance(writer, EventFile):
        original(board, writer, name, value, step)
        return
    for scalar in scalars_of("{}", {name: value}, step, time.time()):
        writer.add(scalar)


@replaces("set_model", TensorBoard)
def _set_model(original: Any, board: Any, model: Any) -> None:
    original(board, model)
    if _writes_only_scalars(board):
        # Now, so that a path that cannot be written fails before any training.
        with using_file("write", board.log_dir):
            os.makedirs(board._train_dir, exist_ok=True)


@replaces("_write_keras_model_summary", TensorBoard)
@replaces("_push_writer", TensorBoard)
@replaces("_pop_writer", TensorBoard)
def _for_other_writers(original: Any, board: Any, *args: Any) -> None:
    if not _writes_only_scalars(board):
        original(board, *args)
