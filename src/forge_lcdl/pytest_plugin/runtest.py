"""Running case items, and putting each one's row on its pytest report."""

import gc
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from forge_lcdl._secrets import any_known, redact
from forge_lcdl._text import listing
from forge_lcdl.engine.attempt import Attempt, describe_exception, user_frames
from forge_lcdl.engine.lookahead import Execution
from forge_lcdl.engine.plan import Unit
from forge_lcdl.engine.scoring import error_row
from forge_lcdl.pytest_plugin import fixtures
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.nodes import CaseItem, SuiteRun
from forge_lcdl.repair import failure_of
from forge_lcdl.reporting.terminal import failure_text
from forge_lcdl.result import Err
from forge_lcdl.verdicts.results import MISSES, CaseResult, as_dict

_CHAT_FIXTURES = {"lcdl_chat", "lcdl_fake_chat", "lcdl_profile"}


class CaseFailedError(Exception):
    pass


class _Driver:
    """One suite's execution, and what pytest has shown so far of how far it may look ahead."""

    def __init__(self, run: SuiteRun, collection: Collection) -> None:
        self._collection, option = collection, collection.config.option
        self._items = {item.unit.number: item for item in run.items}
        self._marks_that_ran: set[str] = set()
        self._chunk: int | None = None
        self._owns_chunk = True
        self.knows_its_chat = False
        self.serial_because: str | None = None
        self.session_timeout: float | None = None
        self.execution = Execution(
            run.suite,
            run.info,
            collection.options,
            collection.link.chats,
            [item.unit for item in run.items],
            is_decided=partial(collection.link.is_decided, run.info.suite_id),
            may_start_early=self._may_start_early,
            outer_timeout=self._timeout_of,
            ramps_up=bool(option.maxfail or getattr(option, "stepwise", False)),
        )

    def reach(self, item: CaseItem) -> bool:
        """Note that an item has got to its call phase. Returns whether it has to run alone."""
        chunk = self._collection.chunk_of.get(item)
        if chunk is not None and chunk != self._chunk:
            self._chunk, self._owns_chunk = chunk, self._collection.link.claim_chunk(chunk)
            self.execution.look_again()
        if self._collection.options.live and not (marks := _marks_of(item)) <= self._marks_that_ran:
            self._marks_that_ran |= marks
            self.execution.look_again()
        return bool(self.serial_because) or not self._owns_chunk

    def _may_start_early(self, unit: Unit) -> bool:
        # Any mark may make a plugin or conftest skip a case, so one case with that mark has to run first.
        item = self._items[unit.number]
        return self._collection.chunk_of.get(item) == self._chunk and _marks_of(item) <= self._marks_that_ran

    def _timeout_of(self, unit: Unit) -> float | None:
        mark = self._items[unit.number].get_closest_marker("timeout")
        seconds = mark and mark.kwargs.get("timeout", *mark.args[:1])
        return self.session_timeout if seconds is None else float(seconds)


def _marks_of(item: CaseItem) -> set[str]:
    return {repr(mark) for mark in item.own_markers if mark.name != "lcdl"}


