"""Find the mistakes that must stop a run before any call, and say where each one was written.

This file checks a suite's settings and the names in its gate. `case_validation` checks each case.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.problems import Problem, problems, regex_problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.suites.case_validation import case_problems
from forge_lcdl.suites.completion import complete
from forge_lcdl.suites.figures import answer_figures, label_text
from forge_lcdl.suites.model import (
    BenchmarkCase,
    BenchmarkSuite,
    Locator,
    tags_of,
    task_id_of,
)
from forge_lcdl.suites.variants import variant_suites
from forge_lcdl.tasks.spec import TaskSpec, is_model

TASK_OR_TARGET = "a suite needs either `task` or `target`, and not both"

# After a mistake in one of these keys the cases can still be built, so the user sees their mistakes in the same run.
_KEYS_NOT_NEEDED_BY_CASES = {
    "id",
    "name",
    "models",
    "params",
    "max_attempts",
    "recording",
    "gate",
    "swap",
    "step",
    "volatile",
    "concurrent",
    "judge",
}
# Look at far more problems than are shown, since many may collapse into one place and cause.
_MOST_PROBLEMS = 5000
_FUNCTION_KEYS = {"target", "check", "score"}
_TARGET_KEYS = ("concurrent", "raises")


def check_suite(suite: BenchmarkSuite) -> BenchmarkSuite:
    """Return the suite ready to run, or raise SetupError with a line for each mistake.

    In the suite that is returned, `cases` holds every case and row, each with its own check, marks and timeout,
    `target` is None or a function, and `raises` is a tuple of classes. A suite that was read from a file is already
    so, and is returned itself.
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
        _report_no_cases(suite, locator, mistakes)
    checked = next((case for case in suite.cases if case.check), None)
    if checked and sys.flags.optimize:
        cause = "asserts are off, so a `check` could pass any output; run Python without -O or PYTHONOPTIMIZE"
        mistakes.add(checked.location or locator.where(), cause)
    variants_of: dict[tuple[str, str], list[str]] = defaultdict(list)
    variants = variant_suites(suite) or {"": suite}
    for name, variant in variants.items():
        for position, problem in islice(case_problems(variant), _MOST_PROBLEMS):
            variants_of[_locate(variant, locator, position, problem)].append(name)
    for (where, cause), names in variants_of.items():
        if len(set(names)) < len(variants):
            cause += f" (in the variant {listing(dict.fromkeys(names))})"
        mistakes.add(where, cause)


def setting_problems(settings: Mapping[str, Any], *, may_name_classes: bool = False) -> list[Problem]:
    """List the mistakes in the settings of a suite or a pytest marker. Each problem's path starts with its key.

    A marker's `raises` must hold classes, since nothing is imported for it.
    """
    found: list[Problem] = []
    for key, value in sorted(_as_in_a_file(settings).items()):
        found += _raises_problems(value, may_name_classes) if key == "raises" else _key_problems(key, value)
    return found


def _check_settings(suite: BenchmarkSuite, mistakes: Mistakes) -> None:
    locator = suite._locator or Locator(suite.suite_id)
    found = setting_problems(_settings(suite), may_name_classes=True)
    for problem in found:
        mistakes.add(locator.where(*problem.path), str(problem))
    for key in _TARGET_KEYS:
        if suite.target is None and getattr(suite, key):
            mistakes.add(locator.where(key), f"{key}: only a suite with a `target` can have this")
    if any(problem.path[0] not in _KEYS_NOT_NEEDED_BY_CASES for problem in found):
        mistakes.raise_if_any()
    if _breaks_task_or_target_rule(suite):
        raise SetupError(f"{locator.where()}: {TASK_OR_TARGET}")


def _breaks_task_or_target_rule(suite: BenchmarkSuite) -> bool:
    if suite.task is None and suite.target is None:
        # Only a BenchmarkCase can name a task of its own.
        return bool(suite.dataset) or any(isinstance(case, Mapping) for case in suite.cases)
    return suite.target is not None and isinstance(suite.task, str | Mapping)


def _key_problems(key: str, value: Any) -> list[Problem]:
    found = []
    for problem in problems(shipped_schema("suite"), {key: value}):
        cause = problem.cause
        if problem.kind == "propertyNames" and "params" in problem.path[-1:]:
            cause = "the run sets model, messages, stream and timeout; use `models` for models"
        # A value that is not JSON data at all is reported without a path.
        found.append(problem._replace(path=problem.path or (key,), cause=cause))
    if key == "volatile" and not found:
        return list(regex_problems("volatile", value))
    return found


