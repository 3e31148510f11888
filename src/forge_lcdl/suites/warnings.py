"""Warn of what makes a suite's score mean less than it seems to. A warning never changes a verdict."""

import re
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import path_text
from forge_lcdl._util.text import listing, one_line, plural
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, task_of
from forge_lcdl.tasks.answers import broken_formats

_IDS_SHOWN = 3


def suite_warnings(suite: BenchmarkSuite, *, has_gate: bool) -> list[str]:
    """List the lines that the summary shows about a checked suite. Probes and skipped cases are exempt.

    Raises SetupError if a gate counts cases that check nothing beside cases that do, as they would lift its rate. This
    is found here and not with the other mistakes, because a flag may add the gate.
    """
    gates_scores = suite.gate.get("min_score") is not None
    cases = [case for case in suite.cases if case.case_mode != "dogfood" and "skip" not in case.marks]
    unchecked = [case for case in cases if _checks_nothing(case) and not (gates_scores and case.score)]
    if (has_gate or gates_scores) and 0 < len(unchecked) < len(cases):
        where = unchecked[0].location or f"suite {suite.suite_id}"
        ids = listing((case.case_id for case in unchecked), _IDS_SHOWN)
        cause = f"the gate would count any valid output as right in {plural(len(unchecked), 'case')} ({ids})"
        raise SetupError(f"{where}: {cause}; give each an `expect` or a `check`, or move it to a suite of its own")
    warnings = list(suite._file_warnings)
    if has_gate and unchecked:
        warnings.append("only validity was checked, as no case has an `expect`, `expect_calls` or `check`")
    return warnings


def output_warnings(suite: BenchmarkSuite, case: BenchmarkCase, output: Any) -> list[str]:
    """List a line for each field of a valid output that breaks its format. Equal faults give equal lines."""
    if suite.target or case.case_mode == "dogfood":
        return []
    schema = task_of(suite, case).output_schema(payload_of(suite, case))
    warnings = []
    for path, name in broken_formats(schema, output):
        field = re.sub(r"\[\d+\]", "[]", path_text(path)) or "the output"
        warnings.append(f"{one_line(field, 80)} breaks the format {name}, though its pydantic model accepts it")
    return list(dict.fromkeys(warnings))


def _checks_nothing(case: BenchmarkCase) -> bool:
    return case.expect is None and case.expect_calls is None and case.check is None
