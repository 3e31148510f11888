"""Scoring a trial: holding its output against the case's expectation and check, and giving it its scores."""

import copy
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import one_line, quote
from forge_lcdl.core.exchange import Response
from forge_lcdl.core.failures import failure_of, outcome_of
from forge_lcdl.result import Err, Failure
from forge_lcdl.runner.checks import is_boolean, run_check
from forge_lcdl.runner.judge import objection
from forge_lcdl.runner.plan import Resources
from forge_lcdl.runner.trial import Attempt, bad_arguments, first_fault
from forge_lcdl.runner.user_code import call_user_code, failure_from
from forge_lcdl.suites.expect import as_read_for, differences, matches
from forge_lcdl.suites.model import BenchmarkCase
from forge_lcdl.verdicts.results import VALID

_DIFFERENCES_SHOWN = 3
_UNREAD_VERDICT = "the test never looked at a verdict of the judge's: assert it"


class Scored(NamedTuple):
    failure: Failure | None = None
    scores: Mapping[str, float] = {}


def score(case: BenchmarkCase, attempt: Attempt, resources: Resources) -> Scored:
    """Find why an attempt's output is not right, if it is not, and give a valid output its scores."""
    scored = Scored(_why_wrong(case, attempt, resources))
    stated = attempt.expectations
    judgement = attempt.judgement
    if judgement and judgement.failure and not first_fault(attempt.replies):
        return scored._replace(failure=judgement.failure)  # It stands even if a test caught the exception.
    if judgement and judgement.objections and not stated and not scored.failure:
        scored = scored._replace(failure=objection(judgement.objections, resources.redactor))
    if stated and stated.mistake and not first_fault(attempt.replies):
        # The mistake stands even if the test caught the exception, or `raises` names it.
        return scored._replace(failure=failure_of("exception", stated.mistake))
    if scored.failure and outcome_of(scored.failure) not in VALID:
        return scored
    if stated:
        if stated.unread_verdicts and not scored.failure:
            return scored._replace(failure=failure_of("exception", _UNREAD_VERDICT))
        return Scored(scored.failure or stated.mismatch, stated.scores)
    if isinstance(attempt.result, Err):
        return scored
    if case.score is None:
        return scored
    scores = _run_score_function(case, attempt.result.value, resources)
    if not isinstance(scores, Mapping):
        return scored._replace(failure=scores)
    return scored._replace(scores=scores)


def is_ready_for_judge(case: BenchmarkCase, attempt: Attempt, redactor: Redactor) -> bool:
    """Tell whether the output meets all else that the case expects, so that a verdict is worth its cost."""
    if isinstance(attempt.result, Err) or not matches(*as_read_for(case, attempt.result.value)):
        return False
    return case.expect_calls is None or not _wrong_calls(case.expect_calls, attempt.replies, redactor)


def _why_wrong(case: BenchmarkCase, attempt: Attempt, resources: Resources) -> Failure | None:
    if isinstance(attempt.result, Err):
        return attempt.result.error
    output = attempt.result.value
    failure = (
        None if case.expect_calls is None else _wrong_calls(case.expect_calls, attempt.replies, resources.redactor)
    )
    if failure:
        return failure
    if case.expect is not None and not matches(*as_read_for(case, output)):
        return mismatch(*as_read_for(case, output), resources.redactor)
    return run_check(case.check, case, output, resources.loop) if case.check else None


def _wrong_calls(expected: Any, replies: Sequence[Response], redactor: Redactor) -> Failure | None:
    failure = bad_arguments(replies)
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


Scores = Mapping[str, float]


class BadScoreError(ValueError):
    """A score or its name breaks the rules. The message quotes it, and says which rule."""


def read_score(name: object, value: Any) -> float:
    """Convert a score to the float that a row holds. Raises BadScoreError."""
    if not isinstance(name, str) or not name.strip():
        raise BadScoreError(f"the name {_shown(name)}, but a score's name must be text that is not blank")
    if isinstance(value, Decimal) or is_boolean(value):
        value = float(value)
    # NaN is within no range.
    if not isinstance(value, Real) or not 0 <= value <= 1:  # type: ignore[operator]
        raise BadScoreError(f"{_shown(value)} for {quote(name)}, but a score must be a number from 0 to 1")
    return float(value)


def _run_score_function(case: BenchmarkCase, output: Any, resources: Resources) -> Scores | Failure:
    assert case.score
    function_name = _name_of(case.score)
    try:
        returned = call_user_code(case.score, copy.deepcopy(output), case, loop=resources.loop)
        if not isinstance(returned, Mapping):
            returned = {function_name: returned}
        if not returned:
            raise BadScoreError("an empty mapping, but it must give at least one score")
        return {name: read_score(name, value) for name, value in returned.items()}
    except KeyboardInterrupt:
        raise
    except BadScoreError as error:
        return failure_of("exception", f"score {function_name} returned {error}")
    except BaseException as error:  # A failed assert is an error too, as a score fails no case.
        return failure_from(error, doer=f"score {function_name}")


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _shown(value: object) -> str:
    return one_line(repr(value), 80)


def calls_as_data(replies: Sequence[Response]) -> list[dict[str, Any]]:
    """List the tool calls in these replies, in the form that `expect_calls` and the report use."""
    return [{"name": call.name, "arguments": call.arguments} for reply in replies for call in reply.tool_calls]
