"""Operations that cut a batch of grids into patches, or join patches into grids."""

from __future__ import annotations

from typing import Any

import numpy as np

from recurd import _ops as ops
from recurd._ops._core import fixed_length, refuse
from recurd._tracer.tensor import Tensor
from recurd._types import Array


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    block = [block_size, block_size]
    if data_format == "channels_last":
        batch, height, width, channels = ops.shape(x)
        depth = channels // block_size**2
        parts = ops.swapaxes(ops.reshape(x, [batch, height, width, *block, depth]), 2, 3)
        return ops.reshape(parts, [batch, height * block_size, width * block_size, depth])
    batch, channels, height, width = ops.shape(x)
    depth = channels // block_size**2
    parts = ops.transpose(ops.reshape(x, [batch, depth, *block, height, width]), (0, 1, 4, 2, 5, 3))
    return ops.reshape(parts, [batch, depth, height * block_size, width * block_size])


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    is_last = data_format == "channels_last"
    batch, *lengths = ops.shape(x)
    channels = lengths.pop(-1 if is_last else 0)
    height, width = (each // block_size for each in lengths)
    grid, depth = [height, block_size, width, block_size], channels * block_size**2
    if is_last:
        parts = ops.swapaxes(ops.reshape(x, [batch, *grid, channels]), 2, 3)
        return ops.reshape(parts, [batch, height, width, depth])
    parts = ops.transpose(ops.reshape(x, [batch, channels, *grid]), (0, 1, 3, 5, 2, 4))
    return ops.reshape(parts, [batch, depth, height, width])


def _cells(*settings: Any) -> Array:
    """(places in a patch, patches): each cell's number in the flattened grid, or -1 for padding.

    The settings are the grid's size, the patch's, the dilation, the padding and the stride.
    """
    lines = []
    for length, width, dilation, padding, stride in zip(*(np.broadcast_to(x, 2) for x in settings)):
        starts = np.arange(-padding, length + padding - (width - 1) * dilation, stride)
        places = starts + np.arange(width)[:, None] * dilation
        lines.append(np.where(places < length, places, -1))
    rows, columns = lines[0][:, None, :, None], lines[1][None, :, None, :]
    cells = np.where((rows < 0) | (columns < 0), -1, rows * length + columns)
    return cells.reshape(len(lines[0]) * len(lines[1]), -1)


def unfold(
    input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    x = ops.convert_to_tensor(input)
    size = fixed_length(x, 2), fixed_length(x, 3)
    cells = _cells(size, kernel_size, dilation, padding, stride)
    batch, channels = ops.shape(x)[:2]
    # The zero at the end is cell -1.
    flat = ops.pad(ops.reshape(x, [batch, channels, size[0] * size[1]]), [(0, 0), (0, 0), (0, 1)])
    return ops.reshape(ops.take(flat, cells, 2), [batch, channels * len(cells), cells.shape[1]])


def fold(
    x: Any,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Tensor:
    patches = ops.convert_to_tensor(x)
    height, width = np.broadcast_to(output_size, 2).tolist()
    cells = _cells(output_size, kernel_size, dilation, padding, stride)
    channels, rest = divmod(fixed_length(patches, 1), len(cells))
    if rest or patches.shape[2] not in (None, cells.shape[1]):
        raise refuse(
            f"shape {patches.shape} does not hold {cells.shape[1]} patches of {len(cells)} cells",
            "Give the settings with which they were unfolded.",
        )
    batch = ops.shape(patches)[0]
    by_cell = ops.moveaxis(ops.reshape(patches, [batch, channels, cells.size]), 2, 0)
    sums = ops.by_segment("sum", by_cell, cells.ravel(), height * width)
    return ops.reshape(ops.moveaxis(sums, 0, 2), [batch, channels, height, width])
