"""Runs Python's garbage collector, as only that frees a dropped model: Keras's hold cycles.

Python goes by the count of its own objects, and knows nothing of what they hold on the daemon.
"""

import gc
import time

# A collection takes about 0.1 s, and longer in a large program.
_SHARE_OF_TIME = 0.02

_due_at = 0.0


def collect(is_urgent: bool = False) -> None:
    global _due_at
    started = time.monotonic()
    if gc.isenabled() and (is_urgent or started >= _due_at):
        gc.collect()
        _due_at = started + (time.monotonic() - started) / _SHARE_OF_TIME
