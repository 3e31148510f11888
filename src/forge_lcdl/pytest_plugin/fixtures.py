"""The fixtures, for cases and ordinary tests alike. What they need is imported when they are used."""

from typing import TYPE_CHECKING

import pytest

from forge_lcdl.pytest_plugin.activation import activate

if TYPE_CHECKING:
    from forge_lcdl.client.fake import FakeChat
    from forge_lcdl.env import LlmEnvProfile
    from forge_lcdl.pytest_plugin.marked.case_fixture import LcdlCase
    from forge_lcdl.tasks import TaskRunner
    from forge_lcdl.types import Chat


@pytest.fixture(scope="session")
def _lcdl_environment(pytestconfig: pytest.Config) -> "LlmEnvProfile":
    """Its name among a test's fixtures shows, before anything runs, that the test relies on the LLM_* variables."""
    return activate(pytestconfig).item_chats.profile()


@pytest.fixture(scope="session")
def lcdl_profile(_lcdl_environment: "LlmEnvProfile") -> "LlmEnvProfile":
    """The gateway and model of a live run. Offline it has no URL and no key."""
    return _lcdl_environment


@pytest.fixture
def lcdl_fake_chat(request: pytest.FixtureRequest) -> "FakeChat":
    """Scripts `lcdl_chat`, and an intercepted app, with `.reply(*replies)`, and lists what it was asked in `.calls`.

    A live or replayed run ignores the script, so one test runs all three ways.
    """
    return activate(request.config).item_chats.fake_chat(request.node)


@pytest.fixture
def lcdl_chat(request: pytest.FixtureRequest, lcdl_fake_chat: "FakeChat", lcdl_profile: "LlmEnvProfile") -> "Chat":
    """A chat that is fake, replayed or live, as the run is."""
    return activate(request.config).item_chats.chat(request.node, lcdl_fake_chat, lcdl_profile)


@pytest.fixture
def lcdl_case(request: pytest.FixtureRequest) -> "LcdlCase":
    """The case that an `lcdl_eval` test is running, with `.calls`, `.tool_calls` and `.expect(output, expected)`."""
    return activate(request.config).case_of(request.node)


@pytest.fixture
def lcdl_runner(lcdl_chat: "Chat", lcdl_profile: "LlmEnvProfile") -> "TaskRunner":
    """A TaskRunner bound to `lcdl_chat` and `lcdl_profile`."""
    from forge_lcdl.tasks import TaskRunner

    return TaskRunner(lcdl_chat, lcdl_profile)
