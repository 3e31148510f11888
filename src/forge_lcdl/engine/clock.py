"""Watching one case's calls: what came back, and how much of its time is used."""

import math
import threading
import time
from typing import Any

from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.engine.asking import BoundChat
from forge_lcdl.types import Chat, ChatResult, Message


class Meter:
    """A case's own time is its code's plus its requests', without queueing or rate-limit pauses."""

    def __init__(self, chat: Chat, timeout: float | None) -> None:
        self._chat, self._timeout = chat, timeout
        self.keeps_own_time = isinstance(chat, BoundChat)
        self.replies: list[Reply] = []
        self._lock = threading.Lock()
        self._calls_open = 0
        self._code_seconds = 0.0
        self._since = time.perf_counter()

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        if (left := self.seconds_left()) <= 0:
            result: ChatResult = failed("timeout", "the case's time ran out")
        elif self.keeps_own_time:
            result = self._call_off_the_clock(messages, {**options, "timeout": left} if self._timeout else options)
        else:
            result = self._chat(messages, **options)
        if isinstance(result, ChatResult):
            known = {name: getattr(result, name) for name in ChatResult.__dataclass_fields__}
            self.replies.append(result if isinstance(result, Reply) else Reply(**known))
        return result

    def _call_off_the_clock(self, messages: list[Message], options: dict[str, Any]) -> ChatResult:
        self._count_open_calls(+1)
        try:
            return self._chat(messages, **options)
        finally:
            self._count_open_calls(-1)

    def _count_open_calls(self, change: int) -> None:
        with self._lock:
            self._code_seconds, self._since = self._own_code_seconds(), time.perf_counter()
            self._calls_open += change

    def _own_code_seconds(self) -> float:
        return self._code_seconds + (0 if self._calls_open else time.perf_counter() - self._since)

    def seconds_left(self) -> float:
        if self._timeout is None:
            return math.inf
        with self._lock:
            requests = sum(reply.seconds for reply in self.replies if reply.source == "live" and self.keeps_own_time)
            return self._timeout - self._own_code_seconds() - requests

    def seconds(self) -> float:
        """A replayed call counts as long as it took when it was recorded."""
        timed = [reply for reply in self.replies if self.keeps_own_time or reply.source == "replay"]
        return self._own_code_seconds() + sum(reply.seconds for reply in timed)
