"""Measures a process and its descendants from outside, through /proc."""

import contextlib
import os
import re
import threading
from pathlib import Path

MIB = 2**20
GIB = 2**30
SAMPLE_SECONDS = 0.02


def _total(text, *keys):
    return 1024 * sum(map(int, re.findall(rf"^(?:{'|'.join(keys)}):\s+(\d+) kB", text, re.M)))


def _read(pid, *names):
    """The first of these files that can be read. A process may end at any moment."""
    for name in names:
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/{name}").read_text()
    return ""


class MemorySampler:
    """Inside a `with` block it keeps the peaks of the sums over those processes.

    `pss` is the proportional set size. Its share of the code shrinks when other programs use the
    same libraries, so small differences are judged by `own`: the anonymous and shared memory.
    """

    def __init__(self, pid):
        self.peak_pss = self.peak_own = 0
        self._pid = pid
        self._parents = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._thread.join()
        self._sample()

    def own(self):
        return _total(self._maps(), "Pss_Anon", "Pss_Shmem")

    def resident(self):
        """Counts shared pages in full for each process, so it is never below the PSS."""
        return _total(self._maps(), "Rss")

    def _family(self):
        self._parents = {
            pid: self._parents.get(pid) or _read(pid, "stat").rpartition(")")[2].split()[1:2]
            for pid in os.listdir("/proc")
            if pid.isdigit()
        }
        family = [str(self._pid)]
        for member in family:
            family += [pid for pid, parent in self._parents.items() if parent == [member]]
        return family

    def _maps(self):
        return "".join(_read(pid, "smaps_rollup", "smaps") for pid in self._family())

    def _sample(self):
        maps = self._maps()
        self.peak_pss = max(self.peak_pss, _total(maps, "Pss"))
        self.peak_own = max(self.peak_own, _total(maps, "Pss_Anon", "Pss_Shmem"))

    def _watch(self):
        while not self._stopping.wait(SAMPLE_SECONDS):
            self._sample()
