"""Mistakes in a suite that must stop the run before any call."""

import re
from collections.abc import Iterator
from weakref import WeakValueDictionary

from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._json import dumps, is_number
from forge_lcdl._schema import ANY_SHAPE, Problem, Shape, problems, shipped_schema
from forge_lcdl._text import quote, suggestion
from forge_lcdl.suites.expect import expectation_problems
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, task_of

_MARK = re.compile(r"[^\W\d_][\w-]*")
_MARKS_WITH_ARGUMENTS = {"filterwarnings", "parametrize", "skipif", "timeout", "usefixtures"}

_known_sound = WeakValueDictionary[int, BenchmarkSuite]()


def mark_sound(suite: BenchmarkSuite) -> BenchmarkSuite:
    """Spare a suite that was checked as it was loaded from being checked again."""
    return _known_sound.setdefault(id(suite), suite)


def check_suite(suite: BenchmarkSuite) -> None:
    if id(suite) in _known_sound:
        return
    mistakes, where = Mistakes(), f"suite {suite.suite_id}"
    settings = {
        "id": suite.suite_id,
        "params": dict(suite.params),
        "max_attempts": suite.max_attempts,
        "gate": {key: str(value) if key == "baseline" else value for key, value in suite.gate.items()},
        **({"models": suite.models} if suite.models else {}),
    }
    for problem in problems(shipped_schema("suite"), settings):
        mistakes.add(where, str(problem))
    if not suite.cases:
        mistakes.add(where, "it has no cases")
    for position, problem in case_problems(suite):
        case = suite.cases[position]
        mistakes.add(case.location or f"{where}, case {case.case_id}", str(problem))
    mistakes.raise_if_any()


def case_problems(suite: BenchmarkSuite) -> Iterator[tuple[int, Problem]]:
    """Each mistake in a case, with the case's position. A problem's path starts at the case."""
    first_with_id: dict[str, BenchmarkCase] = {}
    for position, case in enumerate(suite.cases):
        if first := first_with_id.get(case.case_id):
            also = f" (first at {first.location})" if first.location else ""
            yield position, Problem(("id",), f"{quote(case.case_id)} is repeated{also}")
        first_with_id.setdefault(case.case_id, case)
        for problem in (*_setting_problems(case), *_content_problems(suite, case)):
            yield position, problem


def _setting_problems(case: BenchmarkCase) -> Iterator[Problem]:
    if not isinstance(case.case_id, str) or not case.case_id.strip():
        yield Problem(("id",), f"must be text, not {quote(case.case_id)}")
    if case.case_mode not in ("task", "dogfood"):
        yield Problem(("case_mode",), f'must be "task" or "dogfood", not {quote(case.case_mode)}')
    if case.timeout is not None and not (is_number(case.timeout) and case.timeout > 0):
        yield Problem(("timeout",), f"must be a number of seconds above 0, not {quote(case.timeout)}")
    if isinstance(case.marks, str):
        yield Problem(("marks",), f"must be a list, not {quote(case.marks)}")
        return
    for mark in case.marks:
        if not isinstance(mark, str) or not _MARK.fullmatch(mark):
            yield Problem(("marks",), f"{quote(mark)} is not a name of letters, digits, _ and -")
        elif mark in _MARKS_WITH_ARGUMENTS:
            yield Problem(("marks",), f"pytest's {mark} mark needs arguments, so a case cannot carry it")


def _content_problems(suite: BenchmarkSuite, case: BenchmarkCase) -> Iterator[Problem]:
    if case.case_mode == "dogfood":
        from forge_lcdl.suites.builtin.dogfood import PROBES, find_source

        find_source()
        if case.task_id not in PROBES:
            yield Problem((), f"unknown probe {quote(case.task_id)}{suggestion(case.task_id, PROBES)}")
        return
    try:
        payload = payload_of(suite, case)
        dumps([case.input, case.expect])
    except (TypeError, ValueError) as error:
        yield Problem((), f"input must be an object, and it and expect must be JSON data: {error}")
        return
    shape = ANY_SHAPE
    if not suite.target:
        try:
            task = task_of(suite, case)
        except SetupError as error:
            yield Problem(("task",), str(error))
            return
        if found := task.input_problems(payload):
            yield from (Problem(("input", *problem.path), problem.cause) for problem in found)
            return
        shape = Shape.of(task.asked_schema(payload))
    if case.expect is not None:
        yield from expectation_problems(case.expect, shape, ("expect",))
