"""The other end of trial.Program: `program.py MODULE FUNCTION ARGUMENTS_AS_JSON`."""

import ctypes
import importlib
import json
import os
import resource
import select
import signal
import sys
from pathlib import Path

# A client that has lost its bounds fails here, before it can hurt the machine.
MOST_DATA_BYTES = 12 * 2**30
# A program that yields this goes on at once, and asks `is_resumed` when to stop.
BUSY = "busy"


def is_resumed():
    return bool(select.select([sys.stdin], [], [], 0)[0])


def end_with_parent():
    """A client waits for ever for a daemon that is gone, and an interrupted trial leaves none."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, int(signal.SIGKILL))


def _allow(kind, amount):
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(
        kind, (amount if hard == resource.RLIM_INFINITY else min(amount, hard), hard)
    )


def main(module, function, arguments):
    end_with_parent()
    sys.path.append(str(Path(__file__).parents[2] / "support"))
    _allow(resource.RLIMIT_DATA, MOST_DATA_BYTES)
    _allow(resource.RLIMIT_NOFILE, 8192)
    for reply in getattr(importlib.import_module(module), function)(*json.loads(arguments)):
        print(json.dumps(reply), flush=True)
        if reply != BUSY and not os.read(0, 1):
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
