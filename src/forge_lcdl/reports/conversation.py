"""Write a failed case's calls for a terminal, shortened."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from forge_lcdl._util.text import clip_middle, one_line, plural
from forge_lcdl.providers.conversation import call_line
from forge_lcdl.verdicts.results import CaseResult

_FIRST_LINES, _LAST_LINES = 10, 40
_LONGEST_TEXT = 300


def conversation_text(row: CaseResult, texts: Mapping[str, str]) -> str:
    lines = list(_lines(row, texts))
    left_out = len(lines) - _FIRST_LINES - _LAST_LINES
    if left_out > 1:
        lines[_FIRST_LINES:-_LAST_LINES] = [f"({plural(left_out, 'line')} left out; --lcdl-html shows them)"]
    return "\n".join(lines)


def _lines(row: CaseResult, texts: Mapping[str, str]) -> Iterator[str]:
    """Show only what is new in each call, since an agent sends its whole conversation every time."""
    sent_before: Counter[tuple[str, str]] = Counter()
    replied: set[str] = set()
    for number, call in enumerate(row.calls, start=1):
        yield _heading(number, call)
        sent: Counter[tuple[str, str]] = Counter()
        for message in call["messages"]:
            role, text = turn = message["role"], "".join(texts[key] for key in message["parts"])
            sent[turn] += 1
            is_a_reply = role == "assistant" and replied.issuperset(text.splitlines())
            if sent[turn] > sent_before[turn] and not is_a_reply and role != "(not kept)":
                yield _line(role, text)
        sent_before |= sent
        answers = [("reply", texts[call["reply"]])] if call["reply"] else []
        answers += [("calls", call_line(made["name"], made["arguments"])) for made in call["tool_calls"]]
        for label, text in answers:
            replied.update(text.splitlines())
            yield _line(label, text)
        if call["error"]:
            yield _line("error", call["error"])


def _heading(number: int, call: Mapping[str, Any]) -> str:
    heading = f"call {number}"
    if call["model"]:
        heading += f" to {'the helper ' if call['role'] == 'helper' else ''}{call['model']}"
    if call["messages"] and all(message["role"] != "(not kept)" for message in call["messages"]):
        heading += f", {plural(len(call['messages']), 'message')}"  # This shows when an app has lost its history.
    if call["step"]:
        heading += f", from {call['step']}"
    return one_line(heading)


def _line(label: str, text: str) -> str:
    words = " ".join(clip_middle(text, _LONGEST_TEXT).split())
    return one_line(f"  {label + ':':<11}{words}", 2 * _LONGEST_TEXT)
