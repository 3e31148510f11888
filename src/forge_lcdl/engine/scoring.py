"""The second half of a trial: holding its output against the case's expectation and check."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from forge_lcdl._secrets import Redactor
from forge_lcdl.chat.reply import Reply
from forge_lcdl.engine.attempt import Attempt, first_fault
from forge_lcdl.engine.checks import run_check
from forge_lcdl.engine.judged_rows import objection
from forge_lcdl.engine.resources import Resources
from forge_lcdl.engine.row_figures import VALID
from forge_lcdl.engine.scorers import run_scorers
from forge_lcdl.engine.tool_calls import bad_arguments, calls_as_data, lost_calls
from forge_lcdl.repair import failure_of, outcome_of
from forge_lcdl.result import Err, Failure
from forge_lcdl.suites.expect import differences, matches
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.readings import as_read_for
from forge_lcdl.suites.warnings import output_warnings

_DIFFERENCES_SHOWN = 3


class Scored(NamedTuple):
    failure: Failure | None = None
    warnings: Sequence[str] = ()
    check_returned_none: bool | None = None  # None where no check returned
    scores: Mapping[str, float] = {}


def score(suite: BenchmarkSuite, case: BenchmarkCase, attempt: Attempt, resources: Resources) -> Scored:
    """Find why an attempt's output is not right, if it is not, and give a valid output its scores."""
    scored = _right_or_wrong(suite, case, attempt, resources)
    stated = attempt.stated
    judgement = attempt.judgement
    if judgement and judgement.failure and not first_fault(attempt.replies):
        return scored._replace(failure=judgement.failure)  # also where a test caught the exception
    if judgement and judgement.objections and not stated and not scored.failure:
        scored = scored._replace(failure=objection(judgement.objections, resources.redactor))
    if stated and stated.mistake and not first_fault(attempt.replies):
        # Also where the test caught the exception, or `raises` names it.
        return scored._replace(failure=failure_of("exception", stated.mistake))
    if scored.failure and outcome_of(scored.failure) not in VALID:
        return scored
    if stated:
        return scored._replace(scores=stated.scores, warnings=[*scored.warnings, *stated.warnings])
    if isinstance(attempt.result, Err):
        return scored
    scores = run_scorers(case, attempt.result.value, resources)
    if not isinstance(scores, Mapping):
        return scored._replace(failure=scores)
    if not scores:
        return scored
    return scored._replace(scores=scores)


def is_ready_for_judge(case: BenchmarkCase, attempt: Attempt, redactor: Redactor) -> bool:
    """Whether the output meets all else that the case expects, so that a verdict is worth its cost."""
    if isinstance(attempt.result, Err) or not matches(*as_read_for(case, attempt.result.value)):
        return False
    return case.expect_calls is None or not _wrong_calls(case.expect_calls, attempt.replies, redactor)


def _right_or_wrong(suite: BenchmarkSuite, case: BenchmarkCase, attempt: Attempt, resources: Resources) -> Scored:
    if isinstance(attempt.result, Err):
        return Scored(attempt.result.error)
    output = attempt.result.value
    warnings = output_warnings(suite, case, output)
    if case.expect_calls is not None:
        failure = _wrong_calls(case.expect_calls, attempt.replies, resources.redactor)
        if failure:
            return Scored(failure, warnings)
    if case.expect is not None and not matches(*as_read_for(case, output)):
        return Scored(mismatch(*as_read_for(case, output), resources.redactor), warnings)
    if case.check is None:
        return Scored(None, warnings)
    checked = run_check(case.check, case, output, resources.loop)
    if checked.warning:
        warnings = [*warnings, checked.warning]
    return Scored(checked.failure, warnings, checked.returned_none)


def _wrong_calls(expected: Any, replies: Sequence[Reply], redactor: Redactor) -> Failure | None:
    failure = lost_calls(replies) or bad_arguments(replies)
    if failure:
        return failure
    calls = calls_as_data(replies)
    if matches(expected, calls):
        return None
    return mismatch({"tool_calls": expected}, {"tool_calls": calls}, redactor)


def mismatch(expected: Any, got: Any, redactor: Redactor) -> Failure:
    # A difference quotes only the start of a long value, and the start of a secret could no longer be told.
    found = list(islice(differences(expected, redactor.data(got)), _DIFFERENCES_SHOWN + 1))
    if len(found) > _DIFFERENCES_SHOWN:
        found[-1] = "and more"
    return failure_of("mismatch", "; ".join(found) or "the output differs in a masked value")
