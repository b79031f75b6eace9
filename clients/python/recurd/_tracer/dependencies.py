"""The Python values that traced code may have read, so that a change to one is noticed.

Tracing again at every call would cost several times a small step. Instead, after a trace, this
follows the names in the code's bytecode: from the layers and losses to their methods, and on to the
globals, closures and attributes that those name, and what is inside them. Each value that it meets
is checked before every step. It may find more than was read, which only costs a needless trace.

A large array would take too long to compare at every step, so it is made read-only instead.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from recurd._read_only import ReadOnly
from recurd._tracer.bytecode import APPEND, SIZE, WHOLE, Uses, reads_of
from recurd._tracer.origins import sampled_checksum
from recurd._types import Array
from recurd.errors import InvalidArgumentError

_MAX_COMPARED_BYTES = 256 << 10
# The methods that recurd calls while it traces, and those that Python calls without naming them.
_ENTRY_POINTS = ("call", "compute_mask", "update_state", "__call__", "__getitem__", "__getattr__")
# What their code reads is found from their objects' attributes, without following it.
_LIBRARIES = ("recurd", "numpy", "keras", "keras_recurd")
# The attributes and methods of Keras's objects on which no step depends.
_KERAS_BOOKKEEPING = {
    *("history", "stop_training", "stop_evaluating", "stop_predicting", "_initial_epoch"),
    *("_step_graphs", "_tracker", "_lock", "_called", "_losses", "_loss_ids"),
    *("_losses_override", "_inbound_nodes", "_outbound_nodes", "_nodes", "_nodes_by_depth"),
    *("_operations", "_operations_by_depth", "_inputs", "_inputs_struct", "_outputs"),
    *("_outputs_struct", "_auto_config", "_compile_config", "_compiled_trainable_state"),
    *("_build_shapes_dict", "_call_signature", "_parent_path", "_path", "_initializer"),
    *("_jit_compile", "steps_per_execution", "__init__", "__new__", "build", "quantize"),
    *("compile", "fit", "evaluate", "predict", "get_config", "from_config", "_recorded_calls"),
}
# Those on which no call of a layer or model depends.
TRAINING_ATTRIBUTES = frozenset(
    [
        *("optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker", "_metrics"),
        *("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"),
        *("metrics", "reset_metrics"),
    ]
)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_STANDARD_LIBRARY = ("<frozen", os.path.dirname(functools.__file__) + os.sep)
_ABSENT = object()
_WHOLE: Set[object] = frozenset([WHOLE])


class Dependencies:
    """What can be reached from `roots`, as it is now, but for Keras's `ignored` attributes."""

    def __init__(self, roots: Iterable[object] = (), ignored: Set[str] = frozenset()) -> None:
        roots, attributes = list(roots), {name: {WHOLE} for name in _ENTRY_POINTS}
        # Code that is met late may name attributes of objects that were met early.
        while (walk := _Walk(roots, attributes, ignored)).found_attributes != attributes:
            attributes = walk.found_attributes
        self._checks, self.generators = walk.checks, walk.generators
        self._collections, self._collection_checks = walk.collections, walk.collection_checks
        self.reach_users_code = walk.reaches_users_code
        self._protected = [ReadOnly(each) for each in walk.large_arrays]
        self._remember_items()

    def _remember_items(self) -> None:
        self._lengths = list(map(len, self._collections))
        self._filled = list(itertools.compress(self._collections, self._lengths))
        self._items = list(itertools.chain.from_iterable(self._filled))

    def have_changed(self) -> bool:
        # One loop in C shows that most of the checks would pass.
        items = itertools.chain.from_iterable(self._filled)
        has_lengths = list(map(len, self._collections)) == self._lengths
        if not (has_lengths and all(map(operator.is_, items, self._items))):
            if not all(check() for check in self._collection_checks):
                return True
            self._remember_items()
        return not all(check() for check in self._checks)

    def generator_states(self) -> bytes:
        """Of the sources of Python's and NumPy's random numbers that the code can reach."""
        return pickle.dumps([_state_of(each) for each in self.generators])


