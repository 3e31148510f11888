"""What we need to know of a model API. Each provider's file fills this in for its own shapes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote, unquote

from forge_lcdl._util.json import dumps, loads
from forge_lcdl._util.text import one_line
from forge_lcdl.core.exchange import Request, Response
from forge_lcdl.providers.streams import Event
from forge_lcdl.types import Message, ToolCall, Usage

Json = dict[str, Any]


class BadRequestError(Exception):
    """Says why an app's request is turned away."""


# These cost only their tokens.
_FREE_TOOLS = ("web_fetch_requests", "tool_search_requests")


class Api:
    """One API's requests and replies. This base class reads none, and so serves the calls that are only recorded.

    Attributes:
        name: What recordings and messages call it.
        kind: A "generation" may have its model replaced, and an "embedding" may not. Of an "other" call we know
            neither the answer nor the cost. A "side" call, such as one that counts tokens, is free and tests no model.
        path: Matches the end of a request's path. Its group `model` is there if the path names the model.
        prompt_fields: The fields of a request's body that `messages_of` reads.
        key_header: The header in which a gateway takes its key.
        price_flavor: What genai-prices calls it, for a provider that has several APIs.
        has_fakes: Whether `fake` and `events_of` are implemented.
    """

    name = "other"
    kind: Literal["generation", "embedding", "other", "side"] = "other"
    path = re.compile(r"(?:.*/v\d\w*)?/(?P<resource>(?:.*?\bmodels?/(?P<model>[^:]+?)(?=:|/invoke))?.*)$")
    prompt_fields: tuple[str, ...] = ()
    key_header = "Authorization"
    price_flavor = "default"
    has_fakes = False

    def model_of(self, path: str, body: Json) -> str:
        """Name the model that a request asks for. It is empty if the server is left to choose."""
        in_path = self._parts(path).get("model")
        return unquote(in_path) if in_path else str(body.get("model") or "")

    def with_model(self, path: str, body: Json, model: str) -> tuple[str, Json]:
        """Ask for another model, in the path or the body or both, as the request had it."""
        found = self.path.search(path)
        if found and found.groupdict().get("model"):
            path = path[: found.start("model")] + quote(model, safe="") + path[found.end("model") :]
            if "model" not in body:
                return path, body
        return path, {**body, "model": model}

    def resource(self, path: str) -> str:
        """Give the part of the path that follows a gateway's base URL."""
        return self._parts(path).get("resource") or self.name

    def _parts(self, path: str) -> Mapping[str, str | None]:
        found = self.path.search(path)
        return found.groupdict() if found else {}

    def is_stream(self, path: str, body: Json) -> bool:
        return bool(body.get("stream")) or "stream" in path.rpartition("/")[2].rpartition(":")[2]

    def messages_of(self, body: Json) -> list[Message]:
        """List a request's prompt as messages with a role each. Raises BadRequestError."""
        return []

    def answer(self, whole: Json) -> Response | None:
        """Read a whole reply. Return None if it has no answer in a form that we know."""
        return Response(True, "")

    def usage(self, whole: Json) -> Any:
        """Give a whole reply's token counts, under OpenAI's or Anthropic's names."""
        return whole.get("usage")

    def hosted_tools(self, whole: Json) -> Mapping[str, int]:
        """Count the uses of each tool that the provider ran for a fee, under genai-prices' name if it has one."""
        return {
            "web_searches" if name == "web_search_requests" else name: count
            for name, count in object_at(whole, "usage", "server_tool_use").items()
            if type(count) is int and count > 0 and name not in _FREE_TOOLS
        }

    def joined(self, events: Sequence[Event]) -> tuple[Json, bool]:
        """Put a stream together as a whole reply, and tell whether the stream reached its end."""
        errors = [event.fields for event in events if event.fields.get("error")]
        return errors[0] if errors else {}, True

    def fake(self, request: Request, reply: Response) -> Json:
        """Build the whole reply for a fake. Its ids are fixed, since they come back in the app's next request."""
        raise NotImplementedError

    def events_of(self, whole: Json) -> Iterator[Event]:
        """Take a whole reply apart into a stream, for a fake or for a reply that was recorded whole."""
        raise NotImplementedError


class SideCall(Api):
    name = "side"
    kind = "side"


