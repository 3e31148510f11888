"""One event loop for users' async functions that run one at a time, so that a client can outlive a case."""

import contextvars
import threading
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class SharedLoop:
    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._in_use = threading.Lock()

    def open(self) -> "asyncio.Runner":
        import asyncio

        if self._runner is None:
            # With a factory, the loop doesn't become the thread's current one, which other plugins own.
            self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            self._runner.get_loop()
        return self._runner

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run it on this thread. If another thread is using the loop, it gets one of its own."""
        import asyncio

        in_use = self._in_use
        if not in_use.acquire(blocking=False):
            return asyncio.run(coroutine)
        runner = self.open()
        try:
            return runner.run(coroutine, context=contextvars.copy_context())
        finally:
            in_use.release()
            if runner is not self._runner:
                runner.close()

    def replace(self) -> None:
        """Leave the loop to code that timed out on it."""
        self.close()
        self._in_use = threading.Lock()

    def close(self) -> None:
        runner = self._runner
        self._runner = None
        if runner and not self._in_use.locked():
            runner.close()
