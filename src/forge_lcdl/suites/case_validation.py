"""Find the mistakes in a case: in its settings, its input, its fake replies and its expectations.

An expectation is a mistake if a matcher in it is malformed, if no output that fits the task's schema could match it, or
if it cannot fail.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import KeyPath, dumps, is_number
from forge_lcdl._util.problems import TYPE_WORDS, Problem, problems, problems_under, type_words
from forge_lcdl._util.schema import ANY_SHAPE, Schema, Shape, json_type
from forge_lcdl._util.text import composed, listing, quote, suggestion
from forge_lcdl.suites.expect import (
    MATCHERS,
    as_spelt_in,
    is_equal,
    is_matcher,
    judge_places,
    judge_problems,
    parts_of,
    sought_text,
    without_absent_fields,
)
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, is_list, payload_of, task_of

_MARK = re.compile(r"[^\W\d_][\w-]*")
_MARKS_WITH_ARGUMENTS = {"filterwarnings", "parametrize", "skipif", "timeout", "usefixtures"}
_LOOKS_AROUND = re.compile(r"\(\?<?[!=]|\\B")
_END_ANCHOR = re.compile(r"\$|\\[Zz]")
_ANY_TEXT_TO_THE_END = re.compile(r"(\(\?\w+\))?(\^|\\A)\(?(\.|\[\\s\\S\])\*\??\)?(\$|\\[Zz])")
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


def case_problems(suite: BenchmarkSuite) -> Iterator[tuple[int, Problem]]:
    """Yield each mistake in a case, with the case's position. A problem's path starts at the case."""
    first_with_id: dict[str, BenchmarkCase] = {}
    for position, case in enumerate(suite.cases):
        for problem in chain(id_and_setting_problems(case, first_with_id), _content_problems(suite, case)):
            yield position, problem


def id_and_setting_problems(case: BenchmarkCase, first_with_id: dict[str, BenchmarkCase]) -> Iterator[Problem]:
    """Yield the mistakes that do not depend on a task, and note the case's id in `first_with_id`."""
    if isinstance(case.case_id, str):
        first = first_with_id.get(case.case_id)
        if first is None:
            first_with_id[case.case_id] = case
        else:
            place = f" (first at {first.location})" if first.location else ""
            yield Problem(("id",), f"{quote(case.case_id)} is repeated{place}")
    if not isinstance(case.case_id, str) or not case.case_id.strip():
        yield Problem(("id",), f"must be text, not {quote(case.case_id)}")
    if case.case_mode not in ("task", "dogfood"):
        yield Problem(("case_mode",), f'must be "task" or "dogfood", not {quote(case.case_mode)}')
    if case.timeout is not None and not (is_number(case.timeout) and case.timeout > 0):
        yield Problem(("timeout",), f"must be a number of seconds above 0, not {quote(case.timeout)}")
    for key, function in (("check", case.check), ("score", case.score)):
        if function is not None and not callable(function):
            yield Problem((key,), f"must be a function, not {quote(function)}")
    if case.expect_calls is not None:
        yield from _expected_call_problems(case.expect_calls)
    yield from _fake_call_problems(case.fake)
    if not is_list(case.marks):
        yield Problem(("marks",), f"must be a list, not {quote(case.marks)}")
        return
    for mark in case.marks:
        if not isinstance(mark, str) or not _MARK.fullmatch(mark):
            yield Problem(("marks",), f"{quote(mark)} is not a name of letters, digits, _ and -")
        elif mark in _MARKS_WITH_ARGUMENTS:
            yield Problem(("marks",), f"pytest's {mark} mark needs arguments, so a case cannot carry it")


def _content_problems(suite: BenchmarkSuite, case: BenchmarkCase) -> Iterator[Problem]:
    if not suite.target and not isinstance(case.task_id or "", str):
        yield Problem(("task",), f"must be a task's id, not {quote(case.task_id)}")
        return
    if case.case_mode == "dogfood":
        yield from _probe_problems(case)
        return
    try:
        payload = payload_of(suite, case)
        dumps([case.input, case.expect])
    except (TypeError, ValueError) as error:
        yield Problem((), f"input must be an object, and it and expect must be JSON data: {error}")
        return
    yield from judge_problems(case.expect, has_judge=bool(suite.judge), path=("expect",))
    shape = ANY_SHAPE
    if not suite.target:
        try:
            task = task_of(suite, case)
        except SetupError as error:
            yield Problem(("task",), str(error))
            return
        input_problems = task.input_problems(payload)
        if input_problems:
            yield from problems_under(("input",), input_problems)
            return
        shape = Shape.of(task.asked_schema(payload))
        if task.is_text and case.expect is not None:
            yield from _text_problems(case.expect, shape)
            return
    expected = without_absent_fields(case)
    # A row that expects each of its fields to be left out can fail, although nothing of it remains here.
    if expected is not None and (expected or not case.expect):
        yield from expectation_problems(expected, shape, ("expect",))


