"""Calling a user's function, which may be async, may hang, and may return more than JSON data."""

import dataclasses
import datetime
import enum
import inspect
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from decimal import Decimal
from typing import Any

from forge_lcdl._futures import fulfil
from forge_lcdl._json import loads
from forge_lcdl.engine.clock import Clock
from forge_lcdl.engine.shared_loop import SharedLoop
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Err, Ok


def call_user_code(function: Callable[..., Any], *arguments: Any, loop: SharedLoop | None) -> Any:
    """An async function runs on `loop`, or else on one of its own."""
    result = function(*arguments)
    if not inspect.iscoroutine(result):
        return result
    if loop:
        return loop.run(result)
    import asyncio

    return asyncio.run(result)


def within_time(work: Callable[[], Ok[Any] | Err], clock: Clock) -> Ok[Any] | Err:
    """Do the work on a thread, and leave it behind if the clock runs out: Python cannot kill a thread."""
    future: Future[Ok[Any] | Err] = Future()
    threading.Thread(target=fulfil, args=(future, work), name="lcdl-case", daemon=True).start()
    while True:
        wait([future], timeout=min(max(clock.seconds_left(), 0.01), 1))
        if future.done():
            return future.result()
        if clock.seconds_left() <= 0:
            return Err(failure_of("timeout", "the case's time ran out"))


def as_json_data(value: Any) -> Any:
    """A copy that holds only what JSON can. Raises TypeError or ValueError."""
    return loads(json.dumps(value, default=_as_data))


def _as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError(f"it holds a {type(value).__name__}")
