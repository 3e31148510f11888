"""A reply as a recording's entry holds it, and what is known against it."""

from dataclasses import asdict, fields
from typing import Any

from forge_lcdl.core.exchange import Response
from forge_lcdl.types import ToolCall, Usage

Entry = dict[str, Any]

_USAGE_FIELDS = tuple(field.name for field in fields(Usage))
_TELLING_FIELDS = ("ok", "finish_reason", "failure_kind", "usage")
_REPLY_FIELDS = (
    "ok",
    "body",
    "finish_reason",
    "model",
    "failure_kind",
    "generated",
    "cost_usd",
    "price_source",
    "retries",
    "whole",
)


def with_reply(entry: Entry, reply: Response) -> Entry:
    saved = {name: getattr(reply, name) for name in _REPLY_FIELDS}
    saved["seconds"] = round(reply.seconds, 4)
    if reply.usage:
        saved["usage"] = _without_unknowns({name: getattr(reply.usage, name) for name in _USAGE_FIELDS})
    # The reply comes before the hashes, so that the start of a line in a diff says which case, and what it answers.
    whose = {name: value for name, value in entry.items() if name not in ("request", "sent")}
    entry = {**whose, "reply": _without_unknowns(saved), **entry}
    # An empty list tells a reply with no calls from one that lost them.
    if reply.tool_calls or has_lost_calls(entry):
        entry["reply"]["tool_calls"] = [asdict(call) for call in reply.tool_calls]
    return entry


def reply_of(hits: list[Entry]) -> Response:
    """The last of these replies to one request."""
    saved = hits[-1]["reply"]
    known = {name: saved[name] for name in (*_REPLY_FIELDS, "seconds") if name in saved}
    if "usage" in saved:
        known["usage"] = Usage(**saved["usage"])
    calls = tuple(ToolCall(call["id"], call["name"], call["arguments"]) for call in saved.get("tool_calls", ()))
    return Response(**known, tool_calls=calls, source="replay", warning=_warning_about(hits))


def has_lost_calls(entry: Entry) -> bool:
    """Whether the first release recorded this reply, without the tool calls that it seems to have had."""
    saved = entry["reply"]
    if "tool_calls" in saved:
        return False
    # Calls beside reasoning were taken for an empty reply.
    was_empty = saved.get("failure_kind") == "empty"
    if not saved["ok"] and not was_empty:
        return False
    if saved.get("finish_reason") in ("tool_calls", "function_call"):
        return True
    has_tools = "tools" in entry["request"]["params"]
    return has_tools and (was_empty or not saved["body"].strip())


def lacks_what_is_asked(entry: Entry, reads_tool_calls: bool) -> bool:
    """Tell whether a reply is of no use without its lost calls. A task that wants JSON, or got text, needs none."""
    needs_only_text = "response_format" in entry["request"]["params"] or entry["reply"]["body"].strip()
    return has_lost_calls(entry) and (reads_tool_calls or not needs_only_text)


def differ(old: Entry, new: Entry) -> bool:
    """Whether the model said something else. A reply that lost its calls cannot be compared."""
    return not has_lost_calls(old) and _answer(old) != _answer(new)


def says_the_same(old: Entry, new: Entry) -> bool:
    """Whether the new reply to a request tells nothing that the old one does not."""
    if old == new:
        return True
    if "sent" not in new or has_lost_calls(old) or _answer(old) != _answer(new):
        return False
    if old.get("sent", new["sent"]) != new["sent"]:
        return False
    if old["reply"].get("cost_usd") is None and new["reply"].get("price_source") not in (None, "settings"):
        return False
    same_flags = all(old.get(flag) == new.get(flag) for flag in ("asked_again", "had_rival"))
    return same_flags and all(old["reply"].get(name) == new["reply"].get(name) for name in _TELLING_FIELDS)


def disagree(entries: list[Entry]) -> bool:
    """Whether the last of these replies to one request has, or once had, a rival that says something else."""
    last = entries[-1]
    whose = (last["suite"], last.get("variant"))
    rivals = [entry for entry in entries if (entry["suite"], entry.get("variant")) == whose]
    return any(entry.get("had_rival") or differ(entry, last) for entry in rivals)


def _answer(entry: Entry) -> list[Any]:
    """What the model said, without the figures and ids that differ each time."""
    saved = entry["reply"]
    calls = [(call["name"], call["arguments"]) for call in saved.get("tool_calls", ())]
    return [saved["body"], saved.get("generated"), calls]


def _warning_about(hits: list[Entry]) -> str | None:
    """Why the last of these replies to one request may not be a fair draw."""
    if disagree(hits):
        return "the recording has two replies to one request, as after a merge, and the last was used; record it afresh"
    if hits[-1].get("asked_again"):
        return "the reply was asked again on its own (as by --lf), which can flatter a model; record the whole suite"
    return None


def _without_unknowns(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
