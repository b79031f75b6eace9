"""Puts the daemon in a wheel: in recurd-server's, and in that of the whole repository."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

REPOSITORY = Path(__file__).resolve().parents[2]
# The glibc is that of the sysroot in tools/conda/core.txt.
TAG = "py3-none-manylinux_2_28_x86_64"
BUILD = """set -euo pipefail
    for part in toolchain build bundle package; do source tools/$part.sh; done
    build_for_packages
    pack_prefix "$0"
"""


def _can_run_daemon() -> bool:
    library, version = platform.libc_ver()
    return (sys.platform, platform.machine(), library) == ("linux", "x86_64", "glibc") and tuple(
        map(int, version.split(".")[:2])
    ) >= (2, 28)


class DaemonHook(BuildHookInterface):  # type: ignore[misc]
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.config.get("optional") and (version == "editable" or not _can_run_daemon()):
            return
        prefix = Path(os.environ.get("RECURD_PACKED_PREFIX") or self._build())
        # The C library is of no use in a wheel.
        parts = [prefix / "bin", prefix / "share/doc/recurd/licenses"]
        for part in [*parts, *prefix.glob("lib/recurd/*.so*")]:
            build_data["force_include"][str(part)] = f"recurd_server/{part.relative_to(prefix)}"
        build_data.update(tag=TAG, pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _build(self) -> str:
        self._scratch = tempfile.TemporaryDirectory()
        prefix = os.path.join(self._scratch.name, "prefix")
        # pip hides every installed package from a build this way, and ./dev may need pip itself.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(["bash", "-c", BUILD, prefix], cwd=REPOSITORY, env=environment, check=True)
        return prefix
