"""Each call of a marked test can be read, and a helper takes part without being tested."""

import json
from pathlib import Path

import pytest

from forge_lcdl.providers.conversation import turns_of
from forge_lcdl.providers.wire import APIS

from support import KEY, answer, error, report, write

HELPED = "lcdl_chat(user(lcdl_case.chat('customer')(user('Complain.')).body))"


@pytest.fixture
def run(project, gateway):
    def run(body, *flags, marker="", top=""):
        test = f"@pytest.mark.lcdl_eval(recording='r.jsonl', {marker})\ndef test_it(lcdl_chat, lcdl_case):\n    {body}"
        write("test_it.py", f"import pytest\nfrom recorded_apps import ask, user\n{top}\n{test}")
        result = project.runpytest("--lcdl-intercept", "--lcdl-out", "out.json", *flags)
        return result, report()["case_results"][0]

    return run


CALL = ("assistant", 'find({"n": 1})')
RESULT = ("tool", "city: Gent\ncode: '0042'")
FOUND = {"city": "Gent", "code": "0042"}
TEXT = json.dumps(FOUND)


@pytest.mark.parametrize(
    ("api", "field", "call", "result"),
    [
        (
            "chat/completions",
            "messages",
            {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": '{"n":1}'}}]},
            {"role": "tool", "tool_call_id": "c", "content": TEXT},
        ),
        (
            "responses",
            "input",
            {"type": "function_call", "name": "find", "arguments": '{"n":1}'},
            {"type": "function_call_output", "output": TEXT},
        ),
        (
            "messages",
            "messages",
            {
                "role": "assistant",
                "content": [{"type": "thinking"}, {"type": "tool_use", "name": "find", "input": {"n": 1}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": TEXT}]}]},
        ),
        (
            "gemini",
            "contents",
            {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"n": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": FOUND}}]},
        ),
        (
            "converse",
            "messages",
            {"role": "assistant", "content": [{"toolUse": {"name": "find", "input": {"n": 1}}}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"json": FOUND}]}}]},
        ),
    ],
)
def test_a_tools_call_and_result_read_alike_in_every_api(api, field, call, result):
    messages = APIS[api].messages_of({field: [call, result]})
    assert [turn for message in messages for turn in turns_of(message)] == [CALL, RESULT]


def test_a_tools_failure_is_marked():
    result = {"type": "tool_result", "is_error": True, "content": "No such order"}
    assert turns_of({"role": "user", "content": [result]}) == [("tool", "[error] No such order")]


def test_a_picture_is_named_and_not_kept():
    parts = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    assert turns_of({"role": "user", "content": parts}) == [("user", "What is it?\n[image]")]


@pytest.mark.parametrize(
    ("api", "whole", "name"),
    [
        ("responses", {"output": [{"type": "web_search_call", "action": {"query": "hours"}}]}, "web_search"),
        (
            "messages",
            {"content": [{"type": "server_tool_use", "name": "web_search", "input": {"q": "hours"}}]},
            "web_search",
        ),
        ("gemini", {"candidates": [{"groundingMetadata": {"webSearchQueries": ["hours"]}}]}, "google_search"),
    ],
)
def test_a_search_by_the_provider_is_a_tool_call(api, whole, name):
    (call,) = APIS[api].answer(whole).tool_calls
    assert call.name == name
    assert "hours" in json.dumps(call.arguments)


def test_a_passed_cases_messages_are_only_on_the_page(run, gateway):
    gateway.respond = lambda call: answer("It is late.")
    _, row = run("ask('Ottoline asks'); ask('Again')", "--live", "--lcdl-html", "run.html")
    assert [(report()["texts"][call["reply"]], call["messages"]) for call in row["calls"]] == [("It is late.", [])] * 2
    assert "Ottoline" not in Path("out.json").read_text()
    assert "Ottoline" in Path("run.html").read_text()


def test_the_terminal_shows_each_message_once_as_text_and_without_a_key(run, gateway):
    gateway.respond = lambda call: answer("Lost \x1b[2J in Gent")
    body = "first = ask(FIRST); ask(FIRST, os.environ['LLM_API_KEY']); pytest.fail('no')"
    result, _ = run(body, "--live", top="import os\nFIRST = 'Where is it? ' + 'x' * 9000")
    shown = result.stdout.str().partition("- conversation -")[2]
    assert (shown.count("Where is it?"), shown.count(r"Lost \x1b[2J in Gent")) == (1, 2)
    assert "x" * 400 not in shown
    assert KEY not in shown + Path("out.json").read_text()


def test_a_helper_is_recorded_but_not_replaced_or_billed_to_the_case(run, gateway):
    gateway.respond = lambda call: answer("Help!")
    for flags in (["--live"], []):
        result, row = run(f"{HELPED}; assert len(lcdl_case.calls) == 1", "--lcdl-model", "nano", *flags)
        assert result.ret == 0
        assert [(call["role"], call["model"]) for call in row["calls"]] == [("helper", "customer"), ("test", "nano")]
        assert (row["attempts"], row["usage"]["prompt_tokens"]) == (1, 50)
    assert [call.body["model"] for call in gateway.calls] == ["customer", "nano"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (answer(""), "error"),
        (answer("I was", "length"), "error"),
        (answer(None, refusal="No."), "error"),
        (error(401, "Wrong key"), "gateway_error"),
    ],
)
def test_a_helper_that_fails_is_not_the_models_miss(run, gateway, reply, outcome):
    gateway.respond = lambda call: reply if call.body["model"] == "customer" else answer("Fine.")
    result, row = run(HELPED, "--live")
    assert (row["outcome"], len(gateway.calls)) == (outcome, 1)
    assert row["error"] in result.stdout.str()


def test_a_helpers_reply_is_no_evidence_that_a_model_was_tested(run, gateway):
    gateway.respond = lambda call: answer("Help!")
    result, _ = run("lcdl_case.chat('customer')(user('Complain.'))", "--live")
    assert (result.ret, report()["verdict"]) == (1, "incomplete")


def test_a_conftests_chat_does_not_play_the_helper(run, gateway):
    gateway.respond = lambda call: answer("Help!")
    echo = "def lcdl_chat(): return lambda messages, **options: ChatResult(True, messages[0]['content'])"
    top = f"from forge_lcdl.types import ChatResult\n@pytest.fixture\n{echo}"
    assert run(f"assert {HELPED}.body == 'Help!'", "--live", top=top)[1]["outcome"] == "passed"


@pytest.mark.parametrize(
    "check", ["verdict", "verdict.passed", "verdict, verdict.reason", "lcdl_case.judge('Hi', 'Is kind')"]
)
def test_a_judges_no_is_told_once(run, gateway, check):
    gateway.respond = lambda call: answer({"reason": "It is curt.", "pass": False})
    body = f"verdict = lcdl_case.judge('Hi', 'Is kind'); assert {check}"
    _, row = run(body, "--live", marker="judge={'model': 'big'}")
    assert row["error"] == 'the judge says that it does not meet "Is kind": It is curt.'


def test_a_failed_assert_has_no_address_in_its_row(run):
    assert run("assert callable(object())")[1]["error"] == "assert callable(object())"
