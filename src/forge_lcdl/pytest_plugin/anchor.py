"""Where registered suites hang in pytest's tree: under the test folder, so that its conftest applies to them."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path

import pytest

from forge_lcdl.pytest_plugin.nodes import Branch, Folder


class Anchor:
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
        """The folders whose conftests apply, from the root down."""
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
