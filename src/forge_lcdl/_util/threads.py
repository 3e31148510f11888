"""Handing a result from one thread to another."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TypeVar

_Value = TypeVar("_Value")
_SPELL_SECONDS = 0.2


def fulfil(future: Future[_Value], work: Callable[[], _Value]) -> None:
    """Do the work and put its result or its exception in `future`, unless that was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:  # raised again where the result is read
        future.set_exception(error)


def result_of(future: Future[_Value]) -> _Value:
    """Wait for a result. On Windows Ctrl-C cannot interrupt a lock, so the main thread waits in short spells."""
    if threading.current_thread() is threading.main_thread():
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=_SPELL_SECONDS)
    return future.result()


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
