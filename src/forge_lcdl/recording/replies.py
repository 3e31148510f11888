"""A reply as a recording stores it, and as a replay gives it back.

What a reply repeats of its request is taken out or noted when it is stored, and put back from today's request.
"""

import base64
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from forge_lcdl._util.json import dumps, lenient_loads, map_texts, texts_in
from forge_lcdl._util.secrets import MASK, Redactor, masked_text, secret_variables
from forge_lcdl.core.exchange import MAX_BODY_BYTES, HttpResponse, Request, Response
from forge_lcdl.providers.api import Json, object_at, objects_in, without
from forge_lcdl.providers.streams import SERVER_SENT, Event, framing_of
from forge_lcdl.providers.wire import APIS, delivered, whole_reply
from forge_lcdl.recording.key import UUID, loose_text
from forge_lcdl.types import ToolCall, Usage

_FIELDS = (
    *("ok", "body", "finish_reason", "model", "failure_kind", "generated"),
    *("cost_usd", "price_source", "extras", "retries"),
)
# These keys of a stored reply hold what was said. The others are figures and our own words.
_SAID = ("body", "generated", "tool_calls", "json", "text", "events")
_AS_REQUESTED = "[as requested]"
# A reply that spells the start of this mark itself is stored with a second colon.
_MARK = "[redacted:"
_MASKED_SECRET = re.compile(r"\[redacted:(?::|(\d+):(\d+)\]|\$(\w+)\])")
# A stream's events hold pieces of text under these keys.
_PIECE_KEYS = {
    *("content", "text", "delta", "response", "refusal", "transcript"),
    *("arguments", "partial_json", "input", "thinking", "reasoning", "reasoning_content"),
}
_INDEX_KEYS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")
_ID_KEY = re.compile(r"(^id|_id|Id|ignature|^encrypted_content)$")
_SHORTEST_REPEATED = 4
_SHORTEST_QUOTED = 16


def stored(reply: Response, request: Request, redactor: Redactor) -> Json:
    """Convert a reply to what a recording keeps of it, which has no secret, no header and nothing of the request."""
    saved: Json = {name: getattr(reply, name) for name in _FIELDS}
    if reply.http and reply.ok:
        del saved["body"]  # It can be read again from the response.
    if reply.http:
        saved |= _stored_http(reply.http, request)
    elif reply.tool_calls:
        saved["tool_calls"] = [asdict(call) for call in reply.tool_calls]
    counts = {name: getattr(reply.usage, name, None) for name in Usage.__slots__}
    saved["usage"] = reply.usage and {name: count for name, count in counts.items() if count is not None}
    saved["seconds"] = round(reply.seconds, 4)
    saved["overlap"] = round(reply.overlap, 4) or None
    saved["is_unfinished"] = reply.is_unfinished or None
    saved = {name: value for name, value in saved.items() if value is not None}

    said = {name: saved[name] for name in _SAID if name in saved}
    text = dumps(said)
    repeats = _repeated_values(text, request.key.values)
    # A changing value may be a secret too. It is then stored under a name, in whose place a replay puts today's value.
    names = {value: f"[redacted value {places[0]}]" for value, places in repeats.items() if redactor.finds_any(value)}
    if repeats:
        saved["repeats"] = {names.get(value, value): places for value, places in repeats.items()}
    if _MARK in text:
        said = map_texts(said, lambda each: each.replace(_MARK, f"{_MARK}:"), keys=True)
    said = _swapped(said, names)
    if redactor.finds_any(text) or "\\u" in text:
        said = map_texts(said, lambda each: masked_text(each, redactor, mask_for(request)), keys=True)
    saved |= said if reply.ok or reply.generated is not None else _without_quotations(said, request)
    if "events" in saved:
        saved["events"] = base64.b64encode(zlib.compress(json.dumps(saved["events"]).encode(), 9)).decode()
    return saved


