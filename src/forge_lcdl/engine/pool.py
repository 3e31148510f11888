"""Daemon threads that work through a queue. `ThreadPoolExecutor` would hold up Ctrl-C for its slowest call."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from forge_lcdl.engine.attempt import Attempt, fulfil


class Pool:
    def __init__(self, size: int) -> None:
        self._size, self._threads = size, 0
        self._queue: deque[tuple[Future[Attempt], Callable[[], Attempt]]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Attempt], *, first: bool = False) -> Future[Attempt]:
        future: Future[Attempt] = Future()
        with self._lock:
            (self._queue.appendleft if first else self._queue.append)((future, work))
            if needs_thread := self._threads < self._size:
                self._threads += 1
        if needs_thread:
            threading.Thread(target=self._work, name="lcdl-lookahead", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                job = self._queue.popleft()
            fulfil(*job)
