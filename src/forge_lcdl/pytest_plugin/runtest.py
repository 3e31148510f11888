"""Running the items that stand for trials, and putting each one's row on its pytest report."""

import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pytest

from forge_lcdl.core.failures import failure_of
from forge_lcdl.pytest_plugin.driver import Driver
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.manifest import ControllerLink, ReportPayload
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, CaseItem, CollectedSuite, is_marked_test
from forge_lcdl.reports.terminal import failure_text
from forge_lcdl.runner.plan import Trial
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.rows import as_error, as_rerun
from forge_lcdl.runner.signs import TrialDiagnostics
from forge_lcdl.runner.user_code import failure_from, is_skip, user_frames
from forge_lcdl.verdicts.results import MISSES, CaseResult, as_dict

_FRAMES_SHOWN = 8
# Where a marked test's own exception is the cause, pytest shows it as it would any other.
_TOLD_BY_PYTEST = ("check_failed", "exception", "timeout", "unusable")


class CaseFailedError(Exception):
    pass


@dataclass
class _Progress:
    """What is known of a trial while its item runs."""

    driver: Driver
    trial: Trial
    is_dropped: bool = False
    user_fixtures: list[str] = field(default_factory=list)  # those of function scope
    timer_settings: Any = None  # pytest-timeout's
    row: CaseResult | None = None
    signs: TrialDiagnostics = field(default_factory=TrialDiagnostics)
    raised: BaseException | None = None  # by the user's code
    ending: BaseException | None = None  # what we raised to tell pytest of the row


_PROGRESS = pytest.StashKey[_Progress]()
# The row of an item that did not pass, in case a plugin such as pytest-rerunfailures runs it again.
_EARLIER_ROW = pytest.StashKey[CaseResult]()


