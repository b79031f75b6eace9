"""Runs a stage's commands within its time, and shows their output as it comes."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from kit.report import LOGS, PASSED, Report, Row

ROOT = Path(__file__).parents[1]
# For a program that is interrupted to say where it was.
GRACE_SECONDS = 5


@dataclass
class Outcome:
    row: Row
    output: str
    pid: int = 0

    @property
    def has_passed(self) -> bool:
        return self.row.result == PASSED


def _follow(process: subprocess.Popen[bytes], log: Path, seconds: float) -> bool:
    """False if the time ran out. It reads a file, since a pipe could be held by a stray daemon."""
    deadline = time.monotonic() + seconds
    with log.open(errors="replace") as reader:
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
            print(reader.read(), end="")
        has_ended = process.poll() is not None
        if not has_ended:
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        print(reader.read(), end="")
    return has_ended


class Stage:
    def __init__(self, name: str, device: str, seconds: int, scale: float, report: Report) -> None:
        self.name, self.device, self.scale, self.report = name, device, scale, report
        self.stops_the_run = False
        self._deadline = time.monotonic() + seconds * scale - GRACE_SECONDS

    def run(
        self, step: str, *command: str, seconds: float = float("inf"), **environment: str
    ) -> Outcome:
        """It has `seconds`, or what is left of the stage's. Its last line becomes its remark."""
        started = time.monotonic()
        limit = max(0, min(seconds * self.scale, self._deadline - started))
        print(f"== {self.name}: {step} (at most {limit:.0f} s)")
        row = Row(self.name, step, "INTERRUPTED")
        self.report.rows.append(row)
        log = LOGS / f"{self.name}-{step.replace(' ', '-')}.log"
        try:
            with log.open("w") as file:
                process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=os.environ | environment,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
        except OSError as error:
            row.result, row.remark = "FAILED", f"Cannot run {command[0]}: {error.strerror}"
            return Outcome(row, "")
        try:
            has_ended = _follow(process, log, limit)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output = log.read_text(errors="replace")
        row.result = "TIMED OUT" if not has_ended else "FAILED" if process.wait() else PASSED
        row.seconds = round(time.monotonic() - started)
        row.remark = output.strip().rpartition("\n")[2].strip("= ")[:200]
        return Outcome(row, output, process.pid)

    def python(self, step: str, *arguments: str, seconds: float = float("inf")) -> Outcome:
        return self.run(step, sys.executable, *arguments, seconds=seconds)
