"""Keeps Ctrl-C out of gRPC's Python code.

A KeyboardInterrupt raised there can leave one of the channel's locks held, after which every call
hangs and the models are lost.
"""

from __future__ import annotations

import _thread
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def interrupt_deferred(cancel: Callable[[], object] | None = None) -> Iterator[list[BaseException]]:
    """Raises an interrupt when the block ends, which `cancel` hastens. A second is not deferred.

    The block is given a list, which holds the interrupt once there is one.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield []
        return
    deferred: list[BaseException] = []

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            usual(number, frame)
        except BaseException as interrupt:
            if deferred:
                raise
            deferred.append(interrupt)
            if cancel:
                # This thread may be holding the very lock that `cancel` takes.
                _thread.start_new_thread(cancel, ())

    try:
        signal.signal(signal.SIGINT, handle)
        yield deferred
    finally:
        signal.signal(signal.SIGINT, usual)
        if deferred:
            raise deferred.pop() from None
