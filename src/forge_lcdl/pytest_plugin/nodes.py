"""The collectors and items that stand for suites and cases, and where they hang in pytest's tree."""

import inspect
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl.intercept.hooks.origins import is_projects_own
from forge_lcdl.pytest_plugin.compat import fixture_definition, fixture_info
from forge_lcdl.reports.rerun import node_name
from forge_lcdl.runner.plan import Plan, Trial
from forge_lcdl.runner.shards import Shard
from forge_lcdl.suites.model import BenchmarkCase


def pasteable_id(item: pytest.Item) -> str:
    """Give an item's id as it must be typed in the folder where pytest was started."""
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    _, _, name = item.nodeid.partition("::")
    return f"{Path(path).as_posix()}::{name}"


@dataclass(eq=False)
class CollectedSuite:
    """A planned suite with its pytest items.

    `uses_environment` says that no conftest has replaced the chat or the profile. `nodeids` are those of all its
    trials, and `items` holds the selected ones in the order in which they run. `shard` is this machine's part.
    """

    plan: Plan
    nodeid: str
    uses_environment: bool
    nodeids: list[str] = field(default_factory=list)
    items: dict[Trial, pytest.Function] = field(default_factory=dict)
    shard: Shard | None = None


class ItemTrial(NamedTuple):
    """The trial that an item stands for."""

    suite: CollectedSuite
    trial: Trial


TRIAL = pytest.StashKey[ItemTrial]()


def is_marked_test(item: pytest.Item) -> bool:
    return TRIAL in item.stash and item.stash[TRIAL].suite.plan.info.is_marked_test


def runs_users_code(item: pytest.Item) -> bool:
    """Tell whether the item is a marked test or a target's case, whose model calls are always intercepted."""
    return TRIAL in item.stash and item.stash[TRIAL].suite.plan.suite.target is not None


def fixture_module(item: pytest.Function, name: str) -> str:
    """Name the module that defines the fixture which an item gets under this name."""
    definition = fixture_definition(item, name)
    return getattr(definition and definition.func, "__module__", "")


def own_function_fixtures(item: pytest.Function) -> list[str]:
    """List the item's function-scoped fixtures that the project defines. A case may rely on running inside them."""
    definitions = {name: fixture_definition(item, name) for name in item.fixturenames}
    functions = {name: found.func for name, found in definitions.items() if found and found.scope == "function"}
    return [name for name, function in functions.items() if is_projects_own(inspect.getfile(inspect.unwrap(function)))]


def is_direct_parameter(item: pytest.Function, name: str) -> bool:
    """Tell whether `parametrize` gives the value itself, and does not feed it to a fixture."""
    is_parameter = hasattr(item, "callspec") and name in item.callspec.params
    return is_parameter and fixture_module(item, name) == pytest.Function.__module__


def register_marks(config: pytest.Config, cases: Iterable[BenchmarkCase]) -> None:
    """Register the marks that a file gives its cases, since --strict-markers would refuse them."""
    registered = {line.partition(":")[0].partition("(")[0] for line in config.getini("markers")}
    for mark in sorted({mark for case in cases for mark in case.marks} - registered):
        config.addinivalue_line("markers", f"{mark}: a mark of benchmark cases.")


def is_skipped(item: pytest.Item) -> bool:
    """Tell whether a mark is sure to skip the item."""
    if item.get_closest_marker("skip"):
        return True
    return any(mark.args[:1] == (True,) for mark in item.iter_markers("skipif"))


def _case() -> None:
    """Stand in for the test function. A case is a `pytest.Function`, so that fixtures apply to it."""


class CaseItem(pytest.Function):
    def __init__(self, *, suite: CollectedSuite, trial: Trial, sibling: "CaseItem | None", **keywords: Any) -> None:
        # A suite's cases have the same fixtures, so pytest need only look them up once, as for a parametrized test.
        super().__init__(callobj=_case, fixtureinfo=fixture_info(sibling) if sibling else None, **keywords)
        self.fixturenames = list(self.fixturenames)  # A plugin may add to the list of one case.
        self.stash[TRIAL] = ItemTrial(suite, trial)
        self.body: Callable[[pytest.Function], None] | None = None  # `running.py` sets it at set-up.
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
        """Let the suite stand for the module, so that a module-scoped fixture lasts for all its cases."""
        if cls is pytest.Module:
            return self.parent
        return super().getparent(cls)

    def runtest(self) -> None:
        assert self.body
        self.body(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        return self.failure_text or super().repr_failure(excinfo)

    def reportinfo(self) -> tuple[Path, int, str]:
        suite_id = self.stash[TRIAL].suite.plan.info.suite_id
        return self.path, 0, f"{node_name(suite_id)}: {self.name}"


class _SuiteNode(pytest.Collector):
    def __init__(self, *, items_of: Callable[[pytest.Collector], Iterable[CaseItem]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._items_of = items_of
        # This is what `request.module` gives.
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
    """A node that makes its children late, once pytest has made the nodes of its own folders."""

    def __init__(self, *, children: Callable[[pytest.Collector], Sequence[pytest.Collector]], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._children = children

    def collect(self) -> Sequence[pytest.Collector]:
        return self._children(self)


class Folder(Branch, pytest.Directory):
    """A folder that pytest did not collect, but whose conftest must apply to registered suites."""


class Anchor:
    """Hangs registered suites under the test folder, so that the fixtures of its conftest apply to them."""

    def __init__(self, config: pytest.Config, suites: Callable[[pytest.Collector], list[pytest.Collector]]) -> None:
        self._config = config
        self._suites = suites
        self._collected_folders: dict[Path, pytest.Directory] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Directory):
            self._collected_folders.setdefault(collector.path, collector)
        elif isinstance(collector, pytest.Session):
            children = partial(self._descend, self._way_down())
            report.result.append(Branch.from_parent(collector, name="lcdl", nodeid="lcdl", children=children))
        return report

    def _way_down(self) -> list[Path]:
        """List the folders whose conftests apply, from the root down."""
        root = self._config.rootpath
        anchor = self._config.invocation_params.dir
        testpaths = self._config.getini("testpaths")
        if anchor == root and len(testpaths) == 1 and (root / testpaths[0]).is_dir():
            anchor = root / testpaths[0]
        above = [folder for folder in reversed(anchor.parents) if folder.is_relative_to(root)]
        return [*above, anchor]

    def _descend(self, folders: Sequence[Path], parent: pytest.Collector) -> list[pytest.Collector]:
        if not isinstance(parent, Folder):
            parent = parent.session
        for place, folder in enumerate(folders):
            # A second node for a folder would not get its conftest's fixtures.
            if folder not in self._collected_folders:
                children = partial(self._descend, folders[place + 1 :])
                return [Folder.from_parent(parent, path=folder, children=children)]
            parent = self._collected_folders[folder]
        return self._suites(parent)
