"""Loops and recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from recurd._onnx.elementwise import function_of
from recurd._onnx.movement import positions, reversed_along
from recurd._onnx.products import plus_bias
from recurd._onnx.writer import FLOAT, SIZE, Call, Value, Writer, cannot_export, converts

# ONNX's operation, and where each of its gates lies among Keras's.
_OWN = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [0, 1, 2]), "simple_rnn": ("RNN", [0])}
_OWN_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu"}

_Step = Callable[[Writer, list[Value]], Sequence[Value]]


def _scan(
    states: Sequence[Value], sequences: Sequence[Value], step: _Step, axis: int, reverse: int
) -> list[Value]:
    """`step` turns the states and the elements into the next states and the outputs."""
    writer = sequences[0].writer
    inner = writer.inner()
    results = step(inner, [inner.argument(each.type) for each in (*states, *sequences)])
    stacks = len(results) - len(states)
    return writer.many(
        "Scan",
        [*states, *sequences],
        [each.type for each in results],
        body=inner.body(results),
        num_scan_inputs=len(sequences),
        scan_input_axes=[axis] * len(sequences),
        scan_input_directions=[reverse] * len(sequences),
        scan_output_axes=[axis] * stacks or None,
        scan_output_directions=[reverse] * stacks or None,
    )


@converts("scan")
def _loop(call: Call) -> list[Value]:
    body, given, axis = call.writer.subgraphs[call.whole("body")], call.rest(1), call.whole("axis")
    states, varying = call.whole("states"), call.whole("states") + call.whole("sequences")

    def step(inner: Writer, arguments: list[Value]) -> list[Value]:
        values = dict(zip(body.inputs, [*arguments[:varying], *map(inner.borrow, given[varying:])]))
        inner.convert(body.nodes, values)
        return [values[name] for name in body.outputs]

    # Only a sequence can give ONNX's loop its length.
    sequences = given[states:varying] or [
        positions(call[0].cast(SIZE)).apply("Reshape", [1] * axis + [-1])
    ]
    return _scan(given[:states], sequences, step, axis, call.whole("reverse"))


class _Layer(NamedTuple):
    """Its x is in the order in which the steps are computed."""

    call: Call
    x: Value
    states: list[Value]
    activation: str
    gate: str

    @property
    def has_two_biases(self) -> bool:
        return self.call.node.operation == "gru" and bool(self.call.whole("reset_after", 1))


def _gates(x: Value, count: int) -> list[Value]:
    return x.writer.many("Split", [x], [FLOAT] * count, axis=-1, num_outputs=count)


def _on_own_operation(layer: _Layer) -> tuple[Value, list[Value]]:
    call, name = layer.call, layer.call.node.operation
    kind, order = _OWN[name]

    def arranged(weights: Value) -> Value:
        gates = _gates(weights, len(order))
        return call.writer.node("Concat", *(gates[each] for each in order), axis=-1)

    kernels = [arranged(call[i]).apply("Transpose").apply("Unsqueeze", [0]) for i in (1, 2)]
    if bias := call.optional(3):
        bias = arranged(bias).apply("Reshape", [1, -1])
        if not layer.has_two_biases:
            bias = bias.apply("Pad", call.writer.sizes([0, 0, 0, bias.size(1)]))
    activations = [layer.gate] * (name != "simple_rnn") + [layer.activation] * len(layer.states)
    sequence, *states = call.writer.many(
        kind,
        [
            *(layer.x.apply("Transpose", perm=[1, 0, 2]), *kernels, bias, None),
            *(each.apply("Unsqueeze", [0]) for each in layer.states),
        ],
        [FLOAT] * (1 + len(layer.states)),
        hidden_size=call.whole("_units"),
        activations=[_OWN_ACTIVATIONS[each] for each in activations],
        linear_before_reset=1 if layer.has_two_biases else None,
    )
    sequence = sequence.apply("Squeeze", [1]).apply("Transpose", perm=[1, 0, 2])
    return sequence, [each.apply("Squeeze", [0]) for each in states]


def _cell(layer: _Layer, projected: Value, states: Sequence[Value]) -> list[Value]:
    """The next states. `projected` is a step's input times the kernel, with its bias."""
    inner, name, hidden = projected.writer, layer.call.node.operation, states[0]
    kernel, bias = inner.borrow(layer.call[2]), layer.call.optional(3)
    if name == "simple_rnn":
        return [function_of(layer.activation, projected + hidden.apply("MatMul", kernel))]
    if name == "lstm":
        sums = _gates(projected + hidden.apply("MatMul", kernel), 4)
        write, keep, show = (function_of(layer.gate, sums[i]) for i in (0, 1, 3))
        cell = keep * states[1] + write * function_of(layer.activation, sums[2])
        return [show * function_of(layer.activation, cell), cell]
    second_bias = inner.borrow(bias).apply("Gather", 1) if bias and layer.has_two_biases else None
    inputs, terms = (
        _gates(projected, 3),
        _gates(plus_bias(hidden.apply("MatMul", kernel), second_bias), 3),
    )
    update, reset = (function_of(layer.gate, inputs[i] + terms[i]) for i in (0, 1))
    term = (
        reset * terms[2]
        if layer.has_two_biases
        else (reset * hidden).apply("MatMul", _gates(kernel, 3)[2])
    )
    return [update * hidden + (1 - update) * function_of(layer.activation, inputs[2] + term)]


