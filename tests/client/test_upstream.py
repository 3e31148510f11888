"""How real gateways behave, each behaviour played by a server on loopback."""

import ssl

import pytest
import trustme

from forge_lcdl import SetupError

from support import KEY, Gateway, Http, answer, error, in_turn, live, outcomes, parity_model, parity_suite, write

EVEN = '{"label": "even"}'
GOOD = answer(EVEN)


def with_choice(**fields):
    return Http(200, {"choices": [fields]})


ANSWERS = {
    "text parts": answer(
        [{"type": "thinking", "thinking": [{"type": "text", "text": "{}"}]}, {"type": "text", "text": EVEN}]
    ),
    "reasoning beside": answer(EVEN, reasoning='{"label": "odd"}', refusal=None),
    "reasoning inside": answer(f'<think>{{"label": "odd"}}</think>{EVEN}'),
    "filter down": with_choice(message={"content": EVEN}, content_filter_results={"error": {"code": "x"}}),
    "null error": Http(200, {**GOOD.body, "error": None}),
    "blank lines first": GOOD._replace(drip=0.1),
}
MODEL_FAULTS = [
    ("cut_off", answer('{"lab', finish="length", reasoning="hmm")),
    ("cut_off", answer('{"lab', finish="model_length")),
    ("refused", answer(None, refusal="No.")),
    ("empty", answer("    ")),
    ("empty", answer(None, reasoning_content=EVEN)),
    ("filtered", with_choice(message={"role": "assistant"}, finish_reason="content_filter")),
    ("filtered", error(400, "blocked", code="content_filter", param="prompt")),
    ("filtered", error(400, "litellm.ContentPolicyViolationError: blocked")),
    ("filtered", error(403, "Input was flagged by moderation", code=403)),
    ("not_json", error(400, "bad response_format output", code="json_validate_failed", failed_generation="{")),
    ("prompt_too_long", error(400, "too long", type="exceed_context_size_error")),
    ("prompt_too_long", error(500, "too long", type="exceed_context_size_error")),
    ("prompt_too_long", error(200, "too long", type="exceed_context_size_error")),
    ("prompt_too_long", error(400, "max_tokens plus input pass the maximum context length")),
]
PASSING_FAULTS = {
    "408": error(408, "slow"),
    "409": error(409, "busy"),
    "loading": error(503, "loading", code=503, type="unavailable_error"),
    "in a 200": error(200, "upstream died", code=502),
    "no choices": Http(200, {"choices": []}),
    "finish error": with_choice(message={"content": EVEN}, finish_reason="error"),
    "odd content": with_choice(message={"content": 7}),
    "white space": Http(200, " \n "),
    "nothing": Http(500, ""),
    "html": Http(502, "<html><h1>Bad gateway</h1></html>"),
    "filter broke": error(500, "content filter is down"),
    "told to": error(400, "again", [("x-should-retry", "true")]),
    "dropped": None,
}
FATAL = [
    ("bad_key", error(401, f"{KEY} is wrong")),
    ("bad_key", Http(403, "Forbidden")),
    ("bad_key", Http(400, [{"error": {"code": 400, "message": "API key not valid."}}])),
    ("no_quota", error(429, "no credit", code="insufficient_quota")),
    ("no_quota", error(422, "over", type="budget_exceeded")),
    ("no_quota", error(200, "pay up", code=402)),
    ("unknown_model", error(404, "no model small", type="not_found_error")),
    ("unknown_model", Http(400, {"object": "error", "message": "Invalid model: small"})),
    ("wrong_url", Http(404, {"detail": "Not Found"})),
    ("wrong_url", Http(200, {"error": "no such endpoint"})),
    ("wrong_url", Http(307, "", [("Location", "/elsewhere")])),
    ("rejected_field", Http(400, [{"error": {"code": 400, "message": "unknown field seed"}}])),
    ("rejected_field", Http(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]})),
    ("rate_limited", error(429, "tomorrow", [("Retry-After", "900")])),
]


@pytest.mark.parametrize("name", ANSWERS)
def test_good_answers(gateway, name):
    gateway.respond = in_turn(ANSWERS[name])
    assert outcomes(live(1)) == ["passed"]
    assert len(gateway.calls) == 1


@pytest.mark.parametrize(("kind", "response"), MODEL_FAULTS)
def test_the_models_faults_are_scored_once_and_recorded(gateway, kind, response):

    def respond(call):
        if call.number == 0:
            return response
        return answer({"label": "odd"})

    gateway.respond = respond
    for result in (live(2), live(2, resume=True)):
        assert outcomes(result) == ["invalid_output", "passed"]
        assert result.case_results[0].failure_kind == kind
    assert len(gateway.calls) == 2


@pytest.mark.parametrize("name", PASSING_FAULTS)
def test_passing_faults_get_three_retries(gateway, name):
    gateway.respond = in_turn(PASSING_FAULTS[name])
    (row,) = live(1).case_results
    assert row.outcome == "gateway_error"
    assert row.attempts == 1
    assert row.retries == 3
    assert len(gateway.calls) == 4

    # The fault was not recorded, so a resumed run asks again.
    gateway.respond = in_turn(PASSING_FAULTS[name], GOOD)
    (row,) = live(1, resume=True).case_results
    assert row.outcome == "passed"
    assert row.retries == 1
    assert row.source == "live"


