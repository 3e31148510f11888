"""A recording: finding a request's reply in it, saving new replies, and leaving the file tidy when a run ends.

A new reply is appended as it arrives, so that nothing paid for is lost. Which lines stay is settled at the end.
"""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from forge_lcdl._util.clock import utc_now
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.json import digest, map_texts
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.exchange import FIXTURE_REPEAT, Request, Response
from forge_lcdl.providers.api import without
from forge_lcdl.recording.file import Journal, line_of, read_entries, text_of
from forge_lcdl.recording.key import Lookup, Slot, changed_conditions, key_of, outline_of
from forge_lcdl.recording.miss import Miss, TextCache, why_missing
from forge_lcdl.recording.replies import restored, same_answer, stored
from forge_lcdl.recording.upgrade import Entry, is_old, lacks_what_is_asked, old_conditions, old_key, upgraded

# A request is indexed by its hash and by which time the case is making it.
_Asked = tuple[str, int]
# A miss is compared with this many of the case's requests on either side of it, as a fixture may have thousands.
_NEIGHBOURS = 12


class Line(NamedTuple):
    """A reply's line. It is parsed again when it is needed, since a parsed line takes six times the room."""

    at: str
    slot: Slot
    asked: _Asked
    number: int
    text: bytes

    @classmethod
    def of(cls, text: bytes, entry: Entry) -> "Line":
        slot = Slot(entry["suite"], entry["model"], entry["case"], entry.get("variant", ""), entry["repeat"])
        request = entry["request"]
        return cls(entry["at"], slot, (request["key"], request["occurrence"]), request["number"], text)

    @property
    def entry(self) -> Entry:
        return upgraded(json.loads(self.text))

    @property
    def age(self) -> tuple[str, bytes]:
        """Order replies by time, and then so that it does not matter which side of a merge came first."""
        return self.at, self.text if self.at else b""


@dataclass(slots=True)
class _Take:
    """The replies that one trial got in this run.

    Attributes:
        lines: Those that it was given, whether they are new or were found.
        as_before: The same, but with the earlier line for each new one. It is None once an answer has differed.
        old_ids: For each id in the new replies, the id that the earlier reply had there.
        has_strayed: Whether a part of the suite asked it again and got another answer, which must not be kept.
    """

    lines: dict[_Asked, Line] = field(default_factory=dict)
    as_before: dict[_Asked, Line] | None = field(default_factory=dict)
    old_ids: dict[str, str] = field(default_factory=dict)
    has_strayed: bool = False


