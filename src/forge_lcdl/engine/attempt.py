"""The first half of a trial: getting its output. It may run ahead of its turn, on any thread."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from forge_lcdl.chat.call import merge_options
from forge_lcdl.chat.own import OwnChat
from forge_lcdl.chat.reply import CUT_OFF, Reply
from forge_lcdl.engine.exceptions import failure_from, is_skip
from forge_lcdl.engine.shared_loop import SharedLoop
from forge_lcdl.engine.trial_chat import TrialChat
from forge_lcdl.engine.user_calls import as_json_data, call_user_code, within_time
from forge_lcdl.repair import failure_of, outcome_of
from forge_lcdl.result import Err, Ok
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, task_of
from forge_lcdl.tasks.task_runner import ask, chat_failure
from forge_lcdl.types import Chat, ChatResult, Message
from forge_lcdl.verdicts.results import FAULTS


class Attempt(NamedTuple):
    result: Ok[Any] | Err
    replies: Sequence[Reply] = ()
    seconds: float = 0.0
    raised: BaseException | None = None

    @property
    def stop_reason(self) -> str | None:
        """Why the run would not ask for this trial, if it would not. Such a trial has no row."""
        for reply in self.replies:
            if reply.failure_kind == "stopped":
                return reply.body
        return None

    @property
    def is_skipped(self) -> bool:
        """Code may skip its case until it asks a model. After that, a skip could hide a wrong answer."""
        return not self.replies and is_skip(self.raised)


def attempt_case(suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat, loop: SharedLoop | None) -> Attempt:
    """`loop` is for an async target, where no other case runs beside this one."""
    clock = chat.clock
    work = partial(_output, suite, case, chat, loop)
    # Our own sources hold the deadline themselves. Other code can only be left behind.
    may_hang = suite.target or case.case_mode == "dogfood" or isinstance(chat.source, OwnChat)
    raised = None
    try:
        result = within_time(work, clock) if clock.limit and may_hang else work()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit() and pytest.fail() too
        raised = error
        result = Err(failure_from(error))

    replies = list(chat.replies)
    if suite.target:
        result = _blame(result, replies)
    if isinstance(result, Err) and result.error.kind == "timeout":
        if loop:
            loop.replace()
        if clock.limit and not raised:
            result = Err(failure_of("timeout", f"the case did not finish within its timeout of {clock.limit:g} s"))
    return Attempt(result, replies, clock.seconds(), raised)


def _output(suite: BenchmarkSuite, case: BenchmarkCase, chat: Chat, loop: SharedLoop | None) -> Ok[Any] | Err:
    if case.case_mode == "dogfood":
        from forge_lcdl.suites.builtin.dogfood import run_probe

        return run_probe(case.task_id)
    payload = payload_of(suite, case)
    if not suite.target:
        return ask(task_of(suite, case), payload, chat, suite.params, suite.max_attempts)

    def chat_with_params(messages: list[Message], **options: Any) -> ChatResult:
        return chat(messages, **merge_options(suite.params, options))

    return _as_result(call_user_code(suite.target, copy.deepcopy(payload), chat_with_params, loop=loop))


def _as_result(output: Any) -> Ok[Any] | Err:
    if isinstance(output, Err):
        return output
    if isinstance(output, Ok):
        output = output.value
    try:
        return Ok(as_json_data(output))
    except (TypeError, ValueError) as error:
        return Err(failure_of("exception", f"the target's output is not JSON data: {error}"))


def _blame(result: Ok[Any] | Err, replies: Sequence[Reply]) -> Ok[Any] | Err:
    """Whatever a user's code made of a failed call, the fault stays with the gateway or the model."""
    for reply in replies:
        if not reply.ok and outcome_of(chat_failure(reply)) in FAULTS:
            return Err(chat_failure(reply))
    if isinstance(result, Err) and result.error.kind == "exception" and replies:
        last = replies[-1]
        if not last.ok:
            return Err(chat_failure(last))
        if last.finish_reason in CUT_OFF:
            return Err(failure_of("cut_off", f"the reply was cut off at the token cap, then {result.error.message}"))
    return result
