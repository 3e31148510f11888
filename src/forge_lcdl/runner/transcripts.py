"""Carry what a trial showed beyond its row, above all the messages and replies of its calls.

Trials mostly share their prompt, and an agent repeats its messages in each call. So a report stores each part of a
message once, under `texts`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._util.json import digest
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_bytes, clip_middle, encodable
from forge_lcdl.providers.conversation import turns_of
from forge_lcdl.runner.rows import MAX_FIELD_BYTES, last_text
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.verdicts.results import CaseResult

_LONGEST_MESSAGE = 16_000
_LONGEST_REPLY = 64_000
_FIRST_MESSAGES, _LAST_MESSAGES = 10, 30
# Once a report's texts are this many bytes, each new one is cut to a glimpse of its start and end.
_ROOM, _GLIMPSE = 2_000_000, 400
_ROOM_FOR_GLIMPSES, _SHORTEST_GLIMPSE = 3_000_000, 80
_SHORTEST_OWN_TEXT = 4

# A transcript is plain data, so that xdist can send it. Its "turns" are each a role and its parts. Each of its "calls"
# has its "messages", as places in that list, and its "reply". The row's own "messages" and "reply" are the last ones.
Transcript = Mapping[str, Any]


class TrialDiagnostics(NamedTuple):
    """Facts about one trial that its row does not hold, on their way to the suite's ledger.

    Attributes:
        has_fixture_reply: Whether a fixture that it uses got a reply.
        unreplaced_fixture: A fixture whose call would have gone to the trial's model, had the trial made it.
        transcript: What was said in its calls.
    """

    has_fixture_reply: bool = False
    unreplaced_fixture: str | None = None
    transcript: Transcript | None = None


def transcript_of(
    attempt: Attempt, case_input: Mapping[str, Any], redactor: Redactor, *, with_messages: bool
) -> Transcript:
    turns = _Turns(case_input, redactor)
    calls = []
    for call in attempt.calls:
        text = call.response and call.response.text
        reply = clip_middle(encodable(redactor.text(str(text))), _LONGEST_REPLY) if text else ""
        calls.append({"messages": turns.places_of(call.request.messages) if with_messages else [], "reply": reply})
    messages = turns.places_of(attempt.last_messages) if with_messages else []
    reply = last_text(attempt.replies, redactor) or ""
    is_cut_in_row = len(reply.encode(errors="replace")) > MAX_FIELD_BYTES
    reply = clip_middle(encodable(reply), _LONGEST_REPLY) if is_cut_in_row else ""
    return {"turns": turns.turns, "calls": calls, "messages": messages, "reply": reply}


class _Turns:
    """Lists a trial's messages, each split around the case's own input, which leaves parts that other cases share."""

    def __init__(self, case_input: Mapping[str, Any], redactor: Redactor) -> None:
        self.turns: list[list[Any]] = []
        self._own = [text for text in case_input.values() if isinstance(text, str) and len(text) >= _SHORTEST_OWN_TEXT]
        self._redactor = redactor
        self._places: dict[int, range] = {}  # The log shares the messages that an agent repeats, so their ids serve.

    def places_of(self, messages: Any) -> list[int]:
        messages = list(messages) if isinstance(messages, list | tuple) else []
        left_out = len(messages) - _FIRST_MESSAGES - _LAST_MESSAGES
        if left_out <= 0:
            return self._all_places(messages)
        first, last = self._all_places(messages[:_FIRST_MESSAGES]), self._all_places(messages[-_LAST_MESSAGES:])
        self.turns.append(["(not kept)", [f"{left_out:,} messages"]])
        return [*first, len(self.turns) - 1, *last]

    def _all_places(self, messages: Sequence[Any]) -> list[int]:
        for message in messages:
            if id(message) not in self._places:
                start = len(self.turns)
                # A secret is masked before the layout can respell it, and again once any JSON around it is unescaped.
                for role, text in turns_of(self._redactor.data(message)):
                    kept = clip_middle(encodable(self._redactor.text(text)), _LONGEST_MESSAGE)
                    self.turns.append([role, list(_parts(kept, self._own))])
                self._places[id(message)] = range(start, len(self.turns))
        return [place for message in messages for place in self._places[id(message)]]


def _parts(text: str, own_texts: Sequence[str]) -> Iterator[str]:
    for place, own in enumerate(own_texts):
        before, found, after = text.partition(own)
        if found:
            yield from _parts(before, own_texts[place + 1 :])
            yield own
            yield from _parts(after, own_texts[place + 1 :])
            return
    if text:
        yield text


class _Shelf:
    """Holds texts by their keys, and keeps less of each new one as its room runs out."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._keys: dict[str, str] = {}  # This lets rows share one copy of each key.
        self._size = 0

    def key_of(self, text: str) -> str:
        key = digest(text, 10)
        self.put(key, text)
        return self._keys.setdefault(key, key)

    def put(self, key: str, text: str) -> None:
        if key not in self.texts:
            if self._size >= _ROOM_FOR_GLIMPSES:
                text = clip_bytes(text, _SHORTEST_GLIMPSE)
            elif self._size >= _ROOM:
                text = clip_middle(text, _GLIMPSE)
            self.texts[key] = text
            self._size += len(text.encode())


class TextStore:
    """Holds the texts that a suite's rows name. Failed cases have the first claim on the room for them."""

    def __init__(self) -> None:
        self._of_failures = _Shelf()
        self._replies_of_passes = _Shelf()
        self._messages_of_passes = _Shelf()

    def with_transcript(self, row: CaseResult, transcript: Transcript) -> CaseResult:
        replies = self._replies_of_passes if row.ok else self._of_failures
        prompts = self._messages_of_passes if row.ok else self._of_failures
        turns = [{"role": role, "parts": list(map(prompts.key_of, parts))} for role, parts in transcript["turns"]]

        def said(call: Transcript) -> dict[str, Any]:
            reply = replies.key_of(call["reply"]) if call["reply"] else None
            return {"messages": [turns[place] for place in call["messages"]], "reply": reply}

        calls = [{**call, **said(its)} for call, its in zip(row.calls, transcript["calls"], strict=True)]
        if row.ok:
            return replace(row, calls=calls)
        last = said(transcript)
        return replace(row, calls=calls, messages=last["messages"], whole_reply=last["reply"])

    def texts(self, *, for_page: bool = False) -> dict[str, str]:
        """Gather a report's `texts`. People commit reports, so only a page gets what passed cases asked."""
        gathered = _Shelf()
        for shelf in (self._of_failures, self._replies_of_passes, *[self._messages_of_passes] * for_page):
            for key, text in shelf.texts.items():
                gathered.put(key, text)
        return gathered.texts


def as_reported(row: CaseResult) -> CaseResult:
    """Take a passed case's messages out of its row."""
    if not row.ok or not any(call.get("messages") for call in row.calls):
        return row
    return replace(row, calls=[{**call, "messages": []} for call in row.calls])


def bounded_texts(rows: Sequence[CaseResult], texts: Mapping[str, str]) -> dict[str, str]:
    """Fit the texts of several reports into the room of one, those of its failed rows first."""
    shelf = _Shelf()
    for row in sorted(rows, key=lambda row: row.ok):
        messages = [*row.messages, *(message for call in row.calls for message in call.get("messages", ()))]
        replies = [row.whole_reply, *(call.get("reply") for call in row.calls)]
        for key in (*(part for message in messages for part in message["parts"]), *replies):
            if key and key in texts:
                shelf.put(key, texts[key])
    return shelf.texts
