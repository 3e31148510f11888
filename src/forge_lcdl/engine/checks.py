"""Running a user's check, and reading what it returned. Nothing that says no may count as a pass."""

import copy
import math
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from forge_lcdl.engine.exceptions import failure_from, is_failed_assertion, user_frames
from forge_lcdl.engine.shared_loop import SharedLoop
from forge_lcdl.engine.user_calls import call_user_code
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Err, Failure
from forge_lcdl.suites.model import BenchmarkCase

_VERDICT_NAMES = ("pass", "passed")
_SOUNDS_LIKE_NO = re.compile(r"\s*(fail(ed|ure)?|false|no|wrong|incorrect|error)\b", re.IGNORECASE)


class CheckResult(NamedTuple):
    failure: Failure | None = None
    warning: str | None = None
    returned_none: bool | None = None  # None where it raised


def check_name(check: Callable[..., Any]) -> str:
    return f"check {getattr(check, '__name__', 'function')}"


def run_check(check: Callable[..., Any], case: BenchmarkCase, output: Any, loop: SharedLoop) -> CheckResult:
    name = check_name(check)
    try:
        returned = call_user_code(check, copy.deepcopy(output), case, loop=loop)
        return _read(returned, output, name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if is_failed_assertion(error):
            return CheckResult(failure_of("check_failed", f"{name} failed: {str(error) or _failed_line(error)}"))
        return CheckResult(failure_from(error, doer=name))


def _read(returned: Any, output: Any, name: str) -> CheckResult:
    if returned is None and sys.flags.optimize:
        return CheckResult(warning=f"{name} returned None, and python -O has switched its asserts off")
    if returned is None:
        return CheckResult(returned_none=True)
    if isinstance(returned, Iterator | AsyncIterator | Awaitable):
        cause = f"{name} returned an object that was never run ({type(returned).__name__}); return true or false"
        return CheckResult(failure_of("exception", cause))
    if isinstance(returned, Real) and math.isnan(returned):
        return CheckResult(failure_of("exception", f"{name} returned NaN, which is neither true nor false"))
    if _says_no(returned, output):
        return CheckResult(failure_of("check_failed", f"{name} returned {returned!r}"), returned_none=False)
    doubt = _doubt(returned)
    return CheckResult(warning=doubt and f"{name} returned {doubt}, which counts as a pass", returned_none=False)


def _says_no(returned: Any, output: Any) -> bool:
    if not returned or isinstance(returned, Err | Failure | BaseException):
        return True
    if isinstance(returned, Mapping):
        # A check may hand back the output, whose own `passed` is the model's word and not the check's.
        return returned != output and any(not returned[name] for name in _VERDICT_NAMES if name in returned)
    if any(_is_false(getattr(returned, name, None)) for name in _VERDICT_NAMES):
        return True
    if isinstance(returned, tuple | list):
        has_a_reason = len(returned) == 2 and isinstance(returned[1], str) and not isinstance(returned[0], str)
        if has_a_reason and not returned[0]:
            return True
        return isinstance(returned, tuple) and any(map(_is_false, returned))
    return False


def _doubt(returned: Any) -> str | None:
    """What a truthy result is, where its author may have meant it as less than a pass."""
    if isinstance(returned, Real) and 0 < float(returned) < 1:
        return "a fraction"
    if isinstance(returned, Mapping) and any(map(_is_false, returned.values())):
        return "a mapping that holds False"
    if isinstance(returned, list | set) and any(map(_is_false, returned)):
        return "a collection that holds False"
    if isinstance(returned, str) and _SOUNDS_LIKE_NO.match(returned):
        return "text that sounds like a failure"
    if callable(returned):
        return "a function"
    return None


def _is_false(value: object) -> bool:
    """Python's False, or numpy's."""
    return type(value).__name__ in ("bool", "bool_") and not value


def _failed_line(error: BaseException) -> str:
    lines = [frame.line for frame in user_frames(error) if frame.line]
    return lines[-1] if lines else "an assert"