def restored(saved: Json, request: Request | None) -> Response:
    """Make the reply that a replay gives. Without a request it has only its figures. Raises ValueError if damaged."""
    usage = Usage(**saved["usage"]) if "usage" in saved else None
    if request and "events" in saved:
        saved = {**saved, "events": _unpacked(saved["events"])}
    if request:
        saved = {**saved, **_with_todays_values({name: saved[name] for name in _SAID if name in saved}, saved, request)}
    known = {name: saved[name] for name in (*_FIELDS, "seconds", "overlap", "is_unfinished") if name in saved}
    calls = tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in saved.get("tool_calls", ()))
    reply = Response(**{"body": "", **known}, usage=usage, tool_calls=calls, source="replay")
    if not request or not request.app or not {"json", "text", "bytes"} & saved.keys():
        return reply
    http = _restored_http(saved, request)
    api = APIS[request.app.api]
    answer = None if "body" in saved else api.answer(whole_reply(api, http)[0])
    return (
        replace(reply, body=answer.body, tool_calls=answer.tool_calls, http=http)
        if answer
        else replace(reply, http=http)
    )


def _stored_http(http: HttpResponse, request: Request) -> Json:
    saved: Json = {"status": http.status, "content_type": http.content_type, "spelling": _spelling_of(http) or None}
    framing = framing_of(http)
    if framing:
        events = [Event(head, _swap_echoes(data, request, hide=True)) for head, data in framing.events(http.body)]
        return {**saved, "text": _take_out_pieces(events), "events": events}
    body = lenient_loads(http.body)
    if isinstance(body, dict | list):
        return {**saved, "json": _swap_echoes(body, request, hide=True)}
    try:
        return {**saved, "text": http.body.decode()}
    except UnicodeDecodeError:
        return {**saved, "bytes": base64.b64encode(http.body).decode()}


def _restored_http(saved: Json, request: Request) -> HttpResponse:
    if "status" not in saved:  # It was asked for whole, whatever the app had asked.
        return delivered(saved["json"], request)
    http = HttpResponse(saved["status"], {"content-type": saved["content_type"]} if saved["content_type"] else {}, b"")
    spelling = saved.get("spelling", "")
    if "events" in saved:
        events = [Event(head, _swap_echoes(data, request, hide=False)) for head, data in saved["events"]]
        _put_back_pieces(events, saved["text"])
        spelled = [Event(head, _spelled(data, spelling) if isinstance(data, dict) else data) for head, data in events]
        body = (framing_of(http) or SERVER_SENT).body(spelled)
        return http._replace(body=body.replace(b"\n", b"\r\n") if "crlf" in spelling else body)
    if "json" in saved:
        return http._replace(body=_spelled(_swap_echoes(saved["json"], request, hide=False), spelling).encode())
    return http._replace(body=saved["text"].encode() if "text" in saved else base64.b64decode(saved["bytes"]))


def _spelling_of(http: HttpResponse) -> str:
    """Note how the provider wrote its JSON, since an app that reads the bytes itself may depend on it."""
    signs = {
        "utf8": not http.body.isascii(),
        "compact": not re.search(rb'(?<!\\)": ', http.body),
        "crlf": http.body.endswith(b"\r\n") and "amazon" not in http.content_type,
    }
    return " ".join(name for name, holds in signs.items() if holds)


def _spelled(data: Any, spelling: str) -> str:
    separators = (",", ":") if "compact" in spelling else None
    text = json.dumps(data, ensure_ascii="utf8" not in spelling, separators=separators)
    return text.encode(errors="backslashreplace").decode()


def _unpacked(events: str) -> Any:
    try:
        return json.loads(zlib.decompressobj().decompress(base64.b64decode(events), MAX_BODY_BYTES))
    except zlib.error as error:
        raise ValueError(str(error)) from None


# A stream's text comes in small pieces, which cut words, keys and UUIDs apart. So each text is stored whole, where it
# can be read and masked, and the events keep the length of each piece. They are much alike, and are stored compressed.


