"""OpenAI's chat completions, completions and embeddings, which most other providers also speak."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from forge_lcdl._util.json import dumps, is_number, lenient_loads
from forge_lcdl._util.text import plural, quote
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
    first_of,
    model_fault,
    object_at,
    objects_in,
    text_in,
    tool_call,
    turns_in,
    without,
)
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message, ToolCall

# Azure names the model, as its deployment, in the path.
_DEPLOYMENT = r"(?:/deployments/(?P<model>[^/]+))?"


class ChatCompletions(Api):
    name = "chat/completions"
    price_flavor = "chat"
    kind = "generation"
    path = re.compile(rf"{_DEPLOYMENT}/chat/completions$")
    prompt_fields: tuple[str, ...] = ("messages",)
    has_fakes = True

    def messages_of(self, body: Json) -> list[Message]:
        return turns_in(body)

    def answer(self, whole: Json) -> Response | None:
        choice = first_of(whole.get("choices"))
        message = choice.get("message")
        if not isinstance(message, dict) or not message:
            # Gemini's compatible endpoint leaves out a message that it has filtered.
            blank = answered("", choice.get("finish_reason"))
            return blank if message == {} or not blank.ok else None
        content = message.get("content")
        if isinstance(content, list):
            content = text_in(content, "text", "text")
        if not isinstance(content, str | None):
            return None
        answer = answered(content or "", choice.get("finish_reason"), calls_in(message), message.get("refusal"))
        has_reasoning = message.get("reasoning") or message.get("reasoning_content")
        is_blank = not answer.body.strip() and not answer.tool_calls
        if answer.ok and has_reasoning and is_blank and answer.finish_reason not in CUT_OFF:
            return model_fault(answer, "empty", "the reply is empty: the model wrote only to its reasoning field")
        return answer

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        whole: Json = {}
        choice: Json = {}
        deltas = []
        for event in events:
            whole |= {name: value for name, value in event.fields.items() if value}
            for part in objects_in(event.fields.get("choices")):
                if not part.get("index"):  # Only the first of several choices is read.
                    choice |= {name: value for name, value in part.items() if value}
                    deltas.append(object_at(part, "delta") or {"content": part.get("text")})
        message: Json = {name: text_in(deltas, name) for name in ("refusal", "reasoning", "reasoning_content")}
        contents = [delta.get("content") for delta in deltas]
        message["content"] = "".join(each if isinstance(each, str) else text_in(each, "text") for each in contents)
        message["tool_calls"] = _joined_calls(deltas)
        whole["choices"] = [{**choice, "message": message, "text": message["content"]}] if deltas else []
        whole.setdefault("usage", object_at(whole, "x_groq", "usage"))
        return whole, "finish_reason" in choice or any(event.data == "[DONE]" for event in events)

    def fake(self, request: Request, reply: Response) -> Json:
        message: Json = {"role": "assistant", "content": reply.body, "refusal": None}
        if reply.tool_calls:
            message["content"] = reply.body or None
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
                for call_id, call in faked_calls(reply)
            ]
        finish_reason = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
        prompt, completion = faked_tokens(reply)
        return {
            "id": "chatcmpl-fake",
            "object": "chat.completion",
            "created": 1,
            "model": faked_model(request, reply),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": None}],
            "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion},
        }

    def events_of(self, whole: Json) -> Iterator[Event]:
        shared = without(whole, "choices", "usage") | {"object": "chat.completion.chunk"}
        for index, choice in enumerate(whole["choices"]):
            delta = {"role": "assistant", **choice["message"]}
            if delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": number} for number, call in enumerate(delta["tool_calls"])]
            yield Event("", {**shared, "choices": [{"index": index, "delta": delta, "finish_reason": None}]})
            yield Event("", {**shared, "choices": [without(choice, "message") | {"index": index, "delta": {}}]})
        if whole.get("usage"):
            yield Event("", {**shared, "choices": [], "usage": whole["usage"]})
        yield Event("", "[DONE]")


class Completions(ChatCompletions):
    name = "completions"
    path = re.compile(rf"{_DEPLOYMENT}/(?P<resource>(?:fim/)?completions)$")
    prompt_fields = ("prompt",)
    has_fakes = False

    def messages_of(self, body: Json) -> list[Message]:
        return as_turn("user", body.get("prompt"))

    def answer(self, whole: Json) -> Response | None:
        choice = first_of(whole.get("choices"))
        return answered(choice["text"], choice.get("finish_reason")) if isinstance(choice.get("text"), str) else None


class Embeddings(Api):
    name = "embeddings"
    price_flavor = "embeddings"
    kind = "embedding"
    path = re.compile(rf"{_DEPLOYMENT}(?<!/api)/embeddings$")
    prompt_fields = ("input",)
    has_fakes = True

    def messages_of(self, body: Json) -> list[Message]:
        inputs = body.get("input")
        if isinstance(inputs, str) or _is_vector(inputs):  # It is one text, or the tokens of one.
            inputs = [inputs]
        if not isinstance(inputs, list) or not inputs:
            raise BadRequestError('the request lacks its "input", which must be text or a list of at least one')
        if body.get("stream"):
            raise BadRequestError("embeddings cannot be streamed")
        return [{"role": "user", "content": each} for each in inputs]

    def answer(self, whole: Json) -> Response | None:
        return Response(True, "") if isinstance(whole.get("data"), list) else None

    def fake(self, request: Request, reply: Response) -> Json:
        # OpenAI's SDK asks for base64 but also takes numbers. Unlike base64's 32 bits, they keep a fake's 0.1 as it is.
        vectors = _faked_vectors(reply.body, len(request.messages))
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        prompt, _ = faked_tokens(reply)
        usage = {"prompt_tokens": prompt, "total_tokens": prompt}
        return {"object": "list", "model": faked_model(request, reply), "data": data, "usage": usage}


def is_usage_chunk(event: Event) -> bool:
    """Recognise the chunk that `include_usage` adds. It has no choice, which would trip an app that did not ask."""
    return bool(event.fields.get("usage")) and not event.fields.get("choices") and not event.fields.get("error")


def calls_in(message: Json) -> list[ToolCall]:
    """List the tool calls in a chat's message."""
    calls = []
    for entry in _call_entries(message):
        tool = object_at(entry, "function") or object_at(entry, "custom") or entry
        calls.append(tool_call(entry.get("id"), tool.get("name"), tool.get("arguments", tool.get("input"))))
    return calls


