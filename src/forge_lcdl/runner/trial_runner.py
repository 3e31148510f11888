"""Taking one suite's trials from their plan to their rows: make a context, run the body, score what it gave."""

import copy
import inspect
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl.client.chain import CustomChatClient, pick_client
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.core.exchange import Caller
from forge_lcdl.core.failures import failure_of
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.context import CaseChat, CaseContext, Expectations, Judgement, role_of
from forge_lcdl.runner.judge import Controls, ask_judge
from forge_lcdl.runner.plan import Arm, Plan, Resources, Trial, Unnamed, resolve_model_id
from forge_lcdl.runner.rows import make_row
from forge_lcdl.runner.scoring import is_ready_for_judge, score
from forge_lcdl.runner.transcripts import TrialDiagnostics, transcript_of
from forge_lcdl.runner.trial import Attempt, Body, attempt_of, awaited, has_timed_out, run_trial
from forge_lcdl.runner.user_code import SharedLoop, as_json_data, call_user_code, failure_from
from forge_lcdl.suites.expect import rubrics_in
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, payload_of, raises_of, task_of
from forge_lcdl.tasks.run import Conversation
from forge_lcdl.types import Chat
from forge_lcdl.verdicts.results import CaseResult


class Overrides(NamedTuple):
    """What a conftest's fixtures have put in place of the run's own chat, fake and profile."""

    chat: Chat | None = None
    fake: FakeChat | None = None
    profile: LlmEnvProfile | None = None


