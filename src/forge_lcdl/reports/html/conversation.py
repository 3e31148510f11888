"""Turn a row's calls into the conversation that the page shows, with what each call repeats marked for folding."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from forge_lcdl.providers.conversation import call_line
from forge_lcdl.reports.html.packing import Values
from forge_lcdl.reports.wording import money, seconds
from forge_lcdl.verdicts.results import CaseResult

# Each of a call's `messages` is the place of a role and the places of its parts. That of a repeated message is
# written as ~place, which is negative.
CALL_FIELDS = ("step", "model", "role", "facts", "messages", "reply", "toolCalls", "error")

_Call = Mapping[str, Any]


def conversation(row: CaseResult, texts: Mapping[str, str], values: Values) -> list[list[int]]:
    """Pack the row's calls, in order."""
    calls = row.calls or list(_calls_of_an_old_report(row, texts))
    shown = _Shown(texts)
    packed = []
    for call in calls:
        messages = call.get("messages", [])
        reply = texts.get(call["reply"], "") if call.get("reply") else call.get("text", "")
        tool_calls = call_lines(call.get("tool_calls", []))
        places = [
            values.place_of([message["role"], [values.place_of(texts.get(key, "")) for key in message["parts"]]])
            for message in messages
        ]
        repeats = shown.add(messages, "".join([reply, *tool_calls]))
        fields = {
            "step": call.get("step", ""),
            "model": call.get("model") or "",
            "role": call["role"],
            "facts": "" if row.source == "fake" or len(calls) == 1 else _facts(call),
            "messages": [~place if is_repeat else place for place, is_repeat in zip(places, repeats, strict=True)],
            "reply": reply,
            "toolCalls": list(map(values.place_of, tool_calls)),
            "error": call.get("error") or "",
        }
        packed.append(values.packed(CALL_FIELDS, fields))
    return packed


def call_lines(calls: Any) -> list[str]:
    """Write each tool call as a line, like a call of a function."""
    if isinstance(calls, str):
        return [calls]  # The calls were too long for the report, which kept only their start.
    return [call_line(call["name"], call["arguments"]) for call in calls]


def _calls_of_an_old_report(row: CaseResult, texts: Mapping[str, str]) -> Iterator[_Call]:
    """Make calls of the last request and the last reply, which are all that a row without `calls` holds."""
    reply = texts.get(row.whole_reply or "", row.raw_output or "")
    if row.outcome != "gateway_error":
        if reply or row.messages:
            yield {"role": "last", "messages": row.messages, "text": reply}
        return
    # The last request got no reply, so the one that was kept belongs to another.
    if reply:
        yield {"role": "earlier", "text": reply}
    yield {"role": "last", "messages": row.messages, "error": row.error}


def _facts(call: _Call) -> str:
    facts = [seconds(call["seconds"])] if "seconds" in call else []
    if call.get("cost_usd") is not None:
        facts.append(money(call["cost_usd"]))
    return ", ".join(facts)


class _Shown:
    """Remembers what the calls so far have shown. It counts, since a tool may well give one result twice."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._counts: Counter[Hashable] = Counter()
        self._requests: set[tuple[Hashable, ...]] = set()

    def add(self, messages: Sequence[Mapping[str, Any]], reply: str) -> list[bool]:
        """Take in a call, and tell for each of its messages whether an earlier call has shown it."""
        request = tuple(map(self._key, messages))
        counts: Counter[Hashable] = Counter()
        repeats = []
        for key in request:
            counts[key] += 1
            repeats.append(counts[key] <= self._counts[key])
        # A new request ends in what the model is to answer, which matters even if its words have come before.
        if request and request not in self._requests and messages[-1]["role"] != "assistant":
            repeats[-1] = False
        counts[_without_spaces(reply)] += 1
        self._counts |= counts
        self._requests.add(request)
        return repeats

    def _key(self, message: Mapping[str, Any]) -> Hashable:
        if message["role"] == "assistant":
            return _without_spaces("".join(self._texts.get(key, "") for key in message["parts"]))
        return message["role"], *message["parts"]


def _without_spaces(text: str) -> str:
    """Let a reply be known when it comes back, although the app has trimmed it or spaced its JSON anew."""
    return "".join(text.split())