class Running:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._drivers: dict[SuiteRun, _Driver] = {}
        # Of the item that is running:
        self._user_fixtures: list[str] = []
        self._timer: Any = None
        self._row: CaseResult | None = None
        self._raised: BaseException | None = None
        self._is_dropped = False

    def _driver(self, item: CaseItem) -> _Driver:
        if item.run not in self._drivers:
            self._drivers[item.run] = _Driver(item.run, self._collection)
        return self._drivers[item.run]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Pass over a stopped model's cases without a word. The suite's last item runs, to tear its fixtures down."""
        if not isinstance(item, CaseItem):
            return None
        execution = self._driver(item).execution
        with self._timer_paused(item, bool(execution.stop_reasons)):
            self._is_dropped = execution.is_dropped(item.unit)
        return True if self._is_dropped and nextitem and nextitem.parent is item.parent else None

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the wrappers whose teardown relies on their set-up
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._user_fixtures, self._row, self._raised = [], None, None
        if not isinstance(item, CaseItem):
            return (yield)
        item.body, item.failure = self._run, None
        if self._is_dropped:
            self._skip_as_not_run(item)
        if not self._driver(item).knows_its_chat and "request" not in item.fixturenames:
            item.fixturenames.append("request")
        yield
        if item.unit.model is not None:
            self._find_chat(item, self._driver(item))

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef.scope == "function" and getattr(fixturedef.func, "__module__", None) != fixtures.__name__:
            self._user_fixtures.append(fixturedef.argname)

    def _find_chat(self, item: CaseItem, driver: _Driver) -> None:
        """Ask the fixtures for the first case's chat, and for each later one only if it may differ."""
        __tracebackhide__ = True
        execution = driver.execution
        if not driver.knows_its_chat:
            request: Any = item.funcargs["request"]
            chat = request.getfixturevalue("lcdl_chat")
            is_ours = self._collection.item_chats.is_latest(chat)
            varies = _CHAT_FIXTURES.intersection(self._user_fixtures) or {"lcdl_fake_chat"} & {*item.fixturenames}
            driver.knows_its_chat = not varies
            execution.chat = chat if varies or not is_ours else None
            execution.profile = chat.asker.profile if is_ours and hasattr(chat, "asker") else None
            if varies:
                driver.serial_because = f"each has its own {listing(sorted(varies))} (a function-scoped fixture)"
        if item.run.suite.target and self._user_fixtures and not driver.serial_because:
            driver.serial_because = f"the target runs inside the function-scoped fixture {listing(self._user_fixtures)}"

    def _run(self, item: CaseItem) -> None:
        driver = self._driver(item)
        execution, alone = driver.execution, driver.reach(item)
        with self._timer_paused(item, execution.runs_ahead(item.unit) and not alone):
            attempt = execution.attempt(item.unit, alone=alone)
        if attempt.stop_reason:
            self._skip_as_not_run(item)
        self._row, self._raised = execution.row(item.unit, attempt), attempt.raised
        if not self._row.ok:
            raise CaseFailedError(self._row.error)

    def _skip_as_not_run(self, item: CaseItem) -> None:
        self._is_dropped = True
        reason = self._driver(item).execution.stop_reasons.get(item.unit.model, "stopped early")
        raise pytest.skip.Exception(f"this and the model's later cases did not run: {reason}")

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        self._timer = (item, settings)
        if isinstance(item, CaseItem) and not item.get_closest_marker("timeout"):
            self._driver(item).session_timeout = settings.timeout
        return (yield)

    @contextmanager
    def _timer_paused(self, item: CaseItem, is_waiting: bool) -> Iterator[None]:
        """pytest-timeout would time the wait in a queue. The case is given the same limit for its own time instead."""
        if not is_waiting or not self._timer or self._timer[0] is not item:
            yield
            return
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            yield
        finally:
            item.config.hook.pytest_timeout_set_timer(item=item, settings=self._timer[1])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if isinstance(item, CaseItem) and call.excinfo:
            self._explain(item, call.when, call.excinfo.value)
        report = yield
        if isinstance(item, CaseItem) and (call.when == "call" or call.excinfo):
            self._annotate(item, report)
        if any_known():
            _remove_secrets(report)
        return report

    def _explain(self, item: CaseItem, phase: str, error: BaseException) -> None:
        """Make the row of a case that pytest ended, and word any failure."""
        execution = self._driver(item).execution
        execution.forget(item.unit)
        if isinstance(error, pytest.skip.Exception):
            return
        if not isinstance(error, CaseFailedError):
            is_timeout = isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout")
            kind = "timeout" if is_timeout else "exception" if phase == "call" else "fixture_error"
            failure = failure_of(kind, describe_exception(error))
            earlier = self._row or execution.row(item.unit, Attempt(Err(failure)))
            self._row, self._raised = error_row(item.unit, None, failure, earlier), error
        if self._row:
            frames = traceback.format_list(user_frames(self._raised)[-8:]) if self._raised else []
            item.failure = failure_text(self._row, "".join(frames).splitlines())

    def _annotate(self, item: CaseItem, report: pytest.TestReport) -> None:
        driver, row = self._driver(item), self._row
        news: dict[str, Any] = {"row": row and as_dict(row), "not_run": self._is_dropped}
        if reason := driver.execution.stop_reasons.get(item.unit.model):
            news["stop_reason"] = reason
        if driver.serial_because and (self._collection.options.live or item.run.suite.target):
            news["note"] = f"cases ran one at a time: {driver.serial_because}"
        if row and report.when == "call":
            report.duration = row.elapsed_seconds if row.source == "live" else report.duration
            is_tolerated = row.outcome in MISSES and item.run.info.gate.tolerates_misses
            if is_tolerated and not item.config.getoption("runxfail", False):
                report.outcome, report.wasxfail = "skipped", f"{row.outcome.replace('_', ' ')}: {row.error}"
        # A plain dict, so that it crosses from xdist's workers; user_properties would leak into JUnit.
        report.lcdl = news  # type: ignore[attr-defined]

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_runtest_metadata(self, item: pytest.Item) -> dict[str, Any]:
        return {"lcdl": as_dict(self._row)} if isinstance(item, CaseItem) and self._row else {}

    @pytest.hookimpl(wrapper=True, trylast=True)  # inside the controller's, which then waits for calls in flight
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if session.items and all(isinstance(item, CaseItem) for item in session.items):
            # All that exists now lives until exit, and pytest's closing collections would walk it ten times.
            gc.unfreeze()
            gc.freeze()
        try:
            return (yield)
        finally:
            for driver in self._drivers.values():
                driver.execution.close()


def _remove_secrets(report: pytest.TestReport) -> None:
    if report.longrepr and not isinstance(report.longrepr, tuple):
        text = str(report.longrepr)
        report.longrepr = report.longrepr if (clean := redact(text)) == text else clean
    report.sections = [(title, redact(content)) for title, content in report.sections]