@pytest.mark.parametrize(
    "response",
    [error(400, "hm"), error(500, "no", [("x-should-retry", "false")]), error(503, "later", [("Retry-After", "900")])],
)
def test_some_errors_cost_one_case_and_no_retry(gateway, response):
    gateway.respond = in_turn(response, answer({"label": "odd"}))
    assert outcomes(live(2, jobs=1)) == ["gateway_error", "passed"]
    assert len(gateway.calls) == 2


@pytest.mark.parametrize(("kind", "response"), FATAL)
def test_a_fatal_error_stops_the_model_with_one_row(gateway, kind, response):
    gateway.respond = in_turn(response)
    result = live(parity_suite(50, params={"seed": 1}))
    assert [row.failure_kind for row in result.case_results] == [kind]
    assert result.not_run == 49
    assert result.complete is False
    assert result.verdict == "incomplete"
    assert len(gateway.calls) <= 4
    assert KEY not in repr([result, result.case_results])


def test_one_models_fatal_error_leaves_the_others_running(gateway):

    def respond(call):
        if call.body["model"] == "gone":
            return error(404, "no model")
        return parity_model()(call)

    gateway.respond = respond
    result = live(20, model=["gone", "small"])
    assert [entry.verdict for entry in result.summary] == ["incomplete", "pass"]


def test_ten_errors_in_a_row_stop_the_model(gateway):
    gateway.respond = in_turn(error(500, "down"))
    result = live(100, jobs=1)
    assert result.failed == 10
    assert result.not_run == 90
    assert "10 gateway errors in a row" in result.summary[0].reasons[0]


def test_scattered_errors_do_not_although_their_retries_end_together(gateway, set_limits):
    set_limits(first_backoff=0.1)

    def respond(call):
        if call.number in range(0, 24, 2):
            return error(500, "down")
        return parity_model()(call)

    gateway.respond = respond
    result = live(100, jobs=16)
    assert result.failed == 12
    assert result.not_run == 0


def test_an_unreachable_gateway(gateway):
    gateway.__exit__()
    (row,) = live(1).case_results
    assert row.outcome == "gateway_error"
    assert row.failure_kind == "unreachable"
    assert gateway.url in row.error


def test_the_deadline_is_wall_clock(gateway, monkeypatch):
    monkeypatch.setenv("LLM_TIMEOUT_SEC", "0.1")
    gateway.respond = in_turn(GOOD._replace(drip=30))
    assert live(1).case_results[0].failure_kind == "request_timeout"


def test_reasoning_that_uses_up_our_cap_is_an_error(gateway):
    gateway.respond = in_turn(answer("", finish="length", reasoning="hmm"))
    for result in (live(1), live(1, resume=True)):
        assert outcomes(result) == ["error"]
        assert "max_tokens" in result.case_results[0].error
    assert len(gateway.calls) == 1


def test_a_reply_may_be_over_16_mib(gateway):
    gateway.respond = in_turn(Http(200, {**answer({"label": "even"}).body, "padding": "x" * 2**24}))
    assert outcomes(live(1)) == ["passed"]


def test_a_huge_reply_is_refused(gateway, set_limits):
    set_limits(reply_bytes=1000)
    gateway.respond = in_turn(answer("x" * 1000))
    assert live(1).case_results[0].failure_kind == "reply_too_large"
    assert len(gateway.calls) == 1


@pytest.mark.parametrize(
    ("ending", "path"),
    [
        ("", "/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/v1/chat/completions/", "/v1/chat/completions"),
        ("/openai/deployments/x?api-version=1", "/openai/deployments/x/chat/completions?api-version=1"),
    ],
)
def test_url_shapes(gateway, monkeypatch, ending, path):
    monkeypatch.setenv("LLM_BASE_URL", f" {gateway.url.removesuffix('/v1')}{ending}\n")
    live(1)
    assert gateway.calls[0].path == path


def test_usage_and_the_answering_model(gateway):
    gateway.respond = in_turn(
        answer(EVEN, served="/home/someone/small.gguf"),
        Http(200, {"model": "large", "choices": GOOD.body["choices"]}, [("x-litellm-attempted-fallbacks", "1")]),
    )
    result = live(2, jobs=1)
    first, second = result.case_results
    assert first.served_model == "small.gguf"
    assert first.usage == {"prompt_tokens": 50, "completion_tokens": 5, "cached_tokens": None, "reasoning_tokens": None}
    assert second.served_model == "large (fallback)"
    assert second.usage is None
    assert result.summary[0].prompt_tokens is None
    assert "several models" in result.summary[0].warnings[-1]


def test_with_no_model_named_the_only_one_is_taken(gateway, monkeypatch):
    monkeypatch.delenv("LLM_MODEL")
    assert live(1).summary[0].model_id == "small"


def test_with_no_model_named_several_are_listed(gateway, monkeypatch):
    monkeypatch.delenv("LLM_MODEL")
    gateway.models = ["a", "b"]
    with pytest.raises(SetupError, match="offers a, b"):
        live(1)


def test_proxy_variables_are_honoured_and_netrc_is_not(gateway, monkeypatch):
    monkeypatch.setenv("NETRC", str(write("netrc", "default login me password mine").absolute()))
    with Gateway() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        live(1)
        assert proxy.calls[0].path == f"{gateway.url}/chat/completions"
        assert gateway.calls == []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        live(1)
    assert gateway.calls[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_certificate_authority(gateway, monkeypatch, variable):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with Gateway(tls) as secure:
        monkeypatch.setenv("LLM_BASE_URL", secure.url)
        assert live(1).case_results[0].failure_kind == "bad_certificate"
        monkeypatch.setenv(variable, str(write("ca.pem", authority.cert_pem.bytes())))
        assert live(1).passed == 1