def _call_entries(message: Json) -> list[Json]:
    """List the `tool_calls` of a message or a delta, or else the one call that it has in the API's older form."""
    old_form = message.get("function_call")
    return objects_in(message.get("tool_calls")) or ([{"function": old_form}] if old_form else [])


def _joined_calls(deltas: Sequence[Json]) -> list[Json]:
    calls: list[Json] = []
    latest: dict[str, Json] = {}
    for delta in deltas:
        for piece in _call_entries(delta):
            index = str(piece.get("index"))
            # Some gateways give every call the same index, so a new id starts a new call too.
            if index not in latest or piece.get("id") not in (None, "", latest[index]["id"]):
                latest[index] = {"id": piece.get("id"), "name": "", "arguments": ""}
                calls.append(latest[index])
            tool = object_at(piece, "function") or object_at(piece, "custom")
            arguments = tool.get("arguments") or tool.get("input") or ""
            latest[index]["name"] = latest[index]["name"] or tool.get("name")
            latest[index]["arguments"] += arguments if isinstance(arguments, str) else dumps(arguments)
    return calls


def _faked_vectors(fake: str, count: int) -> list[Any]:
    """Give a vector for each input. A single one serves for all."""
    value = lenient_loads(fake)
    if _is_vector(value):
        return [value] * count
    if not isinstance(value, list) or not all(map(_is_vector, value)):
        cause = f"the fake for an embedding must be a list of numbers, or a list of those, not {quote(fake)}"
        raise BadRequestError(cause)
    if len(value) != count:
        cause = f"the fake has {plural(len(value), 'vector')}, but the request has {plural(count, 'input')}"
        raise BadRequestError(cause)
    return value


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(map(is_number, value))