def _take_out_pieces(events: Sequence[Event]) -> dict[str, str]:
    pieces: dict[str, list[str]] = {}
    for holder, key, name in _places_of_pieces(events):
        if isinstance(holder[key], str) and holder[key]:
            pieces.setdefault(name, []).append(holder[key])
            holder[key] = {"$piece": len(holder[key])}
    return {name: "".join(texts) for name, texts in pieces.items()}


def _put_back_pieces(events: Sequence[Event], texts: dict[str, str]) -> None:
    places = [place for place in _places_of_pieces(events) if isinstance(place[0][place[1]], dict)]
    last_of = {name: number for number, (_, _, name) in enumerate(places)}
    starts = dict.fromkeys(last_of, 0)
    for number, (holder, key, name) in enumerate(places):
        # The last piece takes the rest, because a mask or today's value may have another length.
        end = len(texts[name]) if number == last_of[name] else starts[name] + holder[key]["$piece"]
        holder[key], starts[name] = texts[name][starts[name] : end], end


def _places_of_pieces(events: Sequence[Event]) -> Iterator[tuple[Json, str, str]]:
    """List each object that holds a piece, with the piece's key and the name of the text that it belongs to."""

    def places(value: Any, path: str) -> Iterator[tuple[Json, str, str]]:
        if isinstance(value, list):
            for item in value:
                yield from places(item, path)
        elif isinstance(value, dict):
            path += "".join(f"{value[key]}." for key in _INDEX_KEYS if isinstance(value.get(key), int))
            for key, item in value.items():
                if key in _PIECE_KEYS and (isinstance(item, str) or (isinstance(item, dict) and "$piece" in item)):
                    yield value, key, path + key
                else:
                    yield from places(item, f"{path}{key}.")

    for event in events:
        kind = str(event.fields.get("type") or "")
        if not kind or kind.endswith("delta"):  # The other events of such a stream repeat its text.
            yield from places(event.data, f"{kind}." if kind else "")


def _swap_echoes(body: Any, request: Request, *, hide: bool) -> Any:
    """Hide the fields that a gateway repeats of the request, such as `instructions` or `tools`, or put them back."""
    if not isinstance(body, dict) or not request.app:
        return body
    if isinstance(body.get("response"), dict):
        return {**body, "response": _swap_echoes(body["response"], request, hide=hide)}
    echoable = {*request.options, *APIS[request.app.api].prompt_fields, "prompt_cache_key"}.intersection(body)
    if not echoable:
        return body
    asked = object_at(lenient_loads(request.app.body))

    def swap(echo: Any, original: Any) -> Any:
        if hide and echo == original and echo and isinstance(echo, str | list | dict):
            return _AS_REQUESTED
        if isinstance(echo, str) and echo.startswith(_AS_REQUESTED):
            # A gateway that says these very words has them stored with one more sign, to tell them from the mark.
            return f"{echo}+" if hide else original if echo == _AS_REQUESTED else echo.removesuffix("+")
        # A provider may fill in defaults, so an echo that differs can still have equal parts.
        if isinstance(echo, dict) and isinstance(original, dict):
            return {key: swap(item, original.get(key)) for key, item in echo.items()}
        if isinstance(echo, list) and isinstance(original, list):
            return [swap(*pair) for pair in zip(echo, original, strict=False)] + echo[len(original) :]
        return echo

    return {name: swap(value, asked.get(name)) if name in echoable else value for name, value in body.items()}


def mask_for(request: Request) -> Callable[[str], str]:
    """Make the mask for a secret in a reply. It names a place in the request or a variable, for a replay to look."""

    def mask(secret: str) -> str:
        escaped = json.dumps(secret)[1:-1]
        start = loose_text(request).find(escaped)
        if start >= 0:
            return f"[redacted:{start}:{len(escaped)}]"
        names = [name for name, value in secret_variables().items() if value == secret and name.isidentifier()]
        return f"[redacted:${min(names)}]" if names else MASK

    return mask


