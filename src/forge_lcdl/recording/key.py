"""A request as a recording keeps it: in parts, so that a miss can say which of them changed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from forge_lcdl._util.json import canonical, digest, digest_of_canonical
from forge_lcdl._util.secrets import Redactor, public_url
from forge_lcdl._util.text import quote
from forge_lcdl.core.exchange import Request
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.types import Message

Fingerprint = dict[str, Any]

_LONGEST_PLAIN_VALUE = 40


def fingerprint(model: str, messages: list[Message], options: Mapping[str, Any], redactor: Redactor) -> Fingerprint:
    """Messages are kept as their hashes, and so is any value that is long or secret. Never change how."""
    params = {}
    for name, value in options.items():
        text = canonical(value)
        if len(text) <= _LONGEST_PLAIN_VALUE and not redactor.finds_any(text):
            params[name] = value
        else:
            params[name] = f"#{digest_of_canonical(text)}"
    turns = [f"{message.get('role')}:{digest(message)}" for message in messages]
    return {"model": model, "messages": turns, "params": params}


def is_same(old: Fingerprint, new: Fingerprint) -> bool:
    if old["model"] != new["model"] or old["messages"] != new["messages"] or old.get("api") != new.get("api"):
        return False
    return next(_param_changes(old["params"], new["params"]), None) is None


def changes(old: Fingerprint, new: Fingerprint) -> Iterator[str]:
    """How a request differs from a recorded one, in words."""
    if old.get("api") != new.get("api"):
        yield f"the API changed from {old.get('api', 'our chat')} to {new.get('api', 'our chat')}"
    if old["model"] != new["model"]:
        yield f"the model changed from {old['model']} to {new['model']}"
    yield from _message_changes(old["messages"], new["messages"])
    yield from _param_changes(old["params"], new["params"])


def _message_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    old_system, old_turns = _split_system(old)
    new_system, new_turns = _split_system(new)
    if old_system != new_system:
        yield "the system prompt changed"
    if old_turns[:-1] != new_turns[:-1]:
        yield "the earlier messages (examples or re-asks) changed"
    if old_turns[-1:] != new_turns[-1:]:
        yield "the prompt or the case's input changed"
    if old_turns == new_turns and sorted(old) == sorted(new) and old != new:
        yield "the order of the messages changed"


def _split_system(messages: Sequence[str]) -> tuple[list[str], list[str]]:
    system = [message for message in messages if message.startswith("system:")]
    turns = [message for message in messages if not message.startswith("system:")]
    return system, turns


def _param_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted({*old, *new}):
        if name in old and name in new and _is_same_value(old[name], new[name]):
            continue
        title = "the output schema" if name == "response_format" else name
        if _is_hash(old.get(name)) or _is_hash(new.get(name)):
            yield f"{title} changed"
        else:
            yield f"{title} changed from {_shown_value(old, name)} to {_shown_value(new, name)}"


def _is_same_value(old: object, new: object) -> bool:
    if isinstance(old, str) and old == new:
        return True
    # A live run hashes a value that holds a secret. A replay knows no secret, and keeps that value plain.
    return canonical(old) == canonical(new) or old == f"#{digest(new)}" or new == f"#{digest(old)}"


def _is_hash(value: object) -> bool:
    return isinstance(value, str) and value.startswith("#")


def _shown_value(params: Mapping[str, Any], name: str) -> str:
    return quote(params[name]) if name in params else "unset"


_STAND_IN = "<volatile>"  # it is hashed into recordings, so it must not change


def strip_volatile(call: Request) -> Request:
    """The call as it is counted and found in a recording."""
    if call.app and "prompt_cache_key" in call.options:  # some SDKs draw a new one for each run
        call = call._replace(
            options={name: value for name, value in call.options.items() if name != "prompt_cache_key"}
        )
    patterns = call.caller.scope.volatile
    if not patterns:
        return call
    return call._replace(messages=_without(patterns, call.messages), options=_without(patterns, dict(call.options)))


def _without(patterns: Sequence[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(patterns, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without(patterns, item) for item in value]
    if isinstance(value, str):
        for pattern in patterns:
            value = re.sub(pattern, _stand_in, value)
    return value


def _stand_in(match: re.Match[str]) -> str:
    return _STAND_IN if match[0] else ""


Conditions = dict[str, Any]

_HASH_LENGTH = 8
_CREDENTIAL = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


def conditions_of(settings: ModelSettings, options: Mapping[str, Any], gateway_url: str | None) -> Conditions:
    """`gateway_url` is None in a replay, which knows only a `base_url` of the model's own."""
    conditions: Conditions = {}
    url = settings.base_url or gateway_url
    if url:
        conditions["url"] = _url_hash(url)
    if settings.base_url:
        conditions["has_base_url"] = True
    if "response_format" in options:
        conditions["json_mode"] = settings.json_mode
    # A header may choose the provider. A credential does not, and must be free to change.
    headers = {name.lower(): value for name, value in settings.headers.items() if not _CREDENTIAL.search(name)}
    if headers:
        conditions["headers"] = digest(headers, _HASH_LENGTH)
    field_order = list(_field_names(options))
    if field_order:
        conditions["field_order"] = digest(field_order, _HASH_LENGTH)
    return conditions


def beta_features(headers: Mapping[str, str]) -> Conditions:
    """The features that an app's SDK switches on by a header."""
    betas = sorted(value for name, value in headers.items() if name.lower().endswith("-beta"))
    return {"betas": betas} if betas else {}


def changed_conditions(old: Conditions | None, new: Conditions) -> Iterator[str]:
    """How a call's conditions differ from a recorded reply's, in words. An entry that has none always fits."""
    if old is None:
        return
    if old.get("url") != new.get("url"):
        if old.get("has_base_url") or new.get("has_base_url"):
            yield "the model's base_url changed"
        elif "url" in new:
            yield "the gateway's URL changed"
    if old.get("json_mode") != new.get("json_mode"):
        yield f"json_mode changed from {old.get('json_mode')} to {new.get('json_mode')}"
    if old.get("headers") != new.get("headers"):
        yield "the model's headers changed"
    if old.get("betas") != new.get("betas"):
        yield "the app's beta header changed"
    if old.get("field_order") != new.get("field_order"):
        yield "the order of a schema's fields changed"


@lru_cache(maxsize=64)
def _url_hash(url: str) -> str:
    """A hash, since a recording is committed and a host's name may be private."""
    address = public_url(url.strip()).rstrip("/").removesuffix("/chat/completions")
    version = parse_qs(url.partition("?")[2]).get("api-version")
    return digest([address, version], _HASH_LENGTH)


def _field_names(value: Any) -> Iterator[str]:
    """The fields of every schema in a value, in the order in which a model would write them."""
    if isinstance(value, list):
        for item in value:
            yield from _field_names(item)
    elif isinstance(value, dict):
        if isinstance(value.get("properties"), dict):
            yield from value["properties"]
        for key in sorted(value):
            if isinstance(value[key], dict | list):
                yield from _field_names(value[key])