def _as_a_loop(layer: _Layer, mask: Value | None) -> tuple[Value, list[Value], Value]:
    """The output is a further state, since a masked step may repeat the one before."""
    call, count = layer.call, len(layer.states)
    bias = call.optional(3)
    bias = bias.apply("Gather", 0) if bias and layer.has_two_biases else bias
    sequences = [plus_bias(layer.x.apply("MatMul", call[1]), bias)]
    sequences += [mask.apply("Unsqueeze", [2])] if mask else []

    def step(inner: Writer, arguments: list[Value]) -> list[Value]:
        before, output = arguments[:count], arguments[count]
        after = _cell(layer, arguments[count + 1], before)
        if not mask:
            return [*after, after[0], after[0]]
        is_valid = arguments[-1]
        output = is_valid.choose(after[0], 0 if call.whole("zero_output_for_mask") else output)
        return [*(is_valid.choose(new, old) for new, old in zip(after, before)), output, output]

    *states, last, sequence = _scan([*layer.states, _zeros(call)], sequences, step, 1, 0)
    return sequence, states, last


def _zeros(call: Call) -> Value:
    return call[0].like(0).apply("Expand", call.writer.sizes([call[0].size(0), call[2].size(0)]))


@converts(*_OWN)
def _recurrent(call: Call) -> list[Value]:
    if call.attributes.get("dropout") or call.attributes.get("recurrent_dropout"):
        raise cannot_export(call.node.name, "dropout in inference")
    count = 2 if call.node.operation == "lstm" else 1
    x, mask, direction = call[0], call.optional(4 + count), call.attributes.get("direction")
    if direction in ("backward", "backward_aligned"):
        x, mask = reversed_along(x, 1), mask and reversed_along(mask, 1)
    layer = _Layer(
        call,
        x,
        [call.optional(4 + i) or _zeros(call) for i in range(count)],
        call.attributes.get("activation", "tanh"),
        call.attributes.get("recurrent_activation", "sigmoid"),
    )
    # ONNX's own layers know lengths, but no mask with gaps.
    if mask or not {layer.activation, layer.gate} <= _OWN_ACTIVATIONS.keys():
        sequence, states, last = _as_a_loop(layer, mask)
    else:
        sequence, states = _on_own_operation(layer)
        last = states[0]
    return [
        reversed_along(sequence, 1) if direction == "backward_aligned" else sequence,
        *states,
        last,
    ]
