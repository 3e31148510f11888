"""Saved replies: a JSON Lines file that survives a kill, a full disk and a second run."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._json import canonical, dumps
from forge_lcdl._schema import shipped_schema, validator
from forge_lcdl._text import quote
from forge_lcdl.chat.call import FIXTURE_REPEAT
from forge_lcdl.chat.conditions import Conditions, changed_conditions
from forge_lcdl.chat.entries import Entry, differ, disagree, reply_of, says_the_same, with_reply
from forge_lcdl.chat.fingerprint import Fingerprint, changes, is_same
from forge_lcdl.chat.journal import Journal
from forge_lcdl.chat.reply import Reply

VERSION = 1
_HEADER = json.dumps({"lcdl_recording": VERSION}).encode()
_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
_TRIAL_PARTS = 5  # of an identity
_ENTRY_START = b'{"suite": '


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


class Recording:
    """Replies are found among those that were there when it was opened, so a rerun calls afresh."""

    def __init__(self, path: Path, *, tracks_use: bool = False) -> None:
        self._tracks_use = tracks_use
        self.path = path
        self._exists = path.exists()
        self._journal = Journal(path, _HEADER, lambda line: bool(_entries_in(line)))
        self._entries: dict[tuple[str, str, int], list[Entry]] = defaultdict(list)
        self._models_of_suite: dict[str, set[str]] = defaultdict(set)
        self._saved_in_this_run: set[int] = set()  # hashes
        self._used: set[int] = set()  # the hashes of the identities that this run found or saved
        for entry in self._read():
            self._entries[entry["model"], entry["case"], entry["repeat"]].append(entry)
            if entry["repeat"] != FIXTURE_REPEAT:
                self._models_of_suite[entry["suite"]].add(entry["model"])

    def models(self, suite: str) -> list[str]:
        """The models that answered this suite, or else, as it may have been renamed, any suite."""
        if suite in self._models_of_suite:
            return sorted(self._models_of_suite[suite])
        return sorted(set[str]().union(*self._models_of_suite.values()))

    def chat_models(self, model: str, case: str, repeat: int) -> list[str]:
        """The models that a chat chose for this case, where its replies are filed under another name."""
        entries = self._entries.get((model, case, repeat), [])
        return sorted({entry["chat_model"] for entry in entries if "chat_model" in entry})

    def replies_of(self, model: str, case: str, repeat: int, variant: str | None) -> list[Reply]:
        """One trial's replies, whatever was asked."""
        entries = self._entries.get((model, case, repeat), [])
        return [reply_of([entry]) for entry in entries if entry.get("variant") == variant]

    def replies_under(self, model: str) -> list[Reply]:
        """The replies that count to this model under test."""
        entries = [entry for entry in self._all() if entry["model"] == model and "judge" not in entry["request"]]
        return [reply_of([entry]) for entry in entries]

    def replies_to(self, suite: str, model: str | None, *, of_judge: bool) -> list[Reply]:
        """The replies to a suite's requests for this model, or for any."""
        return [
            reply_of([entry])
            for entry in self._all()
            if entry["suite"] == suite
            and model in (None, entry["request"]["model"])
            and ("judge" in entry["request"]) == of_judge
        ]

    def _all(self) -> Iterator[Entry]:
        for entries in self._entries.values():
            yield from entries

    def find(self, lookup: Lookup) -> Reply | None:
        entries = self._with_same_request(lookup)
        hits = [entry for entry in entries if not any(changed_conditions(entry.get("sent"), lookup.conditions))]
        if not hits:
            return None
        if self._tracks_use:
            self._used.add(hash(_identity(hits[-1])))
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
        return self._entries.get((slot.model, slot.case, slot.repeat), [])

    def prepare(self) -> None:
        """Make sure, before any call, that replies can be saved."""
        try:
            self._journal.open()
        except OSError as error:
            raise SetupError(f"cannot write the recording {shown(self.path)}: {error.strerror or error}") from None

    def save(self, lookup: Lookup, reply: Reply, *, in_selection: bool) -> None:
        """`in_selection` says that only some of the suite's cases are being asked. Raises OSError."""
        entry = {**lookup.slot._asdict(), "request": lookup.request, "sent": lookup.conditions}
        if lookup.slot.variant is None:
            del entry["variant"]
        if lookup.chat_model:
            entry["chat_model"] = lookup.chat_model
        entry = with_reply(entry, reply)
        key = _save_key(lookup.slot, lookup.request)
        if key in self._saved_in_this_run or (in_selection and self._replaces_another(lookup, entry)):
            entry["asked_again"] = True
        self._saved_in_this_run.add(key)
        self._used.add(hash(_identity(entry)))
        self._journal.append(_line(entry).encode(errors="replace"))

    def _replaces_another(self, lookup: Lookup, entry: Entry) -> bool:
        earlier = [old for old in self._with_same_request(lookup) if old.get("variant") == lookup.slot.variant]
        return any(old.get("asked_again") or differ(old, entry) for old in earlier)

    def close(self) -> None:
        self._journal.close(self._tidied)

    def prune(self, suite: str, models: Collection[str], repeats: int) -> int | None:
        """Drop what this run left unused of its own. Returns how many, or None if another run has the file."""
        dropped = None

        def is_stale(entry: Entry) -> bool:
            is_this_runs = entry["suite"] == suite and entry["model"] in models and 1 <= entry["repeat"] <= repeats
            return is_this_runs and hash(_identity(entry)) not in self._used

        def pruned() -> Iterator[str]:
            nonlocal dropped
            entries = self._latest()
            dropped = sum(map(is_stale, entries))
            return _lines(entry for entry in entries if not is_stale(entry))

        self.prepare()
        self._journal.close(pruned)
        return dropped

    def _tidied(self) -> Iterator[str]:
        return _lines(self._latest())

    def _latest(self) -> list[Entry]:
        """The entries without those replaced, sorted. The file is read again: another run may have added to it."""
        latest = {_identity(entry): entry for entry in self._read()}
        latest |= self._unchanged(latest)
        for identity, survivor in self._contested().items():
            if latest.get(identity) == survivor:
                latest[identity] = {**survivor, "had_rival": True}
        return [latest[identity] for identity in sorted(latest)]

    def _unchanged(self, latest: dict[tuple[Any, ...], Entry]) -> dict[tuple[Any, ...], Entry]:
        """The old entries of each trial that this run asked again, and that said all the same.

        A trial is kept whole or not at all, since a later request may hold the ids in an earlier reply.
        """
        old = {_identity(entry): entry for entry in self._all()}
        asked_by_trial = defaultdict(list)
        for identity in latest:
            if hash(identity) in self._used:
                asked_by_trial[identity[:_TRIAL_PARTS]].append(identity)
        unchanged = {}
        for identities in asked_by_trial.values():
            if all(identity in old and says_the_same(old[identity], latest[identity]) for identity in identities):
                unchanged.update({identity: old[identity] for identity in identities})
        return unchanged

    def _contested(self) -> dict[tuple[Any, ...], Entry]:
        """The last of several replies to one request, as they were found, where this run has not asked it afresh."""
        contested = {}
        for entries in self._entries.values():
            by_identity = defaultdict(list)
            for entry in entries:
                by_identity[_identity(entry)].append(entry)
            for identity, rivals in by_identity.items():
                last = rivals[-1]
                slot = Slot(*(last[name] for name in Slot._fields if name in last))
                if disagree(rivals) and _save_key(slot, last["request"]) not in self._saved_in_this_run:
                    contested[identity] = last
        return contested

    def _read(self) -> Iterator[Entry]:
        lines = self._read_lines()
        if len(lines) == 1 and _HEADER.startswith(lines[0].strip()):
            return  # empty, or torn in its header
        self._refuse_conflicts(lines)
        self._check_header(lines[0])
        last_line = max(number for number, line in enumerate(lines, 1) if line.strip())
        is_entry = validator(shipped_schema("recording")).is_valid
        for number, line in enumerate(lines[1:], 2):
            if line.strip() == _HEADER:
                continue  # both sides of a merge had made the file
            entries = _entries_in(line)
            is_torn = bool(line.strip()) and not entries
            if (is_torn and number < last_line) or not all(map(is_entry, entries)):
                where = f"{shown(self.path)}:{number}"
                raise SetupError(f"{where}: this line of the recording is damaged; mend or delete it")
            yield from entries

    def _read_lines(self) -> list[bytes]:
        if not self.path.exists():
            return [b""]
        if not self.path.is_file():
            raise SetupError(f"the recording {shown(self.path)} is not a regular file")
        try:
            return self.path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
        except OSError as error:
            raise SetupError(f"cannot read the recording {shown(self.path)}: {error.strerror}") from None

    def _refuse_conflicts(self, lines: list[bytes]) -> None:
        for number, line in enumerate(lines, 1):
            if line.startswith(_CONFLICT_MARKERS):
                raise SetupError(
                    f"{shown(self.path)}:{number}: the recording has git's conflict markers. Keep both sides and "
                    f"delete the markers; `{self.path.name} merge=union` in .gitattributes does that by itself"
                )

    def _check_header(self, line: bytes) -> None:
        name = shown(self.path)
        header = _parsed(line)
        if not isinstance(header, dict) or "lcdl_recording" not in header:
            raise SetupError(f"{name} is not a recording of replies, so it is left alone")
        version = header["lcdl_recording"]
        if version != VERSION:
            raise SetupError(f"{name} is a recording of format {quote(version)}: it needs a newer forge-lcdl")


def _save_key(slot: Slot, request: Fingerprint) -> int:
    return hash((slot, canonical(request)))


def _entries_in(line: bytes) -> list[Any]:
    """One, unless a run was cut off in mid-line and another run carried on from there."""
    whole = _parsed(line)
    if whole is not None:
        return [whole]
    pieces = [_parsed(_ENTRY_START + rest) for rest in line.split(_ENTRY_START)[1:]]
    return [piece for piece in pieces if piece]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _lines(entries: Iterable[Entry]) -> Iterator[str]:
    yield f"{_HEADER.decode()}\n"
    yield from map(_line, entries)


def _line(entry: Entry) -> str:
    # Line separators stay escaped, for the sake of tools that split on them.
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", dumps(entry)) + "\n"


def _identity(entry: Entry) -> tuple[Any, ...]:
    """Equal for two replies to one request. It is also the order of the file."""
    request = entry["request"]
    whose = (entry["suite"], entry["model"], entry["case"], entry.get("variant", ""), entry["repeat"])
    return (*whose, len(request["messages"]), canonical(request), entry["occurrence"])
