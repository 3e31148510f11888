"""What the fixtures hand to one item."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._util.files import path_for
from forge_lcdl.client.bound import BoundChat
from forge_lcdl.client.endpoint import protect_profile
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.client.source import mode_of, pick_source
from forge_lcdl.core.exchange import FIXTURE_REPEAT, Caller, Request, Response, Scope
from forge_lcdl.core.settings import SettingsBook
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, is_marked_test, pasteable_id
from forge_lcdl.runner.clock import Clock
from forge_lcdl.runner.plan import Arm, known_model_id, models_to_run
from forge_lcdl.runner.resources import Resources
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.runner.trial_runner import Overrides
from forge_lcdl.types import Chat

ENVIRONMENT_FIXTURE = "_lcdl_environment"
ORDINARY_TESTS = "lcdl-tests"  # stands for the suite where a test that is no case uses a chat
# Faults of the run, not of the gateway: a test that expects an error must not pass on one of these.
_ENDS_A_TEST = ("not_saved", "replay_miss", "stopped")

_FAKE = pytest.StashKey[FakeChat]()
_TRIAL_CHAT = pytest.StashKey[TrialChat]()
# The chat that our own fixture made for an item, and what it was made of.
_OUR_CHAT = pytest.StashKey[tuple[Chat, Overrides]]()


class _OrdinaryChat(BoundChat):
    def send(self, call: Request) -> Response:
        return _unless_it_ends_the_test(super().send(call))

    async def send_async(self, call: Request) -> Response:
        return _unless_it_ends_the_test(await super().send_async(call))


def _unless_it_ends_the_test(reply: Response) -> Response:
    if reply.failure_kind in _ENDS_A_TEST:
        pytest.fail(reply.body, pytrace=False)
    return reply


class ItemChats:
    def __init__(self, resources: Resources) -> None:
        options = resources.config
        self.serves_ordinary_tests = False
        self._options = options
        self._run_source = resources.source
        self._redactor = resources.redactor
        self._settings = SettingsBook(Path.cwd())
        self._environment_profile: LlmEnvProfile | None = None
        recording = path_for(options.recording, ORDINARY_TESTS) if options.recording else None
        self._ordinary_scope = Scope(ORDINARY_TESTS, mode_of(options, recording), recording)

    @cached_property
    def _ordinary_arm(self) -> Arm:
        """Ordinary tests run once, so they get the first of the run's models."""
        options = self._options
        return Arm(models_to_run(self._ordinary_scope, options.model, self._run_source, has_app=options.intercept)[0])

    @property
    def chat_caller(self) -> Caller:
        """Stands for ordinary tests' calls through `lcdl_chat`, for setting up their gateway."""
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
            name = self._run_source.prepare(self.chat_caller)
        name = name or default.model
        settings = self._settings.of(self._ordinary_scope, name)
        profile = replace(settings.applied_to(default), model=settings.model or name)
        protect_profile(default, self._redactor)
        protect_profile(profile, self._redactor)
        return profile

    def own_profile(self, profile: LlmEnvProfile) -> LlmEnvProfile | None:
        """What `lcdl_profile` gave, if it is a conftest's and not the environment's."""
        if profile is self._environment_profile:
            return None
        protect_profile(profile, self._redactor)
        return profile

    def fake_chat(self, item: pytest.Item) -> FakeChat:
        if _FAKE not in item.stash:
            assignment = item.stash.get(ASSIGNMENT, None)
            item.stash[_FAKE] = FakeChat.of(assignment and assignment.suite.plan.case(assignment.trial).fake)
        return item.stash[_FAKE]

    def trial_chat(self, item: pytest.Item) -> TrialChat:
        """The chat that keeps the replies of a test that runs in its turn, and that its app's requests go to."""
        if _TRIAL_CHAT not in item.stash:
            item.stash[_TRIAL_CHAT] = self._keeping_chat(self._caller(item), self.fake_chat(item))
        return item.stash[_TRIAL_CHAT]

    def fixture_chat(self, item: pytest.Item, name: str) -> TrialChat:
        """The chat of a fixture that `item` needs. No model is under test there, so the app's own are asked."""
        caller = Caller(self._caller(item).scope, case_id=name, repeat=FIXTURE_REPEAT, is_app=True)
        return self._keeping_chat(caller, FakeChat())

    def _keeping_chat(self, caller: Caller, fake: FakeChat) -> TrialChat:
        return TrialChat(pick_source(caller, self._run_source, fake), caller, Clock(None), fake.calls)

    def chat(self, item: pytest.Item, fake: FakeChat, profile: LlmEnvProfile) -> Chat:
        own_profile = self.own_profile(profile)
        caller = self._caller(item)._replace(profile=own_profile)
        source = pick_source(caller, self._run_source, fake)
        chat: Chat
        if is_marked_test(item):
            chat = self.trial_chat(item)
            chat.caller = caller
            chat.source = source
        elif source is fake:
            chat = fake
        elif ASSIGNMENT in item.stash:
            chat = BoundChat(source, caller, fake.calls)
        else:
            chat = _OrdinaryChat(source, caller, fake.calls)
        item.stash[_OUR_CHAT] = (chat, Overrides(fake=fake, profile=own_profile))
        return chat

    def forget(self, item: pytest.Item) -> None:
        """pytest keeps every item until the end, and a plugin may run one again."""
        keys: list[pytest.StashKey[Any]] = [_FAKE, _TRIAL_CHAT, _OUR_CHAT]
        for key in keys:
            if key in item.stash:
                del item.stash[key]

    def overrides_of(self, item: pytest.Item, chat: Chat) -> Overrides:
        """What the conftests have changed, given the chat that an item's `lcdl_chat` turned out to be."""
        if _OUR_CHAT in item.stash:
            ours, overrides = item.stash[_OUR_CHAT]
            if chat is ours:
                return overrides
        return Overrides(chat=chat)

    def _caller(self, item: pytest.Item) -> Caller:
        if ASSIGNMENT in item.stash:
            suite, trial = item.stash[ASSIGNMENT]
            return suite.plan.info.caller(trial)
        scope = replace(self._ordinary_scope, selector=(pasteable_id(item),))
        return Caller(scope, self._ordinary_arm.name, item.nodeid, is_app=self._ordinary_arm.is_app)
