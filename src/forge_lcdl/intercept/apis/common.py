"""What the APIs have in common."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from forge_lcdl._util.json import dumps
from forge_lcdl.core.exchange import AppRequest, Response
from forge_lcdl.types import Message, ToolCall, Usage

Json = dict[str, Any]

_NOT_OPTIONS = ("model", "stream", "stream_options", "prompt_cache_key")


class Api(Protocol):
    def read(self, body: Json, headers: Mapping[str, str]) -> AppRequest:
        """Split a request's body. Raises Refusal."""

    def build(self, request: AppRequest, reply: Response) -> Json:
        """The whole response for a fake. Its ids are fixed, since they come back in the app's next request."""

    def stream(self, whole: Json, body: Json) -> Iterator[str]:
        """The server-sent events that add up to a whole response. `body` is the request's."""


class Refusal(Exception):
    """Why a request is turned away."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def model_of(body: Json) -> str:
    model = body.get("model")
    if not isinstance(model, str) or not model.strip():
        raise Refusal('the request lacks its "model", which must be a name')
    return model


def turns_of(body: Json) -> list[Message]:
    """A copy of the body's `messages`."""
    turns = body.get("messages")
    if not isinstance(turns, list) or not turns:
        raise Refusal('the request lacks its "messages", which must be a list of at least one')
    for index, turn in enumerate(turns):
        if not isinstance(turn, dict) or not isinstance(turn.get("role"), str):
            raise Refusal(f"the request's messages[{index}] is not an object with a role")
    return list(turns)


def only(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name in names}


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def options_of(body: Json, conversation: Json) -> Json:
    return without(body, *conversation, *_NOT_OPTIONS)


def forced_tool(body: Json) -> str | None:
    """The tool that `tool_choice` leaves the model no choice but to call, in any of the APIs' spellings."""
    choice = body.get("tool_choice")
    tools = body.get("tools")
    if isinstance(choice, dict):
        kind = choice.get("type")
        if kind == "allowed_tools":
            allowed = choice.get("allowed_tools", choice)
            if not isinstance(allowed, dict):
                return None
            choice = allowed.get("mode")
            tools = allowed.get("tools")
        elif kind in ("function", "tool"):
            return _tool_name(choice)
        else:
            choice = kind
    if choice in ("required", "any") and isinstance(tools, list) and len(tools) == 1:
        return _tool_name(tools[0])
    return None


def _tool_name(tool: object) -> str | None:
    if isinstance(tool, dict):
        tool = tool.get("function", tool)
    if isinstance(tool, dict) and isinstance(tool.get("name"), str):
        return str(tool["name"])
    return None


def calls_of(reply: Response) -> Sequence[ToolCall]:
    """A fake's tool calls, each with an id."""
    numbered = enumerate(reply.tool_calls, start=1)
    return [ToolCall(call.id or f"call_{number}", call.name, call.arguments) for number, call in numbered]


def arguments_text(call: ToolCall) -> str:
    if isinstance(call.arguments, str):
        return call.arguments
    return dumps(call.arguments)


def tokens_of(reply: Response) -> tuple[int, int]:
    """A fake's prompt and completion tokens. The SDKs want numbers, so what is unknown is 0."""
    usage = reply.usage or Usage()
    return usage.prompt_tokens or 0, usage.completion_tokens or 0


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def openai_error(message: str) -> Json:
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
