"""The packages, and places to install them.

RECURD_PACKAGES  a directory that ./dev package has filled; if unset, the current build is packed
"""

import fcntl
import os
from pathlib import Path

import pytest

from installing import Packages, Place, packaging


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    if "RECURD_PACKAGES" in os.environ:
        return Packages(Path(os.environ["RECURD_PACKAGES"]).resolve())
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    with open(shared / "dist.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "dist/SHA256SUMS").exists():
            packaging('pack_all "$0"', shared / "dist")
    return Packages(shared / "dist")


@pytest.fixture
def place():
    with Place() as place:
        yield place