def _without_quotations(error: Json, request: Request) -> Json:
    """Hide the prompt where an error quotes it, as one about its length may, whole or in part."""
    prompt = Redactor()
    for text in texts_in(request.messages):
        if len(text) >= _SHORTEST_QUOTED:
            prompt.protect(text)
    return dict(map_texts(error, lambda text: prompt.excerpt(prompt.text(text, mask_for(request)))))


def _repeated_values(said: str, values: Sequence[str]) -> dict[str, list[int]]:
    """Note the request's changing values that a reply repeats, each with its places among them."""
    repeats: dict[str, list[int]] = {}
    for place, value in enumerate(values):
        for spelled in dict.fromkeys([value, value.upper(), value.lower()] if UUID.fullmatch(value) else [value]):
            if len(spelled) >= _SHORTEST_REPEATED and dumps(spelled)[1:-1] in said:
                repeats.setdefault(spelled, []).append(place)
    return repeats


def _swapped(said: Json, swaps: dict[str, str]) -> Json:
    if swaps:
        pattern = re.compile("|".join(map(_whole_value, sorted(swaps, key=len, reverse=True))))
        said = map_texts(said, lambda text: pattern.sub(lambda found: swaps[found[0]], text), keys=True)
    return said


def _with_todays_values(said: Json, saved: Json, request: Request) -> Json:
    swaps = {}
    for old, places in saved.get("repeats", {}).items():
        todays = [request.key.values[place] for place in places if place < len(request.key.values)]
        if UUID.fullmatch(old):  # A model may have changed its case.
            todays = [value.upper() if old.isupper() else value.lower() for value in todays]
        # Today's date may once have equalled a fixed date of the case's. The reply is then taken to mean the fixed one.
        if todays and old not in todays:
            swaps[old] = todays[0]
    said = _swapped(said, swaps)
    if _MARK in dumps(said):
        asked = loose_text(request)

        def secret(found: re.Match[str]) -> str:
            if found[3]:
                return secret_variables().get(found[3], found[0])
            if not found[1]:
                return _MARK
            start, length = int(found[1]), int(found[2])
            return str(lenient_loads(f'"{asked[start : start + length]}"') or found[0])

        said = map_texts(said, lambda text: _MASKED_SECRET.sub(secret, text), keys=True)
    return said


def _whole_value(value: str) -> str:
    """Make a pattern for a value that does not match it inside a longer number."""
    before = r"(?<!\d)" if value[0].isdigit() else ""
    after = r"(?!\d)" if value[-1].isdigit() else ""
    return before + re.escape(value) + after


def same_answer(old: Response, new: Response, request: Request) -> dict[str, str] | None:
    """Compare two replies to one request. If they differ only in the provider's ids, map each new id to the old one."""
    api = APIS[request.app.api] if request.app else None
    wholes = [whole_reply(api, reply.http)[0] if api and reply.http else {} for reply in (old, new)]
    answers = []
    for reply, whole in zip((old, new), wholes, strict=True):
        calls = [(call.name, call.arguments) for call in reply.tool_calls]
        cost = None if reply.price_source == "settings" else reply.cost_usd
        # Of a call that is no generation we read nothing, so all that came back counts.
        rest = None if not api or api.kind == "generation" else without(whole, "id", "created") or reply.http
        figures = (reply.failure_kind, reply.finish_reason, reply.model, reply.usage, cost, reply.is_unfinished)
        answers.append((reply.text, calls, rest, figures, reply.extras))
    if answers[0] != answers[1]:
        return None
    ids = {new_call.id: old_call.id for old_call, new_call in zip(old.tool_calls, new.tool_calls, strict=True)}
    return ids | dict(_id_pairs(wholes[1], wholes[0]))


def _id_pairs(new: Any, old: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(new, dict) and isinstance(old, dict):
        for name in new.keys() & old.keys():
            yield from _id_pairs(new[name], old[name], name)
    elif isinstance(new, list) and isinstance(old, list) and objects_in(new[:1]):
        for pair in zip(new, old, strict=False):
            yield from _id_pairs(*pair)
    elif isinstance(new, str) and isinstance(old, str) and _ID_KEY.search(key):
        yield new, old
