"""The fixtures, and the switch that turns the plugin on. Every pytest run loads this, so its imports are late."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from forge_lcdl.client.fake import FakeChat
    from forge_lcdl.env import LlmEnvProfile
    from forge_lcdl.intercept.interceptor import Interceptor
    from forge_lcdl.pytest_plugin.marked.case import LcdlCase
    from forge_lcdl.pytest_plugin.session import LcdlSession
    from forge_lcdl.tasks import TaskRunner
    from forge_lcdl.types import Chat

_SESSION = pytest.StashKey["LcdlSession"]()
_INTERCEPTOR = pytest.StashKey["Interceptor"]()


def start_interceptor(config: pytest.Config, *, is_live: bool) -> "Interceptor":
    """Start intercepting for `--lcdl-intercept`. Called again, it takes in the variables that a conftest has loaded."""
    if _INTERCEPTOR not in config.stash:
        from forge_lcdl._util.secrets import Redactor
        from forge_lcdl.pytest_plugin.interception import new_interceptor

        config.stash[_INTERCEPTOR] = new_interceptor(config, Redactor(), has_flag=True)
    config.stash[_INTERCEPTOR].set_variables(is_live=is_live)
    return config.stash[_INTERCEPTOR]


def activate(config: pytest.Config) -> "LcdlSession":
    """Load and register the plugin's parts, the first time that a run needs them."""
    if _SESSION not in config.stash:
        from forge_lcdl.pytest_plugin.session import LcdlSession

        interceptor = (
            start_interceptor(config, is_live=bool(config.option.lcdl_live)) if config.option.lcdl_intercept else None
        )
        config.stash[_SESSION] = LcdlSession(config, interceptor)
    return config.stash[_SESSION]


@pytest.fixture(scope="session")
def _lcdl_environment(pytestconfig: pytest.Config) -> "LlmEnvProfile":
    """Read the LLM_* variables. Its name among a test's fixtures shows beforehand that the test relies on them."""
    return activate(pytestconfig).contexts.profile()


@pytest.fixture(scope="session")
def lcdl_profile(_lcdl_environment: "LlmEnvProfile") -> "LlmEnvProfile":
    """The gateway and model of a live run. Offline it has no URL and no key."""
    return _lcdl_environment


@pytest.fixture
def lcdl_fake_chat(request: pytest.FixtureRequest) -> "FakeChat":
    """Scripts `lcdl_chat`, and an intercepted app, with `.reply(*replies)`, and lists what it was asked in `.calls`.

    A live or replayed run ignores the script, so one test runs all three ways.
    """
    return activate(request.config).contexts.fake_chat(request.node)


@pytest.fixture
def lcdl_chat(request: pytest.FixtureRequest, lcdl_fake_chat: "FakeChat", lcdl_profile: "LlmEnvProfile") -> "Chat":
    """A chat that is fake, replayed or live, as the run is."""
    return activate(request.config).contexts.chat(request.node, lcdl_fake_chat, lcdl_profile)


@pytest.fixture
def lcdl_case(request: pytest.FixtureRequest) -> "LcdlCase":
    """The case that an `lcdl_eval` test is running, with `.calls`, `.tool_calls` and `.expect(output, expected)`."""
    return activate(request.config).case_of(request.node)


@pytest.fixture
def lcdl_runner(lcdl_chat: "Chat", lcdl_profile: "LlmEnvProfile") -> "TaskRunner":
    """A TaskRunner bound to `lcdl_chat` and `lcdl_profile`."""
    from forge_lcdl.tasks import TaskRunner

    return TaskRunner(lcdl_chat, lcdl_profile)
