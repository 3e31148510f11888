"""Find the one answer in a model's reply, and check it against the task's schema.

The answer may stand among prose, in a code fence, or after the model's reasoning. Broken JSON is never repaired,
completed or guessed.
"""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.json import KeyPath, NotStrictError, canonical, dumps, loads
from forge_lcdl._util.problems import Problem, branches_of, problems, validator
from forge_lcdl._util.schema import Schema, schema_text
from forge_lcdl._util.text import composed
from forge_lcdl.core.failures import failure_of
from forge_lcdl.result import Err, Ok, SchemaFailure
from forge_lcdl.tasks.spec import ModelSchema

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator


class _ReasoningTags(NamedTuple):
    """Hold the regular expressions for the tags that one family of models puts around its reasoning."""

    opening: str
    closing: str
    # This ends reasoning whose opening tag was in the chat template, and so is not in the reply.
    lone_closing: str


_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
# A server that drops special tokens leaves only "assistantfinal".
_FINAL_CHANNEL = rf"{_CHANNEL}final\s*(?:<\|constrain\|>\s*\w+\s*)?<\|message\|>|assistantfinal"


_REASONING_TAGS = (
    _ReasoningTags("<think>", "</think>", "</think>"),
    _ReasoningTags("<thinking>", "</thinking>", "</thinking>"),
    _ReasoningTags(r"\[THINK\]", r"\[/THINK\]", r"\[/THINK\]"),
    # <|end|> may end the answer's channel too, so on its own it closes no reasoning.
    _ReasoningTags(f"{_CHANNEL}analysis", rf"<\|end\|>|(?={_FINAL_CHANNEL})", _FINAL_CHANNEL),
)
_TAG_PAIRS = [(re.compile(tags.opening), re.compile(tags.closing)) for tags in _REASONING_TAGS]

_OPENING = re.compile("|".join(tags.opening for tags in _REASONING_TAGS))
_LONE_CLOSING = re.compile("|".join(tags.lone_closing for tags in _REASONING_TAGS))
_END_OF_CHANNEL = re.compile(r"<\|(?:end|return)\|>\s*\Z")


_LANDMARK = re.compile(rf"(?P<opening>{_OPENING.pattern})|(?P<closing>{_LONE_CLOSING.pattern})|[{{\[]")
# Inside brackets, look for a whole string, a bracket, or a line that closes a code fence.
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]|\n[ \t]*```', re.DOTALL)
_STARTS_LIKE_JSON = re.compile(r"""\{\s*(?:["'{\[/]|[\w-]+\s*:)|\[\s*(?:["'{\[\d-]|true|false|null|NaN)""")
_FENCE_OPENED = re.compile(r"```\w*\s*\Z")
_FENCED = re.compile(r"```\w*[ \t\r]*\n(.*?)```", re.DOTALL)
_FORMAT = re.compile(r'"format": "([\w-]+)"')


def read_reply(text: str, schema: Schema, *, cut_off: bool = False) -> Ok[Any] | Err:
    """Return the one JSON value in the reply that fits the schema.

    The model is asked again with the words of a failure, so recordings depend on them and they must not change.
    """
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
        scan = _scan(text)
        values = scan.values + _scalars(scan.passages[-1])
    if not values:
        return Err(failure_of("not_json", f"the reply holds no valid JSON{flaw}", text))
    fitting = _fitting(values, schema)
    if len(fitting) > 1:
        return Err(failure_of("ambiguous", f"the reply holds {len(fitting)} different answers", text))
    if fitting:
        return Ok(fitting[0])
    likeliest = max(_distinct(values), key=lambda value: len(canonical(value)))
    respelt = _with_offered_spelling(schema, likeliest)
    message = _first_few(_output_problems(schema, respelt, in_branches=True))
    reask_words = _first_few(_output_problems(schema, likeliest))
    return Err(SchemaFailure(message, raw=text, _reask_words=reask_words))


def read_text_reply(text: str, *, cut_off: bool = False) -> Ok[str] | Err:
    """Return the answer of a task that has no schema, which is the reply without its reasoning."""
    if cut_off:
        return Err(failure_of("cut_off", "the reply was cut off at the token cap", text))
    answer = without_reasoning(text)
    if answer:
        return Ok(answer)
    if text.strip():
        return Err(failure_of("empty", "the reply is empty: the model wrote only its reasoning", text))
    return Err(failure_of("empty", "the reply is empty", text))


def without_reasoning(text: str) -> str:
    """Strip the reasoning from a reply, and trim it. A tag inside a JSON value is part of that value."""
    try:
        loads(text)
    except ValueError:
        text = "".join(_scan(text).passages)
    return text.strip()


def _fitting(values: list[Any], schema: Schema) -> list[Any]:
    """List the distinct values that fit the schema."""
    fitting = []
    for value in _distinct(values):
        if not _output_problems(schema, value):
            fitting.append(value)
        elif (respelt := _with_offered_spelling(schema, value)) != value and not _output_problems(schema, respelt):
            fitting.append(respelt)
    return _distinct(fitting)


