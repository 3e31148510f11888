"""How much of its time a case has used."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """A case's own time is its code's plus its requests', without queueing or rate-limit pauses."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._pauses = 0  # a case's code may make several calls at once
        self._running_since = time.perf_counter()
        self._counted = 0.0
        self._recorded = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._change_pauses(+1)
        try:
            yield
        finally:
            self._change_pauses(-1)

    def add(self, seconds: float) -> None:
        """Count a request that was made while the clock was paused."""
        with self._lock:
            self._counted += seconds

    def add_recorded(self, seconds: float) -> None:
        """A replayed call is reported with the time that it once took, but uses up none of the limit."""
        with self._lock:
            self._recorded += seconds

    def without_own_time(self) -> "Clock":
        """A new clock that has counted only the replayed calls of this one."""
        clock = Clock(self.limit)
        clock.add_recorded(self._recorded)
        return clock

    def seconds(self) -> float:
        with self._lock:
            return self._used() + self._recorded

    def seconds_left(self) -> float:
        if self.limit is None:
            return math.inf
        with self._lock:
            return self.limit - self._used()

    def _used(self) -> float:
        if self._pauses:
            return self._counted
        return self._counted + time.perf_counter() - self._running_since

    def _change_pauses(self, change: int) -> None:
        with self._lock:
            self._counted = self._used()
            self._running_since = time.perf_counter()
            self._pauses += change
