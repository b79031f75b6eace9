"""Recurrent layers, their cells, and packed sequences.

The daemon's layers take a mask. So the data of a packed sequence remembers the padded batch that it
stands for, and is only computed if the program reads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from recurd import _ops as ops
from recurd._tracer.context import untraceable
from recurd._tracer.loops import Body
from recurd._tracer.tensor import Tensor, TensorSpec, apply_many
from recurd.torch._layers import dropped, linear
from recurd.torch._layouts import Row, joined, permuted, stacked, whole
from recurd.torch._lowering import fused_loops, scan
from recurd.torch._recording import random_step
from recurd.torch._tensor import Remote, call, composes, composites, lowerings, plain, wrap
from recurd.torch._values import Value, kind_of, pending

_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


class _Weights(NamedTuple):
    """In PyTorch's layout. An LSTM's gates are i, f, g, o, and a GRU's are r, z, n."""

    of_input: Tensor
    of_state: Tensor
    input_bias: Tensor | None = None
    state_bias: Tensor | None = None
    projection: Tensor | None = None


def _step(kind: str, x: Tensor, states: Sequence[Tensor], weights: _Weights) -> list[Tensor]:
    a = linear(x, weights.of_input, weights.input_bias)
    b = linear(states[0], weights.of_state, weights.state_bias)
    if kind == "lstm":
        i, f, g, o = ops.split(a + b, 4, -1)
        cell = ops.sigmoid(f) * states[1] + ops.sigmoid(i) * ops.tanh(g)
        hidden = ops.sigmoid(o) * ops.tanh(cell)
        return [hidden if weights.projection is None else linear(hidden, weights.projection), cell]
    if kind == "gru":
        (ar, az, an), (br, bz, bn) = ops.split(a, 3, -1), ops.split(b, 3, -1)
        new = ops.tanh(an + ops.sigmoid(ar + br) * bn)
        return [new + ops.sigmoid(az + bz) * (states[0] - new)]
    return [(ops.tanh if kind == "rnn_tanh" else ops.relu)(a + b)]


def _cell(kind: str, x: Tensor, state: Any, *weights: Any) -> Any:
    states = _step(kind, x, state if kind == "lstm" else [state], _Weights(*weights))
    return tuple(states) if kind == "lstm" else states[0]


