"""Runs `recurd`'s subcommands, with or without a terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import struct
import subprocess
import termios
import unicodedata

from harness import TIMEOUT_SECONDS, binary, wait_until

# A name, and how it must be shown.
HOSTILE = 'a\n\x1b[2J\x9b\u202e\u2066\u200b\t\\n\x7f"<b>%s\U000e0041'
ESCAPED = r'a\n\x1b[2J\u009b\u202e\u2066\u200b\t\\n\x7f"<b>%s\U000e0041'


def run(*arguments, status=0, stdin=subprocess.DEVNULL, **environment):
    result = subprocess.run(
        [binary(), *arguments],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdin=stdin,
        capture_output=True,
        encoding="utf-8",
        check=False,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == status, result.stderr
    return result


def text(*arguments, **options):
    return run(*arguments, **options).stdout


def report(*arguments, **options):
    return json.loads(text(*arguments, "--json", **options), parse_constant=_not_json)


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


def complaint(*arguments, status=1, **options):
    result = run(*arguments, status=status, **options)
    assert result.stdout == ""
    return result.stderr


def rows(table):
    """Each line's cells, for a table with no two spaces inside one."""
    return [re.split("  +", line.strip()) for line in table.splitlines()]


def width(line):
    widths = (2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in line)
    return sum(widths) - sum(unicodedata.combining(each) > 0 for each in line)


class Terminal:
    """A pseudo-terminal that is the controlling one of a subcommand."""

    def __init__(self, *arguments, size=(24, 100)):
        self._ours, self._theirs = os.openpty()
        self.output = b""
        self.resize(*size)
        self.first_modes = self.modes()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", binary(), *arguments],
            env=os.environ | {"TERM": "xterm"},
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def modes(self):
        return termios.tcgetattr(self._ours)

    def resize(self, lines, columns):
        self.lines = lines
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def read(self):
        with contextlib.suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self.output += os.read(self._ours, 65536)
        return self.output.decode(errors="replace")

    def screen(self):
        """The lines of the last frame that has been followed by another."""
        frames = self.read().split("\x1b[1H\x1b[K")[1:-1]
        return re.split(r"\x1b\[\d+H\x1b\[K", frames[-1]) if frames else []

    def wait_for(self, pattern):
        """The first screen of the terminal's height that shows it."""
        found = []

        def is_shown():
            found[:] = self.screen()
            return len(found) == self.lines and re.search(pattern, "\n".join(found))

        wait_until(is_shown, f"the screen shows {pattern}")
        return found

    def wait(self):
        def has_exited():
            self.read()
            return self.process.poll() is not None

        wait_until(has_exited, "it has exited")
        return self.process.returncode
