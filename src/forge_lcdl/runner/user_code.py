"""Calling users' code, which may be async, hang, raise or return more than JSON data, and reading what came of it."""

import contextvars
import dataclasses
import datetime
import dis
import enum
import inspect
import json
import re
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from forge_lcdl._util.files import display_path
from forge_lcdl._util.json import loads
from forge_lcdl._util.threads import fulfil
from forge_lcdl.core.failures import failure_of
from forge_lcdl.intercept.hooks.origins import Origin, started_from, unread_errors, work_of
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.context import Clock

if TYPE_CHECKING:
    import asyncio


_ON_A_VARIABLE = {*dis.haslocal, *dis.hasfree}


class SharedLoop:
    """One event loop for users' async functions that run one at a time, so that a client can outlive a case."""

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._in_use = threading.Lock()

    def open(self) -> "asyncio.Runner":
        import asyncio

        if self._runner is None:
            # With a factory, the loop doesn't become the thread's current one, which other plugins own.
            self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            self._runner.get_loop()
        return self._runner

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run it on this thread. If another thread is using the loop, it gets one of its own."""
        import asyncio

        in_use = self._in_use
        if not in_use.acquire(blocking=False):
            return asyncio.run(coroutine)
        runner = self.open()
        try:
            return runner.run(coroutine, context=contextvars.copy_context())
        finally:
            in_use.release()
            if runner is not self._runner:
                runner.close()

    def replace(self) -> None:
        """Leave the loop to the code that timed out on it. The next case gets a new one."""
        self.close()
        self._in_use = threading.Lock()

    def close(self) -> None:
        runner = self._runner
        self._runner = None
        if runner and not self._in_use.locked():
            runner.close()


def call_user_code(function: Callable[..., Any], *arguments: Any, loop: SharedLoop | None) -> Any:
    """Call a function. An async one runs on `loop`, or else on a loop of its own."""
    result = function(*arguments)
    if not inspect.iscoroutine(result):
        return result
    if loop:
        return loop.run(result)
    import asyncio

    return asyncio.run(result)


def name_in_a_step(function: Any) -> str | None:
    return function and f"{function.__module__}:{function.__qualname__}"


def uses_its_chat(target: Callable[..., Any]) -> bool:
    """Tell whether a target may call the `chat` that it is given. One that only calls an SDK never reads it."""
    function = inspect.unwrap(target)
    if not inspect.isfunction(function) or function.__code__.co_argcount < 2:
        return True
    name = function.__code__.co_varnames[1]
    # An instruction may name two variables at once.
    named = [
        each.argval if isinstance(each.argval, tuple) else (each.argval,)
        for each in dis.get_instructions(function)
        if each.opcode in _ON_A_VARIABLE
    ]
    return any(name in names for names in named)


def within_time(work: Callable[[], Ok[Any] | Err], clock: Clock) -> Ok[Any] | Err:
    """Do the work on a thread, and leave it behind if the clock runs out, since Python cannot kill a thread."""
    future: Future[Ok[Any] | Err] = Future()
    threading.Thread(target=fulfil, args=(future, work), name="lcdl-case", daemon=True).start()
    while True:
        wait([future], timeout=min(max(clock.seconds_left(), 0.01), 1))
        if future.done():
            return future.result()
        if clock.seconds_left() <= 0:
            return Err(failure_of("timeout", "the case's time ran out"))


_watchers: list[tuple[Callable[[threading.Thread], bool], list[BaseException]]] = []
_outer_hook: list[Callable[[Any], object]] = []
_watching = threading.Lock()


@contextmanager
def thread_errors(claim: int | None, errors: list[BaseException]) -> Iterator[None]:
    """Add to `errors` what ends the threads that are started under a claim, or with none within the block.

    Python would only print them, so an assert in such a thread could never fail its case.
    """
    earlier = set() if claim else set(threading.enumerate())
    watcher = (lambda thread: started_from.get(thread, Origin()).claim == claim and thread not in earlier, errors)
    with _watching:
        if not _watchers:
            _outer_hook[:] = [threading.excepthook]
            threading.excepthook = _on_thread_error
        _watchers.append(watcher)
    try:
        yield
    finally:
        with _watching:
            _watchers[:] = [each for each in _watchers if each is not watcher]
            if not _watchers and threading.excepthook is _on_thread_error:
                threading.excepthook = _outer_hook[0]


@contextmanager
def unread_asserts(claim: int | None, test_name: str | None, errors: list[BaseException]) -> Iterator[None]:
    """Add to `errors` the test's own asserts that failed in a future or task which nothing has read.

    An app may ignore its own on purpose. And a test that raises has failed anyway, often at the first of several.
    """
    work = work_of[claim] = []
    try:
        yield
    finally:
        work_of.pop(claim, None)
    for error in filter(is_failed_assertion, unread_errors(work)):
        modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
        users = [name for name in modules if name.partition(".")[0] not in _PLUMBING]
        if test_name and users[-1:] == [test_name.partition(":")[0]]:
            errors.append(error)


def _on_thread_error(details: Any) -> None:
    lists = [errors for is_its_thread, errors in _watchers.copy() if is_its_thread(details.thread)]
    if lists and details.exc_type is not SystemExit:
        lists[-1].append(details.exc_value)
    else:
        _outer_hook[0](details)


def as_json_data(value: Any) -> Any:
    """Copy a value into what JSON can hold. Raises TypeError or ValueError."""
    return loads(json.dumps(value, default=_as_data))


def _as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):  # It is a pydantic model.
        return value.model_dump(mode="json")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError(f"it holds a {type(value).__name__}")


Classes = tuple[type[BaseException], ...]

_PLUMBING = {"forge_lcdl", "_pytest", "pluggy", "pytest_timeout", "pydantic", "asyncio", "concurrent", "threading"}


def failure_from(
    error: BaseException, *, kind: str = "exception", doer: str | None = None, unusable: Classes = ()
) -> Failure:
    """Turn an exception from a case's code into its failure.

    `doer` names a function other than the target, such as a check. `unusable` lists the exceptions by which the code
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
    """Turn an exception from a marked test into its failure. A failed assert is a wrong answer."""
    if is_failed_assertion(error) and not is_xfail(error):
        return failure_of("check_failed", _assertion_text(error))
    return failure_from(error, unusable=unusable)


