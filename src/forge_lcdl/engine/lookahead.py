"""Taking a suite's units in order, while live calls for the next ones are already under way."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl.chat.fake import FakeChat
from forge_lcdl.engine.asking import Asker, BoundChat, ChatSource, uses_fakes
from forge_lcdl.engine.attempt import Attempt, attempt_case
from forge_lcdl.engine.plan import DEFAULT_MODEL, SuiteInfo, Unit
from forge_lcdl.engine.pool import Pool
from forge_lcdl.engine.scoring import judge
from forge_lcdl.env import LlmEnvProfile, variable
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.types import Chat
from forge_lcdl.verdicts.results import FAKE_MODEL, CaseResult

# Far enough that one slow call doesn't leave the other threads idle.
WINDOW_PER_JOB = 16


@dataclass
class Execution:
    """One suite's cases in one process. `order` lists the units that will be taken, in that order."""

    suite: BenchmarkSuite
    info: SuiteInfo
    config: BenchmarkRunConfig
    source: ChatSource
    order: Sequence[Unit]
    is_decided: Callable[[str | None], bool]
    may_start_early: Callable[[Unit], bool] = lambda unit: True
    outer_timeout: Callable[[Unit], float | None] = lambda unit: None
    ramps_up: bool = False  # for runs that may end at any case
    chat: Chat | None = None  # in place of the run's own
    profile: LlmEnvProfile | None = None  # in place of the environment's

    def __post_init__(self) -> None:
        self.stop_reasons: dict[str | None, str] = {}
        self._places = {unit.number: place for place, unit in enumerate(self.order)} if self.config.live else {}
        self._pool = Pool(self.config.jobs)
        self._started: dict[Unit, Future[Attempt]] = {}
        self._frontier = self._taken = 0
        self._model_ids: dict[tuple[str, LlmEnvProfile | None], str | None] = {}

    def is_dropped(self, unit: Unit) -> bool:
        """Whether this unit's model has been stopped, so that it will have no row."""
        if self.is_decided(unit.model):
            for later in [later for later in self._started if later.model == unit.model]:
                self.forget(later)
            return True
        if unit.model not in self.stop_reasons:
            return False
        started = self._started.get(unit)
        if started and not started.cancel() and (started.exception() or not started.result().stop_reason):
            return False  # it was paid for before the stop
        self.forget(unit)
        return True

    def runs_ahead(self, unit: Unit) -> bool:
        return self.config.live and unit.model is not None

    def attempt(self, unit: Unit, *, alone: bool = False) -> Attempt:
        """Get a unit's output. `alone` does it on this thread, and starts nothing else."""
        self._taken += 1
        if alone or not self.runs_ahead(unit):
            attempt = self._attempt(unit, self.suite.cases[unit.position].timeout)
        else:
            future = self._started.pop(unit, None) or self._start(unit, first=True)
            self._look_ahead(self._places[unit.number])
            attempt = future.result()
        if attempt.stop_reason:
            self.stop_reasons[unit.model] = attempt.stop_reason
        elif self._may_escape_budget and any(reply.source is None for reply in attempt.replies if reply.ok):
            self.stop_reasons[unit.model] = "a conftest's own lcdl_chat cannot be held to a limit on calls or cost"
        return attempt

    def row(self, unit: Unit, attempt: Attempt) -> CaseResult:
        return judge(unit, self.suite.cases[unit.position], self._model_id(unit), attempt)

    def look_again(self) -> None:
        """`may_start_early` has changed its mind."""
        self._frontier = 0

    def forget(self, unit: Unit) -> None:
        if started := self._started.pop(unit, None):
            started.cancel()

    def close(self) -> None:
        for unit in list(self._started):
            self.forget(unit)

    @property
    def _may_escape_budget(self) -> bool:
        return bool(self.chat is not None and self.config.live and (self.config.max_calls or self.config.max_cost))

    def _attempt(self, unit: Unit, timeout: float | None) -> Attempt:
        case, chat, options = self.suite.cases[unit.position], self.chat, {}
        if unit.model is None or (chat is None and uses_fakes(self.info, self.config)):
            chat = FakeChat.of(case.fake)
        elif chat is None:
            chat = BoundChat(self.source, Asker(self.info, unit.model, unit.case_id, unit.repeat, self.profile))
        elif unit.model not in (DEFAULT_MODEL, FAKE_MODEL):
            options = {"model": unit.model}  # someone else's chat has to be told
        return attempt_case(self.suite, case, chat, timeout, options)

    def _model_id(self, unit: Unit) -> str | None:
        if unit.model != DEFAULT_MODEL:
            return unit.model
        if self.chat is not None and not isinstance(self.chat, BoundChat):
            return variable("LLM_MODEL") or "custom"
        if (key := (unit.model, self.profile)) not in self._model_ids:
            with suppress(SetupError):  # the case has failed with the same cause
                self._model_ids[key] = self.source.model_id(Asker(self.info, DEFAULT_MODEL, profile=self.profile))
        return self._model_ids.get(key)

    def _start(self, unit: Unit, *, first: bool = False) -> Future[Attempt]:
        limits = [limit for limit in (self.suite.cases[unit.position].timeout, self.outer_timeout(unit)) if limit]
        return self._pool.submit(partial(self._attempt, unit, min(limits, default=None)), first=first)

    def _look_ahead(self, place: int) -> None:
        window = reach = self.config.jobs * WINDOW_PER_JOB
        if self.ramps_up or self.config.stop_early or self._may_escape_budget:
            window = min(self.config.jobs, 2 + self._taken // 2)
        self._frontier = max(self._frontier, place + 1)
        while self._frontier < min(len(self.order), place + reach) and len(self._started) + 1 < window:
            unit = self.order[self._frontier]
            self._frontier += 1
            is_wanted = (
                self.runs_ahead(unit) and unit.model not in self.stop_reasons and not self.is_decided(unit.model)
            )
            if is_wanted and unit not in self._started and self.may_start_early(unit):
                self._started[unit] = self._start(unit)
