"""`model.export(path, format="onnx")`."""

from __future__ import annotations

import importlib
from typing import Any

from keras.src import models
from keras.src.utils import io_utils

from keras_recurd.src.patching import replaces
from keras_recurd.src.saving.inference import trace_inference
from recurd._arguments import local_path, optional_package
from recurd._files.paths import replacing
from recurd._text import plain
from recurd.errors import UnsupportedError


@replaces("export", models.Model)
def _export(
    original: Any,
    model: Any,
    filepath: Any,
    format: str = "tf_saved_model",
    verbose: bool | None = None,
    input_signature: Any = None,
    **options: Any,
) -> None:
    if format != "onnx" or options:
        what = f"the format {format!r}" if format != "onnx" else f"`{next(iter(options))}`"
        raise UnsupportedError(
            f"recurd's `export` does not support {what}", 'Call export(path, format="onnx").'
        )
    path = local_path(filepath)
    optional_package("onnx", "Exporting to ONNX")
    converter = importlib.import_module("recurd._onnx")
    _, traced = trace_inference(model, input_signature)
    packed, taken = converter.exported(model.name, traced.graph, traced.output_names)
    with replacing(path, overwrite=True) as file:
        file.write(packed)
    if verbose is None or verbose:
        io_utils.print_msg(plain(f"Saved {path}. It takes {taken}."))
