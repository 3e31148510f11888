"""The tokens that a call took, and what it cost."""

import sys

import genai_prices
import pytest

from forge_lcdl import SetupError
from forge_lcdl.core.exchange import HttpResponse, Response
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.pricing import Pricing
from forge_lcdl.providers.streams import SERVER_SENT
from forge_lcdl.providers.usage import read_usage
from forge_lcdl.providers.wire import APIS, whole_reply
from forge_lcdl.types import Usage

from support import Http, answer, chat_result, in_turn, live, parity_suite, run, write

COUNTS = {"prompt_tokens": 100, "completion_tokens": 10}
CACHED = {**COUNTS, "prompt_tokens_details": {"cached_tokens": 80}}
ANTHROPIC = {"input_tokens": 5, "output_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 15}


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({**COUNTS, "total_tokens": 110}, Usage(100, 10)),
        ({**COUNTS, "total_tokens": 150}, Usage(100, 50, None, 40)),
        ({**COUNTS, "completion_tokens_details": {"reasoning_tokens": 4}}, Usage(100, 10, None, 4)),
        ({**COUNTS, "completion_tokens_details": {"reasoning_tokens": 40}}, Usage(100, 50, None, 40)),
        (CACHED, Usage(100, 10, 80)),
        ({**COUNTS, "cache_read_input_tokens": 80}, Usage(100, 10, 80)),
        ({"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 80}}, Usage(100, 10, 80)),
        (ANTHROPIC, Usage(100, 10, 80)),
        ({"prompt_tokens": 8, "total_tokens": 8}, Usage(8, 0)),
        ({"prompt_tokens": "many"}, None),
    ],
)
def test_usage(gateway, reported, usage):
    assert chat_result(gateway, reporting(reported)).usage == usage


def reporting(usage, headers=()):
    return Http(200, {**answer("{}", served="gpt-4o").body, "usage": usage}, headers)


@pytest.fixture
def hosted(gateway, monkeypatch):
    """Put the gateway behind a made-up host, as its proxy, and have the price list take that host for OpenAI's."""
    calc_price = genai_prices.calc_price

    def calc_hosted_price(usage, model, *, provider_api_url, **context):
        if "//hosted.invalid/" in provider_api_url:
            return calc_price(usage, model, provider_id="openai", **context)
        return calc_price(usage, model, provider_api_url=provider_api_url, **context)

    monkeypatch.setattr(genai_prices, "calc_price", calc_hosted_price)
    monkeypatch.setenv("http_proxy", gateway.url.removesuffix("/v1"))
    monkeypatch.setenv("LLM_BASE_URL", "http://hosted.invalid/v1")
    monkeypatch.setenv("LLM_MODEL", "gpt-4o")
    return gateway


def priced(gateway, reported, headers=(), price=None, **options):
    if price:
        write("pyproject.toml", f"[tool.lcdl.models.gpt-4o]\nprice = {price}")
    gateway.respond = in_turn(reporting(reported, headers))
    return live(1, **options).case_results[0]


@pytest.mark.parametrize(
    ("reply", "source", "cost"),
    [
        ({"reported": {**CACHED, "cost": 1}, "price": "{input = 10, output = 100}"}, "settings", 0.002),
        ({"reported": {**COUNTS, "cost": 0.5}}, "gateway", 0.5),
        ({"reported": {**COUNTS, "cost": 0}}, "gateway", 0),
        ({"reported": COUNTS, "headers": [("x-litellm-response-cost", "2e-05")]}, "gateway", 0.00002),
        ({"reported": COUNTS, "headers": [("x-litellm-response-cost", "nan")]}, "genai-prices", 0.00035),
        ({"reported": CACHED}, "genai-prices", 0.00025),
    ],
)
def test_where_a_cost_comes_from(hosted, reply, source, cost):
    found = priced(hosted, **reply)
    assert found.price_source == source
    assert found.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("url", [None, "http://gpu.invalid/v1"])
def test_a_self_hosted_model_has_no_list_price(hosted, monkeypatch, url):
    monkeypatch.setenv("LLM_BASE_URL", url or hosted.url)
    assert priced(hosted, COUNTS).cost_usd is None
    with pytest.raises(SetupError, match="needs a price"):
        live(1, max_cost=1)


def test_a_list_price_is_known_before_any_call(hosted):
    assert priced(hosted, COUNTS, max_cost=1).price_source == "genai-prices"


def test_there_is_no_list_price_without_the_extra(hosted, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert priced(hosted, COUNTS).cost_usd is None


def test_cached_tokens_have_their_own_price(gateway):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1000, cached_input = 100, output = 10000}")
    gateway.respond = in_turn(Http(200, {**answer("{}").body, "usage": CACHED}))
    assert live(1).summary[0].cost_usd == pytest.approx(0.128)


# These addresses are only looked up in the list, and nothing is sent to them.
OPENAI, CLAUDE = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
GOOGLE, AWS = "https://generativelanguage.googleapis.com/v1", "https://bedrock-runtime.us-east-1.amazonaws.com/"
SONNET = "claude-sonnet-4-6"
PLAIN = {"input_tokens": 100, "output_tokens": 10}
SEARCHED = {**PLAIN, "server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 1}}
WRITTEN = {**PLAIN, "cache_creation_input_tokens": 1000}
FOR_AN_HOUR = {**WRITTEN, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
AUDIO = {**COUNTS, "prompt_tokens_details": {"audio_tokens": 90}}
HEARD = {
    "promptTokenCount": 100,
    "candidatesTokenCount": 10,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 90}],
}
CONVERSED = {"inputTokens": 100, "outputTokens": 10, "cacheWriteInputTokens": 1000}
RESPONDED = {**PLAIN, "input_tokens_details": {"cache_write_tokens": 60}}


def cost_of(url, api, model, whole, price=None):
    reply = Response(True, "", usage=read_usage(APIS[api].usage(whole)))
    return Pricing(ModelSettings(price=price), url, model).priced(reply, APIS[api], whole, {}).cost_usd


@pytest.mark.parametrize(
    ("url", "api", "flavor", "model", "whole", "context"),
    [
        (OPENAI, "chat/completions", "chat", "gpt-audio", {"usage": AUDIO}, {}),
        (OPENAI, "chat/completions", "chat", "gpt-5.6", {"usage": COUNTS}, {"service_tier": "priority"}),
        (OPENAI, "responses", "responses", "gpt-5.6", {"usage": RESPONDED}, {"service_tier": "flex"}),
        (CLAUDE, "messages", "default", SONNET, {"usage": SEARCHED}, {}),
        (CLAUDE, "messages", "default", SONNET, {"usage": FOR_AN_HOUR}, {}),
        (GOOGLE, "gemini", "default", "gemini-2.5-flash", {"usageMetadata": HEARD}, {}),
        (AWS, "converse", "default", f"us.anthropic.{SONNET}", {"usage": CONVERSED}, {}),
    ],
)
def test_a_list_price_is_that_of_the_whole_reply(url, api, flavor, model, whole, context):
    provider = genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=url).provider
    _, usage = provider.extract_usage(whole, api_flavor=flavor)
    listed = genai_prices.calc_price(usage, model, provider_api_url=url, price_context=context)
    assert cost_of(url, api, model, whole | context) == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("url", "api", "model", "whole"),
    [
        (CLAUDE, "messages", SONNET, {"content": [], "stop_reason": "end_turn", "usage": FOR_AN_HOUR | SEARCHED}),
        (OPENAI, "chat/completions", "gpt-5.6", {"choices": [], "service_tier": "priority", "usage": COUNTS}),
    ],
)
def test_a_stream_costs_the_same(url, api, model, whole):
    body = SERVER_SENT.body(list(APIS[api].events_of(whole)))
    joined, _ = whole_reply(APIS[api], HttpResponse(200, {"content-type": "text/event-stream"}, body))
    assert cost_of(url, api, model, joined) == cost_of(url, api, model, whole) > 0


