import os
import pkgutil
import sys
from importlib import import_module
from importlib.util import find_spec

import pytest

import forge_lcdl

from support import KEY, Gateway, Remote

# The built-in suites load this file too, and must run without the dev extra.
if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    settings.load_profile("seeded")


# The private names that tests rely on to run the product. Everything else goes through its public entry points.
LIMITS = {
    "first_backoff": "forge_lcdl.client.limits.FIRST_BACKOFF",  # seconds before the first retry
    "patience": "forge_lcdl.client.limits.PATIENCE",  # seconds for which a gateway may put a call off
    "progress_every": "forge_lcdl.runner.progress.LOG_EVERY",  # seconds between a log's progress lines
    "reply_bytes": "forge_lcdl.client.transport.MAX_BODY_BYTES",  # the size of the largest reply
    "request_bytes": "forge_lcdl.intercept.server.MAX_BODY_BYTES",  # the size of an app's largest request
    "transcript_room": "forge_lcdl.runner.transcripts._ROOM",  # how much of their messages a report's rows keep
}
REGISTERED_SUITES = "forge_lcdl.suites.registry._registered"
CACHED_TASKS = "forge_lcdl.tasks.catalog._tasks"

# An inner pytest run loads only these plugins, since loading all that are installed doubles its start-up time.
PLUGINS = ["forge_lcdl.pytest_plugin", "timeout", "xdist", "pytest_jsonreport"]


@pytest.fixture
def set_limits(monkeypatch):
    """Change some of LIMITS for this test, as in `set_limits(patience=0.2)`."""

    def set_limits(**values):
        for name, value in values.items():
            monkeypatch.setattr(LIMITS[name], value)

    return set_limits


@pytest.fixture
def reset_registries(monkeypatch):
    """Forget the suites and tasks that were registered, as a new process would."""

    def reset_registries():
        monkeypatch.setattr(REGISTERED_SUITES, {})
        pkgutil.resolve_name(CACHED_TASKS).cache_clear()

    return reset_registries


@pytest.fixture(scope="session")
def imported():
    """Import now what the product imports lazily.

    pytester forgets the modules that are first imported during an in-process run. Each run would import them again,
    which is slow, and which compiled modules do not survive.
    """
    for name in ("aiohttp", "bs4", "concurrent.futures.thread", "jinja2.sandbox", "jsonschema_rs", "yaml"):
        import_module(name)
    # httpx maps the exceptions of the first httpcore that it sees, and would not know those of a second.
    for name in filter(find_spec, ("httpcore", "httpcore2")):
        import_module(name)
    for module in pkgutil.walk_packages(forge_lcdl.__path__, "forge_lcdl."):
        import_module(module.name)


@pytest.fixture
def project(imported, pytester, monkeypatch, set_limits, reset_registries):
    """An empty project as the working folder, with none of the developer's settings or an earlier test's state."""
    for name in list(os.environ):
        if (
            name.startswith(("LLM_", "OPENAI_", "ANTHROPIC_", "AWS_", "AZURE_", "GEMINI_", "GOOGLE_", "FORGE_LCDL_"))
            or name.lower().endswith("_proxy")
            or name == "CI"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p {name}" for name in PLUGINS))
    # Without cached bytecode, each child process would spend most of its time compiling its imports.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # In this process, a module that a test rewrites within a second could be mistaken for its cached self.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    set_limits(first_backoff=0.002)
    reset_registries()
    pytester.makeini("[pytest]")
    return pytester


@pytest.fixture
def autoload(project, monkeypatch):
    """Let inner pytest runs load every installed plugin, as a user's run does."""
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_ADDOPTS")


@pytest.fixture
def provider(project, monkeypatch):
    """Where an SDK's request lands if nothing intercepts it, so that none leaves this machine."""
    with Gateway() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server


@pytest.fixture
def remote(project):
    """A provider that only the app's own code names."""
    with Remote() as server:
        yield server


@pytest.fixture
def openai_imported():
    """Import the SDK once, in place of once for each in-process run of an app."""
    import_module("openai.resources")


@pytest.fixture
def gateway(project, monkeypatch):
    """A gateway that the environment points to."""
    with Gateway() as server:
        monkeypatch.setenv("LLM_BASE_URL", server.url)
        monkeypatch.setenv("LLM_API_KEY", KEY)
        monkeypatch.setenv("LLM_MODEL", "small")
        yield server
