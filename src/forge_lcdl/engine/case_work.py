"""How a suite's case gets its output: from a task, a target or a probe."""

import copy
from functools import partial
from typing import Any

from forge_lcdl.chat.call import merge_options
from forge_lcdl.chat.own import OwnChat
from forge_lcdl.engine.attempt import Work
from forge_lcdl.engine.exceptions import failure_from
from forge_lcdl.engine.shared_loop import SharedLoop
from forge_lcdl.engine.trial_chat import TrialChat
from forge_lcdl.engine.user_calls import as_json_data, call_user_code
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Err, Ok
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, raises_of, task_of
from forge_lcdl.tasks.task_runner import Exchange
from forge_lcdl.types import ChatResult, Message


def work_of(suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat, loop: SharedLoop | None) -> Work:
    """`loop` is for an async target, where no other case runs beside this one."""
    if case.case_mode == "dogfood":
        from forge_lcdl.suites.builtin.dogfood import run_probe

        return Work(partial(run_probe, case.task_id), is_users=False, may_hang=True)
    if suite.target:
        explain = partial(failure_from, unusable=raises_of(suite))
        return Work(partial(_target_output, suite, case, chat, loop), is_users=True, may_hang=True, explain=explain)
    return Work(partial(_task_output, suite, case, chat), is_users=False, may_hang=isinstance(chat.source, OwnChat))


def is_all_our_code(suite: BenchmarkSuite, case: BenchmarkCase) -> bool:
    """Whether the case gets its output from a task that runs no code of the user's."""
    if case.case_mode == "dogfood" or suite.target:
        return False
    return not task_of(suite, case).has_users_rule(payload_of(suite, case))


def _exchange_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Exchange:
    task = task_of(suite, case)
    calls_suffice = case.expect_calls is not None
    return Exchange(task, payload_of(suite, case), suite.params, suite.max_attempts, calls_suffice=calls_suffice)


def _task_output(suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat) -> Ok[Any] | Err:
    return _exchange_of(suite, case).hold_with(chat)


async def task_output_async(suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat) -> Ok[Any] | Err:
    exchange = _exchange_of(suite, case)
    while True:
        result = exchange.take(await chat.acall(exchange.messages, **exchange.options))
        if result is not None:
            return result


class _TargetChat:
    """A target's `chat`, which adds the suite's params."""

    def __init__(self, chat: TrialChat, suite: BenchmarkSuite) -> None:
        self._chat = chat
        self._params = suite.params

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        return self._chat(messages, **merge_options(self._params, options))

    async def acall(self, messages: list[Message], **options: Any) -> ChatResult:
        return await self._chat.acall(messages, **merge_options(self._params, options))


def _target_output(
    suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat, loop: SharedLoop | None
) -> Ok[Any] | Err:
    assert suite.target
    payload = copy.deepcopy(payload_of(suite, case))
    output = call_user_code(suite.target, payload, _TargetChat(chat, suite), loop=loop)
    if isinstance(output, Err):
        return output
    if isinstance(output, Ok):
        output = output.value
    try:
        return Ok(as_json_data(output))
    except (TypeError, ValueError) as error:
        return Err(failure_of("exception", f"the target's output is not JSON data: {error}"))
