"""The seam between tasks and models: a chat is any callable that answers messages with a `ChatResult`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["Chat", "ChatResult", "Message", "ToolCall", "Usage"]

Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that a call took. What the gateway did not count is None.

    `cached_tokens` are a part of `prompt_tokens`, and `reasoning_tokens` a part of `completion_tokens`.
    """

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool. `arguments` is the parsed object, or the model's text where that is not one."""

    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class ChatResult:
    """What a chat returns.

    When `ok` is true, `body` is the model's text. Otherwise it says what went wrong, and `failure_kind` may name the
    cause. `finish_reason` is the gateway's, such as "stop" or "length", and `model` is the model that answered.
    `tool_calls` lists the tools that it called.
    """

    ok: bool
    body: str
    finish_reason: str | None = None
    usage: Usage | None = None
    model: str | None = None
    failure_kind: str | None = None
    tool_calls: Sequence[ToolCall] = ()


Chat = Callable[..., ChatResult]
"""`chat(messages, **options)`, where the options are fields of an OpenAI-style request."""
