"""Warn of what makes a suite's score mean less than it seems to. A warning never changes a verdict."""

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import listing, plural
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite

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


def _checks_nothing(case: BenchmarkCase) -> bool:
    return case.expect is None and case.expect_calls is None and case.check is None
