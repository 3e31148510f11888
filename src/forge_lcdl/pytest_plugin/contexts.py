"""Giving each test and fixture its context, so that every call is known to belong to one of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._util.files import path_for
from forge_lcdl.client.chain import mode_of, pick_client
from forge_lcdl.client.endpoint import protect_profile
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.core.exchange import FIXTURE_REPEAT, Caller, Response, Scope
from forge_lcdl.core.settings import SettingsBook, read_settings
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.pytest_plugin.nodes import TRIAL, is_marked_test, pasteable_id
from forge_lcdl.runner.context import CaseChat, CaseContext
from forge_lcdl.runner.plan import Arm, Resources, known_model_id, models_to_run
from forge_lcdl.runner.trial_runner import Overrides
from forge_lcdl.runner.user_code import name_in_a_step
from forge_lcdl.types import Chat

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
        self.of_fixtures: dict[str, CaseContext] = {}  # These fixtures are set up, and have contexts of their own.
        self._options = options
        self._run_client = resources.client
        self._redactor = resources.redactor
        self._settings = SettingsBook(Path.cwd())
        self._environment_profile: LlmEnvProfile | None = None
        recording = path_for(options.recording, ORDINARY_TESTS) if options.recording else None
        self._resources = resources
        self._ordinary_scope = Scope(
            ORDINARY_TESTS,
            mode_of(options, recording),
            recording,
            replaces=bool(options.model),
            swap=options.swap,
            step=options.step,
            volatile=tuple(read_settings(Path.cwd()).volatile),
        )

    @cached_property
    def _ordinary_arm(self) -> Arm:
        """Pick the first of the run's models for the tests that use `lcdl_chat`, since they run only once."""
        return self._first_arm(self._ordinary_scope)

    def _first_arm(self, scope: Scope) -> Arm:
        return Arm(models_to_run(scope, self._options.model, self._resources, has_app=self._options.intercept)[0])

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
            item.stash[_CONTEXT] = self._new_context(self.caller_of(item), self.fake_chat(item))
            item.stash[_CONTEXT].test_name = name_in_a_step(getattr(item, "function", None))
        return item.stash[_CONTEXT]

    def fixture_context(self, name: str, scopes: Sequence[Scope]) -> CaseContext:
        """Make a context for a fixture that these suites use. No model is under test there, so none is replaced."""
        recorded = [scope for scope in scopes if scope.mode != "fake"]
        first, *others = recorded or scopes[:1]
        caller = Caller(
            first, case_id=f"fixture {name}", repeat=FIXTURE_REPEAT, is_app=True, other_scopes=tuple(others)
        )
        return self._new_context(caller, FakeChat())

    def fixtures_of(self, item: pytest.Item) -> dict[str, CaseContext]:
        return {name: self.of_fixtures[name] for name in getattr(item, "fixturenames", ()) if name in self.of_fixtures}

    def _new_context(self, caller: Caller, fake: FakeChat) -> CaseContext:
        return CaseContext(caller, pick_client(caller, self._run_client, fake), fake)

    def chat(self, item: pytest.Item, fake: FakeChat, profile: LlmEnvProfile) -> Chat:
        """Make the value of `lcdl_chat`, from the values of `lcdl_fake_chat` and `lcdl_profile`."""
        own_profile = self.own_profile(profile)
        caller = self.caller_of(item)._replace(profile=own_profile)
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

    def caller_of(self, item: pytest.Item) -> Caller:
        if TRIAL in item.stash:
            suite, trial = item.stash[TRIAL]
            return suite.plan.info.caller(trial)
        uses_chat = "lcdl_chat" in getattr(item, "fixturenames", ())
        scope = replace(self._ordinary_scope, selector=(pasteable_id(item),), uses_chat=uses_chat)
        arm = self._ordinary_arm if uses_chat else self._first_arm(scope)
        return Caller(scope, arm.name, item.nodeid, is_app=arm.is_app)
