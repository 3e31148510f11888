"""Running a user's check, and reading what it returned. Only a yes is a yes."""

import copy
import dis
import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import pairwise
from types import CodeType
from typing import Any

from forge_lcdl._util.text import one_line
from forge_lcdl.core.failures import failure_of
from forge_lcdl.result import Err, Failure
from forge_lcdl.runner.user_code import (
    SharedLoop,
    call_user_code,
    failed_line,
    failure_from,
    is_failed_assertion,
    thread_errors,
)
from forge_lcdl.suites.model import BenchmarkCase

_WHAT_TO_RETURN = 'return True or False, (True, "why") or {"pass": True}, or use assert'


def run_check(check: Callable[..., Any], case: BenchmarkCase, output: Any, loop: SharedLoop) -> Failure | None:
    name = f"check {getattr(check, '__name__', 'function')}"
    errors: list[BaseException] = []
    try:
        with thread_errors(None, errors):
            returned = call_user_code(check, copy.deepcopy(output), case, loop=loop)
        if errors:
            return failure_from(errors[0], doer=f"a thread of {name}")
        if returned is None and not returns_a_value(check):
            return None
        # A check may hand back the output, whose own `passed` is the model's word and not the check's.
        if returned and isinstance(returned, Mapping) and returned == output:
            return failure_of("exception", f"{name} returned the output itself: {_WHAT_TO_RETURN}")
        return read_result(returned, name)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if is_failed_assertion(error):
            return failure_of("check_failed", f"{name} failed: {str(error) or failed_line(error)}")
        return failure_from(error, doer=name)


def read_result(returned: Any, name: str) -> Failure | None:
    """Work out what a check or a test meant by the value that it returned."""
    says_yes = _yes_or_no(returned)
    if inspect.iscoroutine(returned):
        returned.close()
    if says_yes is None:
        return failure_of(
            "exception",
            f"{name} returned {one_line(repr(returned), 120)}, which is neither yes nor no: {_WHAT_TO_RETURN}",
        )
    return None if says_yes else failure_of("check_failed", f"{name} returned {returned!r}")


def _yes_or_no(value: Any) -> bool | None:
    if is_boolean(value) or isinstance(value, re.Match):
        return bool(value)
    if isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], str):
        return None if isinstance(value[0], str) else _yes_or_no(value[0])
    for name in ("pass", "passed"):
        if name in value if isinstance(value, Mapping) else hasattr(value, name):
            return _yes_or_no(value[name] if isinstance(value, Mapping) else getattr(value, name))
    return False if not value or isinstance(value, Err | Failure | BaseException) else None


def is_boolean(value: object) -> bool:
    """Recognise Python's booleans, and numpy's."""
    return type(value).__name__ in ("bool", "bool_")


def returns_a_value(function: Any) -> bool:
    """Tell whether a function can return anything but None, in which case its None is a no, as from `re.search`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return returns_a_value(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code is None or _has_a_return_value(code)


@cache
def _has_a_return_value(code: CodeType) -> bool:
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        if step.opname == "RETURN_VALUE" and (
            step.is_jump_target or (before.opname, before.argval) != ("LOAD_CONST", None)
        ):
            return True
    return False