def turns_in(body: Json, field: str = "messages") -> list[Message]:
    """Copy the body's list of messages. Raises BadRequestError."""
    turns = body.get(field)
    if not isinstance(turns, list) or not turns:
        raise BadRequestError(f'the request lacks its "{field}", which must be a list of at least one')
    for index, turn in enumerate(turns):
        if not isinstance(turn, dict) or not isinstance(turn.get("role"), str):
            raise BadRequestError(f"the request's {field}[{index}] is not an object with a role")
    return list(turns)


def as_turn(role: str, content: Any) -> list[Message]:
    """Make a message of a field such as `system`, or none if the request lacks it."""
    return [{"role": role, "content": content}] if content else []


def object_at(value: Any, *keys: str) -> Json:
    """Follow keys to what should be an object. A reply of another shape gives an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    """Pick the objects from what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first_of(value: Any) -> Json:
    return next(iter(objects_in(value)), {})


def text_in(parts: Any, field: str, kind: str | None = None) -> str:
    """Join one field of a list of parts, or of those parts that have this type."""
    return "".join(str(part.get(field) or "") for part in objects_in(parts) if kind in (None, part.get("type")))


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def tool_call(call_id: object, name: object, arguments: Any) -> ToolCall:
    """Make a tool call from arguments that are JSON text or already parsed. Bad ones are kept as the model's text."""
    text = arguments if isinstance(arguments, str) else dumps({} if arguments is None else arguments)
    try:
        parsed = loads(text) if text.strip() else {}
    except ValueError:
        parsed = None
    return ToolCall(str(call_id or ""), str(name or ""), parsed if isinstance(parsed, dict) else text)


_OUT_OF_ROOM = ("max_output_tokens", "model_context_window_exceeded", "reasoning_deadline_exceeded", "MAX_TOKENS")
_FILTERED = re.compile(
    r"content_filter|guardrail|(image_)?(safety|prohibited_content|recitation)|blocklist|spii", re.IGNORECASE
)


def answered(text: str, finish: object, calls: Sequence[ToolCall] = (), refusal: object = None) -> Response:
    """Make the response for what a model said, and for why it stopped, in any API's words."""
    reason = "length" if finish in _OUT_OF_ROOM else finish if isinstance(finish, str) else None
    answer = Response(True, text, reason, tool_calls=tuple(calls))
    if refusal:
        return model_fault(answer, "refused", f"the model refused: {one_line(str(refusal))}")
    if _FILTERED.match(reason or ""):
        return model_fault(answer, "filtered", "a content filter blocked the reply")
    if re.match("schema_enforcement_failed|malformed_", reason or "", re.IGNORECASE):
        return model_fault(answer, "not_json", f"the model's output did not have the required form ({reason})")
    return answer


def model_fault(answer: Response, kind: str, cause: str) -> Response:
    return replace(answer, ok=False, body=cause, failure_kind=kind, generated=answer.body)


def faked_calls(reply: Response) -> list[tuple[str, ToolCall]]:
    """List a fake's tool calls, each with an id."""
    return [(call.id or f"call_{number}", call) for number, call in enumerate(reply.tool_calls, start=1)]


def arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else dumps(call.arguments)


def faked_tokens(reply: Response) -> tuple[int, int]:
    """Give a fake's prompt and completion tokens. The SDKs want numbers, so what is unknown is 0."""
    usage = reply.usage or Usage()
    return usage.prompt_tokens or 0, usage.completion_tokens or 0


def faked_model(request: Request, reply: Response) -> str:
    return reply.model or (request.app.model if request.app else "")


def named_event(kind: str, **fields: Any) -> Event:
    return Event(f"event: {kind}", {"type": kind, **fields})


def forced_tool(options: Mapping[str, Any]) -> str | None:
    """Name the tool that `tool_choice` leaves the model no choice but to call, in any of the APIs' spellings."""
    choice, tools = options.get("tool_choice"), options.get("tools")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = object_at(choice, "allowed_tools") or choice
        choice, tools = allowed.get("mode"), allowed.get("tools")
    elif isinstance(choice, dict):
        choice, tools = (
            ("required", [choice]) if choice.get("type") in ("function", "tool") else (choice.get("type"), tools)
        )
    if choice not in ("required", "any") or len(objects_in(tools)) != 1:
        return None
    name = (object_at(first_of(tools), "function") or first_of(tools)).get("name")
    return name if isinstance(name, str) else None
