"""OpenAI's /responses."""

from collections.abc import Iterator, Mapping

from forge_lcdl.core.exchange import CUT_OFF, AppRequest, Response
from forge_lcdl.intercept.apis import common
from forge_lcdl.intercept.apis.common import Json, Refusal, named_event, only
from forge_lcdl.types import Message, ToolCall

_Events = Iterator[tuple[str, Json]]  # each one's type, without "response.", and its fields

# For each type of item or part that arrives as a delta: the field that holds its text, and its events' name.
_DELTAS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
# For each list of parts in a message or a reasoning item: its events' name.
_PARTS = {"summary": "reasoning_summary_part", "content": "content_part"}


def read(body: Json, headers: Mapping[str, str]) -> AppRequest:
    model = common.model_of(body)
    turns: list[Message] = []
    if body.get("instructions"):
        turns.append({"role": "system", "content": body["instructions"]})
    items = body.get("input")
    if isinstance(items, str):
        turns.append({"role": "user", "content": items})
    elif isinstance(items, list):
        turns.extend(_turn(item, index) for index, item in enumerate(items))
    elif items is not None or not body.get("prompt"):  # a prompt that the provider stores needs no input
        raise Refusal('the request lacks its "input", which must be text or a list')
    conversation = only(body, "instructions", "input")
    options = common.options_of(body, conversation)
    return AppRequest("responses", model, conversation, turns, options, headers, common.forced_tool(body))


def _turn(item: object, index: int) -> Message:
    if not isinstance(item, dict):
        raise Refusal(f"the request's input[{index}] is not an object")
    if isinstance(item.get("role"), str):
        return item
    # Tool calls, their outputs and reasoning have no role of their own.
    is_output = str(item.get("type")).endswith("_output")
    return {"role": "tool" if is_output else "assistant", "content": [item]}


def build(request: AppRequest, reply: Response) -> Json:
    calls = common.calls_of(reply)
    output: list[Json] = []
    if reply.body or not calls:
        text = {"type": "output_text", "text": reply.body, "annotations": []}
        message = {"type": "message", "id": "msg_fake", "role": "assistant", "status": "completed", "content": [text]}
        output.append(message)
    output.extend(map(_function_call, calls))
    prompt, completion = common.tokens_of(reply)
    whole = {
        "id": "resp_fake",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": reply.model or request.model,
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
        whole["status"] = "incomplete"
        whole["incomplete_details"] = {"reason": "max_output_tokens"}
    return whole


def _function_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": common.arguments_text(call),
        "status": "completed",
    }


def stream(whole: Json, body: Json) -> Iterator[str]:
    for number, (kind, fields) in enumerate(_response_events(whole)):
        yield named_event(f"response.{kind}", sequence_number=number, **fields)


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
    """An item or a part as it is before its deltas."""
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
    yield f"{name}.done", place | only(piece, field, "name")
