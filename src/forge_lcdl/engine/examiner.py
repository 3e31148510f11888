"""Putting one suite's trials to their models, and marking the answers."""

import inspect
from contextlib import suppress
from typing import NamedTuple

from forge_lcdl._errors import SetupError
from forge_lcdl.chat.call import Caller
from forge_lcdl.chat.fake import FakeChat
from forge_lcdl.chat.source import pick_source
from forge_lcdl.engine import naming
from forge_lcdl.engine.attempt import Attempt, attempt_case
from forge_lcdl.engine.clock import Clock
from forge_lcdl.engine.plan import Plan
from forge_lcdl.engine.resources import Resources
from forge_lcdl.engine.rows import make_row
from forge_lcdl.engine.scoring import CheckHabit, Scored, score
from forge_lcdl.engine.trial import Arm, Trial
from forge_lcdl.engine.trial_chat import TrialChat
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.result import Err
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.types import Chat
from forge_lcdl.verdicts.results import CaseResult


class Overrides(NamedTuple):
    """What a conftest's fixtures have put in place of the run's own."""

    chat: Chat | None = None
    fake: FakeChat | None = None
    profile: LlmEnvProfile | None = None


class Marked(NamedTuple):
    row: CaseResult
    habit: CheckHabit | None


class Examiner:
    def __init__(self, plan: Plan, resources: Resources) -> None:
        self.plan = plan
        self.overrides = Overrides()
        self._resources = resources
        self._model_ids: dict[tuple[Arm, LlmEnvProfile | None], str | None] = {}
        if _has_async_code(plan.suite):
            resources.loop.open()  # now, as a plugin may forbid the loop's sockets while a test runs

    def attempt(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        """Get a trial's output, on any thread. `alone` says that no other trial runs beside it."""
        loop = self._resources.loop if alone else None
        return attempt_case(self.plan.suite, self.plan.case(trial), self._chat(trial, timeout), loop)

    def mark(self, trial: Trial, attempt: Attempt) -> Marked:
        """Check an attempt's output. Checks run here, one at a time and in their turn."""
        case = self.plan.case(trial)
        if isinstance(attempt.result, Err):
            scored = Scored(attempt.result.error)
        else:
            scored = score(self.plan.suite, case, attempt.result.value, self._resources)
        row = make_row(trial, case, self._model_id(trial), attempt, scored, self._resources.redactor)
        return Marked(row, scored.habit)

    def _chat(self, trial: Trial, timeout: float | None) -> TrialChat:
        caller = self._caller(trial)
        fake = self.overrides.fake or FakeChat.of(self.plan.case(trial).fake)
        source = pick_source(caller, self._resources.source, fake, self.overrides.chat)
        return TrialChat(source, caller, Clock(timeout), fake.calls)

    def _caller(self, trial: Trial) -> Caller:
        return self.plan.info.caller(trial)._replace(profile=self.overrides.profile)

    def _model_id(self, trial: Trial) -> str | None:
        key = (trial.arm, self.overrides.profile)
        if key not in self._model_ids:
            chat = self._chat(trial, None)
            with suppress(SetupError):  # the case has failed with the same cause
                self._model_ids[key] = naming.model_id(trial.arm, chat.source, chat.caller)
        return self._model_ids.get(key)


def _has_async_code(suite: BenchmarkSuite) -> bool:
    functions = [suite.target, *(case.check for case in suite.cases if case.check)]
    return any(map(inspect.iscoroutinefunction, functions))
