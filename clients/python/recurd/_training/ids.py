"""Finds the inputs that a step uses as ids, so that a bad one is refused with its position."""

from __future__ import annotations

from collections.abc import Sequence

from recurd._data.samples import Rule
from recurd._tracer.tensor import Node, Tensor, in_order

# These keep every element, so each of the input's reaches the lookup.
_KEEPING = ("cast", "identity", "stop_gradient", "reshape", "expand_dims", "squeeze", "transpose")


def id_counts(inputs: Sequence[Tensor], roots: Sequence[Node]) -> dict[int, int]:
    """How many ids there are, for each input that holds some."""
    return {place: len(rule.allowed or ()) for place, rule in id_rules(inputs, roots).items()}


def id_rules(inputs: Sequence[Tensor], roots: Sequence[Node]) -> dict[int, Rule]:
    """By the input's number. Ids that are computed or masked are checked as the step runs."""
    numbers = {each.node: number for number, each in enumerate(inputs)}
    found: dict[int, tuple[int, Rule]] = {}
    for node in in_order(roots):
        if node.operation not in ("embedding", "sparse_softmax_crossentropy"):
            continue
        values, ids = node.inputs[:2]
        assert values is not None
        while ids is not None and ids.node.operation in _KEEPING:
            ids = ids.node.inputs[0]
        is_lookup = node.operation == "embedding"
        count = values.shape[0 if is_lookup else -1]
        number = None if ids is None else numbers.get(ids.node)
        if count and number is not None and (number not in found or count < found[number][0]):
            found[number] = count, Rule.of_rows(count) if is_lookup else Rule.of_targets(count)
    return {number: rule for number, (_, rule) in found.items()}