class _Walk:
    def __init__(self, roots: Iterable[object], attributes: Uses, ignored: Set[str]) -> None:
        self._ignored = _KERAS_BOOKKEEPING | ignored
        self.checks: list[Callable[[], bool]] = []
        # These checks pass for as long as those collections hold the very same items.
        self.collection_checks: list[Callable[[], bool]] = []
        self.collections: list[Collection[object]] = []
        self.generators: list[object] = []
        self.reaches_users_code = False
        self.large_arrays: list[Array] = []
        self.found_attributes = {name: set(uses) for name, uses in attributes.items()}
        self._attributes = attributes
        self._pending: list[tuple[Any, Set[object]]] = [(each, _WHOLE) for each in roots]
        seen = set()
        for value, uses in self._pending:
            if not isinstance(value, _PLAIN) and (id(value), *uses) not in seen:
                seen.add((id(value), *uses))
                self._visit(value, uses)

    def _visit(self, value: Any, uses: Set[object]) -> None:
        if value is random or value is np.random or isinstance(value, _GENERATORS):
            self.generators.append(value)
        elif isinstance(value, np.ndarray):
            self._visit_array(value, uses)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, (MethodType, BuiltinMethodType)):
            self._follow(value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            self._follow(value.func, value.args, value.keywords)
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._follow(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, ModuleType) and not _is_users(value):
            self._follow(np.random if value is np and "random" in self._attributes else None)
        elif isinstance(value, (dict, list, set, deque, tuple)):
            self._visit_container(value, uses)
        elif hasattr(type(value), "iloc"):
            self._visit_pandas(value, uses)
        else:
            self._visit_object(value)

    def _follow(self, *values: object) -> None:
        self._pending += [(each, _WHOLE) for each in values if not isinstance(each, _PLAIN)]

    def _watch(self, read: Callable[[], object], uses: Set[object]) -> None:
        """`read` gives what a name, key or attribute is bound to."""
        value = read()
        self.checks.append(lambda: _is_same(read(), value))
        self._pending.append((value, uses))

    def _visit_function(self, function: FunctionType) -> None:
        path, code = function.__code__.co_filename, function.__code__
        is_installed = "-packages" in path
        is_standard = path.startswith(_STANDARD_LIBRARY) and not is_installed
        package = function.__globals__.get("__name__", "").partition(".")[0]
        if is_standard or package in _LIBRARIES:
            self._follow(getattr(function, "__wrapped__", None))
            return
        self.reaches_users_code = True
        variables, attributes = reads_of(code)
        if "getattr" in variables or "vars" in variables:
            attributes = {**attributes, "__dict__": {WHOLE}}
        for name, uses in attributes.items():
            self.found_attributes.setdefault(name, set()).update(uses)
        self._follow(function.__defaults__, function.__kwdefaults__)
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        for name, uses in variables.items():
            if name in cells:
                self._watch(functools.partial(_contents, cells[name]), uses)
            elif is_installed and callable(function.__globals__.get(name)):
                continue  # That would lead through the whole of its library.
            elif name in function.__globals__:
                self._watch(functools.partial(function.__globals__.get, name, _ABSENT), uses)
            else:
                self._follow(sys.modules.get(name))  # It may be imported inside the function.

    def _visit_container(self, container: Any, uses: Set[object]) -> None:
        is_dict, length = isinstance(container, dict), len(container)
        uses = uses - {APPEND}  # A log that the code only adds to has no effect on it.
        if not uses:
            return
        if uses == {SIZE}:
            self.checks.append(lambda: len(container) == length)
        elif is_dict and all(isinstance(key, str) for key in uses):
            for key in uses:
                self._watch(functools.partial(dict.get, container, key, _ABSENT), _WHOLE)
        else:
            for part in _parts(container):
                if not isinstance(container, tuple):
                    self._watch_items(part)
                self._follow(*part)

    def _watch_items(self, items: Collection[object]) -> None:
        self.collections.append(items)
        self.collection_checks.append(functools.partial(_has_same_items, items, list(items)))

    def _watch_originals(self, name: str, value: Any) -> None:
        """An attribute holds Keras's copy of a container, so the original must not change."""
        if isinstance(value, (dict, list, set)):
            original, before = getattr(value, "copied_from", ((), ()))
            for now, then, kept in zip(_parts(original), _parts(before), _parts(value)):
                if not (_has_same_items(now, list(then)) or _has_same_items(now, list(kept))):
                    raise InvalidArgumentError(
                        f"The attribute `{name}` holds Keras's copy of a {type(original).__name__} "
                        "that has since changed, so the change would have no effect",
                        "Set the attribute again after each change, or give it a copy of its own.",
                    )
                self._watch_items(now)
        if isinstance(value, (dict, list, tuple)):
            for each in _parts(value)[-1]:
                self._watch_originals(name, each)

    def _visit_array(self, array: Array, uses: Set[object]) -> None:
        if uses == {SIZE}:
            return
        is_small = array.nbytes <= _MAX_COMPARED_BYTES
        # A sample of a large one shows a change through a view that is still writable.
        summarise = np.ndarray.tobytes if is_small else sampled_checksum
        summary = summarise(array)
        self.checks.append(lambda: summarise(array) == summary)
        if not is_small:
            self.large_arrays.append(array)

    def _visit_pandas(self, table: Any, uses: Set[object]) -> None:
        if uses == {SIZE}:
            length = len(table)
            self.checks.append(lambda: len(table) == length)
        else:
            before = table.copy()
            self.checks.append(lambda: bool(table.equals(before)))

    def _visit_object(self, owner: Any) -> None:
        """An instance, a class or a module."""
        kinds = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        classes = [each for each in kinds if not _is_library(each)]
        own = _namespace(owner)
        names = {name for name in own if name in self._attributes}
        if library := [each for each in kinds if _is_from_keras(each)]:
            if "_regularizer" in own:
                # Variables are many, and have the graphs traced again when they are changed.
                self._follow(own["_regularizer"], own.get("_constraint"))
            elif not isinstance(owner, type):
                self._visit_keras_object(own)
                names.clear()
            # Keras may call any method that the user's class overrides.
            overriding = (name for kind in classes for name in vars(kind) if name[:2] != "__")
            known = {name for name in overriding if any(name in vars(each) for each in library)}
            names.update(known - self._ignored)
        elif _is_ours(kinds[0]):
            return
        elif "__dict__" in self._attributes:
            names.update(name for name, each in own.items() if _is_setting(name, each))
        for kind in classes:
            names.update(vars(kind).keys() & self._attributes.keys() - {"__dict__"})
        for name in names:
            read = functools.partial(_own_attribute, owner, name)
            self._watch(read, self._attributes.get(name, _WHOLE))
        self._follow(*classes)

    def _visit_keras_object(self, own: Mapping[str, object]) -> None:
        """Keras's code may read any attribute. They are many, so one check covers them all."""
        settings = {name: each for name, each in own.items() if name not in self._ignored}
        self.collections.append(own.values())
        self.collection_checks.append(functools.partial(_still_holds, own, settings, self._ignored))
        for name, each in settings.items():
            self._pending.append((each, self._attributes.get(name, _WHOLE)))
            if name in self._attributes:
                self._watch_originals(name, each)


def _still_holds(
    own: Mapping[str, object], settings: Mapping[str, object], ignored: Set[str]
) -> bool:
    return own.keys() - ignored == settings.keys() and all(
        _is_same(own[name], each) for name, each in settings.items()
    )


def _is_same(now: object, before: object) -> bool:
    is_plain = isinstance(before, _PLAIN) and type(now) is type(before)
    return now is before or (is_plain and now == before)


def _parts(container: Any) -> list[Collection[object]]:
    is_dict = isinstance(container, dict)
    return [dict.keys(container), dict.values(container)] if is_dict else [container]


def _is_from_keras(kind: type) -> bool:
    return str(kind.__module__).startswith(("keras.", "keras_recurd."))


def _is_library(kind: type) -> bool:
    return _is_ours(kind) or _is_from_keras(kind) or kind.__module__ == "builtins"


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).startswith("recurd.")


def _is_users(module: ModuleType) -> bool:
    path = vars(module).get("__file__")
    if not path:
        return module.__name__ not in sys.builtin_module_names
    is_library = "-packages" in path or path.startswith(_STANDARD_LIBRARY)
    return not is_library and module.__name__.partition(".")[0] not in _LIBRARIES


def _is_setting(name: str, value: object) -> bool:
    """For code that computes the names of attributes. A model's own bookkeeping is left out."""
    return not name.startswith("_") and value is not None and not _is_ours(type(value))


def _namespace(owner: object) -> Mapping[str, object]:
    try:
        found: Mapping[str, object] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return found


def _own_attribute(owner: object, name: str) -> object:
    """It runs none of the user's code, as a property would."""
    value = _namespace(owner).get(name, _ABSENT)
    if value is _ABSENT and name in getattr(type(owner), "__slots__", ()):
        return getattr(owner, name, _ABSENT)
    return value


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _has_same_items(items: Any, before: list[object]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


def _state_of(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    with contextlib.suppress(NotImplementedError):  # SystemRandom has none.
        return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()
    return None
