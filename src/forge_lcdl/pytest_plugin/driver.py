"""One suite's trials under pytest: how far they may run ahead, and which chat they get."""

from typing import TYPE_CHECKING, Any

import pytest

from forge_lcdl._util.text import listing
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.manifest import ControllerLink
from forge_lcdl.pytest_plugin.nodes import CollectedSuite
from forge_lcdl.runner.plan import Trial
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.scheduler import Host, Scheduler
from forge_lcdl.runner.trial_runner import TrialRunner

if TYPE_CHECKING:
    from forge_lcdl.pytest_plugin.marked.bodies import MarkedTestRunner

_CHAT_FIXTURES = {"lcdl_chat", "lcdl_fake_chat", "lcdl_profile"}
_NEVER_SKIP = {"lcdl", "lcdl_eval", "parametrize"}


class Driver(Host):
    def __init__(
        self,
        suite: CollectedSuite,
        config: pytest.Config,
        resources: Resources,
        link: ControllerLink,
        item_chats: ItemChats,
    ) -> None:
        options = resources.config
        self.may_end_at_any_trial = bool(config.option.maxfail or config.getoption("stepwise", False))
        self.examiner: TrialRunner
        self._bodies: MarkedTestRunner | None = None
        if suite.plan.info.is_marked_test:
            from forge_lcdl.pytest_plugin.marked import bodies

            self.examiner = self._bodies = bodies.MarkedTestRunner(suite, resources, item_chats)
        else:
            self.examiner = TrialRunner(suite.plan, resources)
        self._item_chats = item_chats
        stop_rule = link.stop_rule(suite.plan.info.suite_id)
        self.lookahead = Scheduler(self.examiner, list(suite.items), options, stop_rule, host=self)
        self.session_timeout: float | None = None  # pytest-timeout's
        self.serial_because: str | None = None
        self.knows_its_chat = False
        self._suite = suite
        self._share = link.share
        self._is_live = options.live
        self._marks_that_ran: set[str] = set()

    def may_start_early(self, trial: Trial) -> bool:
        # Any mark may make a plugin or conftest skip a case, so one case with that mark has to run first.
        item = self._suite.items[trial]
        if self._bodies and not self._bodies.can_share_fixtures(item):
            return False
        return self._share.holds(item) and _marks_of(item) <= self._marks_that_ran

    def timeout_of(self, trial: Trial) -> float | None:
        mark = self._suite.items[trial].get_closest_marker("timeout")
        seconds = mark and mark.kwargs.get("timeout", *mark.args[:1])
        return self.session_timeout if seconds is None else float(seconds)

    def reach(self, item: pytest.Function) -> None:
        """Note that an item has got to its call phase."""
        if not self._is_live:
            return
        if self._share.move_to(item):
            self.lookahead.look_again()
        if self._bodies and self._bodies.borrow_from(item):
            self.lookahead.look_again()
        new_marks = _marks_of(item) - self._marks_that_ran
        if new_marks:
            self._marks_that_ran |= new_marks
            self.lookahead.look_again()

    def must_run_alone(self, item: pytest.Item) -> bool:
        plan = self._suite.plan
        if plan.info.is_marked_test and not plan.suite.concurrent:
            return True
        return bool(self.serial_because) or not self._share.holds(item)

    def learn_from_fixtures(self, item: pytest.Function, user_fixtures: list[str]) -> None:
        """Ask the fixtures for the first case's chat, and for each later one only if it may differ."""
        __tracebackhide__ = True
        if not self.knows_its_chat:
            request: Any = item.funcargs["request"]
            overrides = self._item_chats.overrides_of(item, request.getfixturevalue("lcdl_chat"))
            varying = _CHAT_FIXTURES.intersection(user_fixtures) or {"lcdl_fake_chat"}.intersection(item.fixturenames)
            if varying:
                self.serial_because = f"each has its own {listing(sorted(varying))} (a function-scoped fixture)"
                self.examiner.overrides = overrides
            else:
                self.knows_its_chat = True
                self.examiner.overrides = overrides._replace(fake=None)  # each case has a fake of its own
        suite = self._suite.plan.suite
        if suite.target and user_fixtures and not suite.concurrent and not self.serial_because:
            inside = f"the target runs inside the function-scoped fixture {listing(user_fixtures)}"
            self.serial_because = f"{inside} (`concurrent: true` says that it need not)"


def _marks_of(item: pytest.Item) -> set[str]:
    return {repr(mark) for mark in item.own_markers if mark.name not in _NEVER_SKIP}