def _raises_problems(given: Any, may_be_names: bool) -> Iterator[Problem]:
    if isinstance(given, type):
        given = [given]
    if not isinstance(given, list | tuple):
        yield Problem(("raises",), f"must be an exception class or a list of them, not {quote(given, 60)}")
        return
    for position, item in enumerate(given):
        path = ("raises", position)
        if isinstance(item, type):
            if not issubclass(item, Exception):
                yield Problem(path, f"{item.__name__} is not a subclass of Exception")
        elif not (may_be_names and isinstance(item, str)):
            yield Problem(path, f"must be an exception class, not {quote(item, 60)}")


def _settings(suite: BenchmarkSuite) -> dict[str, Any]:
    """Collect the settings that the suite gives, under the keys of a suite file."""
    known = shipped_schema("suite")["properties"]
    settings: dict[str, Any] = {"id": suite.suite_id}
    for field in fields(suite):
        value = getattr(suite, field.name)
        if field.name in known and value is not field.default:
            settings[field.name] = value
    if isinstance(suite.input, Mapping):
        # The shared input is checked later, together with each case's own.
        del settings["input"]
    # `case_problems` checks a BenchmarkCase.
    cases: list[object] = [{} if isinstance(case, BenchmarkCase) else case for case in suite.cases]
    return {**settings, "cases": [_as_json_data(case, _FUNCTION_KEYS) for case in cases]}


def _as_in_a_file(given: Mapping[str, Any]) -> Any:
    """Write settings as a file would hold them, so that one schema checks both."""
    settings = {key: value for key, value in given.items() if key not in ("models", "recording", "variants") or value}
    gate = settings.get("gate")
    if isinstance(gate, Mapping):
        settings["gate"] = with_text_names(gate)
        if "baseline" in gate:
            settings["gate"]["baseline"] = str(gate["baseline"])
    return _as_json_data(settings, _FUNCTION_KEYS)


def _as_json_data(value: Any, function_keys: Collection[str] = ()) -> Any:
    """Convert paths to text, any mapping to a dict, and a pydantic model to an empty schema.

    What exists only in Python is left out: a TaskSpec as a `task`, and a function under one of `function_keys`.
    """
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_model(value):
        return {}
    if not isinstance(value, Mapping):
        return value
    return {
        key: _as_json_data(item)
        for key, item in value.items()
        if not (key in function_keys and callable(item)) and not (key == "task" and isinstance(item, TaskSpec))
    }


def _report_no_cases(suite: BenchmarkSuite, locator: Locator, mistakes: Mistakes) -> None:
    if not locator.document and not locator.columns:
        mistakes.add(locator.where(), "it has no cases")
    elif mistakes:
        # The earlier mistakes may be the reason that no case is left.
        return
    elif suite._dataset_file:
        mistakes.add(locator.where("dataset"), f"the suite is empty: {display_path(suite._dataset_file)} has no rows")
    else:
        mistakes.add(locator.where("cases"), "the suite is empty: give it `cases` or a `dataset`")


def _locate(suite: BenchmarkSuite, locator: Locator, position: int, problem: Problem) -> tuple[str, str]:
    """Return the place where the user must mend a case's problem, and the wording that fits that place."""
    case = suite.cases[position]
    is_row = position >= locator.written_cases
    if not is_row and not locator.document:
        return case.location or f"{locator.where()}, case {case.case_id}", str(problem)
    path = problem.path
    if len(path) >= 2 and path[0] == "input" and path[1] in suite.input and path[1] not in case.input:
        return locator.where(*path), str(problem)
    if not is_row:
        return locator.where("cases", position, *path), str(problem)
    if path == ("input",):
        # If one row's input lacks a field then every row's does, so point at `dataset.input`.
        return locator.where("dataset", "input"), str(problem)
    # A cell holds either a whole key of the case, or one field of that key.
    depth = 1 if path[:1] in locator.columns else 2
    if path[:depth] not in locator.columns:
        return str(case.location), str(problem)
    if depth == 2 and problem.kind == "unknown_field":
        return locator.where("dataset", *path), problem.cause
    return str(case.location), f"column {quote(locator.columns[path[:depth]])}: {Problem(path[depth:], problem.cause)}"


