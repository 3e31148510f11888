"""Sending an app's model calls to the context of the test or fixture that pytest is running.

A trial's body is not covered here, because it may run on another thread. `run_trial` does the same for it.
"""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Exchange, Scope
from forge_lcdl.intercept.interceptor import Interceptor
from forge_lcdl.pytest_plugin.compat import fixture_definition
from forge_lcdl.pytest_plugin.contexts import Contexts
from forge_lcdl.pytest_plugin.link import mistakes_as_usage_errors
from forge_lcdl.pytest_plugin.nodes import TRIAL, CollectedSuite, is_direct_parameter, runs_users_code
from forge_lcdl.runner.context import CaseContext, responses_in
from forge_lcdl.runner.trial import first_fault


def new_interceptor(config: pytest.Config, redactor: Redactor, *, has_flag: bool) -> Interceptor:
    with mistakes_as_usage_errors():
        interceptor = Interceptor({Path.cwd(), config.rootpath}, redactor, has_flag=has_flag)
    config.add_cleanup(interceptor.close)
    return interceptor


class Interception:
    """`suites` are those that run users' code. Other tests are intercepted only under `--lcdl-intercept`."""

    def __init__(
        self,
        interceptor: Interceptor,
        contexts: Contexts,
        suites: Sequence[CollectedSuite],
        options: BenchmarkRunConfig,
    ) -> None:
        self._interceptor = interceptor
        self._contexts = contexts
        self._suites = suites
        self._options = options
        self._item: pytest.Item | None = None  # A wider fixture's request does not name it.

    def _watches(self, item: pytest.Item) -> bool:
        return self._options.intercept or runs_users_code(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        if self._watches(item):
            self._interceptor.set_variables(is_live=self._options.live)
            return (yield)
        self._interceptor.restore_variables()
        with self._interceptor.serving(None):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        # What goes wrong in a marked test's fixtures is found with the rest, when its row is made.
        with self._serving(self._own_context(item), fails=TRIAL not in item.stash):
            result = yield
        # pytest keeps the value of a fixture that swallowed a fault, so each test that needs it has to be failed.
        for context in self._contexts.fixtures_of(item).values():
            _fail_on_a_fault(context)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._serving(None if TRIAL in item.stash else self._own_context(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._serving(self._own_context(item), ends=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """Give a shared fixture a context of its own, so that its replies are found whichever test comes first."""
        scopes = self._users_of(fixturedef)
        if not scopes:
            return (yield)
        self._interceptor.set_variables(is_live=self._options.live)
        context = self._contexts.fixture_context(fixturedef.argname, scopes)
        self._contexts.of_fixtures[fixturedef.argname] = context
        # Finalizers run in reverse order, so these two surround the fixture's own teardown.
        teardown = ExitStack()
        request.addfinalizer(teardown.close)
        with self._serving(context):
            result = yield
        request.addfinalizer(lambda: teardown.enter_context(self._serving(context, ends=True)))
        return result

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        self._contexts.of_fixtures.pop(fixturedef.argname, None)

    def _own_context(self, item: pytest.Item) -> CaseContext | None:
        """Give the item's context if its function-scoped fixtures surround its body, so that their calls are its."""
        if TRIAL in item.stash:
            plan = item.stash[TRIAL].suite.plan
            if not plan.info.is_marked_test or plan.suite.concurrent:
                return None
        return self._contexts.context_of(item) if self._watches(item) else None

    def _users_of(self, fixturedef: pytest.FixtureDef[object]) -> list[Scope]:
        """List the suites whose recordings need a fixture's replies. There are none if its calls are a test's own."""
        item, name = self._item, fixturedef.argname
        if item is None or (isinstance(item, pytest.Function) and is_direct_parameter(item, name)):
            return []
        if fixturedef.scope == "function" and self._own_context(item):
            return []
        scopes = [self._contexts.caller_of(item).scope] if self._watches(item) else []
        for suite in self._suites if fixturedef.scope != "function" else ():
            user = next(iter(suite.items.values()))
            shares_the_value = fixturedef.scope in ("session", "package") or user.path == item.path
            if shares_the_value and name in user.fixturenames and fixture_definition(user, name) is fixturedef:
                scopes += [] if suite.plan.info.scope in scopes else [suite.plan.info.scope]
        return scopes

    @contextmanager
    def _serving(self, context: CaseContext | None, *, fails: bool = True, ends: bool = False) -> Iterator[None]:
        """Run one phase of a test or fixture. A failed call fails it, even where the app swallowed the error."""
        __tracebackhide__ = True
        if context is None:
            yield
            return
        earlier = {each for each in context.exchanges if each.response}
        try:
            with self._interceptor.serving(context):
                yield
                if ends:
                    self._interceptor.settle(context)
        except (Exception, pytest.skip.Exception):
            if fails:
                _fail_on_a_fault(context, earlier)
            raise
        if fails:
            _fail_on_a_fault(context, earlier)


def _fail_on_a_fault(context: CaseContext, earlier: Collection[Exchange] = ()) -> None:
    if not context.has_failed_call:
        return  # A fixture may have made thousands of calls, and is looked at for every test.
    fault = first_fault(responses_in([each for each in context.exchanges if each not in earlier]))
    if fault:
        raise pytest.fail.Exception(fault.message, pytrace=False) from None
