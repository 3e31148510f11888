"""Reading a request's messages as a person would, whichever API they are written for."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from forge_lcdl._util.json import lenient_loads
from forge_lcdl._util.text import quote
from forge_lcdl.providers.api import Json, object_at, objects_in, tool_call
from forge_lcdl.providers.openai_chat import calls_in

_ROLES = {"model": "assistant", "developer": "system", "function": "tool"}
_MEDIA = re.compile(r"image|audio|video|file|document|inline_?data", re.IGNORECASE)
# These parts are sent back for the provider's sake, and say nothing to a reader.
_UNSPOKEN = re.compile(r"reasoning|thinking|cachePoint")
_LONGEST_LAID_OUT = 16_000
_WHOLE = 10**9


def turns_of(message: Any) -> list[tuple[str, str]]:
    """Give a message as roles and texts. Each tool result in it is a turn of its own, under the role "tool"."""
    if not isinstance(message, Mapping):
        return [("message", str(message))]
    role = re.sub(r"\W", "", str(message.get("role", "message")))[:40]
    role = _ROLES.get(role, role)
    pieces = list(_pieces(message.get("content"), role))
    pieces += [(role, "[image]")] * bool(message.get("images"))
    pieces += [(role, call_line(call.name, call.arguments)) for call in calls_in(dict(message))]
    results = [("tool", _laid_out(text)) for speaker, text in pieces if speaker == "tool"]
    said = "\n".join(text for speaker, text in pieces if speaker != "tool" and text)
    return [*results, (role, said)] if said else results


def call_line(name: str, arguments: Any) -> str:
    return f"{name}({arguments if isinstance(arguments, str) else quote(arguments, _WHOLE)})"


def _pieces(content: Any, role: str) -> Iterator[tuple[str, str]]:
    if isinstance(content, list | tuple):
        for part in content:
            yield from _pieces(part, role)
    elif isinstance(content, dict):
        yield from _pieces_of_part(content, role)
    elif content is not None:
        yield role, str(content)


def _pieces_of_part(part: Json, role: str) -> Iterator[tuple[str, str]]:
    kind = str(part.get("type") or next(iter(part), ""))
    result = part if kind.endswith(("tool_result", "_output")) else _member(part, "toolResult", "functionResponse")
    use = part if kind.endswith(("tool_use", "_call")) else _member(part, "toolUse", "functionCall")
    if part.get("thought") or _UNSPOKEN.search(kind):
        return
    if result:
        given = _first_given(result, "content", "output", "response")
        parts = _pieces(given, role) if objects_in(given) else [(role, _as_text(given))]
        failed = "[error] " if result.get("is_error") or result.get("status") == "error" else ""
        yield "tool", failed + "\n".join(text for _, text in parts)
    elif use:
        call = tool_call(None, use.get("name", kind), _first_given(use, "arguments", "input", "args", "action"))
        yield role, call_line(call.name, call.arguments)
    elif isinstance(part.get("text"), str) or "parts" in part:
        yield from _pieces(_first_given(part, "text", "parts"), role)
    elif media := _MEDIA.match(kind.removeprefix("input_")):
        yield role, f"[{'file' if media[0].startswith('inline') else media[0]}]"
    else:
        yield role, _as_text(part.get("json", part))


def _member(part: Json, *names: str) -> Json:
    return next(filter(None, (object_at(part, name) for name in names)), {})


def _first_given(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else quote(value, _WHOLE)


def _laid_out(result: str) -> str:
    """Give a tool's result that is JSON a line for each field, without braces or escapes."""
    value = lenient_loads(result) if len(result) <= _LONGEST_LAID_OUT else None
    if not value or not isinstance(value, dict | list):
        return value if value and isinstance(value, str) else result
    import yaml  # It is slow to import, and most runs show no tool's result.

    try:
        return yaml.safe_dump(value, allow_unicode=True, sort_keys=False, width=_WHOLE).rstrip("\n")
    except RecursionError:
        return result
