"""The plugin's parts, as this process needs them."""

from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig, given_options
from forge_lcdl.pytest_plugin.closing import Closing
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.manifest import ControllerLink, mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.masking import Masking
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, is_marked_test
from forge_lcdl.pytest_plugin.options import EVAL_MARKER
from forge_lcdl.pytest_plugin.reordering import Reordering
from forge_lcdl.pytest_plugin.roles import has_workers, is_worker
from forge_lcdl.pytest_plugin.runtest import Runtest
from forge_lcdl.pytest_plugin.sampling import Sampling
from forge_lcdl.runner.resources import Resources

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor
    from forge_lcdl.pytest_plugin.marked.case_fixture import LcdlCase
    from forge_lcdl.pytest_plugin.marked.collector import MarkedTests


class LcdlSession:
    def __init__(self, config: pytest.Config, interceptor: "Interceptor | None") -> None:
        self._config = config
        self._redactor = Redactor()
        with mistakes_as_usage_errors():
            self._options = BenchmarkRunConfig(**given_options(config.option, "lcdl_"))
            link = self._link_to_controller()
            resources = Resources(self._options, link.source, self._redactor, interceptor)
            self.item_chats = ItemChats(resources)
            self.collection = Collection(config, resources, link, self.item_chats)
        self._resources = resources
        config.add_cleanup(resources.loop.close)
        self._register("collection", self.collection)
        self._runtest = Runtest(config, resources, link, self.item_chats)
        self._register("runtest", self._runtest)
        self._register("masking", Masking(self._redactor))
        if self._options.choose:
            self._register("reordering", Reordering(self._runtest))
        if self._options.dry_run:
            from forge_lcdl.pytest_plugin.dry_run import DryRun

            self._register("dry-run", DryRun(self.collection, resources))
        if self._options.sample:
            self._register("sampling", Sampling(self._options))
        if interceptor:
            from forge_lcdl.pytest_plugin.interception import Interception

            self._register("interception", Interception(interceptor, self.item_chats))

    @cached_property
    def marked_tests(self) -> "MarkedTests":
        from forge_lcdl.pytest_plugin.marked.collector import MarkedTests

        return MarkedTests(self._resources, self.collection.add_marked)

    def case_of(self, item: pytest.Item) -> "LcdlCase":
        from forge_lcdl.pytest_plugin.marked.bodies import MarkedTestRunner

        if not is_marked_test(item):
            pytest.fail(f"the lcdl_case fixture is for a test with @pytest.mark.{EVAL_MARKER}", pytrace=False)
        examiner = self._runtest.driver_of(item).examiner
        assert isinstance(examiner, MarkedTestRunner)
        return examiner.case_of(item.stash[ASSIGNMENT].trial)

    def _link_to_controller(self) -> ControllerLink:
        if is_worker(self._config):
            from forge_lcdl.pytest_plugin.xdist.worker import RemoteController

            return RemoteController(self._config, self._options)
        controller = Controller(self._config, self._options, self._redactor)
        self._register("controller", controller)
        self._register("closing", Closing(controller))
        if has_workers(self._config):
            from forge_lcdl.pytest_plugin.xdist.distribution import Distribution

            self._register("distribution", Distribution(self._config, controller))
        return controller

    def _register(self, name: str, plugin: object) -> None:
        self._config.pluginmanager.register(plugin, f"lcdl-{name}")
