import os
import sys
from importlib.util import find_spec

# pytester forgets modules that are first imported during an in-process run, and compiled ones cannot load twice.
import aiohttp  # noqa: F401
import jinja2.sandbox  # noqa: F401
import jsonschema_rs  # noqa: F401
import pytest
import yaml  # noqa: F401

from forge_lcdl.client import limits as retry
from forge_lcdl.tasks import catalog as registry

from support import KEY, Gateway

# The built-in suites load this file too, and must run without the dev extra.
if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    settings.load_profile("seeded")


@pytest.fixture
def project(pytester, monkeypatch):
    """An empty project as the working folder, with none of the developer's settings or an earlier test's state."""
    for name in list(os.environ):
        if (
            name.startswith(("LLM_", "OPENAI_", "ANTHROPIC_", "FORGE_LCDL_"))
            or name.lower().endswith("_proxy")
            or name == "CI"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("forge_lcdl.suites.registry._registered", {})
    monkeypatch.setattr(retry, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registry._tasks.cache_clear()
    pytester.makeini("[pytest]")
    return pytester


@pytest.fixture
def gateway(project, monkeypatch):
    """A gateway that the environment points to."""
    with Gateway() as server:
        monkeypatch.setenv("LLM_BASE_URL", server.url)
        monkeypatch.setenv("LLM_API_KEY", KEY)
        monkeypatch.setenv("LLM_MODEL", "small")
        yield server
