"""Tool calls, async calls and an app's own requests, from a bound chat to the gateway and back from the recording."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.benchmarks import BenchmarkRunConfig
from forge_lcdl.client.bound import BoundChat
from forge_lcdl.client.connect import chat_for_profile
from forge_lcdl.client.fake import FakeChat
from forge_lcdl.client.source import open_run_client, pick_source
from forge_lcdl.core.exchange import FIXTURE_REPEAT, AppRequest, Caller, Scope
from forge_lcdl.env import read_certificator_profile
from forge_lcdl.types import ChatResult, ToolCall, Usage

from support import KEY, Gateway, Http, answer, error, in_turn, wait_until, write

FILE = Path("replies.jsonl")
HI = [{"role": "user", "content": "hi"}]
TOOLS = [{"type": "function", "function": {"name": "find"}}]
USAGE = {"input_tokens": 7, "output_tokens": 2}
FIND = ToolCall("c1", "find", {"n": 1})


def calling(arguments='{"n": 1}', text=None, **message):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": arguments}}
    return answer(text, finish="tool_calls", tool_calls=[call], **message)


RESPONSES = {
    "chat/completions": calling(text="hello").body,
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
def gateway(gateway):
    gateway.respond = lambda call: Http(200, RESPONSES[call.path.removeprefix("/v1/")])
    return gateway


def request(api="chat/completions", model="mini", text="hi", headers=None, **options):
    messages = [{"role": "user", "content": text}]
    return AppRequest(api, model, {"messages": messages}, messages, options, headers or {})


def caller(model=None, repeat=1, **scope):
    """With no model, it is the app's."""
    return Caller(Scope("s", "live", FILE, selector=("t.py",), **scope), model, "a", repeat, is_app=model is None)


@contextmanager
def chat_of(who=None, **config):
    source = open_run_client(BenchmarkRunConfig(**config), Redactor())
    try:
        yield BoundChat(source, who or caller())
    finally:
        source.close(at_once=False)


def relayed(asked, who=None, **config):
    with chat_of(who, **config) as chat:
        return asyncio.run(chat.relay(asked))


@pytest.mark.parametrize("api", ["chat/completions", "responses", "messages"])
def test_each_api_is_read_and_replayed(gateway, api):
    for reply in (relayed(request(api), live=True), relayed(request(api))):
        assert reply.body == "hello"
        assert reply.tool_calls == (FIND,)
        assert reply.whole == RESPONSES[api]
        assert reply.usage.completion_tokens > 0
        assert not reply.is_aside
    assert len(gateway.calls) == 1


def test_a_request_goes_as_it_is(gateway):
    gateway.respond = in_turn(error(400, "response_format is not supported", param="response_format"))
    options = {"response_format": {"type": "json_object"}, "stop": None}
    assert not relayed(request(**options), live=True).ok
    assert [call.body for call in gateway.calls] == [{"model": "mini", "messages": HI, **options}]


def test_messages_go_to_the_models_own_gateway_with_anthropics_headers(gateway, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key-123")
    with Gateway() as other:
        other.respond = gateway.respond
        write("pyproject.toml", f'[tool.lcdl.models.mini]\nbase_url = "{other.url}"\napi_key_env = "OTHER_KEY"')
        relayed(request("messages", headers={"anthropic-beta": "x"}), live=True)
    headers = other.calls[0].headers
    assert headers["x-api-key"] == "other-key-123"
    assert headers["anthropic-beta"] == "x"
    assert headers["anthropic-version"] == "2023-06-01"
    assert "authorization" not in headers


@pytest.mark.parametrize(
    ("who", "asked", "sent", "is_aside"),
    [
        (caller("nano"), request(), "nano", False),
        (caller("nano", swap="mini"), request(), "nano", False),
        (caller("nano", swap="big"), request(), "mini", True),
        (caller("nano"), request("embeddings"), "mini", True),
        (caller(swap="big"), request(), "mini", False),
    ],
)
def test_which_model_is_asked(gateway, who, asked, sent, is_aside):
    assert relayed(asked, who, live=True).is_aside == is_aside
    assert gateway.calls[0].body["model"] == sent
    assert json.loads(FILE.read_text().splitlines()[1])["model"] == (who.model or "app")
    replayed = relayed(asked, who)
    assert replayed.ok
    assert replayed.is_aside == is_aside
    assert asyncio.run(BoundChat(FakeChat.of("x"), who).relay(asked)).is_aside == is_aside


def test_the_default_model_replaces_the_apps(gateway):
    relayed(request(), caller()._replace(is_app=False), live=True)
    assert gateway.calls[0].body["model"] == "small"


def test_an_embedding_has_a_price_but_no_params(gateway):
    write("pyproject.toml", "[tool.lcdl.models.mini]\nprice = {input = 1e6, output = 0}\nparams = {seed = 1}")
    reply = relayed(request("embeddings"), live=True)
    assert reply.usage == Usage(3, 0)
    assert reply.cost_usd == 3
    assert "seed" not in gateway.calls[0].body


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}),
        ("messages", {"content": [], "stop_reason": "refusal"}),
    ],
)
def test_a_refusal_is_recorded_whole(gateway, api, body):
    gateway.respond = in_turn(Http(200, body))
    relayed(request(api), live=True)
    reply = relayed(request(api))
    assert reply.failure_kind == "refused"
    assert reply.whole == body


