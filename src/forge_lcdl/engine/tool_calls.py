"""The tools that a model called during a case."""

from collections.abc import Sequence
from typing import Any

from forge_lcdl._text import quote
from forge_lcdl.chat.reply import LostCalls, Reply
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure
from forge_lcdl.types import ToolCall


def known_calls(replies: Sequence[Reply]) -> list[ToolCall]:
    """In order, without those that an older recording did not keep."""
    calls: list[ToolCall] = []
    for reply in replies:
        if not isinstance(reply.tool_calls, LostCalls):
            calls.extend(reply.tool_calls)
    return calls


def calls_as_data(replies: Sequence[Reply]) -> list[dict[str, Any]]:
    """As `expect_calls` and the report have them."""
    return [{"name": call.name, "arguments": call.arguments} for call in known_calls(replies)]


def lost_calls(replies: Sequence[Reply]) -> Failure | None:
    for reply in replies:
        if isinstance(reply.tool_calls, LostCalls):
            return failure_of("replay_miss", reply.tool_calls.message)
    return None


def bad_arguments(replies: Sequence[Reply]) -> Failure | None:
    for call in known_calls(replies):
        if not isinstance(call.arguments, dict):
            cause = f"the arguments of {quote(call.name)} are not a JSON object: {quote(call.arguments)}"
            return failure_of("bad_arguments", cause)
    return None
