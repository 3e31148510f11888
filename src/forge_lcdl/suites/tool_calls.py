"""What can be wrong with a case's `expect_calls`, and with the tool calls in its `fake`."""

from collections.abc import Iterator, Mapping
from typing import Any

from forge_lcdl._json import KeyPath, dumps
from forge_lcdl._problems import Problem, problems
from forge_lcdl._schema import Schema, Shape
from forge_lcdl._text import quote
from forge_lcdl.suites.expect_problems import expectation_problems, misplaced_matchers
from forge_lcdl.suites.rubrics import judge_places

_CALLS: Schema = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "additionalProperties": False,
    },
}
_FAKE_CALL: Schema = {
    "type": "object",
    # Text stands for arguments as the model wrote them, which may not be JSON.
    "properties": {"name": {"type": "string", "pattern": r"\S"}, "arguments": {"type": ["object", "string"]}},
    "required": ["name"],
    "additionalProperties": False,
}
_FAKE: Schema = {
    "properties": {"$calls": {"type": "array", "items": _FAKE_CALL, "minItems": 1}},
    "additionalProperties": False,
}


def expected_call_problems(expected: Any) -> Iterator[Problem]:
    """Why no list of tool calls could match a case's `expect_calls`."""
    path = ("expect_calls",)
    try:
        dumps(expected)
    except (TypeError, ValueError) as error:
        yield Problem(path, f"must be JSON data: {error}")
        return
    for place in judge_places(expected):
        yield Problem((*path, *place), "$judge goes in `expect`: tool calls are not judged")
        return
    shape = Shape.of(_CALLS)
    found = list(expectation_problems(expected, shape, path))
    for problem in found:
        if problem.kind == "unknown_field":
            yield Problem(problem.path, f"unknown key {quote(problem.path[-1])}: a call has a name and arguments")
        else:
            yield problem
    if not found:
        yield from misplaced_matchers(expected, shape, path)


def fake_call_problems(fake: Any) -> Iterator[Problem]:
    """What is wrong with each `$calls` reply in a case's `fake`."""
    if isinstance(fake, list | tuple):
        for index, reply in enumerate(fake):
            yield from _reply_problems(reply, ("fake", index))
    else:
        yield from _reply_problems(fake, ("fake",))


def _reply_problems(reply: Any, path: KeyPath) -> Iterator[Problem]:
    if isinstance(reply, Mapping) and "$calls" in reply:
        for problem in problems(_FAKE, dict(reply)):
            yield Problem((*path, *problem.path), problem.cause)