def test_an_incomplete_response_is_cut_off(gateway):
    body = {"output": [], "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    gateway.respond = in_turn(Http(200, body))
    assert relayed(request("responses"), live=True).finish_reason == "length"


def test_a_whole_response_is_saved_without_a_key_or_an_infinity(gateway):
    body = calling(json.dumps({"key": KEY}).replace("-", "\\u002d")).body
    gateway.respond = in_turn(Http(200, {**body, "echo": KEY, "logprob": float("-inf")}))
    assert relayed(request(), live=True).ok
    assert KEY[-12:] not in FILE.read_text()


def test_a_404_names_the_path(gateway):
    gateway.respond = in_turn(Http(404, "Not Found"))
    assert "/v1/responses" in relayed(request("responses"), live=True).body


def test_no_gateway_is_a_reply_to_an_app_but_an_error_before_the_run(project):
    assert relayed(request(), live=True).failure_kind == "bad_config"
    with chat_of(live=True) as chat, pytest.raises(SetupError, match="LLM_BASE_URL"):
        chat.source.prepare(caller())


def test_a_miss_names_the_field_and_the_command(gateway):
    relayed(request(top_p=1), live=True)
    message = relayed(request(top_p=0.5), intercept=True).body
    assert "top_p changed from 1 to 0.5" in message
    assert message.endswith("pytest t.py --live --lcdl-resume --lcdl-intercept")


def test_an_apps_chat_is_replayed_with_its_models_settings_and_no_variable(gateway, monkeypatch):
    write("pyproject.toml", '[tool.lcdl.models.small]\nmodel = "vendor/small"\nparams = {seed = 1}')
    with chat_of(live=True) as chat:
        chat(HI)
    monkeypatch.delenv("LLM_MODEL")
    with chat_of() as chat:
        assert chat(HI).body == "hello"
        assert chat.source.recorded_models(chat.caller.scope) == ["app"]


def test_a_fixtures_calls_count_for_no_model(gateway):
    who = caller(repeat=FIXTURE_REPEAT)
    relayed(request(), who, live=True)
    with chat_of() as chat:
        assert chat.source.recorded_models(who.scope) == []
    assert "this fixture's calls were never recorded" in relayed(request(), who._replace(case_id="b")).body


def test_volatile_text_is_sent_but_ignored_in_finding_and_counting(gateway):
    who = caller(volatile=(r"\d+",))
    gateway.respond = in_turn(answer("first"), answer("second"))
    with chat_of(who, live=True) as chat:
        asyncio.run(chat.relay(request(text="at 1", user="u1", prompt_cache_key="a")))
        asyncio.run(chat.relay(request(text="at 2", user="u2", prompt_cache_key="b")))
    assert gateway.calls[1].body["messages"][0]["content"] == "at 2"
    with chat_of(who) as chat:
        assert asyncio.run(chat.relay(request(text="at 3", user="u3"))).body == "first"
        assert asyncio.run(chat.relay(request(text="at 4", user="u4"))).body == "second"


@pytest.mark.parametrize(("text", "arguments"), [('{"n": 1}', {"n": 1}), (" ", {}), ("[1]", "[1]"), ('{"n', '{"n')])
def test_a_reply_of_calls_alone(gateway, text, arguments):
    gateway.respond = in_turn(calling(text, reasoning="hmm"))
    for is_live in (True, False):
        with chat_of(caller("small"), live=is_live) as chat:
            reply = chat(HI, tools=TOOLS)
        assert reply.ok
        assert reply.body == ""
        assert reply.tool_calls == (ToolCall("c1", "find", arguments),)


def test_an_empty_reply_to_a_request_with_tools_has_lost_nothing(gateway):
    gateway.respond = in_turn(answer(""))
    for is_live in (True, False):
        with chat_of(caller("small"), live=is_live) as chat:
            assert chat(HI, tools=TOOLS).tool_calls == ()


@pytest.fixture
def lost_calls(gateway):
    with chat_of(caller("small"), live=True) as chat:
        chat(HI, tools=TOOLS)
    header, line = FILE.read_text().splitlines()
    entry = json.loads(line)
    del entry["reply"]["tool_calls"]
    write(FILE, f"{header}\n{json.dumps(entry)}\n")


def test_calls_that_were_not_recorded_are_a_miss_only_where_they_are_read(lost_calls):
    with chat_of(caller("small")) as chat:
        reply = chat(HI, tools=TOOLS)
    assert replace(reply) == reply
    assert "not recorded" in repr(reply)
    assert not reply.tool_calls.were_read
    with pytest.raises(LookupError, match="--lcdl-resume"):
        list(reply.tool_calls)


def test_a_resume_asks_again_for_calls_that_were_not_recorded(lost_calls):
    with chat_of(caller("small"), live=True, resume=True) as chat:
        assert chat(HI, tools=TOOLS).tool_calls == (FIND,)


def test_fake_calls_have_fixed_and_distinct_ids():
    chat = FakeChat.of({"$calls": [{"name": "find", "arguments": {"n": 1}}]})
    assert chat(HI).tool_calls == (replace(FIND, id="call_1"),)
    assert asyncio.run(chat.acall(HI)).tool_calls == (replace(FIND, id="call_2"),)


@pytest.mark.parametrize("calls", ["find", [], [{}], [{"name": "a", "args": {}}], [{"name": "a", "arguments": 1}]])
def test_malformed_fake_calls_are_refused(calls):
    with pytest.raises(ValueError, match=r"\$calls"):
        FakeChat().reply({"$calls": calls})


def test_a_fake_object_becomes_the_arguments_of_a_forced_tool():
    chat = BoundChat(FakeChat.of({"n": 1}), Caller())
    reply = asyncio.run(chat.relay(request()._replace(forced_tool="find")))
    assert reply.tool_calls == (replace(FIND, id="call_1"),)


def test_an_own_chat_runs_on_a_thread_and_leaves_an_apps_calls_alone():
    def own(messages):
        return ChatResult(True, threading.current_thread().name)

    chat = BoundChat(pick_source(Caller(), None, FakeChat.of("faked"), own), Caller())
    assert asyncio.run(chat.acall(HI)).body != threading.current_thread().name
    assert asyncio.run(chat.relay(request())).body == "faked"


def test_a_profiles_chat_can_be_awaited(gateway):
    assert asyncio.run(chat_for_profile(read_certificator_profile()).acall(HI)).body == "hello"


@pytest.mark.parametrize("on_our_loop", [True, False])
def test_a_cancelled_waiter_leaves_its_call_to_be_saved(gateway, on_our_loop):
    released = threading.Event()
    gateway.respond = lambda call: released.wait(30) and answer("paid for")

    async def give_up(chat):
        waiter = asyncio.create_task(chat.acall(HI))
        await asyncio.to_thread(wait_until, lambda: gateway.calls)
        waiter.cancel()
        await asyncio.wait([waiter])

    wait = background_loop().run if on_our_loop else asyncio.run
    with chat_of(live=True) as chat:
        wait(give_up(chat))
        released.set()
    assert "paid for" in FILE.read_text()