class Recording:
    """One file of replies. `cache` is the git-ignored file for the texts that explain a miss."""

    def __init__(self, path: Path, cache: Path, redactor: Redactor) -> None:
        self.path = path
        self._exists = path.exists()
        self._redactor = redactor
        self._journal = Journal(path)
        self._texts = TextCache(cache, redactor)
        self._takes: dict[Slot, _Take] = defaultdict(_Take)
        self._ended: set[Slot] = set()
        self._appended: dict[bytes, Line] = {}
        # The rest is what the file held when it was opened. Only shared bodies are added to it.
        self._bodies: dict[str, bytes] = {}
        self._of_case: dict[tuple[str, str, int], dict[Slot, list[Line]]] = defaultdict(dict)
        self._own: dict[tuple[str, str, int, _Asked], list[Line]] = defaultdict(list)
        self._own_exact: dict[tuple[Slot, _Asked], list[Line]] = defaultdict(list)
        self._exact: dict[tuple[str, _Asked], dict[object, Line]] = defaultdict(dict)
        self._models: dict[str, set[str]] = defaultdict(set)
        self._chat_models: dict[tuple[str, str, int], set[str]] = defaultdict(set)
        self._latest = ""
        self._has_old_lines = False
        for text, entry in read_entries(path):
            self._index(text, entry)
        for lines in self._trials():
            lines.sort(key=lambda line: line.number)

    def _index(self, text: bytes, entry: Entry) -> None:
        if "shared" in entry:
            self._bodies[entry["shared"]] = text
            return
        line = Line.of(text, entry)
        suite, model, case, variant, repeat = line.slot
        exact = tuple(entry["request"].get("exact", line.asked))
        self._of_case[model, case, repeat].setdefault(line.slot, []).append(line)
        self._own[model, case, repeat, line.asked].append(line)
        if "exact" in entry["request"]:
            self._own_exact[line.slot, exact].append(line)
        # Every case may make the same request. Of the lines that would serve another case alike, the newest is enough.
        alike = (model, variant, repeat, repr(entry["sent"]), entry.get("lost_calls"))
        equal = self._exact[suite, exact]
        if alike not in equal or equal[alike].age <= line.age:
            equal[alike] = line
        if repeat != FIXTURE_REPEAT:
            self._models[suite].add(model)
        if "chat_model" in entry:
            self._chat_models[model, case, repeat].add(entry["chat_model"])
        self._latest = max(self._latest, line.at)
        self._has_old_lines |= is_old(entry)

    def models(self, suite: str) -> list[str]:
        """List the models that answered this suite, or else, as it may have been renamed, any suite."""
        return sorted(self._models.get(suite) or {model for models in self._models.values() for model in models})

    def keys_of(self, slot: Slot, *, with_embeddings: bool) -> set[str]:
        """Collect the keys of the requests that a trial made of a model, when it was recorded."""
        lines = self._of_case.get((slot.model, slot.case, slot.repeat), {}).get(slot, ())
        requests = (line.entry["request"] for line in lines)
        left_out = ("side",) if with_embeddings else ("side", "embeddings")
        return {each["key"] for each in requests if "judge" not in each and not each.get("api", "").endswith(left_out)}

    def chat_models(self, slot: Slot) -> list[str]:
        """List the models that a case's chat chose, where the slot names only `app`."""
        return sorted(self._chat_models.get((slot.model, slot.case, slot.repeat), ()))

    def entries(self, of_case: Slot | None = None) -> Iterator[Entry]:
        """List the entries of the whole file, or those of one case, model and repeat in any suite and variant."""
        return (line.entry for lines in self._trials(of_case) for line in lines)

    def _trials(self, of_case: Slot | None = None) -> Iterator[list[Line]]:
        """List each trial's lines, in the order of its requests."""
        for key in [(of_case.model, of_case.case, of_case.repeat)] if of_case else self._of_case:
            yield from self._of_case.get(key, {}).values()

    def find(self, lookup: Lookup) -> Line | None:
        """Find the reply that the file held for a request when it was opened."""
        for line in self._candidates(lookup):
            entry = line.entry
            sent = old_conditions(entry, lookup.conditions) if is_old(entry) else entry["sent"]
            has_body = self._has_body(entry)
            if (
                has_body
                and not any(changed_conditions(sent, lookup.conditions))
                and not lacks_what_is_asked(entry, lookup)
            ):
                return line
        return None

    def _candidates(self, lookup: Lookup) -> Iterator[Line]:
        """List the lines for a request, the best first: the case's own, and then those that are exactly equal."""
        slot, request = lookup.slot, lookup.request
        loose = [(request.key.loose, request.occurrence)]
        exact = [(request.key.exact, request.exact_occurrence)]
        if self._has_old_lines:
            loose.append(old_key(lookup))
            exact += [] if request.caller.scope.volatile else loose[1:]
        equal = [line for asked in exact for line in self._exact.get((slot.suite, asked), {}).values()]
        own = [line for asked in loose for line in self._own.get((slot.model, slot.case, slot.repeat, asked), ())]
        # Calls that differ only in a UUID may come in another order each time, so the very same request comes first.
        own_equal = list(filter(self._is_current, self._own_exact.get((slot, exact[0]), ())))

        def rank(line: Line) -> tuple[object, ...]:
            # The suite's id and the variant only break ties, so that renaming either loses nothing.
            return line.slot.suite == slot.suite, line.slot.variant == slot.variant, line.age

        for lines in (own_equal, own):
            yield from sorted(lines, key=rank)[::-1]
        is_shared = request.is_embedding or slot.repeat == FIXTURE_REPEAT
        trial = (slot.model, slot.repeat)
        others = [
            line
            for line in equal
            if is_shared or line.slot.repeat == FIXTURE_REPEAT or (line.slot.model, line.slot.repeat) == trial
        ]
        yield from sorted(others, key=rank)[::-1]

    def _has_body(self, entry: Entry) -> bool:
        return "shared" not in entry["reply"] or entry["reply"]["shared"] in self._bodies

    def _is_current(self, line: Line) -> bool:
        """Tell whether no newer line, as from the other side of a merge, has taken this one's place."""
        _, model, case, _, repeat = line.slot
        return all(
            rival.age <= line.age for rival in self._own[model, case, repeat, line.asked] if rival.slot == line.slot
        )

    def reply(self, line: Line, lookup: Lookup) -> Response:
        """Give a line's reply as today's request should get it. Raises SetupError."""
        entry = line.entry
        saved, sent = entry["reply"], entry["sent"]
        try:
            if "shared" in saved:
                saved["json"] = json.loads(self._bodies[saved["shared"]])["json"]
            reply = restored(saved, lookup.request)
            return replace(reply, sent_to=(sent.get("model"), sent.get("url")), needs_controls=not is_old(entry))
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = f"a reply to {line.slot.case} is damaged; delete that case's lines, and record it again"
            raise SetupError(f"{display_path(self.path)}: {cause}") from None

    def why_missing(self, lookup: Lookup) -> Miss:
        if not self._exists:
            return Miss("the file does not exist")
        same_request = next((line.entry for line in self._candidates(lookup)), None)
        if same_request and not self._has_body(same_request):
            return Miss("the line with its vectors is gone, as after a merge")
        near = [line.entry for line in self._near(lookup)]
        return why_missing(lookup, same_request, near, self.models(lookup.slot.suite), self._texts)

    def _near(self, lookup: Lookup) -> Iterator[Line]:
        """List the case's lines that may explain a miss: an equal request, those around its place, and the last."""
        slot, request = lookup.slot, lookup.request
        yield from self._own.get((slot.model, slot.case, slot.repeat, (request.key.loose, 1)), ())
        for lines in self._trials(slot):
            place = bisect_left(lines, request.number, key=lambda line: line.number)
            yield from lines[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
            yield from lines[-1:] if place + _NEIGHBOURS < len(lines) else ()

    def given(self, lookup: Lookup) -> Line | None:
        """Find the reply that this trial has already been given in this run, as before a plugin reran it."""
        take = self._takes.get(lookup.slot)
        return take.lines.get((lookup.request.key.loose, lookup.request.occurrence)) if take else None

    def _has_given_any(self, slot: Slot) -> bool:
        return slot in self._takes and bool(self._takes[slot].lines)

    def keep(self, lookup: Lookup, line: Line, source: "Recording") -> None:
        """Note that a trial used a line of `source`. Another case's is copied, so that it outlasts that case."""
        request = lookup.request
        if source is not self:
            self._bodies |= {name: source._bodies[name] for name in _bodies_named(line.text) if name in source._bodies}
        if line.slot != lookup.slot:
            entry = json.loads(line.text)
            entry = {**_whose(lookup), **without(entry, "suite", "model", "case", "variant", "repeat")}
            if line.at:
                entry["request"] |= _place_of(request)
            line = Line.of(line_of(entry), upgraded(entry))
        take = self._takes[lookup.slot]
        take.lines[request.key.loose, request.occurrence] = line
        if take.as_before is not None:
            take.as_before[request.key.loose, request.occurrence] = line

    def open(self) -> None:
        """Make sure, before any call, that replies can be saved."""
        try:
            self._journal.open()
        except OSError as error:
            cause = error.strerror or error
            raise SetupError(f"cannot write the recording {display_path(self.path)}: {cause}") from None

    def save(self, lookup: Lookup, reply: Response) -> Line:
        """Save a reply of a whole suite's run. It replaces the trial's earlier one, unless they say the same."""
        take = self._takes[lookup.slot]
        asked = (lookup.request.key.loose, lookup.request.occurrence)
        if take.as_before is not None:
            earlier, is_same = self._compare(_with_old_ids(lookup, take), reply, take)
            if (
                earlier
                and is_same
                and earlier.slot == lookup.slot
                and earlier.at
                and not lookup.request.caller.scope.gates_time
            ):
                take.as_before[asked] = earlier
            else:
                take.as_before = None
        take.lines[asked] = self._append(lookup, reply)
        return take.lines[asked]

    def save_if_new(self, lookup: Lookup, reply: Response) -> Line | None:
        """Save a reply of a partial run, unless the file has one: asking only some again would flatter a model."""
        take = self._takes[lookup.slot]
        if take.has_strayed:
            return None
        # A replay will make this request with the ids of the replies that stay.
        as_replayed = _with_old_ids(lookup, take)
        earlier, is_same = self._compare(as_replayed, reply, take)
        take.has_strayed = bool(earlier) and not is_same
        if earlier:
            return None
        take.as_before = None
        line = take.lines[lookup.request.key.loose, lookup.request.occurrence] = self._append(as_replayed, reply)
        return line

    def _compare(self, lookup: Lookup, reply: Response, take: _Take) -> tuple[Line | None, bool]:
        earlier = self.find(lookup)
        if earlier is None:
            return None, False
        ids = None
        with suppress(SetupError):  # A damaged reply differs from any new one.
            ids = same_answer(self.reply(earlier, lookup), reply, lookup.request)
        take.old_ids |= {new: old for new, old in (ids or {}).items() if new and new != old}
        return earlier, ids is not None

    def _append(self, lookup: Lookup, reply: Response) -> Line:
        """Raises OSError."""
        request = lookup.request
        saved = stored(reply, request, self._redactor)
        if request.is_embedding and "json" in saved:
            body = saved.pop("json")
            saved["shared"] = name = digest(body)
            if name not in self._bodies:
                self._journal.append(text := line_of({"shared": name, "json": body}))
                self._bodies[name] = text
        outline, parts = outline_of(request)
        self._texts.add(parts)
        # The reply comes before the hashes, so that the start of a line in a diff says which case says what.
        entry = {**_whose(lookup), "reply": saved, "request": _place_of(request) | outline, "sent": lookup.conditions}
        # A new reply must come first even if another machine's clock was ahead of ours.
        entry["at"] = max(utc_now(), self._latest and f"{self._latest}+")
        self._journal.append(text := line_of(entry))
        self._appended[text] = line = Line.of(text, entry)._replace(slot=lookup.slot)  # The trial's lines share it.
        return line

    def end(self, slot: Slot, *, is_sound: bool) -> None:
        """Note how a trial of a whole suite ended. Only one without a fault has its earlier lines replaced.

        One that made no call keeps them: it may have failed before its call, or the app may have had a cache.
        """
        if is_sound and self._has_given_any(slot):
            self._ended.add(slot)
        else:
            self._ended.discard(slot)

    def clear(self, slot: Slot) -> None:
        """Drop the lines of a trial that no longer needs a model."""
        self._ended.add(slot)

    def end_fixtures(self, suite: str) -> None:
        """Note that a whole suite has ended without a fault, so its fixtures' earlier lines can be replaced."""
        self._ended.update(slot for slot in self._takes if (slot.suite, slot.repeat) == (suite, FIXTURE_REPEAT))

    def close(self) -> None:
        self._journal.close(lambda: self._rewritten(self._ended.__contains__))

    def prune(self, is_replaced: Callable[[Slot], bool]) -> int | None:
        """Drop these trials' lines that the run did not use. Return how many, or None if another run has the file."""
        counts: list[int] = []
        self.open()
        self._journal.close(lambda: self._rewritten(lambda slot: slot in self._ended or is_replaced(slot), counts))
        return counts[0] if counts else None

    def _rewritten(self, is_replaced: Callable[[Slot], bool], counts: list[int] | None = None) -> Iterator[str]:
        """Give the file's text with one reply to each request, sorted. It is read again, as others may add to it."""
        chosen = {slot: take.as_before or take.lines for slot, take in self._takes.items()}
        kept = {line.text: line for lines in chosen.values() for line in lines.values()}
        known = {line.text: line for lines in self._trials() for line in lines} | self._appended
        lines = []
        bodies = dict(self._bodies)
        for text, entry in read_entries(self.path, known):
            if "shared" in entry:
                bodies[entry["shared"]] = text
            else:
                lines.append(known.get(text) or Line.of(text, entry))

        def stays(line: Line) -> bool:
            if line.text in kept or line.text not in known:
                return True
            take = self._takes.get(line.slot)
            says_nothing_new = line.text in self._appended and take and take.as_before
            return not is_replaced(line.slot) and not says_nothing_new

        newest = {(line.slot, line.asked): line for line in sorted(filter(stays, lines), key=lambda line: line.age)}
        # What a trial was given in this run wins over a newer line that it could not use, such as another gateway's.
        newest |= {(line.slot, line.asked): line for line in kept.values()}
        texts = [line.text for line in sorted(newest.values(), key=lambda line: (line.slot, line.number, line.asked))]
        if counts is not None:
            counts.append(max(len(lines) - len(texts), 0))
        self._texts.save(texts)
        used = {name for text in texts for name in _bodies_named(text)}
        shared = [bodies[name] for name in sorted(used & bodies.keys())]
        return text_of([*texts, *shared], is_all_old=bool(texts) and not any(line.at for line in newest.values()))


def _bodies_named(text: bytes) -> list[str]:
    return [name.decode() for name in re.findall(rb'"shared": "(\w+)"', text)]


def _whose(lookup: Lookup) -> Entry:
    whose = {name: value for name, value in lookup.slot._asdict().items() if name != "variant" or value}
    return {**whose, "chat_model": lookup.chat_model} if lookup.chat_model else whose


def _place_of(request: Request) -> Entry:
    """Give the keys of an entry's `request` by which it is indexed and ordered."""
    place: Entry = {"key": request.key.loose, "occurrence": request.occurrence, "number": request.number}
    if request.key.values:
        place["exact"] = [request.key.exact, request.exact_occurrence]
    if request.app:
        place["api"] = request.app.api
    if request.role == "judge":
        place["judge"] = True
    return place


def _with_old_ids(lookup: Lookup, take: _Take) -> Lookup:
    """Make the request that the app would have made, had the provider given its replies the same ids as last time."""
    if not take.old_ids:
        return lookup
    request = lookup.request
    messages, options = map_texts([request.messages, dict(request.options)], lambda text: take.old_ids.get(text, text))
    request = request._replace(messages=messages, options=options)
    return lookup._replace(request=request._replace(key=key_of(request)))
