"""The blocks that PyTorch has no module for. They take and give tensors with the channels last."""

# mypy: allow-subclassing-any

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from bench import workloads
from bench.workloads import Array, Shape

_KERAS_NORM_EPSILON = 1e-3


class Block(nn.Module):
    def converted(self, weights: list[Array]) -> list[Array]:
        """Keras's weights, in the order and the layout of this module's parameters."""
        return weights


class Average(Block):
    def forward(self, x: Any) -> Any:
        return x.mean(1)


class Positions(Block):
    def __init__(self, sample: Shape) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(sample))

    def forward(self, x: Any) -> Any:
        return x + self.table


class TemporalBlock(Block):
    def __init__(self, spec: workloads.TemporalBlock, sample: Shape) -> None:
        super().__init__()
        width, self.padding = sample[-1], (spec.kernel_size - 1) * spec.dilation
        self.convolutions = nn.ModuleList(
            nn.Conv1d(width, width, spec.kernel_size, dilation=spec.dilation) for _ in range(2)
        )

    def converted(self, weights: list[Array]) -> list[Array]:
        return [each.T for each in weights]

    def forward(self, x: Any) -> Any:
        # Only the first block copies: from then on the channels come first in memory.
        y = x = x.transpose(1, 2).contiguous()
        for convolution in self.convolutions:
            y = convolution(functional.pad(y, (self.padding, 0))).relu_()
        return (x + y).transpose(1, 2)


class TransformerBlock(Block):
    """nn.TransformerEncoderLayer has dropout in two more places."""

    def __init__(self, spec: workloads.TransformerBlock, sample: Shape) -> None:
        super().__init__()
        width, self.heads = sample[-1], spec.heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.first_norm = nn.LayerNorm(width, _KERAS_NORM_EPSILON)
        self.widen, self.narrow = nn.Linear(width, spec.hidden), nn.Linear(spec.hidden, width)
        self.second_norm = nn.LayerNorm(width, _KERAS_NORM_EPSILON)
        self.dropout = nn.Dropout(spec.rate)

    def converted(self, weights: list[Array]) -> list[Array]:
        width = len(weights[0])
        kernel = np.concatenate(weights[0:6:2], axis=1).reshape(width, -1)
        bias = np.concatenate(weights[1:6:2]).ravel()
        return [each.T for each in (kernel, bias, weights[6].reshape(-1, width), *weights[7:])]

    def forward(self, x: Any) -> Any:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.dropout(self.merge(y)))
        return self.second_norm(x + self.dropout(self.narrow(functional.gelu(self.widen(x)))))


class ConvLSTM(Block):
    """One convolution serves the four gates, and one all the input's frames."""

    def __init__(self, spec: workloads.ConvLSTM, sample: Shape) -> None:
        super().__init__()
        gates, size = 4 * spec.filters, spec.kernel_size
        self.of_input = nn.Conv2d(sample[-1], gates, size, padding=size // 2)
        self.of_state = nn.Conv2d(spec.filters, gates, size, padding=size // 2, bias=False)
        self.to(memory_format=torch.channels_last)

    def converted(self, weights: list[Array]) -> list[Array]:
        kernel, recurrent, bias = weights
        return [kernel.transpose(3, 2, 0, 1), bias, recurrent.transpose(3, 2, 0, 1)]

    def forward(self, x: Any) -> Any:
        frames = x.transpose(0, 1).flatten(0, 1).permute(0, 3, 1, 2)
        h: Any = None
        c: Any = 0
        for z in self.of_input(frames).split(len(x)):
            i, f, g, o = (z if h is None else z + self.of_state(h)).chunk(4, dim=1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h.permute(0, 2, 3, 1)


def block(spec: workloads.Layer, sample: Shape) -> Block:
    match spec:
        case workloads.Average():
            return Average()
        case workloads.Positions():
            return Positions(sample)
        case workloads.TemporalBlock():
            return TemporalBlock(spec, sample)
        case workloads.TransformerBlock():
            return TransformerBlock(spec, sample)
        case workloads.ConvLSTM():
            return ConvLSTM(spec, sample)
    raise TypeError(f"{spec} has no translation for PyTorch")
