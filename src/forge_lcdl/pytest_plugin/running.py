"""Running the items that stand for trials, and putting each one's row on its pytest report."""

import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from forge_lcdl._util.text import listing
from forge_lcdl.core.failures import failure_of
from forge_lcdl.pytest_plugin.contexts import Contexts
from forge_lcdl.pytest_plugin.link import ControllerLink, ReportPayload
from forge_lcdl.pytest_plugin.nodes import TRIAL, CaseItem, CollectedSuite, is_marked_test, own_function_fixtures
from forge_lcdl.reports.conversation import conversation_text
from forge_lcdl.reports.terminal import failure_text
from forge_lcdl.result import Err
from forge_lcdl.runner.plan import Resources, Trial
from forge_lcdl.runner.rows import as_error
from forge_lcdl.runner.scheduler import Host, Scheduler
from forge_lcdl.runner.transcripts import TextStore, TrialDiagnostics
from forge_lcdl.runner.trial import first_fault
from forge_lcdl.runner.trial_runner import TrialRunner
from forge_lcdl.runner.user_code import failure_from, is_skip, is_xfail, user_frames
from forge_lcdl.verdicts.results import MISSES, CaseResult, as_dict

if TYPE_CHECKING:
    from forge_lcdl.pytest_plugin.marked.run import MarkedTestRunner

_CHAT_FIXTURES = {"lcdl_chat", "lcdl_fake_chat", "lcdl_profile"}
_NEVER_SKIP = {"lcdl", "lcdl_eval", "parametrize"}


class SuiteDriver(Host):
    """Tells one suite's scheduler what pytest knows: which trials may run ahead, and which chat they get."""

    def __init__(
        self,
        suite: CollectedSuite,
        config: pytest.Config,
        resources: Resources,
        link: ControllerLink,
        contexts: Contexts,
    ) -> None:
        options = resources.config
        self.may_end_at_any_trial = bool(config.option.maxfail or config.getoption("stepwise", False))
        self.runner: TrialRunner
        self._marked: MarkedTestRunner | None = None
        if suite.plan.info.is_marked_test:
            from forge_lcdl.pytest_plugin.marked import run

            self.runner = self._marked = run.MarkedTestRunner(suite, resources, contexts)
        else:
            self.runner = TrialRunner(suite.plan, resources)
        self._contexts = contexts
        stop_rule = link.stop_rule(suite.plan.info.scope.key)
        self.scheduler = Scheduler(self.runner, list(suite.items), options, stop_rule, host=self)
        self.session_timeout: float | None = None  # This is pytest-timeout's limit.
        self.serial_reason: str | None = None
        self.knows_its_chat = False
        self._suite = suite
        self._prefetch = link.prefetch
        self._is_live = options.live
        self._marks_that_ran: set[str] = set()

    def may_start_early(self, trial: Trial) -> bool:
        # Any mark may make a plugin or conftest skip a case, so one case with that mark has to run first.
        item = self._suite.items[trial]
        if self._marked and not self._marked.can_share_fixtures(item):
            return False
        return self._prefetch.holds(item) and _marks_of(item) <= self._marks_that_ran

    def timeout_of(self, trial: Trial) -> float | None:
        mark = self._suite.items[trial].get_closest_marker("timeout")
        seconds = mark and mark.kwargs.get("timeout", *mark.args[:1])
        return self.session_timeout if seconds is None else float(seconds)

    def note_turn(self, item: pytest.Function) -> None:
        """Note that an item has got to its call phase."""
        if not self._is_live:
            return
        if self._prefetch.move_to(item):
            self.scheduler.look_again()
        if self._marked and self._marked.borrow_from(item):
            self.scheduler.look_again()
        new_marks = _marks_of(item) - self._marks_that_ran
        if new_marks:
            self._marks_that_ran |= new_marks
            self.scheduler.look_again()

    def must_run_alone(self, item: pytest.Item) -> bool:
        plan = self._suite.plan
        if plan.info.is_marked_test and not plan.suite.concurrent:
            return True
        return bool(self.serial_reason) or not self._prefetch.holds(item)

    def learn_from_fixtures(self, item: pytest.Function, user_fixtures: list[str]) -> None:
        """Ask the fixtures for the first case's chat, and for each later one only if it may differ."""
        __tracebackhide__ = True
        if not self.knows_its_chat:
            request: Any = item.funcargs["request"]
            overrides = self._contexts.overrides_of(item, request.getfixturevalue("lcdl_chat"))
            varying = _CHAT_FIXTURES.intersection(user_fixtures) or {"lcdl_fake_chat"}.intersection(item.fixturenames)
            if varying:
                self.serial_reason = f"each has its own {listing(sorted(varying))} (a function-scoped fixture)"
                self.runner.overrides = overrides
            else:
                self.knows_its_chat = True
                self.runner.overrides = overrides._replace(fake=None)  # Each case has a fake of its own.
        suite = self._suite.plan.suite
        if suite.target and user_fixtures and not self.serial_reason:
            own = own_function_fixtures(item)
            if own or not suite.concurrent:
                inside = f"the target runs inside the function-scoped fixture {listing(own or user_fixtures)}"
                self.serial_reason = inside if own else f"{inside} (`concurrent: true` says that it need not)"


