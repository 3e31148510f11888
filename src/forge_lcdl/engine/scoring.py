"""The second half of a trial: holding its output against the case's expectation and check."""

import copy
from collections.abc import Callable
from itertools import islice
from typing import Any

from forge_lcdl.engine.exceptions import failure_from, user_frames
from forge_lcdl.engine.user_calls import call_user_code
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure
from forge_lcdl.suites.expect import differences
from forge_lcdl.suites.model import BenchmarkCase

_DIFFERENCES_SHOWN = 3


def verify(case: BenchmarkCase, output: Any) -> Failure | None:
    """Why this valid output is not right, if it is not."""
    if case.expect is not None:
        failure = _mismatch(case.expect, output)
        if failure:
            return failure
    if case.check is not None:
        return _run_check(case.check, case, output)
    return None


def _mismatch(expected: Any, output: Any) -> Failure | None:
    found = list(islice(differences(expected, output), _DIFFERENCES_SHOWN + 1))
    if not found:
        return None
    if len(found) > _DIFFERENCES_SHOWN:
        found[-1] = "and more"
    return failure_of("mismatch", "; ".join(found))


def _run_check(check: Callable[..., Any], case: BenchmarkCase, output: Any) -> Failure | None:
    name = f"check {getattr(check, '__name__', 'function')}"
    try:
        returned = call_user_code(check, copy.deepcopy(output), case)
        if returned is None or returned:
            return None
        return failure_of("check_failed", f"{name} returned {returned!r}")
    except AssertionError as error:
        return failure_of("check_failed", f"{name} failed: {str(error) or _failed_line(error)}")
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return failure_from(error, doer=name)


def _failed_line(error: AssertionError) -> str:
    lines = [frame.line for frame in user_frames(error) if frame.line]
    return lines[-1] if lines else "an assert"
