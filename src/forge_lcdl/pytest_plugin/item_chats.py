"""What the fixtures hand to one item."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl.chat.fake import ChatCall, FakeChat
from forge_lcdl.chat.reply import Reply
from forge_lcdl.engine.asking import ORDINARY_TESTS, Asker, BoundChat, ChatSource, uses_fakes
from forge_lcdl.engine.plan import SuiteInfo, path_for
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.pytest_plugin.nodes import CaseItem
from forge_lcdl.types import Chat, Message

# Faults of the run, not of the gateway: a test that expects an error must not pass on one of these.
_ENDS_A_TEST = ("not_saved", "replay_miss", "stopped")


class _ItemChat(BoundChat):
    def __init__(self, source: ChatSource, asker: Asker, calls: list[ChatCall]) -> None:
        super().__init__(source, asker)
        self._calls = calls

    def __call__(self, messages: list[Message], *, timeout: float | None = None, **options: Any) -> Reply:
        self._calls.append(ChatCall(list(messages), options))
        reply = super().__call__(messages, timeout=timeout, **options)
        if reply.failure_kind in _ENDS_A_TEST and self.asker.suite.suite_id == ORDINARY_TESTS:
            pytest.fail(reply.body, pytrace=False)
        return reply


class ItemChats:
    def __init__(self, options: BenchmarkRunConfig, source: ChatSource) -> None:
        self._options, self._source, self._home = options, source, Path.cwd()
        recording = path_for(options.recording, ORDINARY_TESTS) if options.recording else None
        self._tests = SuiteInfo(ORDINARY_TESTS, models=tuple(options.model), recording=recording)
        self._latest: Chat | None = None
        self.serves_ordinary_tests = False

    @cached_property
    def asker(self) -> Asker:
        """Ordinary tests run once, so they get the first of the run's models."""
        return Asker(self._tests, self._source.models(self._tests)[0])

    @cached_property
    def profile(self) -> LlmEnvProfile:
        if not self._options.live:
            return LlmEnvProfile(model=self.asker.model)
        from forge_lcdl.chat.settings import ModelSettings, profile_for, read_model_settings

        profile = read_certificator_profile()
        # Cases may all name their models, and then the default one need not exist.
        found = self._source.model_id(self.asker) if self.serves_ordinary_tests else self.asker.model
        name = found or profile.model
        settings = read_model_settings(self._home).get(name) or ModelSettings()
        return replace(profile_for(settings, profile), model=settings.model or name)

    def fake_chat(self, item: pytest.Item) -> FakeChat:
        return FakeChat.of(item.case.fake) if isinstance(item, CaseItem) else FakeChat()

    def chat(self, item: pytest.Item, fake: FakeChat, profile: LlmEnvProfile) -> Chat:
        if isinstance(item, CaseItem):
            asker = Asker(item.run.info, item.unit.model or "", item.unit.case_id, item.unit.repeat)
        else:
            asker = self.asker._replace(case_id=item.nodeid)
        asker = asker._replace(profile=None if profile is vars(self).get("profile") else profile)
        self._latest = fake if uses_fakes(asker.suite, self._options) else _ItemChat(self._source, asker, fake.calls)
        return self._latest

    def is_latest(self, chat: Chat) -> bool:
        """Whether this is the chat that our own fixture last made."""
        return chat is self._latest
