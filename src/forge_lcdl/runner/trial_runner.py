"""The first half of a trial: getting its output. It may run ahead of its turn, on any thread."""

import copy
import inspect
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.client.own import OwnChat
from forge_lcdl.client.source import pick_source
from forge_lcdl.core.exchange import Caller, merge_options
from forge_lcdl.core.failures import failure_of
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.clock import Clock
from forge_lcdl.runner.judge import Judge
from forge_lcdl.runner.plan import Arm, Plan, Trial, Unnamed, resolve_model_id
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.rows import make_row
from forge_lcdl.runner.scoring import check_name, is_ready_for_judge, score
from forge_lcdl.runner.signs import TrialDiagnostics
from forge_lcdl.runner.transcripts import transcript_of
from forge_lcdl.runner.trial import Attempt, Work, has_timed_out, make_attempt, make_attempt_async
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.runner.user_code import (
    SharedLoop,
    as_json_data,
    call_user_code,
    failure_from,
)
from forge_lcdl.suites.expect import rubrics_in
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, raises_of, task_of
from forge_lcdl.tasks.run import Conversation
from forge_lcdl.types import Chat, ChatResult, Message
from forge_lcdl.verdicts.results import CaseResult


class Overrides(NamedTuple):
    """What a conftest's fixtures have put in place of the run's own."""

    chat: Chat | None = None
    fake: FakeChat | None = None
    profile: LlmEnvProfile | None = None


class Marked(NamedTuple):
    row: CaseResult
    signs: TrialDiagnostics


class TrialRunner:
    def __init__(self, plan: Plan, resources: Resources) -> None:
        self.plan = plan
        self.overrides = Overrides()
        self._resources = resources
        self._model_ids: dict[tuple[Arm, LlmEnvProfile | None], str | None] = {}
        if _has_async_code(plan.suite):
            resources.loop.open()  # now, as a plugin may forbid the loop's sockets while a test runs

    def attempt(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        """Get a trial's output, on any thread. `alone` says that no other trial runs beside it."""
        chat = self._chat(trial, timeout)
        loop = self._resources.loop if alone else None
        work = work_of(self.plan.suite_for(trial), self.plan.case(trial), chat, loop)
        attempt = self._make_attempt(work, chat, alone=alone)
        if self.plan.info.judge:
            return self._judged(trial, attempt)
        return attempt

    def needs_a_thread(self, trial: Trial) -> bool:
        """Whether getting the trial's output may block. If not, `attempt_async` can do it."""
        if self.plan.info.judge or self.overrides.chat is not None:
            return True
        return not is_all_our_code(self.plan.suite_for(trial), self.plan.case(trial))

    async def attempt_async(self, trial: Trial, timeout: float | None) -> Attempt:
        chat = self._chat(trial, timeout)
        output = task_output_async(self.plan.suite_for(trial), self.plan.case(trial), chat)
        return await make_attempt_async(output, chat)

    def judge_of(self, trial: Trial) -> Judge | None:
        """A new judge for the trial, if the suite has one. No fake or conftest's chat stands in for it."""
        if not self.plan.info.judge:
            return None
        caller = self._caller(trial)
        if trial.arm.model is Unnamed.DEFAULT:
            caller = caller._replace(model=self._model_id(trial))
        case_input = payload_of(self.plan.suite_for(trial), self.plan.case(trial))
        return Judge(self.plan.info.judge, self._resources.source, caller, case_input)

    def _judged(self, trial: Trial, attempt: Attempt) -> Attempt:
        case = self.plan.case(trial)
        judge = self.judge_of(trial)
        if not judge or not is_ready_for_judge(case, attempt, self._resources.redactor):
            return attempt
        assert isinstance(attempt.result, Ok)
        for rubric in rubrics_in(case.expect):
            judge.rule(rubric, rubric.part_of(attempt.result.value))
        return attempt._replace(judgement=judge.judgement())

    def attempt_here(self, trial: Trial) -> Attempt:
        """Get a trial's output in its turn, on this thread."""
        return self.attempt(trial, self.plan.case(trial).timeout, alone=True)

    def ended_by(self, trial: Trial, failure: Failure) -> Attempt:
        """The attempt of a trial that something outside it ended, such as a fixture."""
        return Attempt(Err(failure))

    def mark(self, trial: Trial, attempt: Attempt) -> Marked:
        """Check an attempt's output. Checks run here, one at a time and in their turn."""
        case = self.plan.case(trial)
        scored = score(self.plan.suite_for(trial), case, attempt, self._resources)
        row = make_row(trial, case, self._model_id(trial), attempt, scored, self._resources.redactor)
        signs = TrialDiagnostics(asked_its_model=any(not reply.is_auxiliary for reply in attempt.replies))
        if case.check and scored.check_returned_none is not None:
            signs = signs._replace(check=check_name(case.check), check_returned_none=scored.check_returned_none)
        if not row.ok:
            signs = signs._replace(transcript=transcript_of(attempt, case.input, self._resources.redactor))
        return Marked(row, signs)

    def _make_attempt(self, work: Work, chat: TrialChat, *, alone: bool) -> Attempt:
        attempt = make_attempt(work, chat, self._resources)
        if alone and has_timed_out(attempt.result):
            self._resources.loop.replace()
        return attempt

    def _chat(self, trial: Trial, timeout: float | None, fake: FakeChat | None = None) -> TrialChat:
        caller = self._caller(trial)
        fake = fake or self.overrides.fake or FakeChat.of(self.plan.case(trial).fake)
        source = pick_source(caller, self._resources.source, fake, self.overrides.chat)
        return TrialChat(source, caller, Clock(timeout), fake.calls)

    def _caller(self, trial: Trial) -> Caller:
        return self.plan.info.caller(trial)._replace(profile=self.overrides.profile)

    def _model_id(self, trial: Trial) -> str | None:
        key = (trial.arm, self.overrides.profile)
        if key not in self._model_ids:
            chat = self._chat(trial, None)
            with suppress(SetupError):  # the case has failed with the same cause
                self._model_ids[key] = resolve_model_id(trial.arm, chat.source, chat.caller)
        return self._model_ids.get(key)


def _has_async_code(suite: BenchmarkSuite) -> bool:
    checks = [case.check for case in suite.cases if case.check]
    scores = [case.score for case in suite.cases if case.score]
    functions = [suite.target, *checks, *scores]
    return any(map(inspect.iscoroutinefunction, functions))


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


def _exchange_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Conversation:
    task = task_of(suite, case)
    calls_suffice = case.expect_calls is not None
    return Conversation(task, payload_of(suite, case), suite.params, suite.max_attempts, calls_suffice=calls_suffice)


def _task_output(suite: BenchmarkSuite, case: BenchmarkCase, chat: TrialChat) -> Ok[Any] | Err:
    return _exchange_of(suite, case).run(chat)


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
