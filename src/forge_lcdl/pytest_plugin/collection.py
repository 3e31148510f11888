"""Collecting suites as pytest items, and telling the controller which of them were selected."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.pytest_plugin.contexts import ENVIRONMENT_FIXTURE, Contexts
from forge_lcdl.pytest_plugin.link import ControllerLink, Manifest, SuiteManifest
from forge_lcdl.pytest_plugin.nodes import (
    TRIAL,
    Anchor,
    CaseItem,
    CollectedSuite,
    Suite,
    SuiteFile,
    is_skipped,
    register_marks,
    runs_users_code,
)
from forge_lcdl.pytest_plugin.options import EVAL_MARKER, SUITE_FILE, is_worker
from forge_lcdl.pytest_plugin.selection import Selection
from forge_lcdl.reports.rerun import node_name
from forge_lcdl.reports.terminal import suite_lines
from forge_lcdl.runner.ledger import Agenda
from forge_lcdl.runner.plan import Plan, Resources, in_running_order, known_model_id, make_plan
from forge_lcdl.runner.shards import take_shard
from forge_lcdl.suites.model import BenchmarkSuite, suite_file_of
from forge_lcdl.suites.registry import get_suite, list_suite_ids, read_suite, same_suite
from forge_lcdl.suites.user_code import check_late_imports


class Collection:
    def __init__(self, config: pytest.Config, resources: Resources, link: ControllerLink, contexts: Contexts) -> None:
        self._config = config
        self._resources = resources
        self._options = resources.config
        self._link = link
        self._contexts = contexts
        self._from_hooks: dict[str, BenchmarkSuite] = {}
        self._ask_hooks()
        self._selection = Selection(config, self._known_ids())
        self._suites: dict[str, CollectedSuite] = {}  # The keys are those of the suites' scopes.
        self._by_reference: dict[str | Path, CollectedSuite] = {}
        self._has_suites = False
        if self._selection.suite_ids:
            config.pluginmanager.register(Anchor(config, self._registered_suite_nodes), "lcdl-anchor")

    @property
    def suites(self) -> list[CollectedSuite]:
        return list(self._suites.values())

    def _ask_hooks(self) -> None:
        for returned in reversed(self._config.hook.pytest_lcdl_suites(config=self._config)):
            suites = [returned] if isinstance(returned, BenchmarkSuite) else returned
            for suite in suites:
                if suite.suite_id in self._known_ids():
                    suite = same_suite(self._registered(suite.suite_id), suite)
                self._from_hooks[suite.suite_id] = suite

    def _known_ids(self) -> list[str]:
        return sorted({*list_suite_ids(), *self._from_hooks})

    def _registered(self, suite_id: str) -> BenchmarkSuite:
        return self._from_hooks.get(suite_id) or get_suite(suite_id)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool | None:
        if not self._config.option.lcdl_list:
            return None
        for line in suite_lines(map(self._registered, self._known_ids())):
            self._config.get_terminal_writer().line(line)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.option.lcdl_list and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """Collect a file that --lcdl-suite names as a suite, whatever it is called."""
        if not self._selection.files or SUITE_FILE.search(file_path.name):
            return None
        if file_path.resolve() not in self._selection.files:
            return None
        return self.collector_of(file_path, parent)

    def collector_of(self, path: Path, parent: pytest.Collector) -> pytest.Collector:
        # pytest's own id for a file outside its root is empty, which would neither paste nor be unique.
        nodeid = Path(os.path.relpath(path, self._config.rootpath)).as_posix()
        return SuiteFile.from_parent(parent, path=path, nodeid=nodeid, items_of=partial(self._items, path.resolve()))

    def _registered_suite_nodes(self, parent: pytest.Collector) -> list[pytest.Collector]:
        nodes: list[pytest.Collector] = []
        for suite_id in self._selection.suite_ids:
            name = node_name(suite_id)
            items_of = partial(self._items, suite_id)
            nodes.append(Suite.from_parent(parent, name=name, nodeid=f"lcdl::{name}", items_of=items_of))
        return nodes

    def _items(self, reference: str | Path, node: pytest.Collector) -> Iterator[CaseItem]:
        self._has_suites = True
        if reference not in self._by_reference:
            suite = read_suite(reference) if isinstance(reference, Path) else self._registered(reference)
            # A suite file that a conftest has registered too runs once.
            same = [
                each
                for each in self._by_reference.values()
                if suite_file_of(suite)
                and each.plan.info.suite_file == suite_file_of(suite)
                and each.plan.info.suite_id == suite.suite_id
            ]
            self._by_reference[reference] = (
                same[0] if same else self._collect(suite, node, is_registered=isinstance(reference, str))
            )
        collected = self._by_reference[reference]
        self._suites[collected.plan.info.scope.key] = collected
        names = _item_names(collected.plan, self._options)
        collected.nodeids = [f"{node.nodeid}::{name}" for name in names]
        sibling = None
        for place in self._selection.picks(reference, names):
            trial = collected.plan.trials[place]
            sibling = CaseItem.from_parent(node, name=names[place], suite=collected, trial=trial, sibling=sibling)
            yield sibling

    def _collect(self, suite: BenchmarkSuite, node: pytest.Collector, *, is_registered: bool) -> CollectedSuite:
        # What `lcdl_chat` depends on here shows whether a conftest has replaced it.
        behind_chat = pytest.Function.from_parent(node, name="chat", callobj=lambda lcdl_chat: None).fixturenames
        has_own_chat = "lcdl_fake_chat" not in behind_chat
        plan = make_plan(suite, self._resources, is_registered=is_registered, has_own_chat=has_own_chat)
        register_marks(self._config, plan.suite.cases)
        return CollectedSuite(plan, node.nodeid, uses_environment=ENVIRONMENT_FIXTURE in behind_chat)

    def add_marked(self, collected: CollectedSuite) -> None:
        self._has_suites = True
        self._suites[collected.plan.info.scope.key] = collected

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Drop duplicates, so that a suite which is both named and collected runs once."""
        unique: dict[object, pytest.Item] = {}
        for place, item in enumerate(items):
            if TRIAL in item.stash:
                suite, trial = item.stash[TRIAL]
                unique[suite.plan.info.scope.key, trial.number] = item
            else:
                unique[place] = item
        items[:] = unique.values()

    # By now every plugin has had its say on the selection and the order.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._note_selected(session.items)
        if self._options.may_stop_early:
            self._put_in_running_order(session.items)
        if self._config.pluginmanager.has_plugin("socket"):
            self._let_past_pytest_socket(session.items)
        self._contexts.serves_ordinary_tests = any(map(_is_ordinary_test_with_chat, session.items))
        needs_gateway = self._contexts.serves_ordinary_tests and self._options.live
        manifest = Manifest(
            suites=[self._manifest_of(suite) for suite in self._suites.values()],
            ordinary_tests=self._contexts.chat_caller if needs_gateway else None,
            mistake="\n".join(self._mistakes(session)) or None,
        )
        self._link.announce(manifest, session.items)

    def _note_selected(self, items: Sequence[pytest.Item]) -> None:
        for suite in self._suites.values():
            suite.items.clear()
        for item in items:
            if TRIAL in item.stash and isinstance(item, pytest.Function):
                suite, trial = item.stash[TRIAL]
                suite.items[trial] = item
                self._suites[suite.plan.info.scope.key] = suite  # pytest may have collected its file twice.
        # pytest collects a whole file to find one test in it. The other marked tests there were never asked for.
        for key, suite in list(self._suites.items()):
            if suite.plan.info.is_marked_test and not suite.items and not suite.shard:
                del self._suites[key]

    def _let_past_pytest_socket(self, items: Sequence[pytest.Item]) -> None:
        """Allow the connections that our flags ask for, which `--disable-socket` would forbid the whole process."""
        for item in items:
            if self._options.live and (TRIAL in item.stash or _is_ordinary_test_with_chat(item)):
                item.add_marker("enable_socket")
            elif runs_users_code(item) and self._config.getoption("disable_socket"):
                item.add_marker(pytest.mark.allow_hosts(["127.0.0.1"]))

    def _put_in_running_order(self, items: list[pytest.Item]) -> None:
        """Let each suite's items trade places among themselves. Other tests stay where they are."""
        upcoming = {}
        for suite in self._suites.values():
            order = in_running_order(list(suite.items), self._options)
            suite.items = {trial: suite.items[trial] for trial in order}
            upcoming[suite] = iter(suite.items.values())
        for place, item in enumerate(items):
            if TRIAL in item.stash:
                items[place] = next(upcoming[item.stash[TRIAL].suite])

    def _mistakes(self, session: pytest.Session) -> list[str]:
        mistakes = list(self._selection.mistakes)
        for item in session.items:
            if EVAL_MARKER in item.keywords and TRIAL not in item.stash and item.get_closest_marker(EVAL_MARKER):
                rule = "goes on a pytest function, class or module, not on a unittest method or one parameter set"
                mistakes.append(f"{item.nodeid}: {EVAL_MARKER} {rule}")
                break
        try:
            check_late_imports()
        except SetupError as error:
            mistakes.append(str(error))
        # Alone, pytest stops at a collection error. xdist would go on, and pay for the other suites.
        is_broken = session.testsfailed and not self._config.option.continue_on_collection_errors
        if is_broken and self._has_suites and is_worker(self._config):
            mistakes.append("no case ran, as collection failed")
        return mistakes

    def _manifest_of(self, suite: CollectedSuite) -> SuiteManifest:
        skipped = [trial for trial, item in suite.items.items() if is_skipped(item)]
        items = suite.items.values()
        needs_live = not self._options.live and all(item.get_closest_marker("lcdl_live") for item in items)
        agenda = Agenda(suite.plan.info, list(suite.items), len(suite.plan.trials), skipped, suite.uses_environment)
        if self._options.shard:
            shard = suite.shard or take_shard(suite.plan, [], self._options.shard)
            agenda = agenda._replace(shard=shard._replace(is_left_out=needs_live or not items))
        trials = {item.nodeid: trial for trial, item in suite.items.items()}
        return SuiteManifest(
            agenda=agenda,
            nodeid=suite.nodeid,
            trials=trials,
            deselected=[nodeid for nodeid in suite.nodeids if nodeid not in trials],
            needs_live=needs_live,
        )


def _item_names(plan: Plan, options: BenchmarkRunConfig) -> list[str]:
    """Name each item by its case's id, and then by its model, variant and repeat where there are several."""
    has_several_models = len({trial.arm.model for trial in plan.trials if trial.arm.asks_a_model}) > 1
    names = []
    for trial in plan.trials:
        name = node_name(trial.case.case_id)
        if trial.arm.asks_a_model and has_several_models:
            name += f"@{node_name(known_model_id(trial.arm) or '')}"
        if trial.arm.variant and len(plan.info.variants) > 1:
            name += f"@{node_name(trial.arm.variant)}"
        if trial.arm.asks_a_model and options.repeat > 1:
            name += f"@{trial.repeat}"
        names.append(name)
    return names


def _is_ordinary_test_with_chat(item: pytest.Item) -> bool:
    if TRIAL in item.stash:
        return False
    return ENVIRONMENT_FIXTURE in getattr(item, "fixturenames", ()) and not is_skipped(item)
