"""Warn of what makes a suite's score mean less than it seems to. A warning never changes a verdict."""

import re
from collections.abc import Sequence
from typing import Any

from forge_lcdl._util.json import canonical, path_text
from forge_lcdl._util.text import listing, one_line, plural
from forge_lcdl.suites.expect import is_matcher, sought_text
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, task_of
from forge_lcdl.tasks.answers import broken_formats

_IDS_SHOWN = 3
# Texts with nothing in common. A regex that is found in all of them tells no answer from another.
_UNLIKE_TEXTS = ("", "a", "Z", "7", " ", "?", "é", "Two words, 10%.")
# What lets all those texts through and can still fail: a look-around, or a class or a limit that must reach the end.
_FORBIDS = re.compile(r"\(\?<?[!=]|(?:\[\^|\{\d*,\d+\}).*(?:\$|\\Z)")
_ANY_CHARACTER = re.compile(r"\^?\.\+?|\^?\.\+\$")


def suite_warnings(suite: BenchmarkSuite, *, has_gate: bool) -> list[str]:
    """List a line for each weakness in the cases of a checked suite. Probes are exempt."""
    cases = [case for case in suite.cases if case.case_mode != "dogfood"]
    warnings = list(suite._file_warnings)
    vacuous = [case for case in cases if _has_vacuous_part([case.expect, case.expect_calls])]
    if vacuous:
        warnings.append(_line("an expectation, or a part of one, cannot fail", vacuous))
    unchecked = [case for case in cases if _checks_nothing(case)]
    if has_gate and unchecked:
        warnings.append(_line("the gate counts any valid output as right, as there is no expect or check", unchecked))
    copies = _copies(suite, cases)
    if copies:
        warnings.append(_line("an earlier case's input and expectation recur, so the interval is too narrow", copies))
    return warnings


def output_warnings(suite: BenchmarkSuite, case: BenchmarkCase, output: Any) -> list[str]:
    """List a line for each field of a valid output that breaks its format. Equal faults give equal lines."""
    if suite.target or case.case_mode == "dogfood":
        return []
    schema = task_of(suite, case).output_schema(payload_of(suite, case))
    warnings = []
    for path, name in broken_formats(schema, output):
        field = re.sub(r"\[\d+\]", "[]", path_text(path)) or "the output"
        warnings.append(f"{one_line(field, 80)} breaks the format {name}, which its schema's draft does not enforce")
    return list(dict.fromkeys(warnings))


def _line(weakness: str, cases: Sequence[BenchmarkCase]) -> str:
    ids = listing((case.case_id for case in cases), _IDS_SHOWN)
    return f"in {plural(len(cases), 'case')} {weakness}: {ids}"


def _checks_nothing(case: BenchmarkCase) -> bool:
    return case.expect is None and case.expect_calls is None and case.check is None


def _has_vacuous_part(expected: Any) -> bool:
    """Return whether any part of an expectation lets every value of its type through."""
    if isinstance(expected, list | tuple):
        return any(_has_vacuous_part(item) for item in expected)
    if is_matcher(expected):
        return any(_is_vacuous_matcher(name, argument) for name, argument in expected.items())
    if isinstance(expected, dict):
        return not expected or any(_has_vacuous_part(value) for value in expected.values())
    return False


def _is_vacuous_matcher(name: str, argument: Any) -> bool:
    if name == "$regex":
        return _matches_anything(argument)
    if name == "$not":
        return False
    text = sought_text(argument)
    if name == "$contains" and text is not None:
        return not text.strip()
    return _has_vacuous_part(argument)


def _matches_anything(pattern: str) -> bool:
    if not pattern.strip() or _ANY_CHARACTER.fullmatch(pattern):
        return True
    if not all(re.search(pattern, text) for text in _UNLIKE_TEXTS):
        return False
    return not _FORBIDS.search(pattern)


def _copies(suite: BenchmarkSuite, cases: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
    """List the cases that ask and expect the same as an earlier one."""
    seen = set()
    copies = []
    for case in cases:
        # What the suite shares is left out, as it may be large.
        own = {key: value for key, value in case.input.items() if key not in suite.input or value != suite.input[key]}
        key = (case.task_id, case.contract_version, canonical([own, case.expect, case.expect_calls]))
        if key in seen:
            copies.append(case)
        seen.add(key)
    return copies
