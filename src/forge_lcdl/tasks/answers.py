"""Finding the one JSON answer in a model's reply. Nothing is repaired, completed or guessed."""

import re
from typing import Any

from forge_lcdl._json import NotStrictError, canonical, loads
from forge_lcdl._schema import Schema, problems
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Err, Ok

_LANDMARK = re.compile(r"</?think>|[{\[]")
# Inside brackets: a whole string, a bracket, or a line that closes a fence.
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]|\n[ \t]*```', re.DOTALL)
_STARTS_LIKE_JSON = re.compile(r"""\{\s*(?:["'{\[/]|[\w-]+\s*:)|\[\s*(?:["'{\[\d-]|true|false|null|NaN)""")
_FENCE_OPENED = re.compile(r"```\w*\s*\Z")
_FENCED = re.compile(r"```\w*[ \t\r]*\n(.*?)```", re.DOTALL)


def read_reply(text: str, schema: Schema, *, cut_off: bool = False) -> Ok[Any] | Err:
    """The reply's answer. Messages here go into re-asks, so their words must not change."""
    flaw = ""
    try:
        values = [loads(text)]
    except ValueError as error:
        if cut_off:
            return Err(failure_of("cut_off", "the reply was cut off at the token cap", text))
        if not text.strip():
            return Err(failure_of("empty", "the reply is empty", text))
        if isinstance(error, NotStrictError):
            flaw = f": {error}"
        values = _embedded_values(text)
    if not values:
        return Err(failure_of("not_json", f"the reply holds no valid JSON{flaw}", text))
    if len(values) > 1:
        distinct = {canonical(value): value for value in values}
        values = list(distinct.values())
    fitting = [value for value in values if not problems(schema, value)]
    if len(fitting) > 1:
        return Err(failure_of("ambiguous", f"the reply holds {len(fitting)} different answers", text))
    if fitting:
        return Ok(fitting[0])
    likeliest = max(values, key=lambda value: len(canonical(value)))
    first_problems = problems(schema, likeliest)[:3]
    return Err(failure_of("off_schema", "; ".join(map(str, first_problems)), text))


def _embedded_values(text: str) -> list[Any]:
    """The complete top-level values outside reasoning blocks, in one pass."""
    values: list[Any] = []
    unclosed: set[int] = set()
    position = 0
    answer_start = 0
    answer_end = len(text)
    while landmark := _LANDMARK.search(text, position):
        start, position = landmark.span()
        if landmark.group() == "</think>":
            # The reasoning had no opening tag, so all that came before was part of it.
            values = []
            answer_start = position
        elif landmark.group() == "<think>":
            close = text.find("</think>", position)
            if close < 0:
                answer_end = start
                break
            position = close + len("</think>")
            answer_start = position
        elif start not in unclosed or _STARTS_LIKE_JSON.match(text, start):
            end = None
            if start not in unclosed:
                end = _end_of_brackets(text, start, unclosed)
            if end is None:
                if not _STARTS_LIKE_JSON.match(text, start):
                    continue  # a stray bracket in prose
                end = len(text)
            position = end
            try:
                values.append(loads(text[start:end]))
            except ValueError:
                # All that a broken value holds is lost with it, up to the end of any reasoning that it was in.
                close = text.find("</think>", start, end)
                if close >= 0:
                    position = close
    return values + _scalars(text[answer_start:answer_end])


def _end_of_brackets(text: str, start: int, unclosed: set[int]) -> int | None:
    """Where the bracket at `start` closes, or its fence does.

    If neither does, the brackets left open join `unclosed`, so that the text is not scanned again for each of them.
    """
    fenced = _FENCE_OPENED.search(text, max(start - 40, 0), start)
    opened = []
    for piece in _PIECE.finditer(text, start):
        first = text[piece.start()]
        if first in "{[":
            opened.append(piece.start())
        elif first in "}]":
            opened.pop()
        if not opened or (first == "\n" and fenced):
            return piece.end()
    unclosed.update(opened)
    return None


def _scalars(answer: str) -> list[Any]:
    """A bare string, number or boolean counts only where it is the whole answer or a whole fence."""
    found = []
    for candidate in (answer, *_FENCED.findall(answer)):
        try:
            value = loads(candidate)
        except ValueError:
            continue
        if not isinstance(value, dict | list):
            found.append(value)
    return found
