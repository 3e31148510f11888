"""The second half of a trial: holding its output against the case's expectation and check."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from forge_lcdl._secrets import Redactor
from forge_lcdl.engine.checks import check_name, run_check
from forge_lcdl.engine.resources import Resources
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure
from forge_lcdl.suites.expect import differences, matches
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.warnings import output_warnings

_DIFFERENCES_SHOWN = 3


class CheckHabit(NamedTuple):
    """Whether a check returned None for one case. Only the whole suite shows if it mixes None with values."""

    check: str
    returned_none: bool


class Scored(NamedTuple):
    failure: Failure | None = None
    warnings: Sequence[str] = ()
    habit: CheckHabit | None = None


def score(suite: BenchmarkSuite, case: BenchmarkCase, output: Any, resources: Resources) -> Scored:
    """Find why a valid output is not right, if it is not."""
    warnings = output_warnings(suite, case, output)
    if case.expect is not None and not matches(case.expect, output):
        return Scored(mismatch(case.expect, output, resources.redactor), warnings)
    if case.check is None:
        return Scored(None, warnings)
    checked = run_check(case.check, case, output, resources.loop)
    if checked.warning:
        warnings = [*warnings, checked.warning]
    habit = None
    if checked.returned_none is not None:
        habit = CheckHabit(check_name(case.check), checked.returned_none)
    return Scored(checked.failure, warnings, habit)


def mismatch(expected: Any, got: Any, redactor: Redactor) -> Failure:
    # A difference quotes only the start of a long value, and the start of a secret could no longer be told.
    found = list(islice(differences(expected, redactor.data(got)), _DIFFERENCES_SHOWN + 1))
    if len(found) > _DIFFERENCES_SHOWN:
        found[-1] = "and more"
    return failure_of("mismatch", "; ".join(found) or "the output differs in a masked value")
