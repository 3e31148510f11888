import hashlib
import json

import pytest

from forge_lcdl import Ok, TaskSpec, register_task, run_task
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
from forge_lcdl.types import ChatResult, ToolCall

from support import answer, in_turn, live, run, write

pytestmark = pytest.mark.usefixtures("project")
TEXT = TaskSpec("t", prompt="Say {{ text }}")
STRUCTURED = TaskSpec("t", prompt="Say {{ text }}", output_schema={"type": "object"})
CALLS = [ToolCall("c1", "find", {})]
FIND = [{"name": "find"}]


def asked(spec, *replies, examples=()):
    """Run the task, and return its result with the messages and options of each call."""
    calls = []

    def chat(messages, **options):
        reply = replies[len(calls)]
        calls.append({"messages": list(messages), **options})
        return ChatResult(True, reply) if isinstance(reply, str) else reply

    register_task(spec)
    payload = {"text": "hi", "examples": list(examples)}
    return run_task("t", "v1", payload, chat=chat, max_attempts=len(replies)), calls


@pytest.mark.parametrize(("reply", "text"), [("<think>Hm.</think> Hello.\n", "Hello."), ("42", "42")])
def test_a_text_task_returns_the_text_without_reasoning(reply, text):
    assert asked(TEXT, reply)[0] == Ok(text)


def test_a_text_task_asks_for_no_format():
    _, (call,) = asked(TEXT, "Hello.")
    assert call["messages"] == [{"role": "user", "content": "Say hi"}]
    assert "response_format" not in call


def test_examples_are_shown_as_plain_text():
    _, (call,) = asked(TEXT, "Hello.", examples=[{"input": "Say bye", "output": "Bye."}])
    assert call["messages"][1] == {"role": "assistant", "content": "Bye."}


@pytest.mark.parametrize(
    ("reply", "kind", "reask"),
    [
        (" ", "empty", "Your reply was empty. Reply again with your answer."),
        ("<think>Hm.</think>", "empty", "Your reply was empty. Reply again with your answer."),
        (ChatResult(True, "Hel", "length"), "cut_off", "Your reply was cut off. Reply again, and keep it short."),
    ],
)
def test_bad_text_is_asked_again_in_its_own_words(reply, kind, reask):
    result, calls = asked(TEXT, reply, reply)
    assert result.error.kind == kind
    assert calls[1]["messages"][-1]["content"] == reask


@pytest.mark.parametrize("body", ["", "<think>Hm.</think>"])
@pytest.mark.parametrize(("spec", "output"), [(TEXT, ""), (STRUCTURED, None)])
def test_calls_alone_suffice_for_a_case_that_expects_calls(spec, output, body):
    fake = ChatResult(True, body, tool_calls=CALLS)
    case = BenchmarkCase("a", input={"text": "hi"}, fake=fake, expect_calls=FIND)
    (row,) = run(BenchmarkSuite("s", cases=[case], task=spec)).case_results
    assert (row.outcome, row.output) == ("passed", output)


def test_calls_in_place_of_json_are_not_asked_again():
    result, calls = asked(STRUCTURED, ChatResult(True, "", tool_calls=CALLS), "{}")
    assert result.error.kind == "not_json"
    assert result.error.message == "the model called a tool instead of answering"
    assert len(calls) == 1


def first_hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]


def replayed_without_calls(gateway, spec, body, **expectations):
    """Replay a reply from a recording of the first release, which did not keep tool calls."""
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    gateway.respond = in_turn(answer(body, "tool_calls", tool_calls=[call]))
    case = BenchmarkCase("a", input={"text": "hi"}, **expectations)
    suite = BenchmarkSuite("s", cases=[case], task=spec, recording="r.jsonl")
    live(suite)
    sent = gateway.calls[-1].body
    # That release kept a hash of each message and of each long value.
    turns = [f"{message['role']}:{first_hash(message)}" for message in sent.pop("messages")]
    model = sent.pop("model")
    params = {name: f"#{first_hash(value)}" if isinstance(value, dict) else value for name, value in sent.items()}
    entry = {"suite": "s", "model": model, "case": "a", "repeat": 1, "occurrence": 1}
    entry["request"] = {"model": model, "messages": turns, "params": params}
    entry["reply"] = {"ok": True, "body": body, "finish_reason": "tool_calls"}
    write("r.jsonl", f'{{"lcdl_recording": 1}}\n{json.dumps(entry)}\n')
    (row,) = run(suite).case_results
    return row


def test_lost_calls_leave_a_schema_tasks_reply_empty(gateway):
    assert replayed_without_calls(gateway, STRUCTURED, "").failure_kind == "empty"


@pytest.mark.parametrize(("spec", "expect_calls"), [(TEXT, None), (STRUCTURED, FIND)])
def test_lost_calls_are_a_miss_where_they_matter(gateway, spec, expect_calls):
    row = replayed_without_calls(gateway, spec, "", expect_calls=expect_calls)
    assert row.outcome == "error"
    assert "recorded without its tool calls" in row.error


def test_calls_beside_text_are_not_read(gateway):
    assert replayed_without_calls(gateway, TEXT, "Hello.", expect="Hello.").outcome == "passed"
