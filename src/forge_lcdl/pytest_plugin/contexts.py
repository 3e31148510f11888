"""Giving each test and fixture its context, so that every call is known to belong to one of them."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from forge_lcdl._util.files import path_for
from forge_lcdl.client.chain import mode_of, pick_client
from forge_lcdl.client.endpoint import protect_profile
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.core.exchange import FIXTURE_REPEAT, Caller, Response, Scope
from forge_lcdl.core.settings import SettingsBook
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.pytest_plugin.nodes import TRIAL, is_direct_parameter, is_marked_test, pasteable_id
from forge_lcdl.runner.context import CaseChat, CaseContext
from forge_lcdl.runner.plan import Arm, Resources, known_model_id, models_to_run
from forge_lcdl.runner.trial import first_fault
from forge_lcdl.runner.trial_runner import Overrides
from forge_lcdl.types import Chat

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor

ENVIRONMENT_FIXTURE = "_lcdl_environment"
ORDINARY_TESTS = "lcdl-tests"  # This is the suite id of the tests that belong to no suite.
# These are faults of the run and not of the gateway, so a test that expects an error must not pass on one.
_ENDS_A_TEST = ("not_saved", "replay_miss", "stopped")

_FAKE = pytest.StashKey[FakeChat]()
_CONTEXT = pytest.StashKey[CaseContext]()
# This holds the chat that our own fixture made for an item, and what it was made of.
_OUR_CHAT = pytest.StashKey[tuple[Chat, Overrides]]()


def _end_test_on_our_fault(response: Response) -> None:
    if response.failure_kind in _ENDS_A_TEST:
        pytest.fail(response.body, pytrace=False)


class Contexts:
    """Makes the contexts of tests and fixtures, and the values of the `lcdl_*` fixtures."""

    def __init__(self, resources: Resources) -> None:
        options = resources.config
        self.serves_ordinary_tests = False
        self._options = options
        self._run_client = resources.client
        self._redactor = resources.redactor
        self._settings = SettingsBook(Path.cwd())
        self._environment_profile: LlmEnvProfile | None = None
        recording = path_for(options.recording, ORDINARY_TESTS) if options.recording else None
        self._ordinary_scope = Scope(ORDINARY_TESTS, mode_of(options, recording), recording)

    @cached_property
    def _ordinary_arm(self) -> Arm:
        """Pick the first of the run's models, since ordinary tests run only once."""
        options = self._options
        return Arm(models_to_run(self._ordinary_scope, options.model, self._run_client, has_app=options.intercept)[0])

    @property
    def chat_caller(self) -> Caller:
        """Give a caller that stands for all ordinary tests, so that their gateway can be checked beforehand."""
        return Caller(self._ordinary_scope, self._ordinary_arm.name)

    def profile(self) -> LlmEnvProfile:
        if self._environment_profile is None:
            self._environment_profile = self._read_profile()
        return self._environment_profile

    def _read_profile(self) -> LlmEnvProfile:
        name = None if self._ordinary_arm.is_app else known_model_id(self._ordinary_arm)
        if not self._options.live:
            return LlmEnvProfile(model=name or "")
        default = read_certificator_profile()
        # Cases may all name their models, and then the default one need not exist.
        if self.serves_ordinary_tests:
            name = self._run_client.prepare(self.chat_caller)
        name = name or default.model
        settings = self._settings.of(self._ordinary_scope, name)
        profile = replace(settings.applied_to(default), model=settings.model or name)
        protect_profile(default, self._redactor)
        protect_profile(profile, self._redactor)
        return profile

    def own_profile(self, profile: LlmEnvProfile) -> LlmEnvProfile | None:
        """Return the value of `lcdl_profile` if a conftest made it, and None if the environment did."""
        if profile is self._environment_profile:
            return None
        protect_profile(profile, self._redactor)
        return profile

    def fake_chat(self, item: pytest.Item) -> FakeChat:
        if _FAKE not in item.stash:
            item_trial = item.stash.get(TRIAL, None)
            item.stash[_FAKE] = FakeChat.of(item_trial and item_trial.suite.plan.case(item_trial.trial).fake)
        return item.stash[_FAKE]

    def context_of(self, item: pytest.Item) -> CaseContext:
        """Give the context of a test that runs in its turn. It lasts from the test's set-up to its teardown."""
        if _CONTEXT not in item.stash:
            item.stash[_CONTEXT] = self._new_context(self._caller(item), self.fake_chat(item))
        return item.stash[_CONTEXT]

    def fixture_context(self, item: pytest.Item, name: str) -> CaseContext:
        """Make a context for a fixture that `item` needs. No model is under test there, so the app keeps its own."""
        caller = Caller(self._caller(item).scope, case_id=name, repeat=FIXTURE_REPEAT, is_app=True)
        return self._new_context(caller, FakeChat())

    def _new_context(self, caller: Caller, fake: FakeChat) -> CaseContext:
        return CaseContext(caller, pick_client(caller, self._run_client, fake), fake)

    def chat(self, item: pytest.Item, fake: FakeChat, profile: LlmEnvProfile) -> Chat:
        """Make the value of `lcdl_chat`, from the values of `lcdl_fake_chat` and `lcdl_profile`."""
        own_profile = self.own_profile(profile)
        caller = self._caller(item)._replace(profile=own_profile)
        client = pick_client(caller, self._run_client, fake)
        chat: Chat
        if is_marked_test(item):
            context = self.context_of(item)
            context.caller = caller
            context.client = client
            chat = CaseChat(context)
        elif client is fake:
            chat = fake
        else:
            # An ordinary test may expect a gateway's error, so these calls stay out of the log that would fail it.
            on_response = None if TRIAL in item.stash else _end_test_on_our_fault
            chat = CaseChat(CaseContext(caller, client, fake), on_response=on_response)
        item.stash[_OUR_CHAT] = (chat, Overrides(fake=fake, profile=own_profile))
        return chat

    def forget(self, item: pytest.Item) -> None:
        """Drop what an item has used, since pytest keeps every item until the end and a plugin may run one again."""
        keys: list[pytest.StashKey[Any]] = [_FAKE, _CONTEXT, _OUR_CHAT]
        for key in keys:
            if key in item.stash:
                del item.stash[key]

    def overrides_of(self, item: pytest.Item, chat: Chat) -> Overrides:
        """Work out what the conftests have replaced, from the chat that an item's `lcdl_chat` turned out to be."""
        if _OUR_CHAT in item.stash:
            ours, overrides = item.stash[_OUR_CHAT]
            if chat is ours:
                return overrides
        return Overrides(chat=chat)

    def _caller(self, item: pytest.Item) -> Caller:
        if TRIAL in item.stash:
            suite, trial = item.stash[TRIAL]
            return suite.plan.info.caller(trial)
        scope = replace(self._ordinary_scope, selector=(pasteable_id(item),))
        return Caller(scope, self._ordinary_arm.name, item.nodeid, is_app=self._ordinary_arm.is_app)


