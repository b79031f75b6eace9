"""A pytest plugin: only the tests that use the device, and each traceback at once."""

import os
from typing import Any


def _uses_the_device(item: Any) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    devices = [parameters.get("device"), parameters.get("cuda_device")]
    return os.environ["RECURD_TEST_DEVICES"] in devices or item.get_closest_marker("real_gpu")


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not _uses_the_device(item)])
    wanted = filter(_uses_the_device, items)
    items[:] = sorted(wanted, key=lambda item: "against_keras" not in item.path.name)


def pytest_runtest_logreport(report: Any) -> None:
    """The report at the end is lost if the stage's time runs out."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        log = report.capstderr.splitlines()[-20:]
        print(f"\nFAILURE OF {report.nodeid}", report.longreprtext, *log, sep="\n", flush=True)