def _text_problems(expected: Any, shape: Shape) -> list[Problem]:
    """List the reasons why the output of a task that has no schema could never match."""
    path = ("expect",)
    found = list(expectation_problems(expected, shape, path))
    if found:
        return found
    if isinstance(expected, str) and expected != expected.strip():
        return [Problem(path, f"a reply is trimmed, so it never matches {quote(expected, 60)}")]
    return list(_misplaced_matchers(expected, shape, path))


def _probe_problems(case: BenchmarkCase) -> Iterator[Problem]:
    # The probes import much of the library, which no other suite needs.
    from forge_lcdl.suites.builtin.dogfood import PROBES, find_source

    # This raises if FORGE_LCDL_DOGFOOD_ROOT names a folder that is not a checkout.
    find_source()
    if case.task_id not in PROBES:
        yield Problem((), f"unknown probe {quote(case.task_id)}{suggestion(case.task_id, PROBES)}")


def expectation_problems(expected: Any, shape: Shape, path: KeyPath = ()) -> Iterator[Problem]:
    """Yield each reason why no valid output could match, or else why none could fail."""
    found = list(_ruled_out(expected, shape, path))
    yield from found or _sure_matches(expected, shape, path, is_whole=True)


def _sure_matches(expected: Any, shape: Shape, path: KeyPath, *, is_whole: bool = False) -> Iterator[Problem]:
    """Yield each part that cannot fail. A nested {} can, since it asks for an object that may be missing."""
    if is_whole and expected == {}:
        yield Problem(path, "{} matches any object, so it cannot fail; name a field that the output must have")
    elif is_matcher(expected):
        if "$regex" in expected and _matches_anything(composed(expected["$regex"])):
            cause = f"$regex {quote(expected['$regex'])} matches any text, so it cannot fail"
            yield Problem(path, f"{cause}; write a pattern that a wrong answer does not match")
        text = sought_text(expected.get("$contains"))
        if text is not None and not text.strip() and shape.types != {"array"}:
            yield Problem(path, "a blank $contains tells no answer from another; give the text that must be there")
        for option in expected.get("$one_of", ()):
            yield from _sure_matches(option, shape, path, is_whole=is_whole)
        yield from _sure_matches(expected.get("$unordered"), shape, path)
        yield from _sure_matches(expected.get("$contains"), shape.at((0,)), path)
    elif isinstance(expected, dict | list | tuple):
        for key, value in parts_of(expected):
            if isinstance(value, dict | list | tuple):
                yield from _sure_matches(value, shape.at((key,)), (*path, key))


def _matches_anything(pattern: str) -> bool:
    """Tell whether a search finds the pattern in every text. A doubt counts as no, so that no sound one is refused."""
    if _LOOKS_AROUND.search(pattern) or not re.search(pattern, ""):
        return False
    # Every text holds the empty text, so the pattern can fail only if it ties that to both the start and the end.
    has_a_free_end = not _END_ANCHOR.search(pattern) or any(not found[0] for found in re.finditer(pattern, "\0"))
    return has_a_free_end or bool(_ANY_TEXT_TO_THE_END.fullmatch(pattern))


def _ruled_out(expected: Any, shape: Shape, path: KeyPath) -> Iterator[Problem]:
    """Yield each reason why no valid output could match: a malformed matcher, or a value that is ruled out."""
    if is_matcher(expected):
        yield from _matcher_problems(expected, shape, path)
        return
    kind = json_type(expected)
    if shape.choices is not None and kind not in ("object", "array"):
        if not any(is_equal(expected, choice) for choice in shape.choices):
            texts = [choice for choice in shape.choices if isinstance(choice, str)]
            hint = suggestion(str(expected), texts) or f" (known: {listing(map(quote, shape.choices))})"
            yield Problem(path, f"{quote(expected)} is not one of the offered values{hint}")
    elif not _allows(shape, kind):
        wanted = type_words(shape.types)
        yield Problem(path, f"must be {wanted}, not {quote(expected)}")
    else:
        for key, value in parts_of(expected):
            yield from _member_problems(key, value, shape, path)


