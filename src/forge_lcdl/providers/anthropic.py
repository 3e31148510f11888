"""Anthropic's messages API."""

import json
import re
from collections.abc import Iterator, Sequence

from forge_lcdl.core.exchange import CUT_OFF, Request, Response
from forge_lcdl.providers.api import (
    Api,
    Json,
    answered,
    as_turn,
    faked_calls,
    faked_model,
    faked_tokens,
    named_event,
    object_at,
    objects_in,
    text_in,
    tool_call,
    turns_in,
)
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message

_ENDING = ("stop_reason", "stop_sequence", "stop_details")
_TOOL_USES = ("tool_use", "server_tool_use", "mcp_tool_use")


class Messages(Api):
    name = "messages"
    price_flavor = "anthropic"
    kind = "generation"
    path = re.compile(r"/messages$")
    prompt_fields = ("system", "messages")
    key_header = "x-api-key"
    has_fakes = True

    def messages_of(self, body: Json) -> list[Message]:
        return [*as_turn("system", body.get("system")), *turns_in(body)]

    def answer(self, whole: Json) -> Response | None:
        if not isinstance(whole.get("content"), list):
            return None
        text = text_in(whole["content"], "text", "text")
        uses = [block for block in objects_in(whole["content"]) if block.get("type") in _TOOL_USES]
        calls = [tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses]
        refusal = whole.get("stop_reason") == "refusal" and (text or "no reason was given")
        return answered(text, whole.get("stop_reason"), calls, refusal)

    def usage(self, whole: Json) -> Json:
        """Add the tokens of any compaction, which are billed beside those of the reply."""
        usage = dict(object_at(whole, "usage"))
        for step in objects_in(usage.get("iterations")):
            for name, count in step.items():
                if step.get("type") == "compaction" and isinstance(count, int):
                    usage[name] = (usage.get(name) or 0) + count
        return usage

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        whole: Json = {}
        usage: Json = {}
        blocks: dict[str, Json] = {}
        deltas: dict[str, list[Json]] = {}
        for fields in (event.fields for event in events):
            index = str(fields.get("index"))
            if fields.get("error"):
                return fields, True
            if fields.get("type") == "content_block_start":
                blocks[index] = dict(object_at(fields, "content_block"))
            elif fields.get("type") == "content_block_delta":
                deltas.setdefault(index, []).append(object_at(fields, "delta"))
            else:
                whole |= object_at(fields, "message") | object_at(fields, "delta")
                counts = object_at(fields, "message", "usage") | object_at(fields, "usage")
                usage |= {name: count for name, count in counts.items() if count is not None}
        for index, block in blocks.items():
            block["text"] = str(block.get("text") or "") + text_in(deltas.get(index), "text")
            block["signature"] = text_in(deltas.get(index), "signature")
            block["input"] = text_in(deltas.get(index), "partial_json") or block.get("input")
        return {**whole, "content": list(blocks.values()), "usage": usage}, bool(whole.get("stop_reason"))

    def fake(self, request: Request, reply: Response) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.body}] if reply.body or not reply.tool_calls else []
        for call_id, call in faked_calls(reply):
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
        stop_reason = "tool_use" if reply.tool_calls else "end_turn"
        prompt, completion = faked_tokens(reply)
        return {
            "id": "msg_fake",
            "type": "message",
            "role": "assistant",
            "model": faked_model(request, reply),
            "content": content,
            "stop_reason": "max_tokens" if reply.finish_reason in CUT_OFF else stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": prompt, "output_tokens": completion},
        }

    def events_of(self, whole: Json) -> Iterator[Event]:
        usage = {"input_tokens": 0, "output_tokens": 0} | (whole.get("usage") or {})
        ending = _only(whole, *_ENDING)
        opening = whole | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 0}}
        yield named_event("message_start", message=opening)
        for index, block in enumerate(whole["content"]):
            empty, deltas = _take_apart(block)
            yield named_event("content_block_start", index=index, content_block=empty)
            for delta in deltas:
                yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        # The beta client takes these two from the last event, whatever the first one said.
        delta = ending | _only(whole, "container")
        yield named_event("message_delta", delta=delta, usage=usage, **_only(whole, "context_management"))
        yield named_event("message_stop")


def _only(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name in names}


def _take_apart(block: Json) -> tuple[Json, list[Json]]:
    """Split a block into its start and the deltas that fill it. Other kinds than these arrive in one piece."""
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
