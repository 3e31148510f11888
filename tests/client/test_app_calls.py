"""Tool calls, async calls and an app's own requests, from a target to the gateway and back from the recording."""

import asyncio
import json
import os
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.types import ToolCall

from support import (
    HI,
    KEY,
    Gateway,
    Http,
    answer,
    app_request,
    error,
    in_case,
    in_turn,
    live,
    one_case,
    report,
    wait_until,
    write,
    write_first_format,
)

FILE = Path("replies.jsonl")
TOOLS = [{"type": "function", "function": {"name": "find"}}]
USAGE = {"input_tokens": 7, "output_tokens": 2}
FIND = ToolCall("c1", "find", {"n": 1})


def calling(arguments='{"n": 1}', text=None, **message):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": arguments}}
    return answer(text, finish="tool_calls", tool_calls=[call], **message)


RESPONSES = {
    "chat/completions": {**calling(text="hello").body, "model": "served"},
    "responses": {
        "status": "completed",
        "error": None,
        "usage": USAGE,
        "output": [
            {"type": "message", "content": [{"type": "output_text", "text": "hello"}]},
            {"type": "function_call", "id": "item", "call_id": "c1", "name": "find", "arguments": '{"n": 1}'},
        ],
    },
    "messages": {
        "stop_reason": "tool_use",
        "usage": USAGE,
        "content": [
            {"type": "text", "text": "hello"},
            {"type": "tool_use", "id": "c1", "name": "find", "input": {"n": 1}},
        ],
    },
    "embeddings": {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 3}},
}


@pytest.fixture
def gateway(gateway, monkeypatch):
    """A gateway that speaks each API. No model is named, so the app's own is asked."""
    monkeypatch.delenv("LLM_MODEL")
    gateway.respond = lambda call: Http(200, RESPONSES[call.path.removeprefix("/v1/")])
    return gateway


def ask(api="chat/completions", text="hi", headers=None, **fields):
    content = (
        {"input": text} if api in ("responses", "embeddings") else {"messages": [{"role": "user", "content": text}]}
    )
    return app_request(api, {"model": "mini", **content, **fields}, headers)


def app(work, **options):
    return in_case(lambda chat: work(), intercept=True, recording=FILE, **options)


def relayed(api="chat/completions", **options):
    return app(lambda: ask(api), **options)


def with_tools(**options):
    return in_case(lambda chat: chat(HI, tools=TOOLS), model="small", recording=FILE, **options).value


@pytest.mark.parametrize("api", ["chat/completions", "responses", "messages"])
def test_each_api_is_read_and_replayed(gateway, api):
    for ran in (relayed(api, live=True), relayed(api)):
        assert ran.value == Http(200, RESPONSES[api])
        assert ran.row.raw_output == "hello"
        assert ran.row.tool_calls == [{"name": "find", "arguments": {"n": 1}}]
        assert ran.row.usage["completion_tokens"] > 0
        assert ran.result.summary[0].warnings == []
    assert len(gateway.calls) == 1


def test_a_request_goes_as_it_is(gateway):
    gateway.respond = in_turn(error(400, "response_format is not supported", param="response_format"))
    fields = {"response_format": {"type": "json_object"}, "stop": None}
    assert app(lambda: ask(**fields), live=True).value.status == 400
    assert [call.body for call in gateway.calls] == [{"model": "mini", "messages": HI, **fields}]


