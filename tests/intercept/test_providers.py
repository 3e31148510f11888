"""Each provider's API at a URL of the app's own: what is read from it, where it goes and which model it asks."""

import json
import os
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from forge_lcdl.benchmarks import BenchmarkSuite

from apps import FILE, post, recorded, replayed, trusting
from shapes import (
    ASK,
    CHAT,
    SHAPES,
    USAGE_CHUNK,
    as_json,
    as_stream,
    aws_frame,
    json_lines,
    named_sse,
    provider_of_all,
    sse,
)
from support import KEY, Gateway, in_case, in_turn, run, write

EACH_API = pytest.mark.parametrize("api", SHAPES)
BOTH_WAYS = pytest.mark.parametrize("is_stream", [False, True], ids=["whole", "streamed"])
APPS_KEY = "app-key-9f8e7d6c5b4a"


@pytest.fixture
def remote(remote):
    remote.respond = provider_of_all
    return remote


def asking(remote, api, is_stream=False, **options):
    path, body = SHAPES[api].asking(is_stream)
    return lambda: post(remote.origin + path, body, **options)


def is_in_a_file(text):
    return any(text.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@EACH_API
@BOTH_WAYS
def test_it_is_read_and_the_app_gets_the_same_live_and_replayed(remote, api, is_stream):
    write("pyproject.toml", "[tool.lcdl.models.mini]\nprice = {input = 1e6, output = 1e7}")
    ask = asking(remote, api, is_stream)
    direct = ask().body.replace(USAGE_CHUNK, b"")  # This provider sends that chunk even if it is not asked for.
    for ran in (recorded(ask), replayed(ask)):
        assert ran.value.body == direct
        assert (ran.row.outcome, ran.row.raw_output, ran.row.cost_usd) == ("passed", "hello", 27)
        assert (ran.row.usage["prompt_tokens"], ran.row.usage["completion_tokens"]) == (7, 2)
        assert (ran.row.tool_calls or []) == [{"name": "find", "arguments": {"n": 1}}] * (api != "completions")
    assert len(remote.calls) == 2


@BOTH_WAYS
@pytest.mark.parametrize(
    ("api", "finish"), [(api, finish) for api in SHAPES for finish in SHAPES[api].finishes if finish != "done"]
)
def test_an_app_that_raises_on_a_spoilt_reply_has_an_invalid_output(remote, api, finish, is_stream):
    def target(input, chat):
        raise ValueError(asking(remote, api, is_stream)().status)

    remote.respond = lambda call: SHAPES[api].reply(is_stream, finish)
    for is_live in (True, False):
        (row,) = run(BenchmarkSuite("s", cases=[{"id": "a"}], target=target), live=is_live, recording=FILE).case_results
        assert (row.outcome, row.failure_kind) == ("invalid_output", finish)


def failure(status, headers=(), **fields):
    return as_json({"error": fields}, status, headers)


def aws_failure(status, name, message):
    return as_json({"message": message}, status, [("x-amzn-errortype", name)])


DAILY = [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]


@pytest.mark.parametrize(
    ("api", "response", "kind", "is_the_models"),
    [
        ("chat", failure(429, code="project_spend_limit_exceeded"), "no_quota", False),
        ("chat", failure(400, metadata={"error_type": "context_length_exceeded"}), "prompt_too_long", True),
        ("chat", as_json("<html>Too large</html>", 413), "request_too_large", False),
        ("azure", failure(400, code="content_filter"), "filtered", True),
        ("responses", failure(400, code="bio_policy"), "filtered", True),
        ("messages", failure(400, message="Output blocked by content filtering policy"), "filtered", True),
        ("messages", failure(429, details={"error_code": "org_spend_limit_reached"}), "no_quota", False),
        ("messages", failure(401, type="authentication_error"), "bad_key", False),
        ("gemini", as_json({"promptFeedback": {"blockReason": "OTHER"}}), "filtered", True),
        ("gemini", failure(429, details=DAILY), "no_quota", False),
        ("ollama", as_json({"error": "model 'mini' not found"}, 404), "unknown_model", False),
        ("converse", aws_failure(400, "ValidationException", "Input is too long"), "prompt_too_long", True),
        ("converse", aws_failure(400, "ServiceQuotaExceededException", "No more"), "no_quota", False),
    ],
)
def test_an_error_reaches_the_app_and_only_the_models_is_recorded(remote, api, response, kind, is_the_models):
    remote.respond = in_turn(response._replace(headers=(*response.headers, ("x-request-id", "id-of-request"))))
    ask = asking(remote, api)
    direct, ran = ask(), recorded(ask)
    assert (ran.value.status, ran.value.body) == (direct.status, direct.body)
    assert ran.value.headers["x-request-id"] == "id-of-request"
    assert len(remote.calls) == 2
    assert not is_in_a_file("id-of-request")
    again = replayed(ask)
    if is_the_models:
        assert (again.value.status, again.value.body) == (direct.status, direct.body)
        assert json.loads(Path(FILE).read_text().splitlines()[1])["reply"]["failure_kind"] == kind
    else:
        assert (ran.row.outcome, ran.row.failure_kind) == ("gateway_error", kind)
        assert again.row.failure_kind == "replay_miss"


ERRORS_IN_A_STREAM = {
    "chat": sse({"error": {"message": "it broke"}}),
    "responses": named_sse({"type": "error", "message": "it broke"}),
    "messages": named_sse({"type": "error", "error": {"type": "api_error", "message": "it broke"}}),
    "gemini": sse({"error": {"code": 500, "message": "it broke"}}),
    "ollama": json_lines({"error": "it broke"}),
    "converse": [aws_frame("internalServerException", {"message": "it broke"}, "exception")],
}


@pytest.mark.parametrize("api", ERRORS_IN_A_STREAM)
@pytest.mark.parametrize("ending", ["an error", "nothing", "half an event"])
def test_a_broken_stream_is_relayed_once_and_not_recorded(remote, api, ending):
    shape = SHAPES[api]
    first, *_, last = shape.pieces(shape.finishes["done"])
    pieces = [first, *{"an error": ERRORS_IN_A_STREAM[api], "nothing": [], "half an event": [last[:9]]}[ending]]
    remote.respond = lambda call: as_stream(pieces, shape.stream_type)
    ran = recorded(asking(remote, api, True))
    assert ran.value.body == b"".join(pieces)
    assert (ran.row.outcome, len(remote.calls)) == ("gateway_error", 1)
    assert ("it broke" in ran.row.error) == (ending == "an error")
    assert len(Path(FILE).read_text().splitlines()) == 1


def test_a_stream_that_is_too_large_is_broken_off(remote, set_limits):
    def ask():
        with pytest.raises(httpx.TransportError):
            asking(remote, "chat", True)()

    set_limits(reply_bytes=300)
    assert recorded(ask).row.failure_kind == "reply_too_large"


def test_a_gateway_that_refuses_to_give_usage_is_asked_without(remote):
    refusal = failure(400, message="unknown field stream_options")
    remote.respond = lambda call: refusal if "stream_options" in call.body else CHAT.reply(True)
    ask = asking(remote, "chat", True)
    assert recorded(lambda: [ask().status, ask().status]).value == [200, 200]
    assert ["stream_options" in call.body for call in remote.calls] == [True, False, False]


@pytest.mark.parametrize("api", ["chat", "gemini", "ollama", "converse"])
@pytest.mark.parametrize("body", [b'{"model": "m", "messages": [7]}', b'{"model": 7, "messages": [{}]}', b"{"])
def test_a_malformed_request_is_not_sent(remote, api, body):
    headers = {"user-agent": "ollama-python/1"}
    ran = recorded(lambda: post(remote.origin + SHAPES[api].path, body, headers))
    assert (ran.value.status, ran.row.failure_kind, remote.calls) == (400, "bad_request", [])


@pytest.mark.parametrize("api", ["completions", "gemini", "ollama", "converse"])
def test_an_api_without_fakes_says_so(remote, api):
    assert "fake replies serve only" in in_case(lambda chat: asking(remote, api)(), fake="a").row.error


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("/openai/deployments/e/embeddings", {"input": "a"}, {"data": [], "usage": {"prompt_tokens": 7}}),
        ("/v1beta/models/e:embedContent", {"content": {}}, {"embedding": {}, "usageMetadata": {"promptTokenCount": 7}}),
        ("/api/embed", {"model": "e", "input": "a"}, {"embeddings": [[0.5]], "prompt_eval_count": 7}),
    ],
)
def test_an_embedding_is_counted_and_keeps_its_model(remote, path, body, reply):
    remote.respond = in_turn(as_json(reply))
    for mode in (recorded, replayed):
        ran = mode(lambda: post(remote.origin + path, body), model="nano")
        assert (json.loads(ran.value.body), ran.row.usage["prompt_tokens"]) == (reply, 7)
    assert [(call.path, call.body) for call in remote.calls] == [(path, body)]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/model/mini/invoke", {"inputText": "hi"}),
        ("/v2/chat", ASK),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/mini:rawPredict", {"messages": []}),
        *(("/new", {"model": "mini", name: "hi"}) for name in ("prompt", "input", "contents", "documents", "texts")),
    ],
)
def test_a_doubtful_call_is_recorded_as_it_came(remote, path, body):
    reply = {"message": {"content": "hello"}}
    remote.respond = in_turn(as_json(reply))
    for mode in (recorded, replayed):
        ran = mode(lambda: post(remote.origin + path, body), model="nano")
        assert (json.loads(ran.value.body), ran.row.cost_usd, ran.row.error) == (reply, None, None)
    assert [(call.path, call.body) for call in remote.calls] == [(path, body)]
    assert replayed(lambda: post(remote.origin + path, body | {"n": 2}), model="nano").value.status == 400


