"""Whose fault an error is, and what is learnt from a refused schema."""

import json

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import HI, Http, answer, app_request, chat_result, error, in_case, in_turn, live, outcomes

TOO_LARGE = "Request too large for big on tokens per min (TPM): Limit 30000, Requested 342389."
CONTEXT = (
    "This model's maximum context length is 4096 tokens. You requested more ({} in the messages, 1024 in the rest)."
)


def problem(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "tries"),
    [
        (400, problem("Could not finish the message because max_tokens was reached."), "cut_off", 1),
        (400, problem(CONTEXT.format(3500)), "cap_too_high", 1),
        (400, problem(CONTEXT.format(5000)), "prompt_too_long", 1),
        (400, problem("input and `max_tokens` exceed context limit: 900 + 200 > 1000"), "cap_too_high", 1),
        (400, problem("the prompt is longer than the context length"), "prompt_too_long", 1),
        (429, problem(TOO_LARGE, code="rate_limit_exceeded"), "request_too_large", 1),
        (413, problem("too much", code="rate_limit_exceeded"), "request_too_large", 1),
        (400, problem("You have reached your specified API usage limits."), "no_quota", 1),
        (429, problem("no", code="429", provider_specific_fields={"code": "insufficient_quota"}), "no_quota", 1),
        (400, problem("failed", metadata={"raw": json.dumps(problem("no", code="content_filter"))}), "filtered", 1),
        (400, problem("failed", metadata={"raw": "prompt is too long"}), "prompt_too_long", 1),
        (404, problem("No endpoints found that can handle the requested parameters."), "rejected_field", 1),
        (403, {"code": "permission denied", "error": "Content violates usage guidelines"}, "filtered", 1),
        (400, problem("PROHIBITED_CONTENT"), "filtered", 1),
        (403, problem("Your account has been flagged and is suspended"), "bad_key", 1),
        (400, problem("flagged", code="context_length_exceeded"), "prompt_too_long", 1),
        (529, {"type": "error", "error": {"type": "overloaded_error"}}, "gateway_error", 4),
        (400, problem("failed", metadata={"raw": {"error": {"type": "overloaded_error"}}}), "gateway_error", 4),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, "filtered", 1),
        (200, answer("{", finish="insufficient_system_resource").body, "gateway_error", 4),
    ],
)
def test_what_an_error_means(gateway, status, body, kind, tries):
    assert chat_result(gateway, Http(status, body)).failure_kind == kind
    assert len(gateway.calls) == tries


@pytest.mark.parametrize(
    ("message", "sent"),
    [
        ("Bad request. Model Group=eu-moderation", {"model": "eu-moderation"}),
        ("Bad format 'moderation'", {"response_format": {"json_schema": {"name": "moderation"}}}),
        ("'flagged' has no type", {"response_format": {"schema": {"properties": {"flagged": {}}}}}),
        (
            "Bad input: 'Why is my\\ncredit balance so l...",
            {"messages": [{"role": "user", "content": "Why is my\ncredit balance so low?"}]},
        ),
        ("Bad input: credit balance is wrong on my bi...", {"input": "My credit balance is wrong on my bill"}),
    ],
)
def test_our_own_words_are_no_sign(gateway, monkeypatch, message, sent):
    def blamed_on_the_gateway(**fields):
        body = {"model": "mini", "messages": HI, **fields}
        ran = in_case(lambda chat: app_request("chat/completions", body), live=True, intercept=True)
        return ran.row.failure_kind == "gateway_error"

    monkeypatch.delenv("LLM_MODEL")
    gateway.respond = in_turn(error(400, message))
    assert not blamed_on_the_gateway()
    assert blamed_on_the_gateway(**sent)


def test_a_sign_counts_although_the_prompt_has_its_word(gateway):
    gateway.respond = in_turn(error(400, "prompt is too long"))
    messages = [{"role": "user", "content": "Is this prompt is too long for you?"}]
    assert in_case(lambda chat: chat(messages), live=True, model="context").value.failure_kind == "prompt_too_long"


def test_oversize_requests_do_not_stop_the_model(gateway):
    gateway.respond = in_turn(error(429, TOO_LARGE, code="rate_limit_exceeded"))
    assert outcomes(live(12, jobs=1)) == ["gateway_error"] * 12
    assert len(gateway.calls) == 12


def test_the_model_behind_an_alias_is_the_served_model(gateway):
    response = Http(200, answer("{}").body, [("x-litellm-model-name", "openai/big")])
    assert chat_result(gateway, response).model == "openai/big"


def test_a_long_header(gateway):
    gateway.respond = in_turn(Http(200, answer({"label": "even"}).body, [("Set-Cookie", "x" * 20000)]))
    assert outcomes(live(1)) == ["passed"]


def test_a_socks_proxy_is_refused(gateway, monkeypatch):
    monkeypatch.setenv("all_proxy", gateway.url.replace("http", "socks5"))
    with pytest.raises(SetupError, match="all_proxy names a socks5 proxy"):
        live(1)


def suite_of(*fields):
    cases = []
    for number, field in enumerate(fields):
        schema = {"type": "object", "properties": {"maximum": field}, "required": ["maximum"]}
        schema["additionalProperties"] = False
        cases.append(BenchmarkCase(f"c{number}", "extract_schema_from_text", {"text": "x", "schema": schema}))
    return BenchmarkSuite("s", cases=cases)


def form_of(call):
    wanted = call.body.get("response_format", {"type": "text"})
    if wanted["type"] != "json_schema":
        return wanted["type"]
    field = wanted["json_schema"]["schema"]["properties"]["maximum"]
    strictness = "strict" if wanted["json_schema"].get("strict") else "loose"
    return f"{strictness} bounded" if "minimum" in field else strictness


BOUNDED = {"type": "integer", "minimum": 1}


def refusing(*forms):
    def respond(call):
        if form_of(call) in forms:
            return error(400, "Invalid schema", param="response_format")
        return answer({"maximum": 0})

    return respond


def test_each_form_of_a_schema_is_tried_once(gateway):
    forms = ["strict bounded", "loose bounded", "strict", "loose", "json_object"]
    gateway.respond = refusing(*forms)
    live(suite_of(BOUNDED, BOUNDED), jobs=1)
    assert [form_of(call) for call in gateway.calls] == [*forms, "text", "text"]


def test_a_refusal_is_learnt_for_its_schema_only(gateway):
    gateway.respond = refusing("strict bounded")
    live(suite_of(BOUNDED, {"type": "integer"}), jobs=1)
    assert [form_of(call) for call in gateway.calls] == ["strict bounded", "loose bounded", "strict"]


def test_bounds_that_were_not_sent_are_still_checked(gateway):
    gateway.respond = refusing("strict bounded", "loose bounded")
    assert live(suite_of(BOUNDED)).case_results[0].failure_kind == "off_schema"
