"""Explaining a replay miss: which part of the request changed, and what would help."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.files import make_cache_folder, write_atomically
from forge_lcdl._util.json import MISSING, dumps
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_middle, one_line, quote
from forge_lcdl.core.exchange import FIXTURE_REPEAT
from forge_lcdl.providers.api import without
from forge_lcdl.recording.key import FIRST_MESSAGES, MIDDLE, Lookup, changed_conditions, is_plain, outline_of
from forge_lcdl.recording.upgrade import Entry, is_old, old_conditions

_LONGEST_TEXT = 20_000
_ROOM = 20_000_000
_SHOWN = 200
_MOST_CHANGES = 3
_ONLY_A_DATE = (
    'only a date or time changed, and would again. Add volatile = ["date"] to [tool.lcdl] in pyproject.toml, or give '
    "the app a fixed date, and then record it once more"
)
_ONLY_THE_ORDER = (
    "only the order of its parts changed. If your code takes them from a set or from threads, sort them, or it will "
    "change again. If the order is now as you want it, record it once more"
)


class Miss(NamedTuple):
    """Why there is no reply, and whether recording again would be enough."""

    cause: str
    needs_only_recording: bool = True


class TextCache:
    """The texts behind a recording's hashes. They stay in a git-ignored file on the machine that recorded them."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path = path
        self._redactor = redactor
        self._added: dict[str, str] = {}
        self._size = 0

    def add(self, parts: Mapping[str, Any]) -> None:
        for name, part in parts.items():
            if name not in self._added and self._size < _ROOM and not _is_middle(part):
                self._added[name] = clip_middle(self.text_of(part), _LONGEST_TEXT)
                self._size += len(self._added[name])

    def text_of(self, part: Any) -> str:
        is_plain_message = isinstance(part, dict) and part.keys() <= {"role", "content", "tool_call_id"}
        content = part.get("content") if is_plain_message else part
        return self._redactor.text(content if isinstance(content, str) else dumps(content))

    @cached_property
    def earlier(self) -> Mapping[str, str]:
        try:
            return {name: str(text) for name, text in json.loads(self._path.read_bytes()).items()}
        except (OSError, ValueError, AttributeError):
            return {}

    def save(self, lines: Sequence[bytes]) -> None:
        """Write the texts whose hashes these lines hold. They are only a help, so errors are let go."""
        if self._added:
            named = {name.decode() for line in lines for name in re.findall(rb'[":]([0-9a-f]{8})"', line)}
            texts = {
                name: self._redactor.text(text)
                for name, text in {**self.earlier, **self._added}.items()
                if name in named
            }
            with suppress(OSError):
                make_cache_folder(self._path.parent)
                write_atomically(self._path, [json.dumps(texts)])


def _is_middle(part: Any) -> bool:
    return isinstance(part, dict) and part.get("role") == MIDDLE


def why_missing(
    lookup: Lookup, same_request: Entry | None, of_case: Sequence[Entry], models: Sequence[str], texts: TextCache
) -> Miss:
    """Explain a miss, given the recorded entry of the same request, if any, and those of the case near it."""
    slot, request = lookup.slot, lookup.request
    if same_request:
        sent = old_conditions(same_request, lookup.conditions) if is_old(same_request) else same_request["sent"]
        changed = " and ".join(changed_conditions(sent, lookup.conditions))
        if not changed:
            return Miss("the reply was recorded without its tool calls, by an earlier forge-lcdl")
        return Miss(f"{changed} since it was recorded")
    entries = [entry for entry in of_case if ("judge" in entry["request"]) == (request.role == "judge")]
    of_variant = [entry for entry in entries if entry.get("variant", "") == slot.variant]
    if entries and slot.variant and not of_variant:
        return Miss(f"the variant {slot.variant} was never recorded")
    if entries:
        return _nearest_change(lookup, of_variant or entries, texts)
    if request.role == "judge":
        return Miss("it was not asked about this case then")
    if slot.repeat == FIXTURE_REPEAT:
        return Miss("this fixture's calls were never recorded")
    if slot.model not in models:
        return Miss(f"the model {slot.model} is not in it (it has {', '.join(models) or 'no replies'})")
    if slot.repeat > 1:
        return Miss(f"repeat {slot.repeat} of this case was never recorded")
    return Miss("this case was never recorded")


def _nearest_change(lookup: Lookup, entries: Sequence[Entry], texts: TextCache) -> Miss:
    request = lookup.request
    new, parts = outline_of(request)
    which = f"request {request.number} of the case: " if request.number > 1 or len(entries) > 1 else ""
    if any(entry["request"]["key"] == request.key.loose for entry in entries):
        return Miss(f"{which}it was asked fewer times then")
    if "undated" in new and any(entry["request"].get("undated") == new["undated"] for entry in entries):
        if "date" in request.caller.scope.volatile:
            return Miss(f"{which}it was recorded before `volatile` named dates")
        return Miss(which + _ONLY_A_DATE, needs_only_recording=False)

    def distance(entry: Entry) -> tuple[int, int, int]:
        old = entry["request"]
        changes = sum(1 for _ in _changed_parts(entry, new, lookup))
        return abs(len(old["messages"]) - len(new["messages"])), changes, abs(old["number"] - request.number)

    nearest = min(entries, key=lambda entry: (entry["request"].get("api") != _api_of(lookup), distance(entry)))
    changes = list(_changed_parts(nearest, new, lookup))
    has_same_receiver = not any(change.is_of_receiver for change in changes)
    if changes and has_same_receiver and _differs_only_in_order(nearest["request"], new):
        return Miss(which + _ONLY_THE_ORDER, needs_only_recording=False)
    if not changes:
        return Miss(f"{which}it was asked fewer times then, or other UUIDs in it were equal, or `volatile` has changed")
    words = [_in_words(change, parts, texts) for change in changes[:_MOST_CHANGES]]
    if len(changes) > _MOST_CHANGES:
        words.append(f"{len(changes) - _MOST_CHANGES} more parts changed")
    return Miss(which + "; ".join(words))