def _marks_of(item: pytest.Item) -> set[str]:
    return {repr(mark) for mark in item.own_markers if mark.name not in _NEVER_SKIP}


_FRAMES_SHOWN = 8
# Where a marked test's own exception is the cause, pytest shows it as it would any other.
_TOLD_BY_PYTEST = ("check_failed", "exception", "timeout", "unusable")


class CaseFailedError(Exception):
    pass


@dataclass
class _TrialState:
    """What is known of a trial while its item runs.

    `user_fixtures` are the user's function-scoped ones, and `timer_settings` are pytest-timeout's. `raised` is what the
    user's code raised, and `ending` is what we raised to tell pytest of the row. A case `is_undecided` if its body or
    a fixture skipped it.
    """

    driver: SuiteDriver
    trial: Trial
    is_dropped: bool = False
    is_undecided: bool = False
    is_running: bool = False
    subtest_error: BaseException | None = None
    user_fixtures: list[str] = field(default_factory=list)
    timer_settings: Any = None
    row: CaseResult | None = None
    diagnostics: TrialDiagnostics = field(default_factory=TrialDiagnostics)
    raised: BaseException | None = None
    ending: BaseException | None = None


_STATE = pytest.StashKey[_TrialState]()
# This keeps the row of an item that did not pass, in case a plugin such as pytest-rerunfailures runs it again.
_EARLIER_ROW = pytest.StashKey[CaseResult]()