def test_messages_go_to_the_models_own_gateway_with_anthropics_headers(gateway, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key-123")
    with Gateway() as other:
        other.respond = gateway.respond
        write("pyproject.toml", f'[tool.lcdl.models.mini]\nbase_url = "{other.url}"\napi_key_env = "OTHER_KEY"')
        app(lambda: ask("messages", headers={"anthropic-beta": "x"}), live=True)
    headers = other.calls[0].headers
    assert headers["x-api-key"] == "other-key-123"
    assert headers["anthropic-beta"] == "x"
    assert headers["anthropic-version"] == "2023-06-01"
    assert "authorization" not in headers


@pytest.mark.parametrize(
    ("model", "swap", "api", "sent", "is_tested"),
    [
        ("nano", None, "chat/completions", "nano", True),
        ("nano", "mini", "chat/completions", "nano", True),
        ("nano", "big", "chat/completions", "mini", False),
        ("nano", None, "embeddings", "mini", False),
        (None, "big", "chat/completions", "mini", True),
    ],
)
def test_which_model_is_asked(gateway, model, swap, api, sent, is_tested):
    options = {"suite": {"swap": swap}, "model": [model] if model else []}
    for ran in (relayed(api, live=True, **options), relayed(api, **options)):
        assert ran.value.status == 200
        assert ran.row.model_id == (model or "app")
        assert ran.result.verdict == ("pass" if is_tested else "incomplete")
    assert [call.body["model"] for call in gateway.calls] == [sent]
    assert json.loads(FILE.read_text().splitlines()[1])["model"] == (model or "app")


def test_the_default_model_does_not_replace_the_apps(gateway, monkeypatch):
    monkeypatch.setenv("LLM_MODEL", "small")
    assert relayed(live=True, has_chat=False).row.model_id == "app"
    assert gateway.calls[0].body["model"] == "mini"


def test_an_embedding_has_a_price_but_no_params(gateway):
    write("pyproject.toml", "[tool.lcdl.models.mini]\nprice = {input = 1e6, output = 0}\nparams = {seed = 1}")
    row = relayed("embeddings", live=True).row
    assert (row.usage["prompt_tokens"], row.usage["completion_tokens"]) == (3, 0)
    assert row.cost_usd == 3
    assert "seed" not in gateway.calls[0].body


REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
INCOMPLETE = {"output": [], "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


@pytest.mark.parametrize(
    ("api", "body", "field", "meaning"),
    [
        ("responses", {"output": [REFUSAL]}, "failure_kind", "refused"),
        ("messages", {"content": [], "stop_reason": "refusal"}, "failure_kind", "refused"),
        ("responses", INCOMPLETE, "finish_reason", "length"),
    ],
)
def test_a_refused_or_incomplete_reply_is_known_as_such_and_recorded_whole(gateway, api, body, field, meaning):
    gateway.respond = in_turn(Http(200, body))
    relayed(api, live=True)
    assert relayed(api).value.body == body
    assert json.loads(FILE.read_text().splitlines()[1])["reply"][field] == meaning


def test_a_whole_response_is_saved_without_a_key_or_an_infinity(gateway):
    body = calling(json.dumps({"key": KEY}).replace("-", "\\u002d")).body
    gateway.respond = in_turn(Http(200, {**body, "echo": KEY, "logprob": float("-inf")}))
    assert relayed(live=True).row.outcome == "passed"
    assert KEY[-12:] not in FILE.read_text()
    assert "Infinity" not in FILE.read_text()


def test_a_404_names_the_path(gateway):
    gateway.respond = in_turn(Http(404, "Not Found"))
    assert "/v1/responses" in relayed("responses", live=True).row.error


MARKED = """
import pytest
from support import HI, app_request

def ask(**fields):
    return app_request("chat/completions", {{"model": "mini", "messages": HI, **fields}})

@pytest.fixture(scope="module")
def index():
    ask()

@pytest.mark.lcdl_eval(recording="replies.jsonl")
{}
"""


def run_marked(project, test, *flags):
    write("test_it.py", MARKED.format(test))
    return project.runpytest("--lcdl-intercept", "--lcdl-out=out.json", *flags)


def test_without_a_gateway_a_live_run_leaves_the_sdks_variables_alone(project):
    names = app(lambda: list(os.environ), live=True, has_chat=False).value
    assert [name for name in names if name.startswith(("OPENAI_", "ANTHROPIC_"))] == []


def test_a_chat_without_a_gateway_is_an_error_before_the_run(project):
    with pytest.raises(SetupError, match="LLM_BASE_URL"):
        live(1, intercept=True)


def test_a_gateway_without_a_key_is_a_reply_to_an_ordinary_tests_app(project, gateway, monkeypatch):
    monkeypatch.delenv("LLM_API_KEY")
    write("test_it.py", MARKED.format("def unused(): pass") + "def test_it(): print('GOT', ask())")
    result = project.runpytest("--lcdl-intercept", "--live")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["GOT*400*LLM_API_KEY*"])


def test_a_miss_names_the_field_and_the_command(project, gateway):
    run_marked(project, "def test_it(): ask(top_p=1)", "--live")
    run_marked(project, "def test_it(): ask(top_p=0.5)")
    message = report()["case_results"][0]["error"]
    assert "top_p changed from 1 to 0.5" in message
    assert message.endswith("pytest test_it.py::test_it --live --lcdl-resume --lcdl-intercept")


def test_an_apps_chat_is_replayed_with_its_models_settings_and_no_variable(gateway, monkeypatch):
    write("pyproject.toml", '[tool.lcdl.models.small]\nmodel = "vendor/small"\nparams = {seed = 1}')
    in_case(lambda chat: chat(HI), intercept=True, recording=FILE, live=True)
    assert gateway.calls[0].body["model"] == "vendor/small"
    for name in ("LLM_BASE_URL", "LLM_API_KEY"):
        monkeypatch.delenv(name)
    replayed = in_case(lambda chat: chat(HI), intercept=True, recording=FILE)
    assert replayed.value.body == "hello"
    assert [entry.model_id for entry in replayed.result.summary] == ["app"]


def test_a_fixtures_calls_count_for_no_model(project, gateway):
    for flags in (["--live"], []):
        result = run_marked(project, "def test_it(index): ask()", "--lcdl-model=nano", *flags)
        result.assert_outcomes(passed=1, failed=1)
        result.stdout.fnmatch_lines(["verdict incomplete: the fixture index asked the app's own model*"])
        assert [(row["model_id"], row["attempts"]) for row in report()["case_results"]] == [("nano", 1)]
    assert [call.body["model"] for call in gateway.calls] == ["mini", "nano"]


def test_a_fixtures_miss_is_called_a_fixtures(project, gateway):
    run_marked(project, "def test_it(): ask(seed=1)", "--live")
    result = run_marked(project, "def test_it(index): ask(seed=1)")
    assert "this fixture's calls were never recorded" in result.stdout.str()


def test_volatile_text_is_sent_but_ignored_in_finding_and_counting(gateway):
    def said(*numbers, **options):
        def work():
            return [ask(text=f"at {n}", user=f"u{n}", prompt_cache_key=chr(ord("a") + n)) for n in numbers]

        replies = app(work, suite={"volatile": [r"\d+"]}, **options).value
        return [reply.body["choices"][0]["message"]["content"] for reply in replies]

    gateway.respond = in_turn(answer("first"), answer("second"))
    said(1, 2, live=True)
    assert gateway.calls[1].body["messages"][0]["content"] == "at 2"
    assert said(3, 4) == ["first", "second"]


@pytest.mark.parametrize(("text", "arguments"), [('{"n": 1}', {"n": 1}), (" ", {}), ("[1]", "[1]"), ('{"n', '{"n')])
def test_a_reply_of_calls_alone(gateway, text, arguments):
    gateway.respond = in_turn(calling(text, reasoning="hmm"))
    for reply in (with_tools(live=True), with_tools()):
        assert reply.ok
        assert reply.body == ""
        assert reply.tool_calls == (ToolCall("c1", "find", arguments),)


def test_an_empty_reply_to_a_request_with_tools_has_lost_nothing(gateway):
    gateway.respond = in_turn(answer(""))
    for reply in (with_tools(live=True), with_tools()):
        assert reply.ok
        assert reply.tool_calls == ()


@pytest.fixture
def lost_calls(gateway):
    """Record a reply as release 0.1 did, without its tool calls."""
    reply = {"ok": True, "body": "hello", "finish_reason": "tool_calls"}
    write_first_format(FILE, "small", {"model": "small", "params": {"tools": TOOLS}}, reply)


def test_reading_calls_that_were_not_recorded_is_a_miss(lost_calls):
    def read(chat):
        with suppress(LookupError):
            list(chat(HI, tools=TOOLS).tool_calls)

    row = in_case(read, recording=FILE).row
    assert row.failure_kind == "replay_miss"
    assert "resume" in row.error


def test_a_resume_asks_again_for_calls_that_were_not_recorded(lost_calls):
    assert with_tools(live=True, resume=True).tool_calls == (FIND,)


def test_fake_calls_have_fixed_and_distinct_ids(project):
    fake = {"$calls": [{"name": "find", "arguments": {"n": 1}}]}
    first, second = in_case(lambda chat: (chat(HI), asyncio.run(chat.acall(HI))), fake).value
    assert first.tool_calls == (replace(FIND, id="call_1"),)
    assert second.tool_calls == (replace(FIND, id="call_2"),)


@pytest.mark.parametrize("calls", ["find", [], [{}], [{"name": "a", "args": {}}], [{"name": "a", "arguments": 1}]])
def test_malformed_fake_calls_are_refused(lcdl_fake_chat, calls):
    with pytest.raises(ValueError, match=r"\$calls"):
        lcdl_fake_chat.reply({"$calls": calls})


OWN_CHAT = """
import threading, pytest
from forge_lcdl.types import ChatResult

@pytest.fixture
def lcdl_chat():
    return lambda messages, **options: ChatResult(True, threading.current_thread().name)
"""
OWN_CHATS_TARGET = """
import threading
from support import HI, app_request

async def target(input, chat):
    assert (await chat.acall(HI)).body != threading.current_thread().name
    return app_request("chat/completions", {"model": "mini", "messages": HI}).body["choices"][0]["message"]["content"]
"""


def test_an_own_chat_runs_on_a_thread_and_leaves_an_apps_calls_alone(project):
    write("conftest.py", OWN_CHAT)
    write("steps.py", OWN_CHATS_TARGET)
    write("s.lcdl.yaml", "target: steps:target\ncases: [{fake: faked, expect: faked}]")
    project.runpytest("--lcdl-intercept").assert_outcomes(passed=1)


def test_an_ordinary_tests_live_chat_can_be_awaited(project, gateway):
    test = f"def test_it(lcdl_chat): assert asyncio.run(lcdl_chat.acall({HI})).body == 'hello'"
    write("test_it.py", f"import asyncio\n{test}")
    project.runpytest("--live").assert_outcomes(passed=1)


@pytest.mark.parametrize("on_its_own_loop", [True, False])
def test_a_cancelled_waiter_leaves_its_call_to_be_saved(gateway, on_its_own_loop):
    released = threading.Event()
    gateway.respond = lambda call: released.wait(30) and answer("paid for")

    async def give_up(input, chat):
        waiter = asyncio.create_task(chat.acall(HI))
        await asyncio.to_thread(wait_until, lambda: gateway.calls)
        waiter.cancel()
        await asyncio.wait([waiter])
        released.set()

    target = (lambda input, chat: asyncio.run(give_up(input, chat))) if on_its_own_loop else give_up
    live(one_case(target), recording=FILE)
    assert "paid for" in FILE.read_text()
