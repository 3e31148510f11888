"""Handing a result from one thread to another."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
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
