"""Mistakes in a suite that must stop the run before any call."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._files import shown
from forge_lcdl._schema import Problem, problems, shipped_schema
from forge_lcdl._text import quote
from forge_lcdl.suites.case_problems import case_problems
from forge_lcdl.suites.completion import complete
from forge_lcdl.suites.locator import Locator
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.tasks.spec import TaskSpec

TASK_OR_TARGET = "a suite needs either `task` or `target`, and not both"

# After a mistake in one of these the cases can still be made, and their mistakes named in the same go.
_KEYS_APART_FROM_CASES = {"id", "name", "models", "params", "max_attempts", "recording", "gate"}
_FUNCTION_KEYS = {"target", "check"}


def check_suite(suite: BenchmarkSuite) -> BenchmarkSuite:
    """Return the suite ready to run, or raise SetupError with a line for each mistake.

    In the suite that is returned, `cases` holds every case and row, each with its own check, marks and timeout,
    and `target` is None or a function. A suite that was read from a file is already so, and is returned itself.
    """
    mistakes = Mistakes()
    try:
        _check_settings(suite, mistakes)
        if suite._locator is None:
            suite = complete(suite, Path.cwd(), mistakes)
        check_cases(suite, mistakes)
    except SetupError as error:
        raise mistakes.ending_in(error) from None
    mistakes.raise_if_any()
    return suite


def check_cases(suite: BenchmarkSuite, mistakes: Mistakes) -> None:
    """Add the mistakes in a completed suite's cases, each at the place where it was written."""
    locator = suite._locator
    assert locator is not None
    if not suite.cases:
        _add_emptiness(suite, locator, mistakes)
    for position, problem in case_problems(suite):
        where, cause = _locate(suite, locator, position, problem)
        mistakes.add(where, cause)


def _check_settings(suite: BenchmarkSuite, mistakes: Mistakes) -> None:
    locator = suite._locator or Locator(suite.suite_id)
    can_go_on = True
    for key, value in sorted(_settings(suite).items()):
        for problem in _setting_problems(key, value):
            mistakes.add(locator.where(*problem.path), str(problem))
            if key not in _KEYS_APART_FROM_CASES:
                can_go_on = False
    if not can_go_on:
        mistakes.raise_if_any()
    if _lacks_one_job(suite):
        raise SetupError(f"{locator.where()}: {TASK_OR_TARGET}")


def _lacks_one_job(suite: BenchmarkSuite) -> bool:
    if suite.task is None and suite.target is None:
        # Only a BenchmarkCase can name a task of its own.
        return bool(suite.dataset) or any(isinstance(case, Mapping) for case in suite.cases)
    return suite.target is not None and isinstance(suite.task, str | Mapping)


def _setting_problems(key: str, value: Any) -> Iterator[Problem]:
    for problem in problems(shipped_schema("suite"), {key: value}):
        # A value that is not JSON data at all is reported without a path.
        yield problem._replace(path=problem.path or (key,))


def _settings(suite: BenchmarkSuite) -> dict[str, Any]:
    """The suite as a file would hold it, so that one schema checks both. What only Python can say is left out."""
    known = shipped_schema("suite")["properties"]
    settings: dict[str, Any] = {"id": suite.suite_id}
    for field in fields(suite):
        value = getattr(suite, field.name)
        if field.name in known and value is not field.default:
            settings[field.name] = value
    for key in ("models", "recording"):
        if not settings.get(key):
            settings.pop(key, None)
    if isinstance(suite.task, TaskSpec):
        del settings["task"]
    if isinstance(suite.input, Mapping):
        del settings["input"]  # it is checked with each case's own
    if isinstance(suite.gate, Mapping) and "baseline" in suite.gate:
        settings["gate"] = {**suite.gate, "baseline": str(suite.gate["baseline"])}
    settings["cases"] = [_case_settings(case) for case in suite.cases]
    return _without_functions(settings)


def _case_settings(case: object) -> Any:
    if isinstance(case, BenchmarkCase):
        return {}  # case_problems checks these
    if isinstance(case, Mapping):
        return _without_functions(case)
    return case


def _without_functions(settings: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in settings.items():
        if not (key in _FUNCTION_KEYS and callable(value)):
            kept[key] = _plain(value)
    return kept


def _plain(value: Any) -> Any:
    """Paths as text, and any mapping as a dict."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value


def _add_emptiness(suite: BenchmarkSuite, locator: Locator, mistakes: Mistakes) -> None:
    if not locator.document and not locator.columns:
        mistakes.add(locator.where(), "it has no cases")
    elif mistakes:
        return  # they may be why no case is left
    elif suite._dataset_file:
        mistakes.add(locator.where("dataset"), f"the suite is empty: {shown(suite._dataset_file)} has no rows")
    else:
        mistakes.add(locator.where("cases"), "the suite is empty: give it `cases` or a `dataset`")


def _locate(suite: BenchmarkSuite, locator: Locator, position: int, problem: Problem) -> tuple[str, str]:
    """Where a case's problem is to be mended, and its wording there."""
    case = suite.cases[position]
    is_row = position >= locator.written_cases
    if not is_row and not locator.document:
        return case.location or f"{locator.where()}, case {case.case_id}", str(problem)
    if _is_in_shared_input(suite, case, problem):
        return locator.where(*problem.path), str(problem)
    if not is_row:
        return locator.where("cases", position, *problem.path), str(problem)
    return _locate_in_row(locator, str(case.location), problem)


def _is_in_shared_input(suite: BenchmarkSuite, case: BenchmarkCase, problem: Problem) -> bool:
    if len(problem.path) < 2 or problem.path[0] != "input":
        return False
    field = problem.path[1]
    return field in suite.input and field not in case.input


def _locate_in_row(locator: Locator, row: str, problem: Problem) -> tuple[str, str]:
    if problem.path == ("input",):
        # What a row's whole input lacks, every row's does.
        return locator.where("dataset", "input"), str(problem)
    column = None
    if len(problem.path) >= 2:
        part, field = problem.path[:2]
        column = locator.columns.get(str(part), {}).get(str(field))
    if not column:
        return row, str(problem)
    if problem.kind == "unknown_field":
        return locator.where("dataset", *problem.path), problem.cause
    in_cell = Problem(problem.path[2:], problem.cause)
    return row, f"column {quote(column)}: {in_cell}"
