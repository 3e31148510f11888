"""A few workers that get through a queue: daemon threads, or coroutines on the loop that makes the calls."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from forge_lcdl._futures import fulfil

_Value = TypeVar("_Value")
_Work = TypeVar("_Work")


class _Pool(Generic[_Work, _Value]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers = 0
        self._queue: deque[tuple[Future[_Value], _Work]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: _Work, *, first: bool = False) -> Future[_Value]:
        future: Future[_Value] = Future()
        with self._lock:
            if first:
                self._queue.appendleft((future, work))
            else:
                self._queue.append((future, work))
            needs_worker = self._workers < self._size
            if needs_worker:
                self._workers += 1
        if needs_worker:
            self._start_worker()
        return future

    def _start_worker(self) -> None:
        raise NotImplementedError

    def _one_workers_share(self) -> Iterator[tuple[Future[_Value], _Work]]:
        while True:
            with self._lock:
                if not self._queue:
                    self._workers -= 1
                    return
                queued = self._queue.popleft()
            yield queued


class ThreadPool(_Pool[Callable[[], _Value], _Value]):
    """For users' code, which may block. `ThreadPoolExecutor` would hold up Ctrl-C for its slowest call."""

    def _start_worker(self) -> None:
        threading.Thread(target=self._work, name="lcdl-lookahead", daemon=True).start()

    def _work(self) -> None:
        for future, work in self._one_workers_share():
            fulfil(future, work)


class LoopPool(_Pool[Callable[[], Awaitable[_Value]], _Value]):
    """For our own code. A worker goes from one reply to the next request without waiting for another thread."""

    def _start_worker(self) -> None:
        from forge_lcdl.chat.loop import background_loop  # asyncio is slow to import, and most runs are offline

        background_loop().submit(self._work())

    async def _work(self) -> None:
        for future, work in self._one_workers_share():
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(await work())
            except Exception as error:  # raised again where the result is read
                future.set_exception(error)
