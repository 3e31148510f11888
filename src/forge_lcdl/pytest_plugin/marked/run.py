"""Running a marked test's function: in its turn, or with `concurrent=True` ahead of it on another thread."""

import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pytest

from forge_lcdl.client.chain import CustomChatClient
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.pytest_plugin.compat import argument_names, fixture_definition
from forge_lcdl.pytest_plugin.contexts import Contexts
from forge_lcdl.pytest_plugin.marked.case import LcdlCase, failed_at_its_end, in_the_judges_words
from forge_lcdl.pytest_plugin.marked.parameters import as_data, own_copy, parameters_of
from forge_lcdl.pytest_plugin.nodes import CollectedSuite, fixture_module, is_direct_parameter, pasteable_id
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.checks import read_result, returns_a_value
from forge_lcdl.runner.context import CaseChat, CaseContext, Expectations, Judgement
from forge_lcdl.runner.plan import Resources, Trial
from forge_lcdl.runner.transcripts import TrialDiagnostics
from forge_lcdl.runner.trial import Attempt, Body, blame
from forge_lcdl.runner.trial_runner import TrialRunner
from forge_lcdl.runner.user_code import failure_of_test, name_in_a_step
from forge_lcdl.suites.model import raises_of
from forge_lcdl.tasks import TaskRunner
from forge_lcdl.verdicts.results import CaseResult

if TYPE_CHECKING:
    from forge_lcdl._util.loop import BackgroundLoop

OUR_FIXTURES = ("lcdl_case", "lcdl_chat", "lcdl_fake_chat", "lcdl_profile", "lcdl_runner")


def is_ours(item: pytest.Function, name: str) -> bool:
    """Tell whether this is one of our fixtures, and no conftest has replaced it."""
    return name in OUR_FIXTURES and fixture_module(item, name).startswith("forge_lcdl.")


def _outlasts_a_test(item: pytest.Function, name: str) -> bool:
    definition = fixture_definition(item, name)
    if definition is None:
        return name != "request"  # pytest itself reports a fixture that does not exist.
    if definition.scope == "class":
        return item.cls is not None
    return definition.scope != "function"


def obstacles_to_concurrency(item: pytest.Function) -> Iterator[str]:
    """Name whatever would not be in force around a test that runs ahead of its turn."""
    needed = [*argument_names(item), *(name for name in OUR_FIXTURES if name in item.fixturenames)]
    for mark in item.iter_markers("usefixtures"):
        needed.extend(mark.args)
    for name in dict.fromkeys(needed):
        if not (is_direct_parameter(item, name) or is_ours(item, name) or _outlasts_a_test(item, name)):
            yield f"the function-scoped fixture {name}; give that a wider scope"
    if item.cls:
        holder, set_up_names = item.cls, ("setup_method", "teardown_method")
    else:
        holder, set_up_names = item.module, ("setup_function", "teardown_function")
    for name in set_up_names:
        if hasattr(holder, name):
            yield f"{name}; use a fixture of a wider scope"
    if _is_patched(item.function):
        yield "a mock.patch decorator, as the cases would undo each other's patches; patch in a wider fixture"


