"""`summary` also says what training will take, and a notebook shows a model as a table."""

from __future__ import annotations

import contextlib
import copy
import inspect
import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from keras.src import tree
from keras.src.models import Model
from keras.src.trainers.compile_utils import CompileLoss, CompileMetrics
from keras.src.utils import io_utils

from keras_recurd.src.patching import replaces
from keras_recurd.src.trainer.binding import Binder, Layout
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.steps import Step
from recurd._arguments import whole_number
from recurd._data.samples import Run
from recurd._display import markup
from recurd._reporting import briefly
from recurd._sizes import size_text
from recurd._text import plain
from recurd._tracer.graph import Graph
from recurd._tracer.graph_cache import GraphCache
from recurd._training.feeds import optional_count, usual_batch_size
from recurd._training.interface import ARGUMENT_NAMES
from recurd._transport.discovery import current_connection
from recurd._types import ELEMENT_BYTES


@replaces("summary", Model)
@briefly
def _summary(
    original: Any, model: Any, *args: Any, batch_size: Any = None, timesteps: int = 100, **kw: Any
) -> None:
    """The estimate is for batches of `batch_size`, with `timesteps` along every free axis."""
    sizes = optional_count("batch_size", batch_size), whole_number("timesteps", timesteps)
    given = inspect.signature(original).bind(model, *args, **kw)
    write = given.arguments.get("print_fn") or io_utils.print_msg
    if not all(each.name.isprintable() for each in model._flatten_layers()):
        given.arguments["print_fn"] = lambda text: write("\n".join(map(plain, text.split("\n"))))
    original(*given.args, **given.kwargs)
    if not model.compiled:
        write(" Training memory: compile the model to see it")
        return
    try:
        lines = _memory_lines(model, *sizes)
    except Exception as failure:  # The data is only a guess, and the table is still of use.
        lines = [f"Training memory: unknown. {failure}"]
    write("\n".join(f" {plain(line)}" for line in lines))


def _memory_lines(model: Any, batch_size: int | None, timesteps: int) -> list[str]:
    network = Network(model)
    if network.overrides("train_step") or not model.built:
        return ["Training memory: unknown, since only the data can say what a step takes"]
    rows = network._state_rows() or batch_size or usual_batch_size(network)
    inputs = getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)
    if inputs is None:
        inputs = next(iter(model._build_shapes_dict.values()))
    else:
        inputs = tree.map_structure(lambda each: each.shape, inputs)
    lengths: list[int | None] = []

    def zeros(shape: Any) -> Any:
        lengths.extend(shape[1:])
        return np.broadcast_to(np.float32(0), (rows, *(n or timesteps for n in shape[1:])))

    x = tree.map_shape_structure(zeros, inputs)
    batches = f"batches of {rows}" + f" with {timesteps} steps" * (None in lengths)
    with _left_as_it_is(model):
        _trace(network, "predict", x)
        shapes = tree.map_structure(lambda each: each.shape, network.outputs)
        last = -1 if network.takes_class_ids() else None
        y = tree.map_shape_structure(lambda shape: zeros(shape[:last]), shapes)
        graph, run = _trace(network, "train", x, y)
    placement = next((each.placement for each in graph.variables if each.placement), None)
    connection = placement.workspace.connection() if placement else current_connection()
    request = graph.estimate_request([each.shape for each in run.types()])
    estimate = connection._service().estimate_memory(request)
    return [f"Training memory, for {batches}:", *_describe(estimate)]


def _trace(network: Network, mode: str, x: Any, y: Any = None) -> tuple[Graph, Run]:
    run = Run.whole(Binder(network, predicts=y is None)(x, y, names=ARGUMENT_NAMES))
    step = Step(network, mode, cast(Layout, run.samples.layout))
    return step.graph([each.shape for each in run.types()]), run


@contextlib.contextmanager
def _left_as_it_is(model: Any) -> Iterator[None]:
    """A trace builds the loss, the metrics and the optimizer, so it gets others."""
    loss, metrics = model._compile_loss, model._compile_metrics
    names = getattr(model, "output_names", None)
    others = {"_step_graphs": GraphCache()}
    others["_step_graphs"].learns_shapes = True
    if loss is not None:
        others["_compile_loss"] = CompileLoss(loss._user_loss, output_names=names)
    if metrics is not None:
        given = metrics._user_metrics, metrics._user_weighted_metrics
        others["_compile_metrics"] = CompileMetrics(*given, output_names=names)
    if not model.optimizer.built:
        others["optimizer"] = copy.deepcopy(model.optimizer)
    before = {name: vars(model)[name] for name in others}
    vars(model).update(others)
    try:
        yield
    finally:
        vars(model).update(before)


def _describe(estimate: Any) -> Iterator[str]:
    # A CPU's memory is part of the host's.
    sides = {estimate.device: estimate.host_memory}
    if estimate.device != "cpu":
        sides = {estimate.device: estimate.device_memory, "the host": estimate.host_memory}
    for name, memory in sides.items():
        uses = ", ".join(f"{use.name} {size_text(use.bytes)}" for use in memory.uses)
        used, limit = size_text(memory.used_bytes), size_text(memory.limit_bytes)
        yield f"  {used} of {limit} on {name} ({uses})"
    if estimate.recomputes:
        yield "  Loops compute their steps twice to fit."
    if estimate.parts > 1:
        yield f"  Each batch is split into {estimate.parts} parts to fit."
    elif not estimate.parts:
        yield "  This does not fit."


def _count(weights: Any) -> int:
    return sum(math.prod(each.shape) for each in weights)


def _row(layer: Any) -> tuple[str, str, str]:
    calls = layer._inbound_nodes
    shapes = ", ".join(str(each.shape) for each in calls[0].output_tensors) if calls else "?"
    return f"{layer.name} ({type(layer).__name__})", shapes, f"{_count(layer.weights):,}"


def _notebook_view(model: Any) -> str:
    """It asks nothing of a daemon."""
    heading = [markup.strong(model.name), markup.faint(type(model).__name__)]
    if getattr(model, "optimizer", None):
        heading.append(markup.fact("optimizer", type(model.optimizer).__name__))
    if not model.built:
        return markup.output(markup.row(*heading, markup.faint("not built yet")))
    total, trainable = _count(model.weights), _count(model.trainable_weights)
    counts = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    sizes = {f"{k} params": f"{n:,} ({size_text(n * ELEMENT_BYTES)})" for k, n in counts.items()}
    rows = list(map(_row, model.layers))
    return markup.output(
        markup.row(*heading),
        markup.table(("Layer (type)", "Output Shape", "Param #"), rows, numeric=(2,)),
        markup.row(*(markup.fact(*each) for each in sizes.items())),
    )


Model._repr_html_ = _notebook_view
