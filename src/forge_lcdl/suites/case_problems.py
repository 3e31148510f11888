"""What can be wrong with a suite's cases."""

import re
from collections.abc import Iterator
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._json import dumps, is_number
from forge_lcdl._problems import Problem
from forge_lcdl._schema import ANY_SHAPE, Shape
from forge_lcdl._text import quote, suggestion
from forge_lcdl.suites.expect_problems import expectation_problems, misplaced_matchers
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, is_list, payload_of, task_of
from forge_lcdl.suites.readings import without_absent_fields
from forge_lcdl.suites.rubrics import judge_problems
from forge_lcdl.suites.tool_calls import expected_call_problems, fake_call_problems

_MARK = re.compile(r"[^\W\d_][\w-]*")
_MARKS_WITH_ARGUMENTS = {"filterwarnings", "parametrize", "skipif", "timeout", "usefixtures"}


def case_problems(suite: BenchmarkSuite) -> Iterator[tuple[int, Problem]]:
    """Each mistake in a case, with the case's position. A problem's path starts at the case."""
    first_with_id: dict[str, BenchmarkCase] = {}
    for position, case in enumerate(suite.cases):
        for problem in _id_problems(case, first_with_id):
            yield position, problem
        for problem in _setting_problems(case):
            yield position, problem
        for problem in _content_problems(suite, case):
            yield position, problem


def _id_problems(case: BenchmarkCase, first_with_id: dict[str, BenchmarkCase]) -> Iterator[Problem]:
    if isinstance(case.case_id, str):
        first = first_with_id.get(case.case_id)
        if first is None:
            first_with_id[case.case_id] = case
        elif first.location:
            yield Problem(("id",), f"{quote(case.case_id)} is repeated (first at {first.location})")
        else:
            yield Problem(("id",), f"{quote(case.case_id)} is repeated")
    if not isinstance(case.case_id, str) or not case.case_id.strip():
        yield Problem(("id",), f"must be text, not {quote(case.case_id)}")


def _setting_problems(case: BenchmarkCase) -> Iterator[Problem]:
    if case.case_mode not in ("task", "dogfood"):
        yield Problem(("case_mode",), f'must be "task" or "dogfood", not {quote(case.case_mode)}')
    if case.timeout is not None and not (is_number(case.timeout) and case.timeout > 0):
        yield Problem(("timeout",), f"must be a number of seconds above 0, not {quote(case.timeout)}")
    if case.check is not None and not callable(case.check):
        yield Problem(("check",), f"must be a function, not {quote(case.check)}")
    if case.score is not None and not callable(case.score):
        yield Problem(("score",), f"must be a function, not {quote(case.score)}")
    if case.expect_calls is not None:
        yield from expected_call_problems(case.expect_calls)
    yield from fake_call_problems(case.fake)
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
        for problem in input_problems:
            yield Problem(("input", *problem.path), problem.cause)
        if input_problems:
            return
        shape = Shape.of(task.asked_schema(payload))
        if task.is_text and case.expect is not None:
            yield from _text_problems(case.expect, shape)
            return
    if case.expect is not None:
        yield from expectation_problems(without_absent_fields(case), shape, ("expect",))


def _text_problems(expected: Any, shape: Shape) -> list[Problem]:
    """Why the output of a task that has no schema could never match."""
    path = ("expect",)
    found = list(expectation_problems(expected, shape, path))
    if found:
        return found
    if isinstance(expected, str) and expected != expected.strip():
        return [Problem(path, f"a reply is trimmed, so it never matches {quote(expected, 60)}")]
    return list(misplaced_matchers(expected, shape, path))


def _probe_problems(case: BenchmarkCase) -> Iterator[Problem]:
    # The probes import much of the library, which no other suite needs.
    from forge_lcdl.suites.builtin.dogfood import PROBES, find_source

    find_source()  # raises if the root that was named is no checkout
    if case.task_id not in PROBES:
        yield Problem((), f"unknown probe {quote(case.task_id)}{suggestion(case.task_id, PROBES)}")