# This holds the names that the cases have, under "labels", "fields" and "slices". Under "probe_tags" are the tags that
# only probes have.
Names = Mapping[str, Collection[str]]

_KIND_OF_GATE = {
    "min_recall": "labels",
    "min_macro_f1": "labels",
    "min_field_rate": "fields",
    "min_slice_rate": "slices",
    "must_pass": "slices",
}
_NO_SUCH_NAME = {"labels": "expects the label", "fields": "expects the field", "slices": "has the tag"}
_NONE_AT_ALL = {
    "labels": "no case expects a label: one field that holds text, a whole number, true or false",
    "fields": "no case expects a field",
    "slices": "no case has a tag: a mark, or a value in a column of dataset.slices",
}


def with_text_names(gate: Mapping[str, Any]) -> dict[str, Any]:
    """Spell each name in a gate as report rows do, so that the key True names the label "true"."""
    settings = dict(gate)
    for key, value in gate.items():
        if isinstance(value, Mapping):
            settings[key] = {_spelling(key, name): bound for name, bound in value.items()}
    return settings


def _spelling(key: str, name: Any) -> str:
    if isinstance(name, str) and key != "min_recall":
        return name
    return label_text(name) or str(name)


def names_for_gate(suite: BenchmarkSuite, *, is_marked_test: bool) -> Names:
    """Collect the labels, fields and slices that the cases have, where the gate bounds that kind.

    A marked test says what it expects only when it runs, so only its slices are known here.
    """
    kinds = {_KIND_OF_GATE[key] for key in suite.gate if key in _KIND_OF_GATE}
    names = {}
    if kinds - {"slices"} and not is_marked_test:
        names.update(_expected_names(suite))
    if "slices" in kinds:
        tags = {tag for case in suite.cases if case.case_mode != "dogfood" for tag in tags_of(case)}
        probe_tags = {tag for case in suite.cases if case.case_mode == "dogfood" for tag in tags_of(case)}
        names["slices"] = tags | probe_tags
        if probe_tags:
            kinds.add("probe_tags")
            names["probe_tags"] = probe_tags - tags
    return {kind: sorted(found) for kind, found in names.items() if kind in kinds}


def _expected_names(suite: BenchmarkSuite) -> dict[str, set[str]]:
    labels = set()
    paths: set[str] = set()
    for case in suite.cases:
        fields, label = answer_figures(task_id_of(suite, case), case.expect, None, is_valid=False)
        paths.update(fields)
        if label and label["expected"] is not None:
            labels.add(label["expected"])
    # An expectation that is a bare value has the path "", which is not a field.
    paths.discard("")
    return {"labels": labels, "fields": paths}


def gate_problems(suite: BenchmarkSuite, names: Names, *, is_marked_test: bool) -> Iterator[Problem]:
    """Yield each part of the gate that no case could give a figure for. Paths start inside the gate."""
    for key, value in with_text_names(suite.gate).items():
        if key == "min_score" and not is_marked_test and not any(case.score for case in suite.cases):
            yield Problem((key,), "no case has a `score` function")
        if _KIND_OF_GATE.get(key) in names:
            yield from _name_problems(suite, key, value, names[_KIND_OF_GATE[key]])


def _name_problems(suite: BenchmarkSuite, key: str, value: Any, known: Collection[str]) -> Iterator[Problem]:
    kind = _KIND_OF_GATE[key]
    named = _named_in(key, value)
    if kind == "slices":
        for column in suite._unsliced_columns:
            if not named or any(name.startswith(f"{column}=") for name in named):
                cause = f"the column {quote(column)} gives no slices, as nearly every row has a value of its own"
                yield Problem((key,), cause)
                return
    if not known:
        yield Problem((key,), _NONE_AT_ALL[kind])
        return
    for name, path in named.items():
        if name not in known:
            yield Problem(path, f"no case {_NO_SUCH_NAME[kind]} {quote(name)}{suggestion(name, known)}")


def _named_in(key: str, value: Any) -> dict[str, tuple[str | int, ...]]:
    """Map each name in a gate key's value to its path. A single number applies to all, so it names none."""
    if isinstance(value, str):
        return {value: (key,)}
    if isinstance(value, Mapping):
        return {name: (key, name) for name in value}
    if isinstance(value, list | tuple):
        return {name: (key, position) for position, name in enumerate(value)}
    return {}
