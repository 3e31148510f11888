"""Daemon threads that work through a queue. `ThreadPoolExecutor` would hold up Ctrl-C for its slowest call."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from forge_lcdl._futures import fulfil

_Value = TypeVar("_Value")


class Pool(Generic[_Value]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._threads = 0
        self._queue: deque[tuple[Future[_Value], Callable[[], _Value]]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], _Value], *, first: bool = False) -> Future[_Value]:
        future: Future[_Value] = Future()
        with self._lock:
            if first:
                self._queue.appendleft((future, work))
            else:
                self._queue.append((future, work))
            needs_thread = self._threads < self._size
            if needs_thread:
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
                future, work = self._queue.popleft()
            fulfil(future, work)
