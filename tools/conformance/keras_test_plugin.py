"""Runs Keras's tests on recurd, and gives each one of the outcomes of outcomes.py."""

import builtins
import functools
import json
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import outcomes
import pytest
from keras.src import backend, layers, ops, testing

# The outcome of each test, and its cause.
_results: dict[str, tuple[str, str]] = {}


class _AbsentFramework:
    """Lets a file that imports a framework be collected. A test that calls on it ends there."""

    is_collecting = True

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_AbsentFramework":
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return self()

    def __call__(self, *arguments: object, **options: object) -> "_AbsentFramework":
        if not self.is_collecting:
            raise ImportError(f"This test needs the framework {self._name}")
        return self

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()


def _import(original: Any, name: str, globals: Any = None, *arguments: Any, **options: Any) -> Any:
    package = name.partition(".")[0]
    if package in outcomes.ABSENT_FRAMEWORKS and (globals or {}).get("__name__", "").endswith(
        "_test"
    ):
        return _AbsentFramework(package)()
    return original(name, globals, *arguments, **options)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run a fixed sample")
    parser.addoption(
        "--outcomes",
        type=Path,
        metavar="FILE",
        help="keep the outcomes in this JSON file, and do not run again what has passed there",
    )


def pytest_configure(config: Any) -> None:
    if (kept := config.getoption("outcomes")) and kept.exists():
        _results.update(json.loads(kept.read_text()))
    builtins.__import__ = functools.partial(_import, builtins.__import__)
    case = testing.TestCase
    case.run_layer_test = functools.partialmethod(_run_layer_test, case.run_layer_test)
    # Tests from before the release look for names where they used to be, and compare with scalars.
    for source in (backend.ops, backend.common, backend.config):
        for name, value in vars(source).items():
            vars(backend).setdefault(name, value)
    vars(ops).setdefault("random", backend.random)
    for name in ("assertAllClose", "assertAlmostEqual"):
        setattr(case, name, functools.partialmethod(_spread_scalar, getattr(case, name)))


def _run_layer_test(case: Any, original: Any, layer_cls: type, *args: Any, **options: Any) -> None:
    """Leaves out two checks that would hide all the others.

    One is in float16. The other is whether a layer passes a mask on, where a correction decides.
    """
    corrected = (layers.RNN, layers.Bidirectional, layers.TimeDistributed, layers.Dot)
    if issubclass(layer_cls, (*corrected, layers.GroupNormalization)):
        options["supports_masking"] = None
    original(case, layer_cls, *args, **options | {"run_mixed_precision_check": False})


def _spread_scalar(
    case: Any, original: Any, first: Any, second: Any, *args: Any, **more: Any
) -> None:
    pair = [case.convert_to_numpy(each) for each in (first, second)]
    is_scalar = min(each.ndim for each in pair) == 0
    original(case, *(np.broadcast_arrays(*pair) if is_scalar else pair), *args, **more)


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    _AbsentFramework.is_collecting = False
    count, to_run = config.getoption("one_in"), []
    for item in (each for each in items if zlib.crc32(each.nodeid.encode()) % count == 0):
        parameters = getattr(item.cls, "_test_params_reprs", {}).get(item.name, "")
        if settled := outcomes.by_name(item.nodeid, parameters):
            _results[item.nodeid] = settled
        elif _results.get(item.nodeid, [""])[0] != "passed":
            to_run.append(item)
    items[:] = to_run


def pytest_collectreport(report: Any) -> None:
    """A file that cannot be collected counts as one failure."""
    if report.failed:
        _results[report.nodeid] = ("failed", "it cannot be collected")
    else:
        _results.pop(report.nodeid, None)


@pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, Any]:
    report = yield
    if call.excinfo:
        judge = outcomes.of_skip if report.skipped else outcomes.of_error
        outcome, cause = _results[item.nodeid] = judge(call.excinfo.value)
        if outcome not in ("wrong", "failed"):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"{outcome}: {cause}")
    elif call.when == "call":
        _results[item.nodeid] = ("passed", "")
    return report


def pytest_terminal_summary(terminalreporter: Any, config: Any) -> None:
    if kept := config.getoption("outcomes"):
        kept.write_text(json.dumps(_results, indent=0))
    terminalreporter.write_line("\n" + outcomes.table({k: v[0] for k, v in _results.items()}))