class TrialRunner:
    """Runs the trials of a suite of tasks, probes or a target. The plugin has a subclass for marked tests."""

    def __init__(self, plan: Plan, resources: Resources) -> None:
        self.plan = plan
        self.overrides = Overrides()
        self._resources = resources
        self._controls = Controls() if plan.info.labels is None and not resources.config.dry_run else None
        self._model_ids: dict[tuple[Arm, LlmEnvProfile | None], str | None] = {}
        if _has_async_code(plan.suite):
            # A plugin such as pytest-socket may forbid the loop's sockets once a test is running.
            resources.loop.open()

    def run_in_turn(self, trial: Trial) -> Attempt:
        """Get a trial's output on this thread, while no other trial runs."""
        return self._run_case(trial, self.plan.case(trial).timeout, alone=True)

    def run_ahead(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        """Get a trial's output on one of the scheduler's threads. `alone` says that it has only one."""
        return self._run_case(trial, timeout, alone=alone)

    def _run_case(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        context = self.new_context(trial, timeout)
        case = self.plan.case(trial)
        body = _body_of(self.plan.suite_for(trial), case, context, self._resources.loop if alone else None)
        attempt = self._run(body, context, alone=alone)
        if not context.judgement or not is_ready_for_judge(case, attempt, self._resources.redactor):
            return attempt
        assert isinstance(attempt.result, Ok)
        for rubric in rubrics_in(case.expect):
            ask_judge(context, rubric, rubric.part_of(attempt.result.value))
        return attempt_of(context, attempt.result)._replace(seconds=attempt.seconds)

    def needs_a_thread(self, trial: Trial) -> bool:
        """Tell whether the trial may block, as users' code may. If not, `run_on_loop` can take it."""
        suite = self.plan.suite_for(trial)
        case = self.plan.case(trial)
        if self.plan.info.judge or self.overrides.chat is not None or case.case_mode == "dogfood" or suite.target:
            return True
        return task_of(suite, case).has_users_rule(payload_of(suite, case))

    async def run_on_loop(self, trial: Trial, timeout: float | None) -> Attempt:
        context = self.new_context(trial, timeout)
        conversation = _conversation_of(self.plan.suite_for(trial), self.plan.case(trial))
        return run_trial(await awaited(conversation.run_async(CaseChat(context).acall)), context, None)

    def ended_by(self, trial: Trial, failure: Failure) -> Attempt:
        """Make the attempt of a trial that something outside it ended, such as a fixture."""
        return Attempt(Err(failure))

    def score(self, trial: Trial, attempt: Attempt) -> tuple[CaseResult, TrialDiagnostics]:
        """Check an attempt's output and make its row. Users' checks run here, one at a time and in their turn."""
        case = self.plan.case(trial)
        scope = self.plan.info.scope
        if self.plan.suite.target:
            self._resources.redactor.protect_environment()  # The user's code may have set a variable.
        has_reply = attempt.has_fixture_reply or any(reply.is_from_model for reply in attempt.replies)
        if (
            isinstance(attempt.result, Err)
            and attempt.result.error.kind == "unusable"
            and scope.asks_a_model
            and not has_reply
        ):
            cause = f"{attempt.result.error.message}, before any model had answered"
            attempt = attempt._replace(result=Err(failure_of("exception", cause)))
        # Code that timed out may still get a reply, but the row and its transcript must show the same calls.
        attempt = attempt._replace(exchanges=[copy.copy(each) for each in attempt.exchanges])
        scored = score(case, attempt, self._resources)
        row = make_row(trial, case, self._model_id(trial), attempt, scored, self._resources.redactor)
        with_messages = not row.ok or bool(self._resources.config.html)
        transcript = transcript_of(attempt, case.input, self._resources.redactor, with_messages=with_messages)
        return row, TrialDiagnostics(attempt.has_fixture_reply, self._unreplaced_fixture(trial, attempt), transcript)

    def as_a_miss(self, trial: Trial) -> dict[str, Any]:
        """Give what a gate would read of a trial's row, had it missed and not skipped."""
        expectations = Expectations() if self.plan.info.is_marked_test else None
        row, _ = self.score(trial, Attempt(Err(failure_of("empty", "")), expectations=expectations))
        return {
            name: getattr(row, name)
            for name in ("case_id", "task_id", "repeat", "case_digest", "tags", "fields", "label")
        }

    def _unreplaced_fixture(self, trial: Trial, attempt: Attempt) -> str | None:
        for name, context in attempt.fixtures.items():
            caller = self.plan.info.caller(trial)
            if any(role_of(request._replace(caller=caller))[1] for request in list(context.kinds_asked.values())):
                return name
        return None

    def new_context(self, trial: Trial, timeout: float | None, fake: FakeChat | None = None) -> CaseContext:
        caller = self._caller(trial)
        fake = fake or self.overrides.fake or FakeChat.of(self.plan.case(trial).fake)
        client = pick_client(caller, self._resources.client, fake, self.overrides.chat)
        context = CaseContext(caller, client, fake, timeout)
        context.judgement = self._new_judgement(trial)
        return context

    def _new_judgement(self, trial: Trial) -> Judgement | None:
        if not self.plan.info.judge:
            return None
        caller = self._caller(trial)
        if trial.arm.model is Unnamed.DEFAULT:
            caller = caller._replace(model=self._model_id(trial))
        case_input = payload_of(self.plan.suite_for(trial), self.plan.case(trial))
        return Judgement(self.plan.info.judge, self._resources.client, caller, case_input, self._controls)

    def _run(self, body: Body, context: CaseContext, *, alone: bool) -> Attempt:
        attempt = run_trial(body, context, self._resources.interceptor)
        if alone and has_timed_out(attempt.result):
            self._resources.loop.replace()
        return attempt

    def _caller(self, trial: Trial) -> Caller:
        return self.plan.info.caller(trial)._replace(profile=self.overrides.profile)

    def _model_id(self, trial: Trial) -> str | None:
        key = (trial.arm, self.overrides.profile)
        if key not in self._model_ids:
            caller = self._caller(trial)
            client = pick_client(caller, self._resources.client, FakeChat(), self.overrides.chat)
            with suppress(SetupError):  # The case has failed with the same cause, and its row says so.
                self._model_ids[key] = resolve_model_id(trial.arm, client, caller)
        return self._model_ids.get(key)


def _has_async_code(suite: BenchmarkSuite) -> bool:
    checks = [case.check for case in suite.cases if case.check]
    scores = [case.score for case in suite.cases if case.score]
    return any(map(inspect.iscoroutinefunction, [suite.target, *checks, *scores]))


def _body_of(suite: BenchmarkSuite, case: BenchmarkCase, context: CaseContext, loop: SharedLoop | None) -> Body:
    """Find the code of a probe, a target or a task. An async target runs on `loop`, or else on one of its own."""
    if case.case_mode == "dogfood":
        from forge_lcdl.suites.builtin.dogfood import run_probe

        return Body(partial(run_probe, case.task_id), may_hang=True)
    if suite.target:
        run = partial(_target_output, suite, case, CaseChat(context, suite.params), loop)
        return Body(run, is_users=True, may_hang=True, explain=partial(failure_from, unusable=raises_of(suite)))
    has_custom_chat = isinstance(context.client, CustomChatClient)
    return Body(lambda: _conversation_of(suite, case).run(CaseChat(context)), may_hang=has_custom_chat)


def _conversation_of(suite: BenchmarkSuite, case: BenchmarkCase) -> Conversation:
    task = task_of(suite, case)
    calls_suffice = case.expect_calls is not None
    return Conversation(task, payload_of(suite, case), suite.params, suite.max_attempts, calls_suffice=calls_suffice)


def _target_output(suite: BenchmarkSuite, case: BenchmarkCase, chat: Chat, loop: SharedLoop | None) -> Ok[Any] | Err:
    assert suite.target
    output = call_user_code(suite.target, copy.deepcopy(payload_of(suite, case)), chat, loop=loop)
    if isinstance(output, Err):
        return output
    if isinstance(output, Ok):
        output = output.value
    try:
        return Ok(as_json_data(output))
    except (TypeError, ValueError) as error:
        return Err(failure_of("exception", f"the target's output is not JSON data: {error}"))
