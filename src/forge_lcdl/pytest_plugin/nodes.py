"""The collectors and items that stand for suites and cases."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl.reports.rerun import node_name
from forge_lcdl.runner.plan import Plan, Trial


def pasteable_id(item: pytest.Item) -> str:
    """An item's id as it must be typed in the folder where pytest was started."""
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    _, _, name = item.nodeid.partition("::")
    return f"{Path(path).as_posix()}::{name}"


@dataclass(eq=False)
class CollectedSuite:
    plan: Plan
    nodeid: str
    uses_environment: bool  # no conftest has replaced the chat or the profile
    nodeids: list[str] = field(default_factory=list)  # of all its trials
    items: dict[Trial, pytest.Function] = field(default_factory=dict)  # those selected, in the order that they run


class Assignment(NamedTuple):
    """The trial that an item stands for."""

    suite: CollectedSuite
    trial: Trial


ASSIGNMENT = pytest.StashKey[Assignment]()


def is_marked_test(item: pytest.Item) -> bool:
    return ASSIGNMENT in item.stash and item.stash[ASSIGNMENT].suite.plan.info.is_marked_test


def is_skipped(item: pytest.Item) -> bool:
    """Whether a mark is sure to skip the item."""
    if item.get_closest_marker("skip"):
        return True
    return any(mark.args[:1] == (True,) for mark in item.iter_markers("skipif"))


def _case() -> None:
    """Stands for the test function: a case is a `Function`, so that fixtures apply to it."""


class CaseItem(pytest.Function):
    def __init__(self, *, suite: CollectedSuite, trial: Trial, sibling: "CaseItem | None", **keywords: Any) -> None:
        # A suite's cases have the same fixtures, so pytest need only look them up once, as for a parametrized test.
        super().__init__(callobj=_case, fixtureinfo=sibling._fixtureinfo if sibling else None, **keywords)
        self.fixturenames = list(self.fixturenames)  # a plugin may add to one case's
        self.stash[ASSIGNMENT] = Assignment(suite, trial)
        self.body: Callable[[pytest.Function], None] | None = None  # given at set-up
        self.failure_text: str | None = None
        case_id = trial.case.case_id
        self.add_marker(pytest.mark.lcdl(suite=suite.plan.info.suite_id, task=trial.case.task_id, case=case_id))
        for name in suite.plan.case(trial).marks:
            self.add_marker(name)
        if not trial.arm.asks_a_model:
            self.add_marker("lcdl_dogfood")
        if "%" in self.name:
            self.extra_keyword_matches.add(case_id)

    def getparent(self, cls: type[Any]) -> Any:
        """A suite stands for the module, so that a module-scoped fixture lasts for its cases."""
        if cls is pytest.Module:
            return self.parent
        return super().getparent(cls)

    def runtest(self) -> None:
        assert self.body
        self.body(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        return self.failure_text or super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        suite_id = self.stash[ASSIGNMENT].suite.plan.info.suite_id
        return self.path, 0, f"{node_name(suite_id)}: {self.name}"


class _SuiteNode(pytest.Collector):
    def __init__(self, *, items_of: Callable[[pytest.Collector], Iterable[CaseItem]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._items_of = items_of
        # What `request.module` gives.
        self.obj = ModuleType(self.name)
        self.obj.__file__ = str(self.path)

    def collect(self) -> list[CaseItem]:
        try:
            return list(self._items_of(self))
        except SetupError as error:
            raise self.CollectError(str(error)) from None


class Suite(_SuiteNode):
    """A registered suite."""


class SuiteFile(_SuiteNode, pytest.File):
    """A suite file."""


class Branch(pytest.Collector):
    """Stands in the tree only so that its children are made late, once pytest has made its own folders."""

    def __init__(self, *, children: Callable[[pytest.Collector], Sequence[pytest.Collector]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._children = children

    def collect(self) -> Sequence[pytest.Collector]:
        return self._children(self)


class Folder(Branch, pytest.Directory):
    """A folder that pytest did not collect, but whose conftest must apply to registered suites."""
