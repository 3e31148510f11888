"""The tokens that a call took, and what it cost."""

import sys

import genai_prices
import pytest

from forge_lcdl import SetupError
from forge_lcdl.types import Usage

from support import Http, answer, chat_result, in_turn, live, write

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

    def calc_hosted_price(usage, model, *, provider_api_url):
        if "//hosted.invalid/" in provider_api_url:
            return calc_price(usage, model, provider_id="openai")
        return calc_price(usage, model, provider_api_url=provider_api_url)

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
