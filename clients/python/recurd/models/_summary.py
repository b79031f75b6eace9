"""What `summary` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from recurd import _tree
from recurd._display import markup
from recurd._sizes import size_text
from recurd._text import plain
from recurd._training.feeds import usual_batch_size
from recurd._transport.discovery import current_connection
from recurd._types import ELEMENT_BYTES
from recurd.errors import Error, FailedPreconditionError
from recurd.models import _steps
from recurd.v1 import service_pb2

if TYPE_CHECKING:
    from recurd.models._trainer import Trainer


def _size(parameters: int) -> str:
    return f"{parameters:,} ({size_text(parameters * ELEMENT_BYTES)})"


def _table(model: Trainer) -> list[tuple[str, str, str, str]]:
    """The headings, and a row for each layer."""
    layers = model._summary_rows()
    # In a plain stack each layer reads the one before, which needs no saying.
    names = [each.title.partition(" (")[0] for each in layers]
    is_stack = all(
        len(each.sources) <= 1 and (not index or list(each.sources) in ([], [names[index - 1]]))
        for index, each in enumerate(layers)
    )
    rows = [("Layer (type)", "Output Shape", "Param #", "" if is_stack else "Connected to")]
    for each in layers:
        sources = "" if is_stack else plain(", ".join(each.sources))
        rows.append((plain(each.title), str(each.output_shape), f"{each.parameters:,}", sources))
    return rows


def _totals(model: Trainer) -> dict[str, str]:
    total = sum(weight.size for weight in model.weights)
    trainable = sum(weight.size for weight in model.trainable_weights)
    counts = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    return {f"{kind} params": _size(count) for kind, count in counts.items()}


def notebook_view(model: Trainer) -> str:
    """For a notebook. It asks nothing of a daemon."""
    heading = [markup.strong(model.name), markup.faint(type(model).__name__)]
    if model.optimizer:
        heading.append(markup.fact("optimizer", type(model.optimizer).__name__))
    try:
        headings, *rows = _table(model)
    except FailedPreconditionError:
        return markup.output(markup.row(*heading, markup.faint("not built yet")))
    columns = len(list(filter(None, headings)))
    return markup.output(
        markup.row(*heading),
        markup.table(headings[:columns], [each[:columns] for each in rows], numeric=(2,)),
        markup.row(*(markup.fact(name, size) for name, size in _totals(model).items())),
    )


def layer_lines(model: Trainer, line_length: int) -> list[str]:
    rows = _table(model)
    widths = [max(map(len, column)) for column in zip(*rows)]
    header, *body = lines = [
        f"{a:{widths[0]}}   {b:{widths[1]}}   {c:>{widths[2]}}   {d}".rstrip()
        for a, b, c, d in rows
    ]
    rule = "-" * max(line_length, *map(len, lines))
    totals = (f"{name}: {size}" for name, size in _totals(model).items())
    return [f'Model: "{plain(model.name)}"', header, rule, *body, rule, *totals]


def memory_lines(model: Trainer, batch_size: int | None, timesteps: int) -> list[str]:
    """Whatever keeps it from knowing is reported in its place, since the table is still of use."""
    if not model._objective:
        return ["Training memory: compile the model to see it"]
    try:
        rows = model._state_rows() or batch_size or usual_batch_size(model)
        declared = [spec.shape[1:] for spec in _tree.flatten(model._input_nest())]
        shapes = [(rows, *(length or timesteps for length in row)) for row in declared]
        estimate = _estimate(model, model._objective, shapes)
    except Error as failure:
        return [f"Training memory: unknown. {failure}"]
    batches = f"batches of {rows}"
    if any(None in row for row in declared):
        batches += f" with {timesteps} steps"
    return _describe(estimate, batches)


def _estimate(
    model: Trainer, objective: _steps.Objective, shapes: Sequence[tuple[int, ...]]
) -> service_pb2.EstimateMemoryResponse:
    outputs = model._output_shapes([(None, *shape[1:]) for shape in shapes])
    targets = zip(objective.target_specs(model, outputs), outputs)
    rows = [(spec.shape or output)[1:] for spec, output in targets if spec]
    shapes = [*shapes, *((shapes[0][0], *(length or 1 for length in row)) for row in rows)]
    graph = _steps.train_step(model, objective, [0] * len(outputs)).graph(shapes)
    request = graph.estimate_request(shapes)
    placement = next((each.placement for each in graph.variables if each.placement), None)
    connection = placement.workspace.connection() if placement else current_connection()
    return connection._service().estimate_memory(request)


def _describe(estimate: service_pb2.EstimateMemoryResponse, batches: str) -> list[str]:
    # A CPU's memory is part of the host's.
    sides = {estimate.device: estimate.host_memory}
    if estimate.device != "cpu":
        sides = {estimate.device: estimate.device_memory, "the host": estimate.host_memory}
    lines = [f"Training memory, for {batches}:"]
    for name, memory in sides.items():
        uses = ", ".join(f"{use.name} {size_text(use.bytes)}" for use in memory.uses)
        used, limit = size_text(memory.used_bytes), size_text(memory.limit_bytes)
        lines.append(f"  {used} of {limit} on {name} ({uses})")
    if estimate.parts > 1:
        lines.append(f"  Each batch is split into {estimate.parts} parts to fit.")
    elif not estimate.parts:
        lines.append("  This does not fit.")
    return lines