class _Change(NamedTuple):
    """A part of a request with its old and new hash or number. One that is missing was added or removed."""

    title: str
    old: Any = MISSING
    new: Any = MISSING
    name_hash: str | None = None

    @property
    def is_of_receiver(self) -> bool:
        """Tell whether it is the API or the model that changed, which the title says in full."""
        return self.old is MISSING and self.new is MISSING


def _api_of(lookup: Lookup) -> str | None:
    return lookup.request.app.api if lookup.request.app else None


def _changed_parts(entry: Entry, new: Mapping[str, Any], lookup: Lookup) -> Iterator[_Change]:
    old = entry["request"]
    if old.get("api") != _api_of(lookup):
        yield _Change(f"the API changed from {old.get('api', 'our chat')} to {_api_of(lookup) or 'our chat'}")
    if entry["sent"].get("model") != lookup.conditions.get("model"):
        yield _Change(f"the model changed from {entry['sent'].get('model')} to {lookup.conditions.get('model')}")
    left_out = len(lookup.request.messages) - len(new["messages"])
    for place, before, now in _aligned(old["messages"], new["messages"]):
        if before != f"{MIDDLE}:":
            role = (now or before).rpartition(":")[0]
            title = f"message {place + left_out * (place > FIRST_MESSAGES)} ({role})"
            if role == MIDDLE:
                title = f"one of messages {place} to {place + left_out}"
            yield _Change(title, *(turn.rpartition(":")[2] if turn else MISSING for turn in (before, now)))
    old_tools, new_tools = old.get("tools", {}), new.get("tools", {})
    tools = [name for name in {**old_tools, **new_tools} if old_tools.get(name) != new_tools.get(name)]
    if is_old(entry):
        tools = []
    for name in tools:
        yield _Change("the tool", old_tools.get(name, MISSING), new_tools.get(name, MISSING), name)
    for name in sorted({*old["params"], *new["params"]}):
        before, now = old["params"].get(name, MISSING), new["params"].get(name, MISSING)
        if before != now and not (tools and name in ("tools", "toolConfig")):
            yield _Change("the output schema" if name == "response_format" else name, before, now)


def _aligned(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Pair the messages that differ, so that one which was added does not make all later ones look changed.

    Each pair comes with its place in the new request, or in the old one if it is gone.
    """
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        pairs = zip_longest(old[old_start:old_end], new[new_start:new_end], fillvalue="")
        for offset, (before, now) in enumerate(pairs if kind != "equal" else (), start=1):
            yield (new_start if now else old_start) + offset, before, now


def _differs_only_in_order(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Tell whether the same messages, tools, or parts of the last message have only changed places."""
    if old["params"] != new["params"]:
        others = [without(params, "tools", "toolConfig") for params in (old["params"], new["params"])]
        if others[0] != others[1] or "tools" not in old or old["tools"] != new.get("tools"):
            return False
    if sorted(old["messages"]) == sorted(new["messages"]):
        return True
    return bool(old["messages"][:-1] == new["messages"][:-1] and old.get("unordered", "") == new.get("unordered"))


def _in_words(change: _Change, parts: Mapping[str, Any], texts: TextCache) -> str:
    title = change.title
    if change.name_hash:
        name = parts.get(change.name_hash) or texts.earlier.get(change.name_hash)
        title = f"the tool {name}" if name else "a tool"
    if change.is_of_receiver:
        return title
    if all(value is MISSING or is_plain(value) for value in change[1:3]):
        before, now = ("unset" if value is MISSING else quote(value) for value in change[1:3])
        return f"{title} changed from {before} to {now}"
    if change.new is MISSING:
        return f"{title} is gone"
    today = texts.text_of(parts.get(change.new, change.new))
    if change.old is MISSING:
        return f"{title} is new: {quote(today, _SHOWN)}"
    if change.old in texts.earlier:
        return f"{title} changed: {_word_diff(texts.earlier[change.old], clip_middle(today, _LONGEST_TEXT))}"
    return f"{title} changed, and is now {quote(today, _SHOWN)}"


@lru_cache(maxsize=16)  # A changed prompt makes every case miss in the same way.
def _word_diff(before: str, now: str) -> str:
    """Show what was [-removed-] and {+added+}, with a few words around each change."""
    old_words, new_words = (re.findall(r"\w+\s*|\W", text) for text in (before, now))
    shown = []
    groups = list(SequenceMatcher(None, old_words, new_words).get_grouped_opcodes(4))
    for group in groups:
        text = ""
        for kind, old_start, old_end, new_start, new_end in group:
            removed, added = "".join(old_words[old_start:old_end]), "".join(new_words[new_start:new_end])
            if kind == "equal":
                text += added
            else:
                text += (f"[-{one_line(removed, 80)}-]" if removed else "") + (
                    f"{{+{one_line(added, 80)}+}}" if added else ""
                )
        shown.append(text.strip())
    if not groups:
        return quote(now, _SHOWN)
    is_start_cut, is_end_cut = groups[0][0][3] > 0, groups[-1][-1][4] < len(new_words)
    return one_line(" … ".join([""] * is_start_cut + shown + [""] * is_end_cut).strip(), _SHOWN)