def _assertion_text(error: BaseException) -> str:
    """Leave out pytest's account of each step of the expression, which repeats prompts and holds objects' addresses."""
    said = re.split(r"\n \+  +(?:where|and) ", str(error))[0]
    if said in ("", "assert False", "assert None", "assert not True"):
        return failed_line(error)
    return said


def failed_line(error: BaseException) -> str:
    """Find the source of an assert that has no message."""
    lines = [frame.line for frame in user_frames(error) if frame.line]
    return lines[-1] if lines else "an assert"


def is_skip(error: BaseException | None) -> bool:
    return _is_pytest_outcome(error, "skip")


def is_xfail(error: BaseException | None) -> bool:
    return _is_pytest_outcome(error, "xfail")


def is_failed_assertion(error: BaseException) -> bool:
    """Tell whether code said that something is wrong, by an assert or by pytest.fail."""
    if isinstance(error, AssertionError):
        return True
    return _is_pytest_outcome(error, "fail") and not is_pytest_timeout(error)


def is_pytest_timeout(error: BaseException) -> bool:
    """Recognise pytest-timeout, which has no exception of its own and calls pytest.fail from a signal handler."""
    return _is_pytest_outcome(error, "fail") and str(error).startswith("Timeout")


def _is_pytest_outcome(error: BaseException | None, name: str) -> bool:
    # The runner doesn't import pytest, but users' code that calls pytest.skip has.
    pytest = sys.modules.get("pytest")
    return pytest is not None and isinstance(error, getattr(pytest, name).Exception)


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """List an exception's traceback, without our own frames or the plumbing that led to the user's code."""
    frames = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _PLUMBING:
            frames.append((frame, line))
    return list(traceback.StackSummary.extract(frames))


def describe_exception(error: BaseException) -> str:
    """Give its type and message, and the last line that it passed in the file where the user's code began."""
    description = f"{type(error).__name__}: {error}"
    frames = user_frames(error)
    if not frames:
        return description
    in_first_file = [frame for frame in frames if frame.filename == frames[0].filename]
    last = in_first_file[-1]
    return f"{description} (at {display_path(last.filename)}:{last.lineno})"
