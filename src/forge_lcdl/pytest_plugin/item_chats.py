"""What the fixtures hand to one item."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pytest

from forge_lcdl._paths import path_for
from forge_lcdl.chat.bound import BoundChat
from forge_lcdl.chat.call import Call, Caller, Scope
from forge_lcdl.chat.endpoint import protect_profile
from forge_lcdl.chat.fake import FakeChat
from forge_lcdl.chat.reply import Reply
from forge_lcdl.chat.settings import SettingsBook
from forge_lcdl.chat.source import mode_of, pick_source
from forge_lcdl.engine.examiner import Overrides
from forge_lcdl.engine.naming import known_model_id, models_to_run
from forge_lcdl.engine.resources import Resources
from forge_lcdl.engine.trial import Arm
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, pasteable_id
from forge_lcdl.types import Chat

ENVIRONMENT_FIXTURE = "_lcdl_environment"
ORDINARY_TESTS = "lcdl-tests"  # stands for the suite where a test that is no case uses a chat
# Faults of the run, not of the gateway: a test that expects an error must not pass on one of these.
_ENDS_A_TEST = ("not_saved", "replay_miss", "stopped")

# The chat that our own fixture made for an item, and what it was made of.
_OUR_CHAT = pytest.StashKey[tuple[Chat, Overrides]]()


class _OrdinaryChat(BoundChat):
    def send(self, call: Call) -> Reply:
        reply = super().send(call)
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
        return Arm(models_to_run(self._ordinary_scope, self._options.model, self._run_source)[0])

    @property
    def ordinary_caller(self) -> Caller:
        return Caller(self._ordinary_scope, self._ordinary_arm.name)

    def profile(self) -> LlmEnvProfile:
        if self._environment_profile is None:
            self._environment_profile = self._read_profile()
        return self._environment_profile

    def _read_profile(self) -> LlmEnvProfile:
        name = known_model_id(self._ordinary_arm)
        if not self._options.live:
            return LlmEnvProfile(model=name or "")
        default = read_certificator_profile()
        # Cases may all name their models, and then the default one need not exist.
        if self.serves_ordinary_tests:
            name = self._run_source.prepare(self.ordinary_caller)
        name = name or default.model
        settings = self._settings.of(self._ordinary_scope, name)
        profile = replace(settings.applied_to(default), model=settings.model or name)
        protect_profile(default, self._redactor)
        protect_profile(profile, self._redactor)
        return profile

    def fake_chat(self, item: pytest.Item) -> FakeChat:
        if ASSIGNMENT not in item.stash:
            return FakeChat()
        suite, trial = item.stash[ASSIGNMENT]
        return FakeChat.of(suite.plan.case(trial).fake)

    def chat(self, item: pytest.Item, fake: FakeChat, profile: LlmEnvProfile) -> Chat:
        own_profile = None
        if profile is not self._environment_profile:
            own_profile = profile
            protect_profile(profile, self._redactor)
        caller = self._caller(item)._replace(profile=own_profile)
        source = pick_source(caller, self._run_source, fake)
        chat: Chat
        if source is fake:
            chat = fake
        elif ASSIGNMENT in item.stash:
            chat = BoundChat(source, caller, fake.calls)
        else:
            chat = _OrdinaryChat(source, caller, fake.calls)
        item.stash[_OUR_CHAT] = (chat, Overrides(fake=fake, profile=own_profile))
        return chat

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
        return self.ordinary_caller._replace(scope=scope, case_id=item.nodeid)
