"""Ending a run from outside: Ctrl-C, or the SIGTERM with which CI cancels a job."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """The process got SIGTERM."""


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Have SIGTERM unwind like Ctrl-C, so that reports get written. A program's own handler is left in charge."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _raise_terminated(number: int, frame: object) -> None:
    raise Terminated("SIGTERM")


def is_from_outside(error: BaseException) -> bool:
    """pytest and xdist also raise kinds of KeyboardInterrupt, for stops that were planned."""
    return type(error) in (KeyboardInterrupt, Terminated)
