"""The answer in a good response, with one reader for each API. They are given a body that is already masked."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._util.json import dumps, loads
from forge_lcdl._util.text import one_line
from forge_lcdl.core.exchange import CUT_OFF, Response
from forge_lcdl.types import ToolCall

Body = Mapping[str, Any]

# Gemini adds its reason after a colon.
_FILTERED = re.compile(r"content_filter|safety|prohibited_content", re.IGNORECASE)
_OUT_OF_ROOM = ("max_output_tokens", "model_context_window_exceeded")


def first_choice(body: Body) -> Body:
    choices = objects_in(body.get("choices"))
    return choices[0] if choices else {}


def finish_reason(body: Body) -> str | None:
    """Why the model stopped, in a response of any API."""
    reason = first_choice(body).get("finish_reason") or body.get("stop_reason")
    if "output" in body and not reason:
        reason = body.get("status")
        details = body.get("incomplete_details")
        if reason == "incomplete":
            reason = "length"
        if isinstance(details, dict):
            reason = details.get("reason") or reason
    if reason in _OUT_OF_ROOM:
        return "length"
    return reason if isinstance(reason, str) else None


def _read_completion(body: Body) -> Response | None:
    finish = finish_reason(body)
    message = first_choice(body).get("message")
    if not message and _FILTERED.match(finish or ""):
        message = {}
    if not isinstance(message, dict):
        return None
    content = message.get("content")
    if isinstance(content, list):
        content = _joined(content, "text", "text")
    if not isinstance(content, str | None):
        return None
    answer = Response(True, content or "", finish, tool_calls=calls_in_message(message))
    answer = _unless_refused(answer, message.get("refusal"))
    has_reasoning = message.get("reasoning") or message.get("reasoning_content")
    is_blank = not answer.body.strip() and not answer.tool_calls
    if answer.ok and has_reasoning and is_blank and finish not in CUT_OFF:
        return _model_fault(answer, "empty", "the reply is empty: the model wrote only to its reasoning field")
    return answer


def _read_response(body: Body) -> Response | None:
    if not isinstance(body.get("output"), list):
        return None
    parts = []
    calls = []
    for item in objects_in(body["output"]):
        if item.get("type") == "message":
            parts += objects_in(item.get("content"))
        elif item.get("type") in ("function_call", "custom_tool_call"):
            calls.append(tool_call(item.get("call_id"), item.get("name"), item.get("arguments", item.get("input"))))
    answer = Response(True, _joined(parts, "output_text", "text"), finish_reason(body), tool_calls=tuple(calls))
    return _unless_refused(answer, _joined(parts, "refusal", "refusal"))


def _read_message(body: Body) -> Response | None:
    if not isinstance(body.get("content"), list):
        return None
    blocks = objects_in(body["content"])
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    calls = tuple(tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses)
    answer = Response(True, _joined(blocks, "text", "text"), finish_reason(body), tool_calls=calls)
    if answer.finish_reason == "refusal":
        return _unless_refused(answer, answer.body or "no reason was given")
    return answer


def _read_embeddings(body: Body) -> Response | None:
    if not isinstance(body.get("data"), list):
        return None
    return Response(True, "")


def _joined(parts: Any, kind: str, field: str) -> str:
    return "".join(str(part.get(field) or "") for part in objects_in(parts) if part.get("type") == kind)


def _unless_refused(answer: Response, refusal: object) -> Response:
    if refusal:
        return _model_fault(answer, "refused", f"the model refused: {one_line(str(refusal))}")
    if _FILTERED.match(answer.finish_reason or ""):
        return _model_fault(answer, "filtered", "a content filter blocked the reply")
    return answer


def _model_fault(answer: Response, kind: str, cause: str) -> Response:
    return replace(answer, ok=False, body=cause, failure_kind=kind, generated=answer.body)


# Each gives None for a body that has no answer in a form that we know.
READERS: Mapping[str, Callable[[Body], Response | None]] = {
    "chat/completions": _read_completion,
    "responses": _read_response,
    "messages": _read_message,
    "embeddings": _read_embeddings,
}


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
