"""Carry what a trial showed beyond its row, above all the messages of one that did not pass.

Failed trials mostly share their prompt, so a report stores each part of a message once, under `texts`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forge_lcdl._util.json import digest
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_middle, encodable, quote
from forge_lcdl.runner.rows import MAX_FIELD_BYTES, last_text
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.verdicts.results import CaseResult

_LONGEST_MESSAGE = 16_000
_LONGEST_REPLY = 64_000
_FIRST_MESSAGES, _LAST_MESSAGES = 10, 30
# Once a report's texts are this many characters, each new one is cut to a glimpse of its start and end.
_ROOM = 2_000_000
_GLIMPSE = 400
_SHORTEST_OWN_TEXT = 4

# A transcript has "messages", each a role and its parts, and a "reply". It is plain data, so that xdist can send it.
Transcript = Mapping[str, Any]


class TrialDiagnostics(NamedTuple):
    """Facts about one trial that its row does not hold, on their way to the suite's ledger.

    Attributes:
        has_fixture_reply: Whether a fixture that it uses got a reply.
        unreplaced_fixture: A fixture whose call would have gone to the trial's model, had the trial made it.
        transcript: The last request and reply, if the trial did not pass.
    """

    has_fixture_reply: bool = False
    unreplaced_fixture: str | None = None
    transcript: Transcript | None = None


def transcript_of(attempt: Attempt, case_input: Mapping[str, Any], redactor: Redactor) -> Transcript:
    """Split each message around the case's own input, which leaves parts that other cases share."""
    messages = list(attempt.last_messages) if isinstance(attempt.last_messages, list | tuple) else []
    left_out = len(messages) - _FIRST_MESSAGES - _LAST_MESSAGES
    if left_out > 0:
        messages[_FIRST_MESSAGES:-_LAST_MESSAGES] = [{"role": "(not kept)", "content": f"{left_out:,} messages"}]
    own_texts = [text for text in case_input.values() if isinstance(text, str) and len(text) >= _SHORTEST_OWN_TEXT]
    parted = []
    for message in messages:
        role, text = _role_and_text(message)
        text = clip_middle(encodable(redactor.text(text)), _LONGEST_MESSAGE)
        parted.append([redactor.text(role), list(_parts(text, own_texts))])
    reply = last_text(attempt.replies, redactor) or ""
    is_cut_in_row = len(reply.encode(errors="replace")) > MAX_FIELD_BYTES
    return {"messages": parted, "reply": clip_middle(encodable(reply), _LONGEST_REPLY) if is_cut_in_row else None}


def _role_and_text(message: Any) -> tuple[str, str]:
    if not isinstance(message, Mapping):
        return "message", str(message)
    others = {key: value for key, value in message.items() if key not in ("role", "content") and value is not None}
    content = message.get("content")
    texts = [part if isinstance(part, str) else quote(part, 10**9) for part in (content, others) if part]
    return re.sub(r"\W", "", str(message.get("role", "message")))[:40], "\n".join(texts)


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


class TextStore:
    """Holds a report's `texts`, under the keys that its rows name."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._keys: dict[str, str] = {}  # This lets rows share one copy of each key.
        self._size = 0

    def with_transcript(self, row: CaseResult, transcript: Transcript) -> CaseResult:
        messages = [{"role": role, "parts": list(map(self._key_of, parts))} for role, parts in transcript["messages"]]
        reply = transcript["reply"]
        return replace(row, messages=messages, whole_reply=reply and self._key_of(reply))

    def _key_of(self, text: str) -> str:
        key = digest(text, 10)
        if key not in self.texts:
            self.texts[key] = text if self._size < _ROOM else clip_middle(text, _GLIMPSE)
            self._size += len(self.texts[key])
        return self._keys.setdefault(key, key)
