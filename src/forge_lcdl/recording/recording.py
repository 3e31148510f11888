"""Saved replies: a JSON Lines file that survives a kill, a full disk and a second run."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl.core.exchange import FIXTURE_REPEAT, Response
from forge_lcdl.recording.entries import (
    Entry,
    differ,
    disagree,
    has_lost_calls,
    lacks_what_is_asked,
    reply_of,
    says_the_same,
    with_reply,
)
from forge_lcdl.recording.file import HEADER, Identity, Journal, identity_of, is_whole, line_of, read_entries, text_of
from forge_lcdl.recording.key import Conditions, Fingerprint, changed_conditions, changes, is_same


class Slot(NamedTuple):
    """Whose call it is. `occurrence` tells apart equal requests within one case."""

    suite: str
    model: str
    case: str
    repeat: int
    occurrence: int
    variant: str | None = None


class Lookup(NamedTuple):
    """All that a reply is saved under, and found by."""

    slot: Slot
    request: Fingerprint
    conditions: Conditions
    chat_model: str | None = None  # the model that a chat chose, where the slot does not name it
    reads_tool_calls: bool = True


class Recording:
    """Replies are found among those that were there when it was opened, so a rerun calls afresh."""

    def __init__(self, path: Path, *, tracks_use: bool = False) -> None:
        self._tracks_use = tracks_use
        self.path = path
        self._exists = path.exists()
        self._journal = Journal(path, HEADER, is_whole)
        # By model, case and repeat. A line is parsed again when it is needed: parsed, it is six times the size.
        self._lines: dict[tuple[str, str, int], list[bytes]] = {}
        self._models_of_suite: dict[str, set[str]] = defaultdict(set)
        # The hashes of the identities that this run saved, and found.
        self._saved: set[int] = set()
        self._found: set[int] = set()
        for line, entry in read_entries(path):
            self._lines.setdefault((entry["model"], entry["case"], entry["repeat"]), []).append(line)
            if entry["repeat"] != FIXTURE_REPEAT:
                self._models_of_suite[entry["suite"]].add(entry["model"])

    def models(self, suite: str) -> list[str]:
        """The models that answered this suite, or else, as it may have been renamed, any suite."""
        if suite in self._models_of_suite:
            return sorted(self._models_of_suite[suite])
        return sorted(set[str]().union(*self._models_of_suite.values()))

    def chat_models(self, model: str, case: str, repeat: int) -> list[str]:
        """The models that a chat chose for this case, where its replies are filed under another name."""
        entries = self._entries(model, case, repeat)
        return sorted({entry["chat_model"] for entry in entries if "chat_model" in entry})

    def replies_of(self, model: str, case: str, repeat: int, variant: str | None) -> list[Response]:
        """One trial's replies, whatever was asked."""
        entries = self._entries(model, case, repeat)
        return [reply_of([entry]) for entry in entries if entry.get("variant") == variant]

    def has_only_unpriced(self, model: str) -> bool:
        """Whether some replies count to this model under test, and none of them has a cost."""
        has_replies = False
        for entry in self._all():
            if entry["model"] == model and "judge" not in entry["request"]:
                if entry["reply"].get("cost_usd") is not None:
                    return False
                has_replies = True
        return has_replies

    def replies_to(self, suite: str, model: str | None, *, of_judge: bool) -> list[Response]:
        """The replies to a suite's requests for this model, or for any."""
        return [
            reply_of([entry])
            for entry in self._all()
            if entry["suite"] == suite
            and model in (None, entry["request"]["model"])
            and ("judge" in entry["request"]) == of_judge
        ]

    def _all(self) -> Iterator[Entry]:
        for lines in self._lines.values():
            yield from map(json.loads, lines)

    def _lines_of(self, model: str, case: str, repeat: int) -> list[bytes]:
        return self._lines.get((model, case, repeat), [])

    def _entries(self, model: str, case: str, repeat: int) -> list[Entry]:
        return [json.loads(line) for line in self._lines_of(model, case, repeat)]

    def find(self, lookup: Lookup) -> Response | None:
        entries = self._with_same_request(lookup)
        hits = [entry for entry in entries if not any(changed_conditions(entry.get("sent"), lookup.conditions))]
        if not hits or lacks_what_is_asked(hits[-1], lookup.reads_tool_calls):
            return None
        if self._tracks_use:
            self._found.add(hash(identity_of(hits[-1])))
        return reply_of(hits)

    def _with_same_request(self, lookup: Lookup) -> list[Entry]:
        slot = lookup.slot
        entries = [
            entry
            for entry in self._of_case(slot)
            if entry["occurrence"] == slot.occurrence and is_same(entry["request"], lookup.request)
        ]
        # The suite's id and the variant only break ties, so that renaming either loses nothing.
        entries = [entry for entry in entries if entry["suite"] == slot.suite] or entries
        return [entry for entry in entries if entry.get("variant") == slot.variant] or entries

    def why_missing(self, lookup: Lookup) -> str:
        slot = lookup.slot
        if not self._exists:
            return "the file does not exist"
        same_request = self._with_same_request(lookup)
        if same_request and has_lost_calls(same_request[-1]):
            return "the reply was recorded without its tool calls, by an earlier forge-lcdl"
        if same_request:
            changed = changed_conditions(same_request[-1].get("sent"), lookup.conditions)
            return f"{' and '.join(changed)} since it was recorded"
        is_judges = "judge" in lookup.request
        entries = [entry for entry in self._of_case(slot) if ("judge" in entry["request"]) == is_judges]
        if is_judges and not entries:
            return "it was not asked about this case then"
        of_variant = [entry for entry in entries if entry.get("variant") == slot.variant]
        if entries and slot.variant and not of_variant:
            return f"the variant {slot.variant} was never recorded"
        entries = of_variant or entries
        if entries:
            fewest = min((list(changes(entry["request"], lookup.request)) for entry in entries), key=len)
            if fewest:
                return f"{' and '.join(fewest)} since it was recorded"
            return "it was asked fewer times then"
        if slot.repeat == FIXTURE_REPEAT:
            return "this fixture's calls were never recorded"
        models = self.models(slot.suite)
        if slot.model not in models:
            return f"the model {slot.model} is not in it (it has {', '.join(models) or 'no replies'})"
        if slot.repeat > 1:
            return f"repeat {slot.repeat} of this case was never recorded"
        return "this case was never recorded"

    def _of_case(self, slot: Slot) -> list[Entry]:
        return self._entries(slot.model, slot.case, slot.repeat)

    def prepare(self) -> None:
        """Make sure, before any call, that replies can be saved."""
        try:
            self._journal.open()
        except OSError as error:
            raise SetupError(
                f"cannot write the recording {display_path(self.path)}: {error.strerror or error}"
            ) from None

    def save(self, lookup: Lookup, reply: Response, *, in_selection: bool) -> None:
        """`in_selection` says that only some of the suite's cases are being asked. Raises OSError."""
        entry = {**lookup.slot._asdict(), "request": lookup.request, "sent": lookup.conditions}
        if lookup.slot.variant is None:
            del entry["variant"]
        if lookup.chat_model:
            entry["chat_model"] = lookup.chat_model
        entry = with_reply(entry, reply)
        key = hash(identity_of(entry))
        if key in self._saved or (in_selection and self._replaces_another(lookup, entry)):
            entry["asked_again"] = True
        self._saved.add(key)
        self._journal.append(line_of(entry) + b"\n")

    def _replaces_another(self, lookup: Lookup, entry: Entry) -> bool:
        earlier = [old for old in self._with_same_request(lookup) if old.get("variant") == lookup.slot.variant]
        return any(old.get("asked_again") or differ(old, entry) for old in earlier)

    def close(self) -> None:
        self._journal.close(lambda: text_of([line for _, line in self._tidied()]))

    def prune(self, suite: str, models: Collection[str], repeats: int) -> int | None:
        """Drop what this run left unused of its own. Returns how many, or None if another run has the file."""
        dropped = None

        used = self._saved | self._found

        def is_stale(identity: Identity) -> bool:
            is_this_runs = identity.suite == suite and identity.model in models and 1 <= identity.repeat <= repeats
            return is_this_runs and hash(identity) not in used

        def pruned() -> Iterator[str]:
            nonlocal dropped
            lines = dict(self._tidied())
            kept = [line for identity, line in lines.items() if not is_stale(identity)]
            dropped = len(lines) - len(kept)
            return text_of(kept)

        self.prepare()
        self._journal.close(pruned)
        return dropped

    def _tidied(self) -> Iterator[tuple[Identity, bytes]]:
        return tidied(self.path, self._lines_of, self._saved)


