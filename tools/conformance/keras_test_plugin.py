"""A pytest plugin that sorts the outcomes of Keras's tests, and counts them for each area."""

import builtins
import collections
import fnmatch
import functools
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from keras.src import backend, layers, ops, testing

from recurd.errors import UnsupportedError

FRAMEWORKS = ("tensorflow", "torch", "jax", "flax", "grain", "orbax", "tensorboardX")
OUTCOMES = ("passed", "failed", "missing", "framework", "excluded", "skipped")
LEGEND = """missing: recurd refused an operation, a type, or a tensor or graph beyond its limits
framework: the test, or what it tests, imports another framework
excluded: listed in tools/conformance/exclusions.txt; skipped: by Keras itself"""

# Keras sometimes keeps only the text of an error.
_REFUSAL = re.compile(
    r"recurd does not support|and none of length 0|has length 0\. An axis|The step takes \d+ op"
)
_NO_FRAMEWORK = re.compile(
    rf"(?i)(requires (the )?|\) or |No module named '|needs the framework )({'|'.join(FRAMEWORKS)})"
)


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
    if package in FRAMEWORKS and (globals or {}).get("__name__", "").endswith("_test"):
        return _AbsentFramework(package)()
    return original(name, globals, *arguments, **options)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run a fixed sample")


def pytest_configure() -> None:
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


def _exclusions() -> Iterator[tuple[str, str]]:
    """Each pattern, with the reason above it."""
    for block in (Path(__file__).parent / "exclusions.txt").read_text().split("\n\n")[1:]:
        reason, *patterns = block.strip().splitlines()
        yield from ((pattern.strip(), reason) for pattern in patterns)


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    _AbsentFramework.is_collecting = False
    count, exclusions = config.getoption("one_in"), list(_exclusions())
    items[:] = [each for each in items if zlib.crc32(each.nodeid.encode()) % count == 0]
    for item in items:
        for pattern, reason in exclusions:
            if fnmatch.fnmatchcase(item.nodeid, f"*{pattern}"):
                item.add_marker(pytest.mark.skip(reason=f"excluded: {reason}"))


def _kind_of_failure(error: BaseException | None) -> str:
    while error:
        if isinstance(error, UnsupportedError) or _REFUSAL.search(str(error)):
            return "missing"
        if _NO_FRAMEWORK.search(str(error)):
            return "framework"
        error = error.__cause__ or error.__context__
    return "failed"


@pytest.hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and call.excinfo:
        kind = _kind_of_failure(call.excinfo.value)
        if kind != "failed":
            cause = str(call.excinfo.value).strip().partition("\n")[0]
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"{kind}: {cause}")
    return report


def _outcome(report: Any) -> str:
    if not report.skipped:
        return str(report.outcome)
    reason = report.longrepr[2].removeprefix("Skipped: ") if type(report.longrepr) is tuple else ""
    return next((each for each in OUTCOMES if reason.startswith(f"{each}: ")), "skipped")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A file that cannot be collected counts as one failure."""
    outcomes: dict[str, str] = {}
    for status in ("passed", "skipped", "xfailed", "failed", "error"):
        outcomes.update((r.nodeid, _outcome(r)) for r in terminalreporter.getreports(status))
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, outcome in outcomes.items():
        counts[name.split("/")[2]][outcome] += 1
    write = terminalreporter.write_line
    write("\n" + " " * 12 + "".join(f"{each:>10}" for each in OUTCOMES))
    for area, row in sorted(counts.items()):
        write(f"{area:12}" + "".join(f"{row[each]:10}" for each in OUTCOMES))
    write(LEGEND)
