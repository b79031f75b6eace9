"""Controls a daemon that has fake_system.c preloaded."""

import contextlib
from pathlib import Path

from harness import binary


class FakeSystem:
    def __init__(self, daemon):
        self._directory = daemon.directory
        daemon.environment |= {
            "LD_PRELOAD": str(Path(binary()).with_name("libfake_system.so")),
            "RECURD_FAKE_SYSTEM": str(self._directory),
        }

    @contextlib.contextmanager
    def _with_file(self, name, text=""):
        (self._directory / name).write_text(text)
        try:
            yield
        finally:
            (self._directory / name).unlink()

    def having(self, trouble):
        """One of slow-disk, sluggish-disk, failing-disk and slow-names."""
        return self._with_file(trouble)

    def calling_as(self, uid, name):
        (self._directory / f"{uid}.name").write_text(name)
        return self._with_file("peer", str(uid))

    def take_calls(self):
        """Those since the last time, such as "sync pool"."""
        path = self._directory / "calls"
        path.touch()
        calls = path.read_text().splitlines()
        path.write_text("")
        return calls
