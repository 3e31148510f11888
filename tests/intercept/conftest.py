import asyncio
import os

import anthropic
import openai
import pytest

from forge_lcdl.core.exchange import Response
from forge_lcdl.intercept.interceptor import Interceptor


class Stub:
    """A recipient that notes what it is told, and gives one reply."""

    def __init__(self, text="hello", delay=0):
        self.reply = Response(True, text)
        self.delay = delay
        self.requests = []
        self.refusals = []
        self.finished = 0

    async def relay(self, request):
        self.requests.append(request)
        await asyncio.sleep(self.delay)
        self.finished += 1
        if isinstance(self.reply, BaseException):
            raise self.reply
        return self.reply

    def refuse(self, message):
        self.refusals.append(message)


@pytest.fixture
def make_stub():
    return Stub


@pytest.fixture
def bare_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LLM_", "OPENAI_", "ANTHROPIC_", "FORGE_LCDL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def interceptor(bare_environment, caplog):
    interceptor = Interceptor()
    yield interceptor
    interceptor.close()
    assert not caplog.get_records("call")


@pytest.fixture
def stub(interceptor):
    stub = Stub()
    with interceptor.serving(stub):
        yield stub


@pytest.fixture
def client(interceptor):
    with openai.OpenAI(timeout=20) as client:
        assert client.base_url.host == "127.0.0.1"
        yield client


@pytest.fixture
def claude(interceptor):
    with anthropic.Anthropic(timeout=20) as claude:
        assert claude.base_url.host == "127.0.0.1"
        yield claude
