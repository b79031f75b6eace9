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
from recurd._tracer.tensor import TensorSpec
from recurd._tracer.variable import Variable, read_variables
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
    graph, labels = traced.graph, dict[Variable, str]()

    def label(variable: Variable) -> str:
        is_taken = variable.path in labels.values()
        labels[variable] = f"{variable.path}_{len(labels)}" if is_taken else variable.path
        return labels[variable]

    message = graph.labelled(label, with_hints=True)
    values = dict(zip(labels.values(), read_variables(list(labels))))
    ports = (
        [converter.Port(x.name, x.dtype, _named_axes(x)) for x in graph.inputs],
        [converter.Port(n, x.dtype, x.shape) for n, x in zip(traced.output_names, graph.outputs)],
    )
    exported = converter.to_onnx(model.name, message, ports, values)
    with replacing(path, overwrite=True) as file:
        file.write(exported.SerializeToString())
    if verbose is None or verbose:
        taken = ", ".join(f"{x.name} ({x.dtype}, {x.shape})" for x in ports[0])
        io_utils.print_msg(plain(f"Saved {path}. It takes {taken}."))


def _named_axes(spec: TensorSpec) -> tuple[int | str, ...]:
    """Only the batch is known to be as long in every input."""
    return tuple(
        n or (f"{spec.name}_{axis}" if axis else "batch") for axis, n in enumerate(spec.shape)
    )
