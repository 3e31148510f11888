"""A model's calls of tools, whichever API or script they come from."""

from collections.abc import Mapping
from typing import Any

from forge_lcdl._json import dumps, loads
from forge_lcdl.types import ToolCall


def tool_call(call_id: object, name: object, arguments: Any) -> ToolCall:
    """`arguments` is JSON text, or a value that was already parsed."""
    return ToolCall(str(call_id or ""), str(name or ""), _parsed(arguments))


def calls_in_message(message: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    """The calls in a chat completion's message."""
    entries = objects_in(message.get("tool_calls"))
    if not entries and message.get("function_call"):  # the API's older form
        entries = [{"function": message["function_call"]}]
    calls = []
    for entry in entries:
        tool = entry.get("function") or entry.get("custom")
        if not isinstance(tool, dict):
            tool = entry
        calls.append(tool_call(entry.get("id"), tool.get("name"), tool.get("arguments", tool.get("input"))))
    return tuple(calls)


def objects_in(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _parsed(arguments: Any) -> Any:
    if arguments is None:
        return {}
    text = arguments if isinstance(arguments, str) else dumps(arguments)
    if not text.strip():
        return {}
    try:
        value = loads(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) else text
