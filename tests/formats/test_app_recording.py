"""A recording with tool calls and an app's own requests must replay in every later release. Never regenerate it."""

from pathlib import Path

import pytest

from forge_lcdl.types import ToolCall

from support import app_request, in_case

SAMPLE = Path(__file__).parent / "2" / "replies.jsonl"
MESSAGES = [{"role": "user", "content": "at 99"}]

pytestmark = pytest.mark.usefixtures("project")


def replayed(work):
    return in_case(work, suite={"volatile": [r"\d+"]}, recording=SAMPLE, intercept=True)


@pytest.mark.parametrize(
    ("api", "field"), [("chat/completions", "messages"), ("responses", "input"), ("messages", "messages")]
)
def test_an_apps_request_still_finds_its_reply(api, field):
    ran = replayed(lambda chat: app_request(api, {"model": "mini", field: MESSAGES}))
    assert ran.row.tool_calls == [{"name": "find", "arguments": {"n": 1}}]
    assert "usage" in ran.value.body


def test_an_apps_chat_still_finds_its_reply():
    ran = replayed(lambda chat: chat(MESSAGES))
    assert ran.value.tool_calls == (ToolCall("c1", "find", {"n": 1}),)
    assert ran.value.body == "howdy"
    assert ran.row.warnings == []
