"""OpenAI's responses API."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from forge_lcdl.core.exchange import CUT_OFF, Request, Response
from forge_lcdl.providers.api import (
    Api,
    BadRequestError,
    Json,
    answered,
    arguments_text,
    as_turn,
    faked_calls,
    faked_model,
    faked_tokens,
    named_event,
    object_at,
    objects_in,
    text_in,
    tool_call,
    without,
)
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message

# Each event is given as its type, without "response.", and its fields.
_Events = Iterator[tuple[str, Json]]

# For each type of item or part that arrives in deltas, these are the field that holds its text and its events' name.
_DELTAS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
# These are the lists of parts in a message or a reasoning item, with their events' names.
_PARTS = {"summary": "reasoning_summary_part", "content": "content_part"}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_NOT_ARGUMENTS = ("type", "id", "call_id", "container_id", "status", "result", "results", "output", "outputs")
# The provider charges for each of these items of a reply, which its `usage` does not count.
_PAID_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_runs",
    "image_generation_call": "generated_images",
}


class Responses(Api):
    name = "responses"
    price_flavor = "responses"
    kind = "generation"
    path = re.compile(r"/responses$")
    prompt_fields = ("instructions", "input")
    has_fakes = True

    def messages_of(self, body: Json) -> list[Message]:
        items = body.get("input")
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if not isinstance(items, list | None):  # A prompt that the provider stores needs no input.
            raise BadRequestError('the request\'s "input" must be text or a list')
        turns = [_turn(item, index) for index, item in enumerate(items or ())]
        return [*as_turn("system", body.get("instructions")), *turns]

    def answer(self, whole: Json) -> Response | None:
        if not isinstance(whole.get("output"), list):
            return None
        parts = []
        calls = []
        for item in objects_in(whole["output"]):
            if item.get("type") == "message":
                parts += objects_in(item.get("content"))
            elif item.get("type") in ("function_call", "custom_tool_call"):
                calls.append(tool_call(item.get("call_id"), item.get("name"), item.get("arguments", item.get("input"))))
            elif str(item.get("type")).endswith("_call"):  # The provider has a tool of its own for this.
                name = item.get("name") or item["type"].removesuffix("_call")
                given = item.get("action") or item.get("arguments") or without(item, *_NOT_ARGUMENTS)
                calls.append(tool_call(item.get("call_id") or item.get("id"), name, given))
        status = "length" if whole.get("status") == "incomplete" else whole.get("status")
        finish = object_at(whole, "incomplete_details").get("reason") or status
        return answered(text_in(parts, "text", "output_text"), finish, calls, text_in(parts, "refusal", "refusal"))

    def hosted_tools(self, whole: Json) -> Mapping[str, int]:
        # Reading a page that a search found is not another search.
        items = [
            item
            for item in objects_in(whole.get("output"))
            if object_at(item, "action").get("type") not in ("open_page", "find", "find_in_page")
        ]
        used = Counter(_PAID_TOOLS[kind] for item in items if (kind := str(item.get("type"))) in _PAID_TOOLS)
        return {**used, **super().hosted_tools(whole)}

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        whole: Json = {}
        items = []
        text = ""
        for fields in (event.fields for event in events):
            whole = object_at(fields, "response") or whole
            if fields.get("type") == "error" or fields.get("error"):
                return {"error": fields.get("error") or without(fields, "type")}, True
            if fields.get("type") == "response.output_item.done":
                items.append(object_at(fields, "item"))
                text = ""
            elif fields.get("type") == "response.output_text.delta":
                text += str(fields.get("delta") or "")
        if text:
            items.append({"type": "message", "content": [{"type": "output_text", "text": text}]})
        has_ended = any(event.fields.get("type") in _ENDINGS for event in events)
        return {**whole, "output": whole.get("output") or items}, has_ended

    def fake(self, request: Request, reply: Response) -> Json:
        output: list[Json] = []
        if reply.body or not reply.tool_calls:
            content = [{"type": "output_text", "text": reply.body, "annotations": []}]
            output.append(
                {"type": "message", "id": "msg_fake", "role": "assistant", "status": "completed", "content": content}
            )
        for call_id, call in faked_calls(reply):
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "status": "completed"}
            output.append({**item, "name": call.name, "arguments": arguments_text(call)})
        prompt, completion = faked_tokens(reply)
        whole = {
            "id": "resp_fake",
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "model": faked_model(request, reply),
            "output": output,
            "parallel_tool_calls": request.options.get("parallel_tool_calls", True),
            "tool_choice": request.options.get("tool_choice", "auto"),
            "tools": request.options.get("tools", []),
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": completion,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": prompt + completion,
            },
        }
        if reply.finish_reason in CUT_OFF:
            whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return whole

    def events_of(self, whole: Json) -> Iterator[Event]:
        for number, (kind, fields) in enumerate(_response_events(whole)):
            yield named_event(f"response.{kind}", sequence_number=number, **fields)


def _turn(item: object, index: int) -> Message:
    if not isinstance(item, dict):
        raise BadRequestError(f"the request's input[{index}] is not an object")
    if isinstance(item.get("role"), str):
        return item
    # Tool calls, their outputs and reasoning have no role of their own.
    is_output = str(item.get("type")).endswith("_output")
    return {"role": "tool" if is_output else "assistant", "content": [item]}


def _response_events(whole: Json) -> _Events:
    not_yet_known = dict.fromkeys(("usage", "incomplete_details", "error"))
    opening: Json = {**whole, **not_yet_known, "status": "in_progress", "output": []}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(whole["output"]):
        yield from _item_events(item, index)
    status = whole.get("status")
    if status not in ("incomplete", "failed"):
        status = "completed"
    yield status, {"response": whole}


def _item_events(item: Json, index: int) -> _Events:
    lists = []
    if item.get("type") in ("message", "reasoning"):
        lists = [name for name in _PARTS if item.get(name)]
    empty: Json = _emptied(item) | {name: [] for name in lists}
    if "status" in item:
        empty["status"] = "in_progress"
    yield "output_item.added", {"output_index": index, "item": empty}
    place = {"output_index": index, "item_id": item.get("id")}
    yield from _delta_events(item, place)
    for name in lists:
        for number, part in enumerate(item[name]):
            yield from _part_events(part, _PARTS[name], place | {f"{name}_index": number})
    yield "output_item.done", {"output_index": index, "item": item}


def _part_events(part: Json, name: str, place: Json) -> _Events:
    yield f"{name}.added", place | {"part": _emptied(part)}
    yield from _delta_events(part, place)
    for number, annotation in enumerate(part.get("annotations") or ()):
        yield "output_text.annotation.added", place | {"annotation_index": number, "annotation": annotation}
    yield f"{name}.done", place | {"part": part}


def _emptied(piece: Json) -> Json:
    """Give an item or a part as it is before its deltas."""
    empty = dict(piece)
    if piece.get("type") in _DELTAS:
        field, _ = _DELTAS[piece["type"]]
        empty[field] = ""
    if piece.get("annotations"):
        empty["annotations"] = []
    return empty


def _delta_events(piece: Json, place: Json) -> _Events:
    if piece.get("type") not in _DELTAS:
        return
    field, name = _DELTAS[piece["type"]]
    if name == "output_text":
        place = place | {"logprobs": piece.get("logprobs") or []}
    yield f"{name}.delta", place | {"delta": piece[field]}
    yield f"{name}.done", place | {key: piece[key] for key in (field, "name") if key in piece}
