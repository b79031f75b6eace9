"""Which global variables, closure variables and attributes a function reads, and how."""

from __future__ import annotations

import dis
import functools
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

# A use is one of these, or else the constant key that the value is indexed with.
WHOLE, SIZE, APPEND = object(), object(), object()
Uses = dict[str, set[object]]

_SIZE_ATTRIBUTES = ("shape", "ndim", "dtype", "size")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME")
_PADDING = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "SWAP", "ROT_TWO")


class Reads(NamedTuple):
    variables: Uses
    attributes: Uses


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """Those of the functions and comprehensions inside it count too. Do not change the result."""
    reads = Reads({}, {})
    codes = [code]
    for each in codes:
        codes += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        steps = [step for step in dis.get_instructions(each) if step.opname not in _PADDING]
        for at, step in enumerate(steps):
            if _only_counts(steps, at):
                continue
            if step.opname in _ATTRIBUTE_LOADS:
                reads.attributes.setdefault(step.argval, set()).add(_use(steps, at))
            elif step.opname in _VARIABLE_LOADS:
                reads.variables.setdefault(step.argval, set()).add(_use(steps, at))
    return reads


def _only_counts(steps: Sequence[dis.Instruction], at: int) -> bool:
    """As in `self.calls += 1`, where the value goes nowhere but back."""
    if at + 3 >= len(steps):
        return False
    load, amount, operation, store = steps[at : at + 4]
    return (
        amount.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and (operation.opname == "INPLACE_ADD" or operation.argrepr == "+=")
        and (store.opname, store.argval) == (load.opname.replace("LOAD", "STORE"), load.argval)
    )


def _use(steps: Sequence[dis.Instruction], at: int) -> object:
    """A form that this does not recognise counts as WHOLE, which is always safe."""
    if at + 2 >= len(steps):
        return WHOLE
    first, second = steps[at + 1 : at + 3]
    if first.opname == "LOAD_ATTR" and first.argval in _SIZE_ATTRIBUTES:
        return SIZE
    if first.opname in _ATTRIBUTE_LOADS and first.argval == "append":
        return APPEND
    is_index = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    if first.opname == "LOAD_CONST" and isinstance(first.argval, str) and is_index:
        return first.argval
    start = at
    while start > 0 and steps[start].opname == "LOAD_ATTR":
        start -= 1
    callee = steps[start - 1]
    is_length = callee.opname == "LOAD_GLOBAL" and callee.argval == "len"
    return SIZE if is_length and first.opname in ("CALL", "CALL_FUNCTION") else WHOLE
