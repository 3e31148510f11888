"""Handing a result from one thread to another."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Value = TypeVar("_Value")


def fulfil(future: Future[_Value], work: Callable[[], _Value]) -> None:
    """Do the work and put its result or its exception in `future`, unless that was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:  # raised again where the result is read
        future.set_exception(error)
