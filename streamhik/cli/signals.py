"""Ctrl-C, `kill` and a closed terminal unwind the stack, so that every clean-up runs."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


class Stopped(BaseException):
    """Raised on a signal. Libraries catch KeyboardInterrupt to print things, but not this."""

    def __init__(self, signum: int) -> None:
        self.signum = signum


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Raise `Stopped` in the main thread on the first signal, and again on each further Ctrl-C."""
    received: list[int] = []

    def stop(signum: int, _: Any) -> None:
        # Supervisors signal a process and then its group: the second must not cut clean-up short.
        if not received or signum == signal.SIGINT:
            received.append(signum)
            raise Stopped(signum)

    def stop_again(unraisable: Any) -> None:
        # Python drops what is raised in a finalizer, or in one of the compiler's callbacks.
        if isinstance(unraisable.exc_value, Stopped):
            threading.Timer(0.05, signal.raise_signal, [received.pop()]).start()
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = stop_again
    for signum in signal.Signals:
        if signum.name in _NAMES and signal.getsignal(signum) != signal.SIG_IGN:  # as by nohup
            signal.signal(signum, stop)
    try:
        yield
    except Exception:
        if received:  # compiled code reports an exception that it did not expect as another
            raise Stopped(received[0]) from None
        raise
