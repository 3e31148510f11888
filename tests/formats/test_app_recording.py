"""A recording with tool calls and an app's own requests must replay in every later release. Never regenerate it."""

import asyncio
from pathlib import Path

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.benchmarks import BenchmarkRunConfig
from forge_lcdl.client.bound import BoundChat
from forge_lcdl.client.source import open_run_client
from forge_lcdl.core.exchange import AppRequest, Caller, Scope
from forge_lcdl.types import ToolCall

SAMPLE = Path(__file__).parent / "2" / "replies.jsonl"
MESSAGES = [{"role": "user", "content": "at 99"}]


@pytest.fixture
def chat(project):
    caller = Caller(Scope("s", "replay", SAMPLE, volatile=(r"\d+",)), case_id="a", is_app=True)
    return BoundChat(open_run_client(BenchmarkRunConfig(), Redactor()), caller)


@pytest.mark.parametrize("api", ["chat/completions", "responses", "messages"])
def test_an_apps_request_still_finds_its_reply(chat, api):
    reply = asyncio.run(chat.relay(AppRequest(api, "mini", {"messages": MESSAGES}, MESSAGES, {}, {})))
    assert reply.tool_calls == (ToolCall("c1", "find", {"n": 1}),)
    assert "usage" in reply.whole


def test_an_apps_chat_still_finds_its_reply_and_its_warning(chat):
    reply = chat(MESSAGES)
    assert reply.tool_calls == (ToolCall("c1", "find", {"n": 1}),)
    assert "two replies to one request" in reply.warning
