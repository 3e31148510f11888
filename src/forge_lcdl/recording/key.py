"""How a request is recognised in a recording, which holds only hashes of it.

A request has two hashes. The exact one covers all of it. The loose one leaves out its *changing values*: UUIDs, and
whatever `volatile` names. Recordings depend on both, so nothing here may change what is hashed.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from forge_lcdl._util.json import canonical, digest, digest_of_canonical, map_texts
from forge_lcdl._util.secrets import is_credential, public_url
from forge_lcdl.core.exchange import Request, RequestKey
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.api import object_at, objects_in

# These are the things beside its request that shape a reply, such as where it went. Each is a hash or a short value.
Conditions = dict[str, Any]

HASH_LENGTH = 8
# A time on its own counts only with its seconds, since "09:00" is more often a shop's hours than the clock.
DATE = (
    r"(?<!\d)\d{4}-[01]\d-[0-3]\d(?!\d)"
    r"|(?:(?<=\d{4}-\d\d-\d\d[T ])\d\d:\d\d(?::\d\d)?|(?<![\d:])\d\d:\d\d:\d\d)(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
)
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_MIDDLE_OF_A_UUID = re.compile(r"-\w{4}-\w{4}-")  # This is far quicker to rule out.
# A long conversation is described by its ends, so that its lines do not grow with its length.
FIRST_MESSAGES, LAST_MESSAGES = 10, 20
MIDDLE = "(middle)"


# A message with a role and one line of text falls into this many pieces, and has nothing that could change places.
_PLAIN_MESSAGE_PIECES = 12


class Slot(NamedTuple):
    """One trial's place in a recording. Its lines are kept or replaced together, and the file is in this order."""

    suite: str
    model: str
    case: str
    variant: str
    repeat: int


class Lookup(NamedTuple):
    """All that a reply is saved under and found by.

    Attributes:
        slot: The trial whose reply it is.
        settings: Those of the model that is asked.
        chat_model: The model that a chat chose, where the slot names only `app`.
    """

    slot: Slot
    request: Request
    settings: ModelSettings
    conditions: Conditions
    chat_model: str | None = None


def key_of(request: Request) -> RequestKey:
    exact = _exact_text(request)
    loose, values = _without_changing_values(exact, request.caller.scope.volatile)
    exact_hash = digest_of_canonical(exact)
    return RequestKey(digest_of_canonical(loose) if values else exact_hash, exact_hash, tuple(values))


def loose_text(request: Request) -> str:
    """Write the request as its loose hash sees it. Every request that finds the same reply gives the same text."""
    return _without_changing_values(_exact_text(request), request.caller.scope.volatile)[0]


def undated_hash(request: Request) -> str | None:
    """Hash the request without its dates and times, if it has any, so that a miss can say that only those changed."""
    exact = _exact_text(request)
    if not re.search(r"-\d\d-\d\d|:\d\d:\d\d", exact):
        return None
    undated, _ = _without_changing_values(exact, (*request.caller.scope.volatile, "date"))
    return digest_of_canonical(undated, HASH_LENGTH)


def _exact_text(request: Request) -> str:
    # A model under test is in the name under which replies are filed, so only another model is part of the request.
    receiver = canonical([request.app and request.app.api, request.kept_model])
    options, _ = _read_options(json.dumps(request.options))
    return f"{receiver}\n[{canonical(request.messages)},{options}]"


def _without_changing_values(exact: str, patterns: Sequence[str]) -> tuple[str, list[str]]:
    receiver, _, text = exact.partition("\n")
    values: list[str] = []
    if patterns:
        text = canonical(without_volatile(json.loads(text), patterns, values))
    numbers: dict[str, int] = {}
    if _MIDDLE_OF_A_UUID.search(text):
        # Equal UUIDs get equal numbers, since moving a to b is another request than moving a to a.
        text = UUID.sub(lambda found: f"<uuid {numbers.setdefault(found[0], len(numbers))}>", text)
    return f"{receiver}\n{text}", [*values, *numbers]


def without_volatile(value: Any, patterns: Sequence[str], found: list[str]) -> Any:
    """Put a stand-in for each match of a `volatile` pattern in a value's texts, and add the matches to `found`."""

    def stand_in(match: re.Match[str]) -> str:
        if not match[0]:
            return ""
        found.append(match[0])
        return "<volatile>"

    def strip(text: str) -> str:
        for pattern in patterns:
            text = re.sub(DATE if pattern == "date" else pattern, stand_in, text)
        return text

    return map_texts(value, strip) if patterns else value


@lru_cache(maxsize=64)  # A suite's requests mostly have the same options.
def _read_options(text: str) -> tuple[str, str | None]:
    """Give options as canonical JSON, and a hash of the order of their schemas' fields, in which a model writes."""
    options = json.loads(text, object_hook=_with_required_sorted)
    fields = [UUID.sub("<uuid>", name) for name in _field_names(options)]
    return canonical(options), digest(fields, HASH_LENGTH) if fields else None


def _with_required_sorted(value: dict[str, Any]) -> dict[str, Any]:
    """Sort a schema's `required`, which libraries often make from a set."""
    if isinstance(value.get("required"), list):
        value["required"].sort(key=str)
    return value


