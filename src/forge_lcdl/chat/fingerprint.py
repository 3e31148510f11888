"""A request as a recording keeps it: in parts, so that a miss can say which of them changed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forge_lcdl._json import canonical, digest, digest_of_canonical
from forge_lcdl._secrets import Redactor
from forge_lcdl._text import quote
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
