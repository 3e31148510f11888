"""The first half of a case: getting its output. It may run ahead of its turn, on any thread."""

import copy
import dataclasses
import inspect
import json
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from forge_lcdl._files import shown
from forge_lcdl._json import loads
from forge_lcdl.chat.fake import FakeChat
from forge_lcdl.chat.reply import CUT_OFF, Reply, merge_options
from forge_lcdl.engine.clock import Meter
from forge_lcdl.repair import failure_of, outcome_of
from forge_lcdl.result import Err, Ok
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, task_of
from forge_lcdl.tasks.task_runner import ask, chat_failure
from forge_lcdl.types import Chat, ChatResult, Message
from forge_lcdl.verdicts.results import FAULTS

_PLUMBING = {"forge_lcdl", "_pytest", "pluggy", "pytest_timeout", "asyncio", "concurrent", "threading"}
_Value = TypeVar("_Value")


class Attempt(NamedTuple):
    result: Ok[Any] | Err
    replies: Sequence[Reply] = ()
    seconds: float = 0.0
    raised: BaseException | None = None

    @property
    def stop_reason(self) -> str | None:
        """Why the run would not ask for this case, if it would not. Such a case has no row."""
        return next((reply.body for reply in self.replies if reply.failure_kind == "stopped"), None)


def attempt_case(
    suite: BenchmarkSuite, case: BenchmarkCase, chat: Chat, timeout: float | None, options: Mapping[str, Any]
) -> Attempt:
    meter, raised = Meter(chat, timeout), None
    params = {**options, **suite.params}
    # Our own chats hold the deadline themselves. Other code can only be left behind.
    is_ours = not suite.target and (meter.keeps_own_time or isinstance(chat, FakeChat))
    try:
        if timeout is None or (is_ours and case.case_mode == "task"):
            result = _output(suite, case, meter, params)
        else:
            result = _watched(lambda: _output(suite, case, meter, params), meter)
    except (Exception, SystemExit) as error:
        result, raised = Err(failure_of("exception", describe_exception(error))), error
    replies = list(meter.replies)
    if suite.target:
        result = _blame(result, replies)
    if isinstance(result, Err) and result.error.kind == "timeout" and timeout:
        result = Err(failure_of("timeout", f"the case did not finish within its timeout of {timeout:g} s"))
    return Attempt(result, replies, meter.seconds(), raised)


def _output(suite: BenchmarkSuite, case: BenchmarkCase, chat: Chat, params: Mapping[str, Any]) -> Ok[Any] | Err:
    if case.case_mode == "dogfood":
        from forge_lcdl.suites.builtin.dogfood import run_probe

        return run_probe(case.task_id)
    payload = payload_of(suite, case)
    if not suite.target:
        return ask(task_of(suite, case), payload, chat, params, suite.max_attempts)

    def chat_with_params(messages: list[Message], **options: Any) -> ChatResult:
        return chat(messages, **merge_options(params, options))

    output = call_user_code(suite.target, copy.deepcopy(payload), chat_with_params)
    if isinstance(output, Err):
        return output
    try:
        return Ok(loads(json.dumps(output.value if isinstance(output, Ok) else output, default=_as_data)))
    except (TypeError, ValueError) as error:
        return Err(failure_of("exception", f"the target's output is not JSON data: {error}"))


def _as_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    raise TypeError(f"it holds a {type(value).__name__}")


def _blame(result: Ok[Any] | Err, replies: Sequence[Reply]) -> Ok[Any] | Err:
    """Whatever a target made of a failed call, the fault stays with the gateway or the model."""
    failures = [chat_failure(reply) for reply in replies if not reply.ok]
    if fault := next((failure for failure in failures if outcome_of(failure) in FAULTS), None):
        return Err(fault)
    if isinstance(result, Err) and result.error.kind == "exception" and replies:
        if not replies[-1].ok:
            return Err(failures[-1])
        if replies[-1].finish_reason in CUT_OFF:
            return Err(failure_of("cut_off", f"the reply was cut off at the token cap, then {result.error.message}"))
    return result


def _watched(work: Callable[[], Ok[Any] | Err], meter: Meter) -> Ok[Any] | Err:
    future: Future[Ok[Any] | Err] = Future()
    threading.Thread(target=fulfil, args=(future, work), name="lcdl-case", daemon=True).start()
    while not wait([future], min(max(meter.seconds_left(), 0.01), 1)).done:
        if meter.seconds_left() <= 0:
            return Err(failure_of("timeout", "the case's time ran out"))
    return future.result()


def fulfil(future: Future[_Value], work: Callable[[], _Value]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:  # raised again where the result is read
            future.set_exception(error)


def call_user_code(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """An exception's traceback, without our own frames or the plumbing that led to the user's code."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        (frame, line) for frame, line in frames if frame.f_globals.get("__name__", "").split(".")[0] not in _PLUMBING
    ]
    return list(traceback.StackSummary.extract(own))


def describe_exception(error: BaseException) -> str:
    frames = user_frames(error)
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" (at {shown(own[-1].filename)}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"