def _field_names(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _field_names(item)
    elif isinstance(value, dict):
        if isinstance(value.get("properties"), dict):
            yield from value["properties"]
        for key in sorted(value):
            yield from _field_names(value[key])


def outline_of(request: Request) -> tuple[dict[str, Any], dict[str, Any]]:
    """Hash a request part by part, so that a later miss can say which part changed.

    Return the outline that a recording keeps, and the part that each of its hashes stands for.
    """
    volatile = request.caller.scope.volatile
    of_options, of_their_parts = _outline_of_options(json.dumps(request.options), volatile)
    parts = dict(of_their_parts)
    turns = [f"{each.get('role')}:{_hashed(each, volatile, parts)}" for each in with_middle_joined(request.messages)]
    outline: dict[str, Any] = {"messages": turns, **of_options}
    if request.messages:
        lines = re.split(r"[\[\]{},\"]|\\n", UUID.sub("", canonical(request.messages[-1])))
        outline["unordered"] = digest(sorted(lines), HASH_LENGTH) if len(lines) > _PLAIN_MESSAGE_PIECES else None
    outline["undated"] = undated_hash(request)
    return {name: value for name, value in outline.items() if value is not None}, parts


@lru_cache(maxsize=64)
def _outline_of_options(text: str, volatile: tuple[str, ...]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    options = json.loads(_read_options(text)[0])
    parts: dict[str, Any] = {}
    tools = {_tool_name(tool): _hashed(tool, volatile, parts) for tool in _tools_in(options)}
    # A tool's name is a part of the prompt too, so the recording has only its hash.
    parts |= {digest(name, HASH_LENGTH): name for name in tools}
    # A number gives nothing away, and a miss can then say what it was. Any text may be private.
    params = {name: value if is_plain(value) else _hashed(value, volatile, parts) for name, value in options.items()}
    return {"params": params, "tools": {digest(name, HASH_LENGTH): part for name, part in tools.items()} or None}, parts


def _hashed(part: Any, volatile: Sequence[str], parts: dict[str, Any]) -> str:
    """Hash a part without its changing values, and note in `parts` what the hash stands for."""
    text = canonical(without_volatile(part, volatile, []))
    name = digest_of_canonical(UUID.sub("<uuid>", text) if _MIDDLE_OF_A_UUID.search(text) else text, HASH_LENGTH)
    parts[name] = part
    return name


def is_plain(value: Any) -> bool:
    return isinstance(value, int | float | None)


def with_middle_joined(messages: Sequence[Any]) -> Sequence[Any]:
    if len(messages) <= FIRST_MESSAGES + LAST_MESSAGES + 1:
        return messages
    middle = {"role": MIDDLE, "content": messages[FIRST_MESSAGES:-LAST_MESSAGES]}
    return [*messages[:FIRST_MESSAGES], middle, *messages[-LAST_MESSAGES:]]


def _tools_in(options: Mapping[str, Any]) -> Iterator[Any]:
    """List a request's tools, as OpenAI, Anthropic, Gemini or Bedrock nest them."""
    for tool in objects_in(options.get("tools") or object_at(options.get("toolConfig")).get("tools")):
        yield from objects_in(tool.get("functionDeclarations")) or [tool]


def _tool_name(tool: dict[str, Any]) -> str:
    named = object_at(tool, "function") or object_at(tool, "toolSpec") or tool
    return str(named.get("name") or named.get("type") or next(iter(named), ""))


def conditions_of(request: Request, settings: ModelSettings, model: str, gateway_url: str | None) -> Conditions:
    """Describe how a request is sent to `model`. A replay has no `gateway_url`, since CI may not know it."""
    url = settings.base_url or gateway_url
    # A header may choose the provider. A credential does not, and must be free to change.
    headers = {name.lower(): value for name, value in settings.headers.items() if not is_credential(name)}
    conditions: Conditions = {
        "model": settings.model or model,
        "url": url and _url_hash(url),
        "has_base_url": bool(settings.base_url),
        "headers": headers and digest(headers, HASH_LENGTH),
        "settings": settings.params and request.takes_params and digest(settings.params, HASH_LENGTH),
        "field_order": _read_options(json.dumps(request.options))[1],
    }
    if request.app:
        conditions["stream"] = request.app.is_stream
        conditions["version"] = request.app.headers.get("anthropic-version")
        conditions["betas"] = sorted(value for name, value in request.app.headers.items() if name.endswith("-beta"))
    elif "response_format" in request.options:
        conditions["json_mode"] = settings.json_mode
    return {name: value for name, value in conditions.items() if value}


_CONDITION_WORDS = {
    "model": "the model changed from {old} to {new}",
    "json_mode": "json_mode changed from {old} to {new}",
    "headers": "the model's headers changed",
    "settings": "the model's params in [tool.lcdl.models] changed",
    "stream": "the request changed between a stream and a whole reply",
    "version": "the API version changed from {old} to {new}",
    "betas": "the app's beta header changed",
    "field_order": "the order of a schema's fields changed",
}


def changed_conditions(old: Conditions, new: Conditions) -> Iterator[str]:
    """Say in words how a request's conditions differ from those of a recorded reply."""
    if old.get("url") != new.get("url"):
        if old.get("has_base_url") or new.get("has_base_url"):
            yield "the model's base_url changed"
        elif "url" in new:
            yield "the gateway's URL changed"
    for name, words in _CONDITION_WORDS.items():
        if old.get(name) != new.get(name):
            yield words.format(old=old.get(name), new=new.get(name))


@lru_cache(maxsize=64)
def _url_hash(url: str) -> str:
    """Hash a URL, since a recording is committed and a host's name may be private."""
    address = public_url(url.strip()).rstrip("/").removesuffix("/chat/completions")
    version = parse_qs(url.partition("?")[2]).get("api-version")
    return digest([address, version], HASH_LENGTH)
