"""One run's session, which makes the plugin's parts and registers each with pytest.

In the order of a run: `Collection` plans the suites, `Running` runs each item's trial in a context from `Contexts`,
`Controller` gathers the rows into verdicts, and `TerminalOutput` prints them. Under xdist the first two are in the
workers, and the last two in the controller.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig, given_options
from forge_lcdl.pytest_plugin.collection import Collection
from forge_lcdl.pytest_plugin.contexts import Contexts
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.link import ControllerLink, mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.nodes import TRIAL, CollectedSuite, is_marked_test
from forge_lcdl.pytest_plugin.options import EVAL_MARKER, has_workers, is_worker
from forge_lcdl.pytest_plugin.running import Reordering, Running
from forge_lcdl.pytest_plugin.selection import Narrowing
from forge_lcdl.pytest_plugin.terminal import DryRun, Masking, TerminalOutput
from forge_lcdl.runner.plan import Resources

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor
    from forge_lcdl.pytest_plugin.marked.case import LcdlCase
    from forge_lcdl.pytest_plugin.marked.collect import MarkedTests


class LcdlSession:
    def __init__(self, config: pytest.Config, interceptor: "Interceptor | None") -> None:
        self._config = config
        self._redactor = interceptor.redactor if interceptor else Redactor()
        self._redactor.protect_environment()
        with mistakes_as_usage_errors():
            self._options = BenchmarkRunConfig(**given_options(config.option, "lcdl_"))
            link = self._link_to_controller()
            resources = Resources(self._options, link.client, self._redactor, interceptor)
            self.contexts = Contexts(resources)
            self.collection = Collection(config, resources, link, self.contexts)
        self._resources = resources
        config.add_cleanup(resources.loop.close)
        self._register("collection", self.collection)
        self._running = Running(config, resources, link, self.contexts)
        self._register("running", self._running)
        self._register("masking", Masking(self._redactor))
        if self._options.choose:
            self._register("reordering", Reordering(self._running))
        if self._options.dry_run:
            self._register("dry-run", DryRun(self.collection, resources))
        if self._options.sample or self._options.shard:
            self._register("narrowing", Narrowing(self._options))
        self._register("session", self)

    # By now it is known whether any suite runs users' code, and no fixture has started a mock of its own.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        self._redactor.protect_environment()  # A test module may have loaded a .env file.
        suites = [suite for suite in self.collection.suites if suite.plan.suite.target and suite.items]
        if suites or self._resources.interceptor:
            self._intercept(suites)

    def _intercept(self, suites: list[CollectedSuite]) -> None:
        from forge_lcdl.pytest_plugin.interception import Interception, new_interceptor

        resources = self._resources
        resources.interceptor = resources.interceptor or new_interceptor(self._config, self._redactor, has_flag=False)
        self._register("interception", Interception(resources.interceptor, self.contexts, suites, self._options))

    @cached_property
    def marked_tests(self) -> "MarkedTests":
        from forge_lcdl.pytest_plugin.marked.collect import MarkedTests

        return MarkedTests(self._resources, self.collection.add_marked)

    def case_of(self, item: pytest.Item) -> "LcdlCase":
        from forge_lcdl.pytest_plugin.marked.run import MarkedTestRunner

        if not is_marked_test(item):
            pytest.fail(f"the lcdl_case fixture is for a test with @pytest.mark.{EVAL_MARKER}", pytrace=False)
        runner = self._running.driver_of(item).runner
        assert isinstance(runner, MarkedTestRunner)
        return runner.case_of(item.stash[TRIAL].trial)

    def _link_to_controller(self) -> ControllerLink:
        if is_worker(self._config):
            from forge_lcdl.pytest_plugin.xdist.worker import RemoteController

            return RemoteController(self._config, self._options, self._redactor)
        controller = Controller(self._config, self._options, self._redactor)
        self._register("controller", controller)
        self._register("terminal", TerminalOutput(controller))
        if self._options.live:
            from forge_lcdl.pytest_plugin.progress import ProgressOutput

            self._register("progress", ProgressOutput(self._config, controller))
        if has_workers(self._config):
            from forge_lcdl.pytest_plugin.xdist.controller import WorkerServer

            self._register("workers", WorkerServer(self._config, controller))
        return controller

    def _register(self, name: str, plugin: object) -> None:
        self._config.pluginmanager.register(plugin, f"lcdl-{name}")
