"""The first half of a trial: getting its output. It may run ahead of its turn, on any thread."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from forge_lcdl._util.text import quote
from forge_lcdl.core.exchange import CUT_OFF, LostCalls, Response
from forge_lcdl.core.failures import failure_of, outcome_of
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.judge import Judgement
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.runner.user_code import (
    failure_from,
    is_skip,
    is_xfail,
    within_time,
)
from forge_lcdl.tasks.run import chat_failure
from forge_lcdl.types import ToolCall
from forge_lcdl.verdicts.results import FAULTS


class Expectations(NamedTuple):
    """What a marked test has told `lcdl_case`, if anything."""

    output: Any = None
    expected: Any = None
    scores: Mapping[str, float] = {}
    mistake: str | None = None  # in how it was called, such as a score above 1
    warnings: Sequence[str] = ()
    failed_on_verdict: bool = False  # its last check was of the judge's verdict, and that alone failed it
    pairs: Sequence[tuple[Any, Any]] = ()  # what was expected and the output, for each call of `expect`


class Attempt(NamedTuple):
    result: Ok[Any] | Err
    replies: Sequence[Response] = ()
    seconds: float = 0.0
    raised: BaseException | None = None
    stated: Expectations | None = None  # only for a marked test
    judgement: Judgement | None = None
    last_messages: Any = None  # of the last request to the model under test, as its code gave them

    @property
    def every_reply(self) -> Sequence[Response]:
        """The model's replies, and then the judge's."""
        if self.judgement:
            return [*self.replies, *self.judgement.replies]
        return self.replies

    @property
    def stop_reason(self) -> str | None:
        """Why the run would not ask for this trial, if it would not. Such a trial has no row."""
        for reply in self.every_reply:
            if reply.failure_kind == "stopped":
                return reply.body
        return None

    @property
    def is_skipped(self) -> bool:
        """Code may skip its case until it asks a model. After that, a skip could hide a wrong answer."""
        return not self.replies and not self.judgement and (is_skip(self.raised) or is_xfail(self.raised))


class Work(NamedTuple):
    """What gives a trial its output."""

    run: Callable[[], Ok[Any] | Err]
    is_users: bool  # a target or a marked test, which may call an SDK and swallow its errors
    may_hang: bool  # our own sources hold a deadline themselves, but other code can only be left behind
    explain: Callable[[BaseException], Failure] = failure_from


def make_attempt(work: Work, chat: TrialChat, resources: Resources) -> Attempt:
    clock = chat.clock
    interceptor = resources.interceptor if work.is_users else None

    def run() -> Ok[Any] | Err:
        with interceptor.serving(chat) if interceptor else nullcontext():
            return work.run()

    raised = None
    try:
        result = within_time(run, clock) if clock.limit and work.may_hang else run()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit() and pytest.fail() too
        raised = error
        result = Err(work.explain(error))

    if work.is_users or raised:
        result = blame(result, list(chat.replies))
    if interceptor and has_timed_out(result) and clock.limit and not raised:
        interceptor.release(chat)
    return _attempt_of(result, raised, chat)


async def make_attempt_async(output: Awaitable[Ok[Any] | Err], chat: TrialChat) -> Attempt:
    """For an output that only our own code makes."""
    try:
        return _attempt_of(await output, None, chat)
    except Exception as error:
        return _attempt_of(blame(Err(failure_from(error)), chat.replies), error, chat)


def _attempt_of(result: Ok[Any] | Err, raised: BaseException | None, chat: TrialChat) -> Attempt:
    limit = chat.clock.limit
    if has_timed_out(result) and limit and not raised:
        result = Err(failure_of("timeout", f"the case did not finish within its timeout of {limit:g} s"))
    own_calls = [call for call in chat.calls if not call.is_auxiliary]
    last_messages = own_calls[-1].messages if own_calls else None
    return Attempt(result, list(chat.replies), chat.clock.seconds(), raised, last_messages=last_messages)


def has_timed_out(result: Ok[Any] | Err) -> bool:
    return isinstance(result, Err) and result.error.kind == "timeout"


def first_fault(replies: Sequence[Response]) -> Failure | None:
    """The first thing that went wrong in these calls and was not the model's doing."""
    for reply in replies:
        if not reply.ok and outcome_of(chat_failure(reply)) in FAULTS:
            return chat_failure(reply)
        if isinstance(reply.tool_calls, LostCalls) and reply.tool_calls.were_read:
            return failure_of("replay_miss", reply.tool_calls.message)
    return None


def blame(result: Ok[Any] | Err, replies: Sequence[Response]) -> Ok[Any] | Err:
    """Whatever a user's code made of a failed call, the fault stays with the gateway or the model."""
    fault = first_fault(replies)
    if fault:
        return Err(fault)
    if isinstance(result, Ok) or result.error.kind not in ("exception", "unusable") or not replies:
        return result
    last = replies[-1]
    if not last.ok:
        return Err(chat_failure(last))
    if last.finish_reason in CUT_OFF:
        return Err(failure_of("cut_off", f"the reply was cut off at the token cap, then {result.error.message}"))
    return Err(bad_arguments([last]) or result.error)


def known_calls(replies: Sequence[Response]) -> list[ToolCall]:
    """In order, without those that an older recording did not keep."""
    calls: list[ToolCall] = []
    for reply in replies:
        if not isinstance(reply.tool_calls, LostCalls):
            calls.extend(reply.tool_calls)
    return calls


def bad_arguments(replies: Sequence[Response]) -> Failure | None:
    for call in known_calls(replies):
        if not isinstance(call.arguments, dict):
            cause = f"the arguments of {quote(call.name)} are not a JSON object: {quote(call.arguments)}"
            return failure_of("bad_arguments", cause)
    return None
