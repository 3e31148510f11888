"""Running a marked test's body: in its turn, or ahead of it on another thread."""

import inspect
import threading
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pytest

from forge_lcdl.client.fake import FakeChat
from forge_lcdl.client.own import OwnChat
from forge_lcdl.pytest_plugin.item_chats import ItemChats
from forge_lcdl.pytest_plugin.marked.arguments import argument_names, is_direct_parameter, is_ours
from forge_lcdl.pytest_plugin.marked.case_fixture import LcdlCase, with_statements
from forge_lcdl.pytest_plugin.marked.parameters import own_copy, parameters_of
from forge_lcdl.pytest_plugin.nodes import CollectedSuite, pasteable_id
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.plan import Trial
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.scoring import read_result
from forge_lcdl.runner.trial import Attempt, Expectations, Work, blame
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.runner.trial_runner import Marked, TrialRunner
from forge_lcdl.runner.user_code import failure_of_test
from forge_lcdl.suites.model import raises_of
from forge_lcdl.tasks import TaskRunner

if TYPE_CHECKING:
    from forge_lcdl._util.loop import BackgroundLoop

_CASE = pytest.StashKey[LcdlCase]()
_starting = threading.Lock()


class MarkedTestRunner(TrialRunner):
    def __init__(self, suite: CollectedSuite, resources: Resources, item_chats: ItemChats) -> None:
        super().__init__(suite.plan, resources)
        self._suite = suite
        self._item_chats = item_chats
        # The item whose turn it is lends its wider fixtures to those that run ahead.
        self._lender: Mapping[str, Any] = {}
        self._lenders_parameters: Mapping[str, Any] | None = None

    def borrow_from(self, item: pytest.Function) -> bool:
        """Note the fixtures of the item whose turn it is. Returns whether other items than before can share them."""
        parameters = _fixture_parameters(item)
        has_changed = not self._are_lent(parameters)
        self._lender = dict(item.funcargs)
        self._lenders_parameters = parameters
        if "lcdl_profile" in item.funcargs:
            self.overrides = self.overrides._replace(profile=self._item_chats.own_profile(self._lender["lcdl_profile"]))
        return has_changed

    def case_of(self, trial: Trial) -> LcdlCase:
        """A new `lcdl_case` for a trial that runs in its turn."""
        item = self._item(trial)
        item.stash[_CASE] = LcdlCase(self._item_chats.trial_chat(item), self.judge_of(trial), self._resources.redactor)
        return item.stash[_CASE]

    def can_share_fixtures(self, item: pytest.Function) -> bool:
        return self._are_lent(_fixture_parameters(item))

    def _are_lent(self, parameters: Mapping[str, Any]) -> bool:
        lent = self._lenders_parameters
        return lent is not None and all(value is lent[name] for name, value in parameters.items())

    def attempt(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        """Run a body ahead of its turn, with arguments that we put together."""
        item = self._item(trial)
        fake = FakeChat()
        chat = self._chat(trial, timeout, fake)
        case = LcdlCase(chat, self.judge_of(trial), self._resources.redactor)
        profile = self._lender.get("lcdl_profile")
        ours = {"lcdl_case": case, "lcdl_chat": chat, "lcdl_fake_chat": fake, "lcdl_runner": TaskRunner(chat, profile)}
        values = dict(self._lender)
        values.update({name: value for name, value in ours.items() if is_ours(item, name)})
        # As it was collected: pytest-asyncio wraps the function of the item whose turn it is.
        function = getattr(item.instance, item.originalname) if item.cls else self.plan.suite.target
        work = self._work(item, function, values, chat, _on_the_concurrent_loop)
        return with_statements(self._make_attempt(work, chat, alone=False), case)

    def attempt_here(self, trial: Trial) -> Attempt:
        """Run a body in its turn, with the fixtures that pytest has set up."""
        item = self._item(trial)
        chat = self._item_chats.trial_chat(item)
        chat.clock = chat.clock.without_own_time()
        case = item.stash.get(_CASE, None) or self.case_of(trial)
        del item.stash[_CASE]
        function = item.obj
        if inspect.iscoroutinefunction(function) and "anyio_backend" in item.funcargs:
            function = partial(_leave_to_anyio, item)
        work = self._work(item, function, item.funcargs, chat, self._resources.loop.run)
        return with_statements(self._make_attempt(work, chat, alone=True), case)

    def mark(self, trial: Trial, attempt: Attempt) -> Marked:
        row, signs = super().mark(trial, attempt)
        return Marked(row if row.ok else replace(row, node_id=pasteable_id(self._item(trial))), signs)

    def ended_by(self, trial: Trial, failure: Failure) -> Attempt:
        """A fixture may have called the app, and then a failed call is the real cause."""
        replies = self._item_chats.trial_chat(self._item(trial)).replies
        return Attempt(blame(Err(failure), replies), replies, stated=Expectations())

    def _work(
        self,
        item: pytest.Function,
        function: Any,
        values: Mapping[str, Any],
        chat: TrialChat,
        run_async: Callable[[Coroutine[Any, Any, Any]], Any],
    ) -> Work:
        arguments = {}
        for name in argument_names(item):
            if not is_direct_parameter(item, name):
                arguments[name] = values[name]
            elif len(self.plan.trials) > len(self.plan.suite.cases):
                arguments[name] = own_copy(item.callspec.params[name])
            else:
                arguments[name] = item.callspec.params[name]
        if "lcdl_chat" in arguments and "lcdl_fake_chat" not in item.fixturenames:
            # A conftest's own chat, which doesn't wrap ours. Its calls count too.
            chat.source = OwnChat(arguments["lcdl_chat"], chat.source)
            arguments["lcdl_chat"] = chat

        def run() -> Ok[Any] | Err:
            __tracebackhide__ = True
            returned = function(**arguments)
            if inspect.iscoroutine(returned):
                returned = run_async(returned)
            # pytest would pass a test that returns False where it meant to assert.
            failure = returned is not None and read_result(returned, None, "the test").failure
            return Err(failure) if failure else Ok(None)

        explain = partial(failure_of_test, unusable=raises_of(self.plan.suite))
        return Work(run, is_users=True, may_hang=True, explain=explain)

    def _item(self, trial: Trial) -> pytest.Function:
        item = self._suite.items[trial]
        assert isinstance(item, pytest.Function)
        return item


def _fixture_parameters(item: pytest.Function) -> dict[str, Any]:
    """The parameters that feed an item's wider fixtures, whose values cannot be known before its turn."""
    return {name: value for name, value in parameters_of(item).items() if not is_direct_parameter(item, name)}


def _leave_to_anyio(item: pytest.Function, **arguments: Any) -> None:
    item.funcargs.update(arguments)
    plugins = item.config.pluginmanager
    others = plugins.subset_hook_caller("pytest_pyfunc_call", remove_plugins=[plugins.get_plugin("lcdl-runtest")])
    others(pyfuncitem=item)


@cache
def _concurrent_loop() -> "BackgroundLoop":
    """Apart from the loop that makes our calls, since a test may block it."""
    from forge_lcdl._util.loop import BackgroundLoop

    return BackgroundLoop()


def _on_the_concurrent_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    __tracebackhide__ = True

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await coroutine, None
        except BaseException as error:  # sys.exit() in one test must not end the loop of all
            return None, error

    with _starting:
        loop = _concurrent_loop()
    returned, error = loop.run(guarded())
    if error:
        raise error
    return returned