def _zeros(x: Tensor, weights: _Weights, count: int) -> list[Tensor]:
    gates, units = ops.shape(weights.of_state)
    return [ops.zeros([x.shape[0], width]) for width in (units, gates // 4)[:count]]


def _looped(
    x: Tensor, states: list[Tensor], weights: _Weights, mask: Any, is_reverse: bool
) -> list[Tensor]:
    """For an LSTM with a projection, which the daemon's layer lacks."""
    body = Body(1)
    before = [body.state(each) for each in states]
    after = _step("lstm", body.element(x), before, weights)
    output = after[0]
    if mask is not None:
        is_valid = ops.expand_dims(body.element(mask), 1)
        after = [ops.where(is_valid, new, old) for new, old in zip(after, before)]
        output = ops.where(is_valid, output, 0.0)
    *last, sequence = scan(body, x.shape[1], [*after, output], is_reverse)
    return [sequence, *last]


def _fused(
    kind: str, x: Tensor, states: Any, weights: _Weights, mask: Any, is_reverse: bool
) -> list[Tensor]:
    kernels = [permuted(each, (1, 0)) for each in weights[:2]]
    bias = None
    if weights.input_bias is not None:
        bias = ops.stack(weights[2:4]) if kind == "gru" else weights.input_bias + weights.state_bias
    if kind == "gru":
        *kernels, bias = (x if x is None else _update_gate_first(x) for x in (*kernels, bias))  # type: ignore[assignment]
    row = TensorSpec((x.shape[0], weights.of_state.shape[1]))
    *results, _ = apply_many(
        "simple_rnn" if kind.startswith("rnn") else kind,
        [x, *kernels, bias, *states, None if mask is None else ops.cast(mask, "float32")],
        [TensorSpec((*x.shape[:2], row.shape[1])), *[row] * (len(states) + 1)],
        _units=row.shape[1],
        activation="relu" if kind == "rnn_relu" else None,
        direction="backward_aligned" if is_reverse else None,
        zero_output_for_mask=None if mask is None else 1,
    )
    return results


def _update_gate_first(weights: Tensor) -> Tensor:
    reset, update, new = ops.split(weights, 3, -1)
    return ops.concatenate([update, reset, new], -1)


def _direction(
    kind: str, x: Tensor, states: Any, weights: _Weights, mask: Any, is_reverse: bool
) -> list[Tensor]:
    """The outputs and the last states. `x` is (batch, time, features). None stands for zeros."""
    is_one_step = x.shape[1] == 1 and mask is None
    if not is_one_step and weights.projection is None:
        return _fused(kind, x, states, weights, mask, is_reverse)
    states = [
        zeros if s is None else s for s, zeros in zip(states, _zeros(x, weights, len(states)))
    ]
    if not is_one_step:
        return _looped(x, states, weights, mask, is_reverse)
    states = _step(kind, ops.squeeze(x, 1), states, weights)
    return [ops.expand_dims(states[0], 1), *states]


def _layers(
    kind: str, x: Tensor, first: Any, flat: Any, mask: Any, drawn: Any, settings: Any
) -> Any:
    has_biases, layers, rate, is_bidirectional, batch_first = settings
    directions, order = 1 + is_bidirectional, None if batch_first else (1, 0, 2)
    x, size, lasts = permuted(x, order), len(flat) // (layers * directions), []
    for layer in range(layers):
        x, outputs = dropped(x, rate, drawn, layer) if drawn and layer else x, []
        for place in range(layer * directions, (layer + 1) * directions):
            own = flat[place * size : (place + 1) * size]
            weights = _Weights(*(own if has_biases else [*own[:2], None, None, *own[2:]]))
            states = [None if each is None else whole(Row(each, 0, place)) for each in first]
            sequence, *last = _direction(kind, x, states, weights, mask, place % directions == 1)
            outputs.append(sequence)
            lasts.append(last)
        x = joined(outputs, 2)
    return permuted(x, order), *map(stacked, zip(*lasts))


def _one_step(*args: Any) -> Any:
    """A decoder's. It is as quick in a loop as outside one."""
    return _layers(*args)


fused_loops.add(_layers)


def _recur(kind: str, x: Any, *args: Any) -> Any:
    """PyTorch passes a packed sequence's batch sizes second, and otherwise `batch_first` last."""
    is_packed = not isinstance(args[2], bool)
    state, flat, has_biases, layers, rate, trains, is_bidirectional = args[is_packed:][:7]
    first = [None if _is_zeros(each) else each for each in (state if kind == "lstm" else [state])]
    drawn = random_step() if trains and rate and layers > 1 else None
    settings = (has_biases, layers, rate, is_bidirectional, is_packed or args[7])
    if not is_packed:
        lowering = _one_step if x.size(int(args[7])) == 1 else _layers
        return call(lowering, kind, x, first, flat, None, drawn, settings)
    batch = _unpacked(x, args[0])
    outputs, *last = call(_layers, kind, batch.padded, first, flat, batch.mask, drawn, settings)
    return _packed(batch._replace(padded=outputs)), *last


def _is_zeros(state: Any) -> bool:
    return type(state) is not Remote and not state.requires_grad and not state.any()


for _kind in _KINDS:
    lowerings[f"{_kind}_cell"], composites[_kind] = partial(_cell, _kind), partial(_recur, _kind)


class _Batch(NamedTuple):
    padded: Any  # (batch, time, ...)
    lengths: Any

    @property
    def mask(self) -> Any:
        return torch.arange(self.padded.size(1)) < self.lengths.unsqueeze(1)


def _packed(batch: _Batch) -> Any:
    """Its data. In a trace the lengths are unknown, so that has no value."""
    rows, steps, *features = batch.padded.shape
    if type(batch.lengths) is Remote:
        data = wrap(Value(kind_of(torch.Size([rows * steps, *features]), batch.padded.dtype)))
    else:
        times, samples = batch.mask.T.nonzero().T
        data = batch.padded.flatten(0, 1)[samples * steps + times]
    data._batch = data._handle.value, batch
    return data


def _unpacked(data: Any, batch_sizes: Any) -> _Batch:
    if hasattr(data, "_batch") and data._batch[0] is data._handle.value:
        return _Batch(*data._batch[1])
    positions, lengths = torch._pad_packed_sequence(
        torch.arange(len(data)), batch_sizes, True, 0, -1
    )
    return _Batch(data[positions], lengths)


@composes("_pack_padded_sequence")
def _pack(x: Any, lengths: Any, batch_first: bool) -> Any:
    x = x if batch_first else x.transpose(0, 1)
    if pending.is_tracing and type(lengths) is Remote:
        return _packed(_Batch(x.to(copy=True), lengths)), torch.tensor([len(x)])
    lengths = plain(lengths).clone()
    batch_sizes = torch._pack_padded_sequence(torch.empty(x.shape[:2]), lengths, True)[1]
    if type(x) is not Remote:
        return torch._pack_padded_sequence(x, lengths, True)
    return _packed(_Batch(x[:, : len(batch_sizes)].clone(), lengths)), batch_sizes


@composes("_pad_packed_sequence")
def _pad(data: Any, batch_sizes: Any, batch_first: bool, value: float, length: int) -> Any:
    batch = _unpacked(data, batch_sizes)
    if type(batch.lengths) is Remote and length != batch.padded.size(1):
        raise untraceable(
            "the length that pad_packed_sequence gives depends on the lengths in each batch",
            "Give it `total_length`, the length of the padded input.",
        )
    is_padding = ~batch.mask.reshape(*batch.padded.shape[:2], *[1] * (data.dim() - 1))
    padded = _lengthened(batch.padded.masked_fill(is_padding, value), 1, length, value)
    return padded if batch_first else padded.transpose(0, 1), batch.lengths


def _lengthened(x: Any, axis: int, length: int, value: float, is_left: bool = False) -> Any:
    widths = [0, length - x.size(axis)][:: -1 if is_left else 1]
    pad = [0, 0] * (x.dim() - 1 - axis) + widths
    return torch.nn.functional.pad(x, pad, value=value) if any(widths) else x


@composes("pad_sequence")
def _pad_sequence(sequences: Any, batch_first: bool, value: float, side: str = "right") -> Any:
    longest = max(map(len, sequences))
    padded = [_lengthened(each, 0, longest, value, side == "left") for each in sequences]
    return torch.stack(padded, 0 if batch_first else 1)