def _is_patched(function: Any) -> bool:
    while function is not None:
        if getattr(function, "__globals__", {}).get("__name__") in ("unittest.mock", "mock.mock"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False


_starting = threading.Lock()


class MarkedTestRunner(TrialRunner):
    """Runs a marked test's trials, whose bodies are the test function with its arguments."""

    def __init__(self, suite: CollectedSuite, resources: Resources, contexts: Contexts) -> None:
        super().__init__(suite.plan, resources)
        self._suite = suite
        self._contexts = contexts
        # The item whose turn it is lends its wider fixtures to those that run ahead.
        self._lender: Mapping[str, Any] = {}
        self._lenders_parameters: Mapping[str, Any] | None = None

    def borrow_from(self, item: pytest.Function) -> bool:
        """Note the fixtures of the item whose turn it is. Return True if other items than before can share them."""
        parameters = _fixture_parameters(item)
        has_changed = not self._are_lent(parameters)
        self._lender = dict(item.funcargs)
        self._lenders_parameters = parameters
        if "lcdl_profile" in item.funcargs:
            self.overrides = self.overrides._replace(profile=self._contexts.own_profile(self._lender["lcdl_profile"]))
        return has_changed

    def case_of(self, trial: Trial) -> LcdlCase:
        """Make the value of `lcdl_case` for a trial that runs in its turn."""
        return LcdlCase(self._context_in_turn(trial), self._resources.redactor)

    def _context_in_turn(self, trial: Trial) -> CaseContext:
        """Give the context that the item's fixtures have used, so that their calls count as the test's."""
        context = self._contexts.context_of(self._item(trial))
        if context.expectations is None:
            context.expectations = Expectations()
            context.judgement = self._new_judgement(trial)
        return context

    def _new_judgement(self, trial: Trial) -> Judgement | None:
        judgement = super()._new_judgement(trial)
        if judgement:
            parameters = parameters_of(self._item(trial))
            judgement.input = {name: as_data(parameters[name], hides_bytes=True) for name in judgement.input}
        return judgement

    def can_share_fixtures(self, item: pytest.Function) -> bool:
        return self._are_lent(_fixture_parameters(item))

    def _are_lent(self, parameters: Mapping[str, Any]) -> bool:
        lent = self._lenders_parameters
        return lent is not None and all(value is lent[name] for name, value in parameters.items())

    def run_ahead(self, trial: Trial, timeout: float | None, *, alone: bool) -> Attempt:
        """Run a test ahead of its turn. pytest has not set up its fixtures, so we put its arguments together."""
        item = self._item(trial)
        context = self.new_context(trial, timeout, FakeChat())
        context.expectations = Expectations()
        context.test_name = name_in_a_step(item.function)
        chat = CaseChat(context)
        ours = {
            "lcdl_case": LcdlCase(context, self._resources.redactor),
            "lcdl_chat": chat,
            "lcdl_fake_chat": context.fake,
            "lcdl_runner": TaskRunner(chat, self._lender.get("lcdl_profile")),
        }
        values = {**self._lender, **{name: value for name, value in ours.items() if is_ours(item, name)}}
        # We take the function as it was collected, because pytest-asyncio wraps that of the item whose turn it is.
        function = getattr(item.instance, item.originalname) if item.cls else self.plan.suite.target
        return self._run(self._body(item, function, values, context, _on_the_concurrent_loop), context, alone=False)

    def run_in_turn(self, trial: Trial) -> Attempt:
        """Run a test with the fixtures that pytest has set up."""
        item = self._item(trial)
        context = self._context_in_turn(trial)
        context.clock.restart()
        function = item.obj
        if inspect.iscoroutinefunction(function) and "anyio_backend" in item.funcargs:
            function = partial(_leave_to_anyio, item)
        body = self._body(item, function, item.funcargs, context, self._resources.loop.run)
        return self._run(body, context, alone=True)

    def score(self, trial: Trial, attempt: Attempt) -> tuple[CaseResult, TrialDiagnostics]:
        if attempt.expectations and attempt.judgement and attempt.judgement.objections and attempt.raised:
            attempt.expectations.failed_on_verdict = failed_at_its_end(attempt.raised)
        if attempt.expectations and isinstance(attempt.result, Err):
            failure = in_the_judges_words(
                attempt.result.error, attempt.expectations.last_read, self._resources.redactor
            )
            attempt = attempt._replace(result=Err(failure))
        row, diagnostics = super().score(trial, attempt)
        return row if row.ok else replace(row, node_id=pasteable_id(self._item(trial))), diagnostics

    def ended_by(self, trial: Trial, failure: Failure) -> Attempt:
        """Look for a failed call first, which is the real cause if a fixture called the app."""
        context = self._contexts.context_of(self._item(trial))
        calls = [exchange for exchange in context.exchanges if exchange.request.role != "judge"]
        return Attempt(blame(Err(failure), context.responses), calls, expectations=Expectations())

    def _body(
        self,
        item: pytest.Function,
        function: Any,
        values: Mapping[str, Any],
        context: CaseContext,
        run_async: Callable[[Coroutine[Any, Any, Any]], Any],
    ) -> Body:
        arguments = {}
        for name in argument_names(item):
            if not is_direct_parameter(item, name):
                arguments[name] = values[name]
            elif len(self.plan.trials) > len(self.plan.suite.cases):
                arguments[name] = own_copy(item.callspec.params[name])
            else:
                arguments[name] = item.callspec.params[name]
        if "lcdl_chat" in arguments and "lcdl_fake_chat" not in item.fixturenames:
            # Our `lcdl_chat` depends on `lcdl_fake_chat`, so this one is a conftest's own, and does not wrap ours.
            # We wrap it, to get its calls into the log.
            context.client = CustomChatClient(arguments["lcdl_chat"], context.client)
            arguments["lcdl_chat"] = CaseChat(context)

        def run() -> Ok[Any] | Err:
            __tracebackhide__ = True
            returned = function(**arguments)
            # A plugin that runs an async test keeps what it returned to itself.
            is_known = inspect.iscoroutine(returned) or not inspect.iscoroutinefunction(self.plan.suite.target)
            if inspect.iscoroutine(returned):
                returned = run_async(returned)
            # pytest would pass a test that returns False, or a search's None, where it meant to assert.
            has_result = returned is not None or (is_known and returns_a_value(self.plan.suite.target))
            failure = has_result and read_result(returned, "the test")
            return Err(failure) if failure else Ok(None)

        explain = partial(failure_of_test, unusable=raises_of(self.plan.suite))
        return Body(run, is_users=True, may_hang=True, explain=explain)

    def _item(self, trial: Trial) -> pytest.Function:
        item = self._suite.items[trial]
        assert isinstance(item, pytest.Function)
        return item


def _fixture_parameters(item: pytest.Function) -> dict[str, Any]:
    """Pick the parameters that feed an item's wider fixtures, whose values cannot be known before its turn."""
    return {name: value for name, value in parameters_of(item).items() if not is_direct_parameter(item, name)}


def _leave_to_anyio(item: pytest.Function, **arguments: Any) -> None:
    item.funcargs.update(arguments)
    plugins = item.config.pluginmanager
    others = plugins.subset_hook_caller("pytest_pyfunc_call", remove_plugins=[plugins.get_plugin("lcdl-running")])
    others(pyfuncitem=item)


@cache
def _concurrent_loop() -> "BackgroundLoop":
    """Start the loop that concurrent async tests share. It is not the calls' loop, since a test may block it."""
    from forge_lcdl._util.loop import BackgroundLoop

    return BackgroundLoop()


def _on_the_concurrent_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    __tracebackhide__ = True

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await coroutine, None
        except BaseException as error:  # sys.exit() in one test must not end the loop that all share.
            return None, error

    with _starting:
        loop = _concurrent_loop()
    returned, error = loop.run(guarded())
    if error:
        raise error
    return returned