_Lines = dict[Identity, bytes]
# The lines that a recording had when it was opened, for a model, a case and a repeat.
LinesBefore = Callable[[str, str, int], list[bytes]]


def tidied(path: Path, lines_before: LinesBefore, saved: Container[int]) -> Iterator[tuple[Identity, bytes]]:
    """The lines to keep, in order. `saved` holds the hash of each identity that this run has saved.

    The file is read again, as another run may have added to it.
    """
    latest = {identity_of(entry): line for line, entry in read_entries(path)}
    for _, identities in groupby(sorted(latest), key=lambda identity: identity.trial):
        lines = {identity: latest[identity] for identity in identities}
        first = next(iter(lines))
        before = lines_before(first.model, first.case, first.repeat)
        if len(before) > 1 or (before and before != list(lines.values())):
            lines = _reconciled(lines, before, saved)
        yield from lines.items()


def _reconciled(lines: _Lines, before: list[bytes], saved: Container[int]) -> _Lines:
    """One trial's lines, given those that were there before this run."""
    rivals: dict[Identity, list[Entry]] = defaultdict(list)
    old_lines = {}
    for line in before:
        entry = json.loads(line)
        identity = identity_of(entry)
        rivals[identity].append(entry)
        old_lines[identity] = line

    def is_as_before(identity: Identity) -> bool:
        return identity in old_lines and says_the_same(rivals[identity][-1], json.loads(lines[identity]))

    kept = dict(lines)
    asked = [identity for identity in lines if hash(identity) in saved]
    # A trial's old lines are kept all or none, since a later request may hold the ids in an earlier reply.
    if all(map(is_as_before, asked)):
        kept.update({identity: old_lines[identity] for identity in asked})
    for identity, line in lines.items():
        is_untouched = identity not in asked and line == old_lines.get(identity)
        if is_untouched and disagree(rivals[identity]):
            kept[identity] = line_of({**rivals[identity][-1], "had_rival": True})
    return kept
