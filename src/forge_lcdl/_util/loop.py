"""The one event loop on which live calls run, on a thread of its own. What runs on it needs no lock."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.threads import result_of

_Value = TypeVar("_Value")
_starting = threading.Lock()


class BackgroundLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        # A loop reads `time.monotonic`, so under freezegun none of its timers would ever fire.
        self._loop.time = monotonic  # type: ignore[method-assign]
        self._cleanups: list[Callable[[], Awaitable[object]]] = []
        self._thread = threading.Thread(target=self._loop.run_forever, name="lcdl-calls", daemon=True)
        self._thread.start()
        atexit.register(self._close)

    @property
    def is_current(self) -> bool:
        """Whether the calling code runs on this loop."""
        return threading.current_thread() is self._thread

    def submit(self, work: Coroutine[Any, Any, _Value]) -> Future[_Value]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, _Value]) -> _Value:
        """Wait for the work, from another thread."""
        return result_of(self.submit(work))

    def at_exit(self, cleanup: Callable[[], Awaitable[object]]) -> None:
        self._cleanups.append(cleanup)

    def _close(self) -> None:
        if self._thread.is_alive():  # In a forked child it is not.
            self.run(self._clean_up())

    async def _clean_up(self) -> None:
        pending = asyncio.all_tasks() - {asyncio.current_task()}
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        for cleanup in self._cleanups:
            await cleanup()


def background_loop() -> BackgroundLoop:
    with _starting:
        return _loop_of_process(os.getpid())


@cache
def _loop_of_process(process_id: int) -> BackgroundLoop:
    """One for each process: a forked child doesn't inherit the thread."""
    return BackgroundLoop()
