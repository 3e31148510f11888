"""What an exception means for a case. This file alone turns one into a failure."""

import sys
import traceback

from forge_lcdl._files import shown
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure

Classes = tuple[type[BaseException], ...]

_PLUMBING = {"forge_lcdl", "_pytest", "pluggy", "pytest_timeout", "pydantic", "asyncio", "concurrent", "threading"}


def failure_from(
    error: BaseException, *, kind: str = "exception", doer: str | None = None, unusable: Classes = ()
) -> Failure:
    """The failure of a case whose code raised.

    `doer` names a function other than the target, such as a check. `unusable` are the exceptions by which the code
    says that it could not use the model's output.
    """
    message = describe_exception(error)
    if is_pytest_timeout(error):
        return failure_of("timeout", message)
    if isinstance(error, unusable):
        return failure_of("unusable", message)
    if doer:
        message = f"{doer} raised {message}"
    return failure_of(kind, message)


def failure_of_test(error: BaseException, unusable: Classes) -> Failure:
    """The failure of a marked test that raised."""
    if is_failed_assertion(error):
        return failure_of("check_failed", str(error) or failed_line(error))
    return failure_from(error, unusable=unusable)


def failed_line(error: BaseException) -> str:
    """The source of an assert that has no message."""
    lines = [frame.line for frame in user_frames(error) if frame.line]
    return lines[-1] if lines else "an assert"


def is_skip(error: BaseException | None) -> bool:
    return _is_pytest_outcome(error, "skip")


def is_xfail(error: BaseException | None) -> bool:
    return _is_pytest_outcome(error, "xfail")


def is_failed_assertion(error: BaseException) -> bool:
    """Whether code said that something is wrong, by an assert or by pytest.fail."""
    if isinstance(error, AssertionError):
        return True
    return _is_pytest_outcome(error, "fail") and not is_pytest_timeout(error)


def is_pytest_timeout(error: BaseException) -> bool:
    """pytest-timeout has no exception of its own: it calls pytest.fail from a signal handler."""
    return _is_pytest_outcome(error, "fail") and str(error).startswith("Timeout")


def _is_pytest_outcome(error: BaseException | None, name: str) -> bool:
    # The runner doesn't import pytest, but users' code that calls pytest.skip has.
    pytest = sys.modules.get("pytest")
    return pytest is not None and isinstance(error, getattr(pytest, name).Exception)


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """An exception's traceback, without our own frames or the plumbing that led to the user's code."""
    frames = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _PLUMBING:
            frames.append((frame, line))
    return list(traceback.StackSummary.extract(frames))


def describe_exception(error: BaseException) -> str:
    """Its type and message, and the last line that it passed in the file where the user's code began."""
    description = f"{type(error).__name__}: {error}"
    frames = user_frames(error)
    if not frames:
        return description
    in_first_file = [frame for frame in frames if frame.filename == frames[0].filename]
    last = in_first_file[-1]
    return f"{description} (at {shown(last.filename)}:{last.lineno})"
