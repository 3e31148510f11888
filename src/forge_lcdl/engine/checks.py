"""Running a user's check, and reading what it returned. Nothing that says no may count as a pass."""

import copy
import math
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, ValuesView
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from forge_lcdl.engine.exceptions import failed_line, failure_from, is_failed_assertion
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
        return read_result(returned, output, name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if is_failed_assertion(error):
            return CheckResult(failure_of("check_failed", f"{name} failed: {str(error) or failed_line(error)}"))
        return CheckResult(failure_from(error, doer=name))


def read_result(returned: Any, output: Any, name: str) -> CheckResult:
    """What a check or a test meant by the value that it returned."""
    if returned is None and sys.flags.optimize:
        return CheckResult(warning=f"{name} returned None, and python -O has switched its asserts off")
    if returned is None:
        return CheckResult(returned_none=True)
    # A check may hand back the output, whose own `passed` is the model's word and not the check's.
    is_output = isinstance(returned, Mapping | list) and returned == output
    parts = [] if is_output else _parts(returned)
    for part in parts:
        if isinstance(part, Iterator | AsyncIterator | Awaitable):
            cause = f"{name} returned an object that was never run ({type(part).__name__}); return true or false"
            return CheckResult(failure_of("exception", cause))
        if isinstance(part, Real | Decimal) and math.isnan(part):
            return CheckResult(failure_of("exception", f"{name} returned NaN, which is neither true nor false"))
    if not returned or any(map(_says_no, parts)):
        return CheckResult(failure_of("check_failed", f"{name} returned {returned!r}"), returned_none=False)
    doubt = next(filter(None, map(_doubt, parts)), None)
    return CheckResult(warning=doubt and f"{name} returned {doubt}, which counts as a pass", returned_none=False)


def _parts(returned: Any) -> list[Any]:
    """The result itself, and each of its items where it is a collection of results."""
    if isinstance(returned, tuple | list | set | ValuesView):
        return [returned, *returned]
    return [returned]


def _says_no(part: Any) -> bool:
    if isinstance(part, Err | Failure | BaseException):
        return True
    if isinstance(part, Mapping):
        return any(not part[name] or _sounds_like_no(part[name]) for name in _VERDICT_NAMES if name in part)
    if any(_is_false(getattr(part, name, None)) for name in _VERDICT_NAMES):
        return True
    if isinstance(part, tuple | list):
        has_a_reason = len(part) == 2 and isinstance(part[1], str) and not isinstance(part[0], str)
        if has_a_reason and not part[0]:
            return True
        return isinstance(part, tuple) and any(map(_is_false, part))
    return False


def _doubt(part: Any) -> str | None:
    """What a passing result holds, where its author may have meant it as less than a pass."""
    if isinstance(part, Real | Decimal) and 0 < float(part) < 1:
        return "a fraction"
    if _sounds_like_no(part):
        return "text that sounds like a failure"
    if callable(part):
        return "a function"
    fields = part if isinstance(part, Mapping) else getattr(part, "__dict__", {})
    if _is_false(part) or any(map(_is_false, fields.values())):
        return "something that holds False"
    if isinstance(fields.get("score"), Real) and fields["score"] < 1:
        return "a score under 1"
    return None


def _sounds_like_no(value: object) -> bool:
    return isinstance(value, str) and bool(_SOUNDS_LIKE_NO.match(value))


def _is_false(value: object) -> bool:
    """Python's False, or numpy's."""
    return type(value).__name__ in ("bool", "bool_") and not value