_Result = TypeVar("_Result")


class Interception:
    """Sends an app's requests to the context of the test or fixture that pytest is running.

    A trial's body is not covered here, because it may run on another thread. `run_trial` does the same for it.
    """

    def __init__(self, interceptor: "Interceptor", contexts: Contexts) -> None:
        self._interceptor = interceptor
        self._contexts = contexts
        self._being_set_up: pytest.Item | None = None  # A wider fixture's request does not name it.
        self._fixture_contexts: dict[str, CaseContext] = {}  # These are the shared fixtures', by name.

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        self._being_set_up = item
        result: object
        if _has_calls_of_its_own(item):
            # What goes wrong in a marked test's fixtures is found with the rest, when its row is made.
            result = yield from self._serve(self._contexts.context_of(item), fails=TRIAL not in item.stash)
        else:
            result = yield
        # pytest keeps the value of a fixture that swallowed a fault, so each test that needs it has to be failed.
        for name in getattr(item, "fixturenames", ()):
            if name in self._fixture_contexts:
                _fail_on_a_fault(self._fixture_contexts[name], 0)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        if TRIAL in item.stash:
            return (yield)
        return (yield from self._serve(self._contexts.context_of(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        if not _has_calls_of_its_own(item):
            return (yield)
        return (yield from self._serve(self._contexts.context_of(item)))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        """Give a shared fixture a context of its own, so that its replies are found whichever test comes first."""
        item = self._being_set_up
        is_shared = fixturedef.scope != "function"
        if item is None or (not is_shared and (_has_calls_of_its_own(item) or _is_a_parameter(item, fixturedef))):
            return (yield)
        context = self._contexts.fixture_context(item, f"fixture {fixturedef.argname}")
        if is_shared:
            self._fixture_contexts[fixturedef.argname] = context
        return (yield from self._serve(context))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._fixture_contexts.pop(fixturedef.argname, None)

    def _serve(self, context: CaseContext, *, fails: bool = True) -> Generator[None, _Result, _Result]:
        """Run one phase of a test. A failed call fails it, even where the app swallowed the error."""
        __tracebackhide__ = True
        earlier = len(context.responses)
        try:
            with self._interceptor.serving(context):
                result = yield
        except (Exception, pytest.skip.Exception):
            if fails:
                _fail_on_a_fault(context, earlier)
            raise
        if fails:
            _fail_on_a_fault(context, earlier)
        return result


def _fail_on_a_fault(context: CaseContext, earlier: int) -> None:
    fault = first_fault(context.responses[earlier:])
    if fault:
        raise pytest.fail.Exception(fault.message, pytrace=False) from None


def _has_calls_of_its_own(item: pytest.Item) -> bool:
    """Tell whether the item's function-scoped fixtures surround its body, so that their calls are the test's."""
    if TRIAL not in item.stash:
        return True
    plan = item.stash[TRIAL].suite.plan
    return plan.info.is_marked_test and not plan.suite.concurrent


def _is_a_parameter(item: pytest.Item, fixturedef: pytest.FixtureDef[Any]) -> bool:
    return isinstance(item, pytest.Function) and is_direct_parameter(item, fixturedef.argname)
