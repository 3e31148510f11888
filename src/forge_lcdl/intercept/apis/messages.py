"""Anthropic's /messages."""

import json
from collections.abc import Iterator, Mapping

from forge_lcdl.core.exchange import CUT_OFF, AppRequest, Response
from forge_lcdl.intercept.apis import common
from forge_lcdl.intercept.apis.common import Json, named_event, only

_ENDING = ("stop_reason", "stop_sequence", "stop_details")
_TOOL_USES = ("tool_use", "server_tool_use", "mcp_tool_use")


def read(body: Json, headers: Mapping[str, str]) -> AppRequest:
    model = common.model_of(body)
    turns = common.turns_of(body)
    if body.get("system"):
        turns.insert(0, {"role": "system", "content": body["system"]})
    conversation = only(body, "system", "messages")
    options = common.options_of(body, conversation)
    return AppRequest("messages", model, conversation, turns, options, headers, common.forced_tool(body))


def build(request: AppRequest, reply: Response) -> Json:
    calls = common.calls_of(reply)
    content: list[Json] = []
    if reply.body or not calls:
        content.append({"type": "text", "text": reply.body})
    for call in calls:
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
    stop_reason = "tool_use" if calls else "end_turn"
    if reply.finish_reason in CUT_OFF:
        stop_reason = "max_tokens"
    prompt, completion = common.tokens_of(reply)
    return {
        "id": "msg_fake",
        "type": "message",
        "role": "assistant",
        "model": reply.model or request.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": prompt, "output_tokens": completion},
    }


def error(message: str) -> Json:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def stream(whole: Json, body: Json) -> Iterator[str]:
    usage = {"input_tokens": 0, "output_tokens": 0} | (whole.get("usage") or {})
    ending = only(whole, *_ENDING)
    opening = whole | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
    yield named_event("message_start", message=opening)
    for index, block in enumerate(whole["content"]):
        empty, deltas = _take_apart(block)
        yield named_event("content_block_start", index=index, content_block=empty)
        for delta in deltas:
            yield named_event("content_block_delta", index=index, delta=delta)
        yield named_event("content_block_stop", index=index)
    # The beta client takes these two from the last event, whatever the first one said.
    delta = ending | only(whole, "container")
    yield named_event("message_delta", delta=delta, usage=usage, **only(whole, "context_management"))
    yield named_event("message_stop")


def _take_apart(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that fill it. Other kinds than these arrive in one piece."""
    kind = block.get("type")
    if kind == "text":
        empty = block | {"text": ""}
        deltas = []
        if block.get("citations"):
            empty["citations"] = []
            deltas = [{"type": "citations_delta", "citation": citation} for citation in block["citations"]]
        return empty, [*deltas, {"type": "text_delta", "text": block["text"]}]
    if kind == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": block["thinking"]}]
        if block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return block | {"thinking": "", "signature": ""}, deltas
    if kind in _TOOL_USES:
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    return block, []