@pytest.mark.parametrize(
    "path", ["/v1/messages/count_tokens", "/v1/moderations", "/v1/conversations", "/v1/models/mini:countTokens", None]
)
def test_a_side_call_is_replayed_but_tests_no_model(remote, path):
    def ask():
        agent = {"user-agent": "OpenAI/Python 3"}
        if path:
            return json.loads(post(remote.origin + path, ASK, agent).body)
        return httpx.get(f"{remote.url}/models", headers=agent, verify=trusting(None)).json()

    remote.respond = in_turn(as_json({"input_tokens": 3}))
    direct, first = ask(), recorded(ask, model="nano")
    remote.respond, remote.models = in_turn(None), []
    for ran in (first, replayed(ask, model="nano")):
        assert (ran.value, ran.row.error, ran.result.verdict) == (direct, None, "incomplete")
        assert not ran.row.cost_usd
    assert all(call.body == ASK for call in remote.calls)


@EACH_API
@BOTH_WAYS
def test_a_model_is_replaced_where_its_api_has_it(remote, api, is_stream):
    path, body = SHAPES[api].asking(is_stream)
    for mode in (recorded, replayed):
        ran = mode(asking(remote, api, is_stream), model="nano")
        assert (ran.row.model_id, ran.result.verdict) == ("nano", "pass")
    (call,) = remote.calls
    call.body.pop("stream_options", None)
    assert (call.path, call.body) == (
        path.replace("mini", "nano"),
        json.loads(json.dumps(body).replace("mini", "nano")),
    )


