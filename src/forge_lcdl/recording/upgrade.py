"""Reading the lines of format 1, which releases 0.1 and 0.2 wrote. No other file knows how they differ from today's.

Such a line stays in its file as it is, until a live run replaces it. It has no hash of its whole request, so it is
indexed under a hash of its parts, and `old_key` works out the same for a request of today's.
"""

import re
from collections.abc import Mapping
from typing import Any

from forge_lcdl._util.json import digest
from forge_lcdl.core.exchange import merge_options
from forge_lcdl.recording.key import (
    FIRST_MESSAGES,
    HASH_LENGTH,
    LAST_MESSAGES,
    MIDDLE,
    Conditions,
    Lookup,
    is_plain,
    without_volatile,
)

Entry = dict[str, Any]


def is_old(entry: Entry) -> bool:
    return not entry.get("at")


def upgraded(entry: Entry) -> Entry:
    """Give a line of any format as today's entry. An old one has an empty `at`, so any newer reply comes first."""
    if "at" in entry:
        return entry
    old = entry["request"]
    hashes = {name: _hash_of_param(value) for name, value in old["params"].items()}
    turns = [turn[: turn.rindex(":") + 1 + HASH_LENGTH] for turn in old["messages"]]
    if len(turns) > FIRST_MESSAGES + LAST_MESSAGES + 1:
        turns[FIRST_MESSAGES:-LAST_MESSAGES] = [f"{MIDDLE}:"]
    request = {
        "key": _key(old["model"], old.get("api"), old["messages"], hashes),
        "occurrence": entry["occurrence"],
        "number": len(old["messages"]),
        "messages": turns,
        "params": {
            name: value if is_plain(value) else hashes[name][:HASH_LENGTH] for name, value in old["params"].items()
        },
        **{name: old[name] for name in ("api", "judge") if name in old},
    }
    reply = dict(entry["reply"])
    if "whole" in reply:
        reply["json"] = reply.pop("whole")
    sent = {**entry.get("sent", {"is_unknown": True}), "model": old["model"]}
    return {**entry, "request": request, "reply": reply, "sent": sent, "at": "", "lost_calls": _has_lost_calls(entry)}


def old_key(lookup: Lookup) -> tuple[str, int]:
    """Give the key and the occurrence under which an old line for this request would be indexed."""
    request = lookup.request
    options = request.options
    if request.takes_params:
        nulls = {name: None for name, value in options.items() if value is None and request.app}
        options = nulls | merge_options(options, lookup.settings.params)
    patterns = request.caller.scope.volatile
    messages, options = without_volatile([request.messages, dict(options)], patterns, [])
    turns = [f"{message.get('role')}:{digest(message)}" for message in messages]
    hashes = {name: digest(value) for name, value in options.items()}
    key = _key(lookup.conditions.get("model", ""), request.app.api if request.app else None, turns, hashes)
    return key, request.occurrence if patterns else request.exact_occurrence


def old_conditions(entry: Entry, today: Conditions) -> Conditions:
    """Give the conditions of an old line. What its release did not keep is taken to be as it is today."""
    if entry["sent"].get("is_unknown"):
        return {**today, "model": entry["sent"]["model"]}
    unkept = {name: today[name] for name in ("settings", "stream", "version") if name in today}
    return {**entry["sent"], **unkept}


def lacks_what_is_asked(entry: Entry, lookup: Lookup) -> bool:
    """Tell whether a reply is of no use without its lost calls. A task that wants JSON, or got text, needs none."""
    if not entry.get("lost_calls"):
        return False
    needs_only_text = "response_format" in entry["request"]["params"] or entry["reply"]["body"].strip()
    return lookup.request.caller.scope.reads_tool_calls or not needs_only_text


def _has_lost_calls(entry: Entry) -> bool:
    """Tell whether 0.1 recorded this reply without the tool calls that it seems to have had."""
    saved = entry["reply"]
    # It took calls beside reasoning for an empty reply.
    was_empty = saved.get("failure_kind") == "empty"
    if "tool_calls" in saved or not (saved["ok"] or was_empty):
        return False
    if saved.get("finish_reason") in ("tool_calls", "function_call"):
        return True
    return "tools" in entry["request"]["params"] and (was_empty or not saved["body"].strip())


def _hash_of_param(value: Any) -> str:
    """Hash a value that was kept as it is. A long or secret one was kept as its hash already."""
    is_hash = isinstance(value, str) and re.fullmatch("#[0-9a-f]{16}", value)
    return str(value[1:]) if is_hash else digest(value)


def _key(model: str, api: str | None, turns: list[str], params: Mapping[str, str]) -> str:
    return digest([model, api, turns, params])
