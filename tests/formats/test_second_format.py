"""A recording of format 2 must replay in every later release. Never regenerate it: add a folder instead."""

import uuid
from pathlib import Path

import pytest

from recorded_apps import app_run, ask, outputs, post, user
from support import outcomes, parity_suite, run

# The folders are numbered in the order in which they were added. The first two hold format 1.
SAMPLE = Path(__file__).parent / "3" / "replies.jsonl"
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"properties": {"n": {}}, "required": ["n"]}}}]

pytestmark = pytest.mark.usefixtures("project")


def whole():
    return post("chat/completions", messages=user("Find 1."), tools=TOOLS, user="someone")


def streamed():
    return [event["choices"][0]["delta"] for event in post("chat/completions", messages=user("Greet."), stream=True)]


def embedding():
    return post("embeddings", input="abc")["data"]


def repeated():
    text = f"Close {uuid.uuid4()}."
    return ask(text) == text


def replayed(work):
    (output,) = outputs(app_run(lambda case: work(), [work.__name__], recording=SAMPLE))
    return output


def test_a_tasks_reply():
    result = run(parity_suite(1), recording=SAMPLE)
    assert outcomes(result) == ["passed"]
    assert result.summary[0].prompt_tokens == 50


def test_an_apps_whole_reply_with_what_it_repeats_of_the_request():
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n": 1}'}}
    assert replayed(whole) == {
        "model": "served",
        "choices": [{"message": {"content": None, "tool_calls": [call]}, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 50, "completion_tokens": 5},
        "user": "someone",
    }


def test_a_stream():
    assert replayed(streamed) == [{"content": "Grü"}, {"content": "ß dich "}, {"content": "😀"}, {}]


def test_an_embedding():
    assert replayed(embedding) == [{"index": 0, "embedding": [0.125, 3]}]


def test_a_uuid_that_the_reply_repeats():
    assert replayed(repeated) is True