@pytest.mark.parametrize(
    ("api", "sent_to", "header"),
    [
        ("azure", "/v1/chat/completions", "authorization"),
        ("messages", "/v1/messages", "x-api-key"),
        ("gemini", "/v1/models/mini:streamGenerateContent?alt=sse", "x-goog-api-key"),
        ("converse", "/v1/model/mini/converse-stream", "authorization"),
    ],
)
def test_a_models_own_server_gets_no_credential_of_the_apps(remote, monkeypatch, api, sent_to, header):
    path, body = SHAPES[api].asking(True)
    url = f"{remote.origin}{path}{'&' if '?' in path else '?'}key={APPS_KEY}"
    headers = dict.fromkeys(["authorization", "api-key", "x-api-key", "x-goog-api-key", "cookie", "x-own"], APPS_KEY)
    monkeypatch.setenv("OTHER_KEY", KEY)
    with Gateway() as other:
        other.respond = provider_of_all
        write("pyproject.toml", f'[tool.lcdl.models.mini]\nbase_url = "{other.url}"\napi_key_env = "OTHER_KEY"')
        assert recorded(lambda: post(url, body, headers)).row.raw_output == "hello"
    (call,) = other.calls
    assert (call.path, remote.calls) == (sent_to, [])
    assert call.headers[header].endswith(KEY)
    assert APPS_KEY not in repr(call)
    assert not is_in_a_file(APPS_KEY)


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("place", ["authorization", "api-key", "x-api-key", "x-goog-api-key", "query"])
def test_an_apps_key_that_is_echoed_is_in_no_file(remote, place, status):
    query, headers = (f"?key={APPS_KEY}", {}) if place == "query" else ("", {place: APPS_KEY})
    echo = {"choices": [{"message": {"content": APPS_KEY}}]} if status == 200 else {"error": f"bad key {APPS_KEY}"}
    remote.respond = in_turn(as_json(echo, status))
    ran = recorded(lambda: post(remote.origin + CHAT.path + query, headers=headers), out="out.json")
    assert json.loads(ran.value.body) == echo
    assert "[redacted" in Path("out.json").read_text()
    assert not is_in_a_file(APPS_KEY)