def _distinct(values: list[Any]) -> list[Any]:
    if len(values) < 2:
        return values
    by_text = {canonical(value): value for value in values}
    return list(by_text.values())


def _first_few(found: list[Problem]) -> str:
    return "; ".join(map(str, found[:3]))


class _Scan(NamedTuple):
    """Hold what a reply says outside its reasoning."""

    # These are the complete top-level objects and lists.
    values: list[Any]
    # These are the stretches of text before, between and after the reasoning. There is at least one.
    passages: list[str]


def _scan(text: str) -> _Scan:
    """Tell the answer from the reasoning, in one pass."""
    values: list[Any] = []
    passages: list[str] = []
    unclosed: set[int] = set()
    position = 0
    answer_start = 0
    answer_end = len(text)
    while landmark := _LANDMARK.search(text, position):
        start, position = landmark.span()
        if landmark["closing"]:
            # The reasoning had no opening tag, so all that came before was part of it.
            values = []
            passages = []
            answer_start = position
        elif landmark["opening"]:
            end = _end_of_reasoning(text, start)
            if end is None:
                answer_end = start
                break
            passages.append(text[answer_start:start])
            position = end
            answer_start = position
        elif start not in unclosed or _STARTS_LIKE_JSON.match(text, start):
            end = None if start in unclosed else _end_of_brackets(text, start, unclosed)
            if end is not None:
                with suppress(ValueError):
                    values.append(loads(text[start:end]))
                    position = end
                    continue
            elif _STARTS_LIKE_JSON.match(text, start):
                end = len(text)
            else:
                # This is only a stray bracket in prose.
                continue
            # Skip a broken value whole, so that no part of it is taken for the answer. If the reasoning ends inside
            # it, go on from there, since the real answer follows.
            close = _LONE_CLOSING.search(text, start, end)
            position = close.start() if close else end
    passages.append(_END_OF_CHANNEL.sub("", text[answer_start:answer_end]))
    return _Scan(values, passages)


def _end_of_reasoning(text: str, start: int) -> int | None:
    """Find the end of the reasoning that opens at `start`, or return None if it never ends."""
    for opening, closing in _TAG_PAIRS:
        if opening.match(text, start):
            found = closing.search(text, start)
            if found:
                return found.end()
    return None


def _end_of_brackets(text: str, start: int, unclosed: set[int]) -> int | None:
    """Find where the bracket at `start` closes, or where its code fence does.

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
    """Find the bare strings, numbers and booleans, which count only as the whole answer or a whole code fence."""
    found = []
    for candidate in (answer, *_FENCED.findall(answer)):
        with suppress(ValueError):
            found.append(loads(candidate))
    return [value for value in found if not isinstance(value, dict | list)]


@lru_cache(maxsize=256)
def _format_validator(schema: str, dates_only: bool) -> "Validator | None":
    """Compile a validator that enforces `format`, or return None if the schema names no format."""
    import jsonschema_rs

    names = set(_FORMAT.findall(schema))
    if not names:
        return None
    unchecked: dict[str, Any] = {name: lambda _: True for name in names if dates_only and name != "date"}
    return jsonschema_rs.validator_for(json.loads(schema), validate_formats=True, formats=unchecked, offline=True)


def _output_problems(schema: Schema, output: Any, *, in_branches: bool = False) -> list[Problem]:
    """List what keeps the output from fitting the schema, enforcing `format` under every draft."""
    # Formats come second, so that a reply with other faults is asked again in the words that recordings hold.
    found = problems(schema, output, in_branches=in_branches)
    if found:
        return found
    # A pydantic model has its own idea of each format, such as a time with no zone, and its validators run later.
    compiled = _format_validator(schema_text(schema), isinstance(schema, ModelSchema))
    return problems(schema, output, in_branches=in_branches, compiled=compiled) if compiled else []


def _with_offered_spelling(schema: Schema, output: Any) -> Any:
    """Respell each label as the schema offers it, where the two differ only in how accents are encoded."""
    if dumps(output).isascii():
        return output
    # Wrap the output in a list, so that it can be replaced even if it is itself a label.
    holder = [copy.deepcopy(output)]
    for path, label in _offered_spellings(validator(schema).iter_errors(output)):
        *steps, last = (0, *path)
        place: Any = holder
        for step in steps:
            place = place[step]
        # An error about an object's key has the path of the object.
        if isinstance(place[last], str):
            place[last] = label
    return holder[0]


def _offered_spellings(errors: Iterable["ValidationError"]) -> Iterator[tuple[KeyPath, str]]:
    for error in errors:
        for branch in branches_of(error):
            yield from _offered_spellings(branch)
        if error.kind.name not in ("enum", "const") or not isinstance(error.instance, str):
            continue
        detail = error.kind.as_dict()
        for label in detail.get("options", [detail.get("expected_value")]):
            if isinstance(label, str) and composed(label) == composed(error.instance):
                yield tuple(error.instance_path), label
