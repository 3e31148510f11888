"""Fake replies, which a test or a suite file has scripted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, Self

from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import plural, quote
from forge_lcdl.core.exchange import Caller, Client, Request, Response, failed
from forge_lcdl.providers.api import BadRequestError, forced_tool, tool_call
from forge_lcdl.providers.wire import APIS, delivered
from forge_lcdl.types import ChatResult, Message


class ChatCall(NamedTuple):
    """What a chat was asked."""

    messages: list[Message]
    options: dict[str, Any]


class _Scripted(NamedTuple):
    reply: Response
    tools: Sequence[tuple[str, str]] = ()  # Each is the name and the arguments of a call to answer with.
    is_object: bool = False


class FakeChat(Client):
    """A chat that gives its scripted replies in turn. `calls` lists what it was asked."""

    def __init__(self) -> None:
        self.calls: list[ChatCall] = []
        self._script: deque[_Scripted] = deque()
        self._standing_reply: _Scripted | None = None
        self._replies_given = 0
        self._call_numbers = count(1)

    @classmethod
    def of(cls, fake: Any) -> Self:
        """Make the chat for a case's `fake`: a list is used up, and a single reply answers every call."""
        chat = cls()
        if isinstance(fake, list | tuple):
            chat.reply(*fake)
        elif fake is not None:
            chat._standing_reply = _scripted(fake)
        return chat

    def reply(self, *replies: Any) -> Self:
        """Add replies: text, a `ChatResult`, `{"$calls": [{name, arguments}]}`, or another value, sent as JSON."""
        self._script.extend(map(_scripted, replies))
        return self

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        return self.send(Request(Caller(), messages, options))

    async def acall(self, messages: list[Message], **options: Any) -> ChatResult:
        """Make the same call from async code."""
        return self(messages, **options)

    def send(self, request: Request) -> Response:
        self.calls.append(ChatCall(list(request.messages), dict(request.options)))
        api = APIS[request.app.api] if request.app else None
        if api and not api.has_fakes:
            apis = "OpenAI's chat completions, responses and embeddings, and Anthropic's messages"
            return failed("no_reply", f"fake replies serve only {apis}: name a `recording`, and run with --live")
        reply, tools, is_object = self._next_scripted()
        forced = forced_tool(request.options) if api and is_object else None
        if forced:
            tools = [(forced, reply.body)]
        if tools:
            calls = tuple(tool_call(f"call_{next(self._call_numbers)}", name, arguments) for name, arguments in tools)
            reply = Response(True, "", "tool_calls", tool_calls=calls, source="fake")
        if not api or not reply.ok:
            return reply
        try:
            return replace(reply, http=delivered(api.fake(request, reply), request))
        except BadRequestError as error:
            return failed("bad_request", str(error))

    def _next_scripted(self) -> _Scripted:
        if self._script:
            self._replies_given += 1
            return self._script.popleft()
        if self._standing_reply:
            return self._standing_reply
        cause = "there is no fake or recorded reply: script one, or run with --live"
        if self._replies_given:
            cause = f"the fake replies ran out after {plural(self._replies_given, 'call')}"
        return _Scripted(failed("no_reply", cause))


def _scripted(reply: Any) -> _Scripted:
    if isinstance(reply, ChatResult):
        return _Scripted(Response(**{**vars(reply), "source": "fake"}))
    if isinstance(reply, str):
        return _Scripted(Response(True, reply, source="fake"))
    if isinstance(reply, dict) and "$calls" in reply:
        return _Scripted(Response(True, "", source="fake"), _tools_of(reply))
    return _Scripted(Response(True, dumps(reply), source="fake"), is_object=isinstance(reply, dict))


def _tools_of(fake: dict[str, Any]) -> list[tuple[str, str]]:
    calls = fake["$calls"]
    if len(fake) > 1:
        raise ValueError(f"a fake with $calls can have no other key, but it is {quote(fake)}")
    if not isinstance(calls, list | tuple) or not calls:
        raise ValueError(f"$calls must be a list of one or more {{name, arguments}}, not {quote(calls)}")
    return [_tool_of(call) for call in calls]


def _tool_of(call: Any) -> tuple[str, str]:
    if not isinstance(call, dict) or not isinstance(call.get("name"), str) or call.keys() - {"name", "arguments"}:
        raise ValueError(f"each of $calls must have a name, and may have arguments, but one is {quote(call)}")
    arguments = call.get("arguments", {})
    if isinstance(arguments, dict):
        return call["name"], dumps(arguments)
    if isinstance(arguments, str):
        return call["name"], arguments
    raise ValueError(f"the arguments in $calls must be an object, or the model's text, not {quote(arguments)}")