def _misplaced_matchers(expected: Any, shape: Shape, path: KeyPath) -> Iterator[Problem]:
    """Yield each matcher that stands where no value has a type that it matches. `expected` must be well formed."""
    for key, part in parts_of(expected):
        if not is_matcher(expected):
            yield from _misplaced_matchers(part, shape.at((key,)), (*path, key))
        elif not any(_allows(shape, kind) for kind in MATCHERS[key].value_types):
            yield Problem(path, f"{key} never matches {type_words(shape.types)}")
        elif key == "$contains" and shape.types == {"string"} and sought_text(part) is None:
            yield Problem(path, f"$contains takes text here, not {quote(part)}")
        else:
            for operand, its_shape in _operands(key, part, shape):
                yield from _misplaced_matchers(operand, its_shape, path)


def _operands(name: str, argument: Any, shape: Shape) -> list[tuple[Any, Shape]]:
    """List the expectations inside a matcher, each with the shape of what it is compared with."""
    if name == "$one_of":
        return [(option, shape) for option in argument]
    if name == "$contains":
        return [(argument, shape.at((0,)) if shape.types == {"array"} else ANY_SHAPE)]
    return [(argument, shape)] if name in ("$unordered", "$not") else []


def _allows(shape: Shape, kind: str) -> bool:
    if not shape.types or kind in shape.types:
        return True
    return kind == "integer" and "number" in shape.types


def _member_problems(key: str | int, expected: Any, holder: Shape, path: KeyPath) -> Iterator[Problem]:
    spelt = as_spelt_in(dict.fromkeys(holder.keys), key)
    shape = holder.at(holder.path_of(spelt) if isinstance(spelt, str) else (spelt,))
    if shape.is_possible:
        yield from _ruled_out(expected, shape, (*path, key))
    else:
        cause = f"the output has no field {quote(key)}{suggestion(str(key), holder.keys)}"
        yield Problem((*path, key), cause, "unknown_field")


def _matcher_problems(matcher: dict[str, Any], shape: Shape, path: KeyPath) -> Iterator[Problem]:
    for name, argument in matcher.items():
        if name not in MATCHERS:
            yield Problem(path, f"unknown matcher {quote(name)}{suggestion(str(name), MATCHERS)}")
            continue
        kinds = MATCHERS[name].argument_types
        if json_type(argument) not in kinds:
            yield Problem(path, f"{name} takes {TYPE_WORDS[kinds[0]]}, not {quote(argument)}")
        elif name == "$regex":
            try:
                re.compile(composed(argument))
            except re.error as error:
                yield Problem(path, f"$regex {quote(argument)} is not valid: {error}")
        elif name == "$tolerance" and ("$approx" not in matcher or argument < 0):
            yield Problem(path, "$tolerance goes with $approx, and must not be negative")
        elif name == "$one_of" and not argument:
            yield Problem(path, "$one_of must not be empty")
        elif name == "$max_length" and argument < 0:
            yield Problem(path, "$max_length must not be negative")
        elif name == "$judge" and not argument.strip():
            yield Problem(path, "$judge takes a rubric, which says what a good output is like")
        else:
            for operand, its_shape in _operands(name, argument, shape):
                yield from _ruled_out(operand, its_shape, path)


def _expected_call_problems(expected: Any) -> Iterator[Problem]:
    """Yield each reason why no list of tool calls could match a case's `expect_calls`."""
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
        yield from _misplaced_matchers(expected, shape, path)


def _fake_call_problems(fake: Any) -> Iterator[Problem]:
    """Yield the mistakes in each `$calls` reply of a case's `fake`."""
    replies: list[tuple[KeyPath, Any]] = [(("fake",), fake)]
    if isinstance(fake, list | tuple):
        replies = [(("fake", index), reply) for index, reply in enumerate(fake)]
    for path, reply in replies:
        if isinstance(reply, Mapping) and "$calls" in reply:
            yield from problems_under(path, problems(_FAKE, dict(reply)))