def test_only_what_follows_the_variables_goes_to_the_default_gateway(remote, gateway, monkeypatch):
    def ask():
        headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        return [post(f"{url}/chat/completions", ASK, headers) for url in (os.environ["OPENAI_BASE_URL"], remote.url)]

    gateway.respond = provider_of_all
    monkeypatch.setenv("OPENAI_API_KEY", APPS_KEY)
    recorded(ask, intercept=True)
    assert [call.headers["authorization"] for call in gateway.calls] == [f"Bearer {KEY}"]
    assert [call.headers["authorization"] for call in remote.calls] == [f"Bearer {APPS_KEY}"]


@pytest.mark.parametrize(("key", "is_at_remote"), [("sk-proj-0a1b2c3d4e", False), (APPS_KEY, True)])
def test_another_servers_openai_key_does_not_stand_in_for_the_gateways(remote, gateway, monkeypatch, key, is_at_remote):
    monkeypatch.delenv("LLM_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    if is_at_remote:
        monkeypatch.setenv("OPENAI_BASE_URL", remote.url)
    row = recorded(lambda: post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions"), intercept=True).row
    assert "belongs to another server" in row.error
    assert gateway.calls == remote.calls == []


def test_a_replay_does_not_depend_on_the_host_or_the_prefix(remote):
    recorded(asking(remote, "chat"))
    assert replayed(lambda: post(f"{remote.origin}/other/chat/completions")).row.raw_output == "hello"


def test_a_404_from_a_url_that_has_answered_costs_one_case(remote):
    def target(input, chat):
        with suppress(httpx.HTTPError):
            post(remote.origin + CHAT.path, ASK | input)

    remote.respond = in_turn(CHAT.reply(False), failure(404, message="no such item"), CHAT.reply(False))
    suite = BenchmarkSuite("s", cases=[{"input": {"seed": n}} for n in range(3)], target=target)
    assert [row.outcome for row in run(suite, live=True, jobs=1).case_results] == ["passed", "gateway_error", "passed"]