class Running:
    """The hooks that run an item's trial in place of pytest's own call."""

    def __init__(self, config: pytest.Config, resources: Resources, link: ControllerLink, contexts: Contexts) -> None:
        self._config = config
        self._resources = resources
        self._link = link
        self._contexts = contexts
        self._drivers: dict[CollectedSuite, SuiteDriver] = {}
        self._raised_by_fixtures: list[BaseException] = []  # pytest raises a wider fixture's again for each test.
        self._case_body = self._run_case  # It is bound once, because every item keeps it.

    def _state(self, item: pytest.Item) -> _TrialState:
        if _STATE not in item.stash:
            item.stash[_STATE] = _TrialState(self.driver_of(item), item.stash[TRIAL].trial)
        return item.stash[_STATE]

    def driver_of(self, item: pytest.Item) -> SuiteDriver:
        suite = item.stash[TRIAL].suite
        if suite not in self._drivers:
            self._drivers[suite] = SuiteDriver(suite, self._config, self._resources, self._link, self._contexts)
        return self._drivers[suite]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Pass over a stopped arm's trials without a word. The suite's last item runs, to tear its fixtures down."""
        if TRIAL not in item.stash:
            return None
        state = self._state(item)
        scheduler = state.driver.scheduler
        with self._timer_paused(item, when=bool(scheduler.stop_reasons)):
            state.is_dropped = scheduler.is_dropped(state.trial)
        following = nextitem and nextitem.stash.get(TRIAL, None)
        if state.is_dropped and following and following.suite is item.stash[TRIAL].suite:
            return True
        return None

    # A skip is raised inside other plugins' wrappers, because their teardown relies on their set-up having run.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if TRIAL not in item.stash:
            return (yield)
        state = self._state(item)
        if state.is_dropped:
            self._skip_as_not_run(state)
        if not isinstance(item, CaseItem):
            return (yield)
        item.body = self._case_body
        item.failure_text = None
        if not state.driver.knows_its_chat and "request" not in item.fixturenames:
            item.fixturenames.append("request")
        yield
        if state.trial.arm.asks_a_model:
            state.driver.learn_from_fixtures(item, state.user_fixtures)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        is_ours = getattr(fixturedef.func, "__module__", None) == f"{__package__}.fixtures"
        if fixturedef.scope == "function" and _STATE in request.node.stash and not is_ours:
            request.node.stash[_STATE].user_fixtures.append(fixturedef.argname)
        try:
            return (yield)
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            self._raised_by_fixtures.append(error)
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Run a marked test's body, or raise again what it raised when it ran ahead."""
        __tracebackhide__ = True
        if not is_marked_test(pyfuncitem):
            return None
        row = self._row(pyfuncitem)
        if row.ok:
            return True
        state = self._state(pyfuncitem)
        is_excuse = is_skip(state.raised) or is_xfail(state.raised)
        if state.raised and row.failure_kind in _TOLD_BY_PYTEST and not is_excuse:
            state.ending = state.raised
        else:
            state.ending = pytest.fail.Exception(failure_text(row), pytrace=False)
        raise state.ending

    def _run_case(self, item: pytest.Function) -> None:
        row = self._row(item)
        if not row.ok:
            ending = self._state(item).ending = CaseFailedError(row.error)
            raise ending

    def _row(self, item: pytest.Function) -> CaseResult:
        state = self._state(item)
        earlier = item.stash.get(_EARLIER_ROW, None)
        if earlier and earlier.outcome in MISSES:
            state.row = earlier  # The first answer stands, so asking again would only cost money.
        else:
            state.row = self._take(item, state)
        return state.row

    def _take(self, item: pytest.Function, state: _TrialState) -> CaseResult:
        driver = state.driver
        driver.note_turn(item)
        alone = driver.must_run_alone(item)
        with self._timer_paused(item, when=driver.scheduler.runs_ahead(state.trial) and not alone):
            state.is_running = True
            try:
                attempt = driver.scheduler.run(state.trial, alone=alone)._replace(
                    fixtures=self._contexts.fixtures_of(item)
                )
            finally:
                state.is_running = False
        if state.subtest_error and not first_fault(attempt.replies):
            attempt = attempt._replace(result=Err(failure_from(state.subtest_error, doer="a subtest")), raised=None)
        if attempt.stop_reason:
            self._skip_as_not_run(state)
        if attempt.raised and attempt.is_skipped:
            raise attempt.raised
        state.raised = attempt.raised
        row, state.diagnostics = driver.runner.score(state.trial, attempt)
        return row

    def _skip_as_not_run(self, state: _TrialState) -> NoReturn:
        state.is_dropped = True
        reason = state.driver.scheduler.stop_reasons.get(state.trial.arm, "stopped early")
        raise pytest.skip.Exception(f"this and the model's later cases did not run: {reason}")

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        if TRIAL in item.stash:
            state = self._state(item)
            state.timer_settings = settings
            if not item.get_closest_marker("timeout"):
                state.driver.session_timeout = settings.timeout
        return (yield)

    @contextmanager
    def _timer_paused(self, item: pytest.Item, *, when: bool) -> Iterator[None]:
        """Stop pytest-timeout's timer, which would count the wait in a queue. The case's clock has the same limit."""
        settings = self._state(item).timer_settings
        if not when or settings is None:
            yield
            return
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            yield
        finally:
            item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "teardown":
            self._contexts.forget(item)
        if TRIAL not in item.stash:
            return (yield)
        state = self._state(item)
        if state.is_running:  # Only a subtest is reported while its test still runs.
            if call.excinfo and not is_skip(call.excinfo.value):
                state.subtest_error = call.excinfo.value
            return (yield)
        if call.excinfo:
            self._note_exception(state, call.when, call.excinfo.value)
        if call.excinfo and isinstance(item, CaseItem):
            item.failure_text = _failure_text(state)
        if state.row and self._is_tolerated(item, state.row) and not self._config.getoption("xfail_tb", False):
            # Nobody sees this traceback, and pytest would take far longer to make it than the test took to run.
            vars(item)["repr_failure"] = lambda excinfo, error=state.row.error: error
        report = yield
        vars(item).pop("repr_failure", None)
        if call.when == "call" or call.excinfo:
            self._annotate(item, state, report)
        if call.when == "teardown":
            if state.row and not state.row.ok:
                item.stash[_EARLIER_ROW] = state.row
            del item.stash[_STATE]  # pytest keeps every item until the end.
        return report

    def _is_tolerated(self, item: pytest.Item, row: CaseResult | None) -> bool:
        """Tell whether a row is a miss that only the suite's verdict is to judge."""
        if not row or row.outcome not in MISSES or self._config.getoption("runxfail", False):
            return False
        return item.stash[TRIAL].suite.plan.info.gate.tolerates_misses or bool(self._resources.config.shard)

    def _note_exception(self, state: _TrialState, phase: str, error: BaseException) -> None:
        """Make the row of a trial that something other than its own failure ended."""
        state.driver.scheduler.forget(state.trial)
        runner = state.driver.runner
        if error is state.ending or (is_skip(error) and (state.row or state.is_dropped)):
            return
        failure = failure_from(error, kind="exception" if phase == "call" else "fixture_error")
        if state.row:
            state.row = as_error(state.row, failure, self._resources.redactor)
        else:
            attempt = runner.ended_by(state.trial, failure)._replace(raised=error)
            if attempt.is_skipped:
                state.is_undecided = phase == "call" or error in self._raised_by_fixtures
                return
            state.row, state.diagnostics = runner.score(state.trial, attempt)
        state.raised = error

    def _annotate(self, item: pytest.Item, state: _TrialState, report: pytest.TestReport) -> None:
        if state.row and state.row.ok and report.failed:
            failure = failure_of("exception", f"pytest or another plugin failed this test: {report.longreprtext}")
            state.row = as_error(state.row, failure, self._resources.redactor)
        if state.row and state.row.outcome in MISSES and report.when == "call":
            # pytest has weighed the mark's condition and its `raises`.
            state.row = replace(state.row, is_xfail=hasattr(report, "wasxfail"))
        row = state.row
        if row and report.when == "call":
            if row.source == "live":
                report.duration = row.elapsed_seconds
            if self._is_tolerated(item, row):
                report.outcome = "skipped"
                report.wasxfail = f"{row.outcome.replace('_', ' ')}: {row.error}"
        if row and report.failed and state.diagnostics.transcript and any(call["is_answered"] for call in row.calls):
            store = TextStore()
            told = store.with_transcript(row, state.diagnostics.transcript)
            report.sections.append(("conversation", conversation_text(told, store.texts())))
        # user_properties would also cross from xdist's workers, but would end up in JUnit files.
        report.lcdl = self._payload(state)  # type: ignore[attr-defined]

    def _payload(self, state: _TrialState) -> ReportPayload:
        driver = state.driver
        payload = ReportPayload()
        if state.row:
            payload["row"] = as_dict(state.row)
            payload["diagnostics"] = state.diagnostics._asdict()
        elif not state.is_dropped:
            payload["is_skipped"] = True
            if state.is_undecided:
                payload["as_a_miss"] = driver.runner.as_a_miss(state.trial)
        if state.trial.arm in driver.scheduler.stop_reasons:
            payload["stop_reason"] = driver.scheduler.stop_reasons[state.trial.arm]
        if driver.serial_reason and (self._resources.config.live or driver.runner.plan.suite.target):
            payload["note"] = f"cases ran one at a time: {driver.serial_reason}"
        return payload

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_runtest_metadata(self, item: pytest.Item) -> dict[str, Any]:
        state = item.stash.get(_STATE, None)
        if state and state.row:
            return {"lcdl": as_dict(state.row)}
        return {}

    # This ends inside the controller's wrapper, so that no new call starts while that waits for those in flight.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            for driver in self._drivers.values():
                driver.scheduler.close()


def _failure_text(state: _TrialState) -> str | None:
    if state.row is None:
        return None
    frames = user_frames(state.raised)[-_FRAMES_SHOWN:] if state.raised else []
    return failure_text(state.row, "".join(traceback.format_list(frames)).splitlines())


class Reordering:
    """Reorders a suite's remaining items once `--lcdl-choose` has ranked its arms, which it learns as it runs."""

    def __init__(self, running: Running) -> None:
        self._running = running

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        if TRIAL not in item.stash:
            return result
        suite, trial = item.stash[TRIAL]
        scheduler = self._running.driver_of(item).scheduler
        if scheduler.follow_ranking(after=trial):
            upcoming = iter(scheduler.order)
            items = item.session.items
            for place, other in enumerate(items):
                if TRIAL in other.stash and other.stash[TRIAL].suite is suite:
                    items[place] = suite.items[next(upcoming)]
        return result