def test_the_tools_of_a_response_are_counted_from_its_items():
    def cost(*items, url=OPENAI):
        return cost_of(url, "responses", "gpt-5.6", {"usage": PLAIN, "output": list(items)})

    search = {"type": "web_search_call"}
    assert cost(search, search, search | {"action": {"type": "open_page"}}) == pytest.approx(cost() + 0.02)
    assert cost({"type": "function_call"}, url="https://eu.api.openai.com/v1") == cost()
    assert cost({"type": "code_interpreter_call"}) is None


@pytest.mark.parametrize(("usage", "extra"), [(SEARCHED, 0.03), (WRITTEN, 0.00375), (FOR_AN_HOUR, 0.006)])
def test_what_a_price_leaves_out_comes_from_the_list_or_is_unknown(usage, extra):
    price = {"input": 1, "output": 5}
    assert cost_of(CLAUDE, "messages", SONNET, {"usage": usage}, price) == pytest.approx(150e-6 + extra)
    assert cost_of(CLAUDE, "messages", "unlisted", {"usage": usage}, price) is None


@pytest.mark.parametrize("failed_tries", [0, 1])
def test_a_replay_follows_todays_price_for_cache_writes(gateway, failed_tries):
    failure = Http(500, {"error": {"message": "oops"}, "usage": WRITTEN})

    def cost(price, **options):
        gateway.respond = in_turn(*[failure] * failed_tries, reporting(WRITTEN))
        write("pyproject.toml", f"[tool.lcdl.models.small]\nprice = {{input = 1, output = 5, {price}}}")
        row = run(parity_suite(1, recording="r.jsonl"), **options).case_results[0]
        return row.cost_usd and row.cost_usd * 1e6 / (1 + failed_tries)

    assert cost("cache_write = 2", live=True) == cost("cache_write = 2") == pytest.approx(2150)
    assert cost("cache_write = 3") == pytest.approx(3150)
    assert cost("cached_input = 1") is None
    assert cost("cached_input = 1", live=True) is None
    assert cost("cached_input = 1") is None
    assert cost("cache_write = 2") == pytest.approx(2150)


def test_a_replay_keeps_the_list_price_of_tools_without_the_extra(hosted, monkeypatch):
    found = priced(hosted, SEARCHED, price="{input = 1, output = 5}", recording="r.jsonl")
    assert found.cost_usd > 0.01
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    write("pyproject.toml", "[tool.lcdl.models.gpt-4o]\nprice = {input = 2, output = 5}")
    assert run(parity_suite(1), recording="r.jsonl").case_results[0].cost_usd == pytest.approx(found.cost_usd + 100e-6)
