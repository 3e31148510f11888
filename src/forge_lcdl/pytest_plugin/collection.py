"""From suites to pytest items, and from the selected items to a manifest."""

import os
from collections.abc import Generator, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import pytest

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl.engine.asking import uses_fakes
from forge_lcdl.engine.lookahead import WINDOW_PER_JOB
from forge_lcdl.engine.plan import describe, make_units, shuffle_key
from forge_lcdl.pytest_plugin.activation import SUITE_FILE
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.manifest import ControllerLink, Manifest, SuiteManifest
from forge_lcdl.pytest_plugin.nodes import Branch, CaseItem, Folder, Suite, SuiteFile, SuiteRun, node_name
from forge_lcdl.pytest_plugin.selection import Selection
from forge_lcdl.reporting.terminal import suite_lines
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.registry import get_suite, list_suite_ids, load_suite, same_suite

_ENVIRONMENT = "_lcdl_environment"


class Collection:
    def __init__(self, config: pytest.Config, options: BenchmarkRunConfig, link: ControllerLink) -> None:
        self.config, self.options, self.link = config, options, link
        self.item_chats = ItemChats(options, link.chats)
        self.chunk_of: dict[CaseItem, int] = {}
        self._from_hooks: dict[str, BenchmarkSuite] = {}
        for returned in reversed(config.hook.pytest_lcdl_suites(config=config)):
            for suite in [returned] if isinstance(returned, BenchmarkSuite) else returned:
                known = self._suite(suite.suite_id) if suite.suite_id in self._known_ids() else suite
                self._from_hooks[suite.suite_id] = same_suite(known, suite)
        self._selection = Selection(config, self._known_ids())
        self._runs: dict[str, SuiteRun] = {}
        self._folders: dict[Path, pytest.Directory] = {}
        self._load = cache(load_suite)
        self._has_suites = False

    def _known_ids(self) -> list[str]:
        return sorted({*list_suite_ids(), *self._from_hooks})

    def _suite(self, suite_id: str) -> BenchmarkSuite:
        return self._from_hooks.get(suite_id) or get_suite(suite_id)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool | None:
        if not self.config.option.lcdl_list:
            return None
        for line in suite_lines(map(self._suite, self._known_ids())):
            self.config.get_terminal_writer().line(line)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.config.option.lcdl_list and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """A file that --lcdl-suite names is a suite, whatever it is called."""
        is_named = self._selection.files and file_path.resolve() in self._selection.files
        return self.collector_of(file_path, parent) if is_named and not SUITE_FILE.search(file_path.name) else None

    def collector_of(self, path: Path, parent: pytest.Collector) -> pytest.Collector:
        # pytest's own id for a file outside its root is empty, which would neither paste nor be unique.
        nodeid = Path(os.path.relpath(path, self.config.rootpath)).as_posix()
        return SuiteFile.from_parent(parent, path=path, nodeid=nodeid, items_of=partial(self._items, path.resolve()))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Directory):
            self._folders.setdefault(collector.path, collector)
        elif isinstance(collector, pytest.Session) and self._selection.suite_ids:
            children = partial(self._descend, self._way_to_anchor())
            report.result.append(Branch.from_parent(collector, name="lcdl", nodeid="lcdl", children=children))
        return report

    def _way_to_anchor(self) -> list[Path]:
        """The folders whose conftests apply to registered suites, from the root down."""
        root, anchor = self.config.rootpath, self.config.invocation_params.dir
        testpaths = self.config.getini("testpaths")
        if anchor == root and len(testpaths) == 1 and (root / testpaths[0]).is_dir():
            anchor = root / testpaths[0]
        return [folder for folder in reversed(anchor.parents) if folder.is_relative_to(root)] + [anchor]

    def _descend(self, folders: Sequence[Path], parent: pytest.Collector) -> list[pytest.Collector]:
        parent = parent if isinstance(parent, Folder) else parent.session
        for place, folder in enumerate(folders):
            # A second node for a folder would not get its conftest's fixtures.
            if folder not in self._folders:
                return [Folder.from_parent(parent, path=folder, children=partial(self._descend, folders[place + 1 :]))]
            parent = self._folders[folder]
        return [
            Suite.from_parent(parent, name=name, nodeid=f"lcdl::{name}", items_of=partial(self._items, suite_id))
            for suite_id in self._selection.suite_ids
            for name in [node_name(suite_id)]
        ]

    def _items(self, source: str | Path, node: pytest.Collector) -> Iterator[CaseItem]:
        self._has_suites = True
        suite = self._load(source) if isinstance(source, Path) else self._suite(source)
        if run := self._runs.get(suite.suite_id):
            same_suite(run.suite, suite)
        else:
            run = self._runs[suite.suite_id] = self._plan(suite, node)
        for place in self._selection.picks(source, run.names):
            yield CaseItem.from_parent(node, name=run.names[place], run=run, unit=run.units[place])

    def _plan(self, suite: BenchmarkSuite, node: pytest.Collector) -> SuiteRun:
        info = describe(suite, self.options)
        registered = {line.partition(":")[0] for line in self.config.getini("markers")}
        for mark in sorted({mark for case in suite.cases for mark in case.marks} - registered):
            self.config.addinivalue_line("markers", f"{mark}: a mark of benchmark cases.")
        # What `lcdl_chat` depends on here shows whether a conftest has replaced it.
        behind_chat = pytest.Function.from_parent(node, name="chat", callobj=lambda lcdl_chat: None).fixturenames
        models = self.link.chats.models(info)
        if uses_fakes(info, self.options) and "lcdl_fake_chat" not in behind_chat:
            models = info.models or models
        units = make_units(suite, models, self.options.repeat)
        names = [
            node_name(unit.case_id)
            + (f"@{node_name(unit.model)}" if unit.model and len(models) > 1 else "")
            + (f"@{unit.repeat}" if unit.model is not None and self.options.repeat > 1 else "")
            for unit in units
        ]
        return SuiteRun(suite, info, node.nodeid, units, names, _ENVIRONMENT in behind_chat)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """A suite that is both named and collected runs once."""
        keys = (
            (item.run, item.unit.number) if isinstance(item, CaseItem) else place for place, item in enumerate(items)
        )
        items[:] = dict(zip(keys, items, strict=True)).values()

    @pytest.hookimpl(tryfirst=True)  # after every plugin has had its say on the order
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for run in self._runs.values():
            run.items.clear()
        for item in session.items:
            if isinstance(item, CaseItem):
                item.run.items.append(item)
        if self.options.stop_early:
            for run in self._runs.values():
                run.items.sort(key=lambda item: shuffle_key(item.unit, self.options.seed))
            in_order = {run: iter(run.items) for run in self._runs.values()}
            session.items[:] = [
                next(in_order[item.run]) if isinstance(item, CaseItem) else item for item in session.items
            ]
        chats = self.item_chats
        chats.serves_ordinary_tests = any(
            _ENVIRONMENT in getattr(item, "fixturenames", ())
            and not isinstance(item, CaseItem)
            and not is_skipped(item)
            for item in session.items
        )
        is_broken = self._has_suites and session.testsfailed and not self.config.option.continue_on_collection_errors
        is_worker = hasattr(self.config, "workerinput")
        mistakes = self._selection.mistakes + (["no case ran, as collection failed"] if is_broken and is_worker else [])
        self.link.announce(
            Manifest(
                suites=[_manifest_of(run, self.options) for run in self._runs.values()],
                ordinary_tests=chats.asker if chats.serves_ordinary_tests and self.options.live else None,
                chunks=self._chunks(session.items) if is_worker and self.options.live else (),
                mistake="\n".join(mistakes) or None,
            )
        )

    def _chunks(self, items: Sequence[pytest.Item]) -> list[int | None]:
        """Runs of neighbouring cases that go to one worker whole, so that it can look ahead in them."""
        workers = self.config.workerinput["workercount"]  # type: ignore[attr-defined]
        chunks: list[int | None] = []
        run, start = None, 0
        for place, item in enumerate(items):
            if isinstance(item, CaseItem):
                longest = min(len(item.run.items) / workers, self.options.jobs * WINDOW_PER_JOB)
                if item.run is not run or place - start >= longest:
                    run, start = item.run, place
                self.chunk_of[item] = start
            else:
                run = None
            chunks.append(start if run else None)
        return chunks


def is_skipped(item: pytest.Item) -> bool:
    marks = [*item.iter_markers("skipif")]
    return bool(item.get_closest_marker("skip")) or any(mark.args[:1] == (True,) for mark in marks)


def _manifest_of(run: SuiteRun, options: BenchmarkRunConfig) -> SuiteManifest:
    to_ask: dict[str, None] = {}
    for item in run.items if run.uses_environment else ():
        if item.unit.model is not None and item.unit.model not in to_ask and not is_skipped(item):
            to_ask[item.unit.model] = None
    return SuiteManifest(
        info=run.info,
        nodeid=run.nodeid,
        total=len(run.units),
        selected={item.nodeid: item.unit for item in run.items},
        to_ask=list(to_ask),
        needs_live=not options.live and all(item.get_closest_marker("lcdl_live") for item in run.items),
    )
