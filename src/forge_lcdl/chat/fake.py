"""Replies from a script."""

from collections import deque
from typing import Any, NamedTuple, Self

from forge_lcdl._json import dumps
from forge_lcdl._text import plural
from forge_lcdl.chat.call import Call, Caller, Source
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.types import ChatResult, Message


class ChatCall(NamedTuple):
    """What a chat was asked."""

    messages: list[Message]
    options: dict[str, Any]


class FakeChat(Source):
    """A chat that gives its scripted replies in turn. `calls` lists what it was asked."""

    def __init__(self) -> None:
        self.calls: list[ChatCall] = []
        self._script: deque[Reply] = deque()
        self._standing_reply: Reply | None = None
        self._replies_given = 0

    @classmethod
    def of(cls, fake: Any) -> Self:
        """The chat for a case's `fake`: a list is used up, and a single reply answers every call."""
        chat = cls()
        if isinstance(fake, list | tuple):
            chat.reply(*fake)
        elif fake is not None:
            chat._standing_reply = _as_reply(fake)
        return chat

    def reply(self, *replies: Any) -> Self:
        """Add replies: text, a `ChatResult`, or any other value, which is sent as JSON."""
        self._script.extend(map(_as_reply, replies))
        return self

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        return self.send(Call(Caller(), messages, options))

    def send(self, call: Call) -> Reply:
        self.calls.append(ChatCall(list(call.messages), dict(call.options)))
        if self._script:
            self._replies_given += 1
            return self._script.popleft()
        if self._standing_reply:
            return self._standing_reply
        if self._replies_given:
            return failed("no_reply", f"the fake replies ran out after {plural(self._replies_given, 'call')}")
        return failed("no_reply", "there is no fake or recorded reply: script one, or run with --live")


def _as_reply(reply: Any) -> Reply:
    if isinstance(reply, ChatResult):
        return Reply(**{**vars(reply), "source": "fake"})
    if isinstance(reply, str):
        return Reply(True, reply, source="fake")
    return Reply(True, dumps(reply), source="fake")
