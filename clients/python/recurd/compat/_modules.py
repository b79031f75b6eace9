"""Namespaces that say what to use in place of a name they lack."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from recurd._arguments import missing_name

ELSEWHERE = "docs/loops.md lists TensorFlow's names that recurd has."


def namespace(name: str, remedy: str = ELSEWHERE, /, **members: Any) -> Any:
    """It has a `__path__`, since an import statement looks only inside packages."""
    module = ModuleType(name)
    vars(module).update(members, __path__=[], __getattr__=missing_name(name, remedy))
    return module