class Runtest:
    def __init__(
        self, config: pytest.Config, resources: Resources, link: ControllerLink, item_chats: ItemChats
    ) -> None:
        self._config = config
        self._resources = resources
        self._link = link
        self._item_chats = item_chats
        self._drivers: dict[CollectedSuite, Driver] = {}
        self._case_body = self._run_case  # bound once, as every item keeps it

    def _progress(self, item: pytest.Item) -> _Progress:
        if _PROGRESS not in item.stash:
            item.stash[_PROGRESS] = _Progress(self.driver_of(item), item.stash[ASSIGNMENT].trial)
        return item.stash[_PROGRESS]

    def driver_of(self, item: pytest.Item) -> Driver:
        suite = item.stash[ASSIGNMENT].suite
        if suite not in self._drivers:
            self._drivers[suite] = Driver(suite, self._config, self._resources, self._link, self._item_chats)
        return self._drivers[suite]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Pass over a stopped arm's trials without a word. The suite's last item runs, to tear its fixtures down."""
        if ASSIGNMENT not in item.stash:
            return None
        progress = self._progress(item)
        lookahead = progress.driver.lookahead
        with self._timer_paused(item, when=bool(lookahead.stop_reasons)):
            progress.is_dropped = lookahead.is_dropped(progress.trial)
        following = nextitem and nextitem.stash.get(ASSIGNMENT, None)
        if progress.is_dropped and following and following.suite is item.stash[ASSIGNMENT].suite:
            return True
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the wrappers whose teardown relies on their set-up
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if ASSIGNMENT not in item.stash:
            return (yield)
        progress = self._progress(item)
        if progress.is_dropped:
            self._skip_as_not_run(progress)
        if not isinstance(item, CaseItem):
            return (yield)
        item.body = self._case_body
        item.failure_text = None
        if not progress.driver.knows_its_chat and "request" not in item.fixturenames:
            item.fixturenames.append("request")
        yield
        if progress.trial.arm.asks_a_model:
            progress.driver.learn_from_fixtures(item, progress.user_fixtures)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> None:
        if fixturedef.scope != "function" or _PROGRESS not in request.node.stash:
            return
        if getattr(fixturedef.func, "__module__", None) != f"{__package__}.fixtures":
            request.node.stash[_PROGRESS].user_fixtures.append(fixturedef.argname)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Run a marked test's body, or raise again what it raised when it ran ahead."""
        __tracebackhide__ = True
        if not is_marked_test(pyfuncitem):
            return None
        row = self._row(pyfuncitem)
        if row.ok:
            return True
        progress = self._progress(pyfuncitem)
        if progress.raised and row.failure_kind in _TOLD_BY_PYTEST and not is_skip(progress.raised):
            progress.ending = progress.raised
        else:
            progress.ending = pytest.fail.Exception(failure_text(row), pytrace=False)
        raise progress.ending

    def _run_case(self, item: pytest.Function) -> None:
        row = self._row(item)
        if not row.ok:
            ending = self._progress(item).ending = CaseFailedError(row.error)
            raise ending

    def _row(self, item: pytest.Function) -> CaseResult:
        progress = self._progress(item)
        earlier = item.stash.get(_EARLIER_ROW, None)
        if earlier and earlier.outcome in MISSES:
            progress.row = earlier  # the first answer stands, so asking again would only cost money
        else:
            row = self._take(item, progress)
            progress.row = as_rerun(row, earlier) if earlier else row
        return progress.row

    def _take(self, item: pytest.Function, progress: _Progress) -> CaseResult:
        driver = progress.driver
        driver.reach(item)
        alone = driver.must_run_alone(item)
        with self._timer_paused(item, when=driver.lookahead.runs_ahead(progress.trial) and not alone):
            attempt = driver.lookahead.take(progress.trial, alone=alone)
        if attempt.stop_reason:
            self._skip_as_not_run(progress)
        if attempt.raised and attempt.is_skipped:
            raise attempt.raised
        progress.raised = attempt.raised
        row, progress.signs = driver.examiner.mark(progress.trial, attempt)
        return row

    def _skip_as_not_run(self, progress: _Progress) -> NoReturn:
        progress.is_dropped = True
        reason = progress.driver.lookahead.stop_reasons.get(progress.trial.arm, "stopped early")
        raise pytest.skip.Exception(f"this and the model's later cases did not run: {reason}")

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        if ASSIGNMENT in item.stash:
            progress = self._progress(item)
            progress.timer_settings = settings
            if not item.get_closest_marker("timeout"):
                progress.driver.session_timeout = settings.timeout
        return (yield)

    @contextmanager
    def _timer_paused(self, item: pytest.Item, *, when: bool) -> Iterator[None]:
        """pytest-timeout would time the wait in a queue. The case is given the same limit for its own time instead."""
        settings = self._progress(item).timer_settings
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
            self._item_chats.forget(item)
        if ASSIGNMENT not in item.stash:
            return (yield)
        progress = self._progress(item)
        if call.excinfo:
            self._note_exception(progress, call.when, call.excinfo.value)
        if call.excinfo and isinstance(item, CaseItem):
            item.failure_text = _failure_text(progress)
        report = yield
        if call.when == "call" or call.excinfo:
            self._annotate(progress, report)
        if call.when == "teardown":
            if progress.row and not progress.row.ok:
                item.stash[_EARLIER_ROW] = progress.row
            del item.stash[_PROGRESS]  # pytest keeps every item until the end
        return report

    def _note_exception(self, progress: _Progress, phase: str, error: BaseException) -> None:
        """Make the row of a trial that something other than its own failure ended."""
        progress.driver.lookahead.forget(progress.trial)
        examiner = progress.driver.examiner
        if error is progress.ending or (is_skip(error) and (progress.row or progress.is_dropped)):
            return
        failure = failure_from(error, kind="exception" if phase == "call" else "fixture_error")
        if progress.row:
            progress.row = as_error(progress.row, failure, self._resources.redactor)
        else:
            attempt = examiner.ended_by(progress.trial, failure)._replace(raised=error)
            if attempt.is_skipped:
                return
            progress.row, progress.signs = examiner.mark(progress.trial, attempt)
        progress.raised = error

    def _annotate(self, progress: _Progress, report: pytest.TestReport) -> None:
        if progress.row and progress.row.ok and report.failed:
            failure = failure_of("exception", f"pytest or another plugin failed this test: {report.longreprtext}")
            progress.row = as_error(progress.row, failure, self._resources.redactor)
        row = progress.row
        if row and report.when == "call":
            if row.source == "live":
                report.duration = row.elapsed_seconds
            is_tolerated = row.outcome in MISSES and progress.driver.examiner.plan.info.gate.tolerates_misses
            if is_tolerated and not self._config.getoption("runxfail", False):
                report.outcome = "skipped"
                report.wasxfail = f"{row.outcome.replace('_', ' ')}: {row.error}"
        # Not user_properties, which would leak into JUnit.
        report.lcdl = self._news(progress)  # type: ignore[attr-defined]

    def _news(self, progress: _Progress) -> ReportPayload:
        driver = progress.driver
        news = ReportPayload()
        if progress.row:
            news["row"] = as_dict(progress.row)
            news["signs"] = progress.signs._asdict()
        elif not progress.is_dropped:
            news["is_skipped"] = True
        if progress.trial.arm in driver.lookahead.stop_reasons:
            news["stop_reason"] = driver.lookahead.stop_reasons[progress.trial.arm]
        if driver.serial_because and (self._resources.config.live or driver.examiner.plan.suite.target):
            news["note"] = f"cases ran one at a time: {driver.serial_because}"
        return news

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_runtest_metadata(self, item: pytest.Item) -> dict[str, Any]:
        progress = item.stash.get(_PROGRESS, None)
        if progress and progress.row:
            return {"lcdl": as_dict(progress.row)}
        return {}

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the controller's, which then waits for calls in flight
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            for driver in self._drivers.values():
                driver.lookahead.close()


def _failure_text(progress: _Progress) -> str | None:
    if progress.row is None:
        return None
    frames = user_frames(progress.raised)[-_FRAMES_SHOWN:] if progress.raised else []
    return failure_text(progress.row, "".join(traceback.format_list(frames)).splitlines())
