"""The tokens that a call took, and what it cost."""

import sys

import pytest

from forge_lcdl.core.exchange import Response
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.pricing import Pricing
from forge_lcdl.providers.usage import read_usage
from forge_lcdl.types import Usage

from support import Http, answer, in_turn, live, write

# Only ever looked up in the price list, and never called.
HOSTED = "https://api.openai.com/v1/chat/completions"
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
def test_usage(reported, usage):
    assert read_usage(reported) == usage


def priced(reported, headers=None, price=None, url=HOSTED):
    pricing = Pricing(ModelSettings(price=price), url, "gpt-4o")
    return pricing.priced(Response(True, "", usage=read_usage(reported)), reported, headers or {})


@pytest.mark.parametrize(
    ("reply", "source", "cost"),
    [
        ({"reported": {**CACHED, "cost": 1}, "price": {"input": 10, "output": 100}}, "settings", 0.002),
        ({"reported": {**COUNTS, "cost": 0.5}}, "gateway", 0.5),
        ({"reported": {**COUNTS, "cost": 0}}, "gateway", 0),
        ({"reported": COUNTS, "headers": {"x-litellm-response-cost": "2e-05"}}, "gateway", 0.00002),
        ({"reported": COUNTS, "headers": {"x-litellm-response-cost": "nan"}}, "genai-prices", 0.00035),
        ({"reported": CACHED}, "genai-prices", 0.00025),
    ],
)
def test_where_a_cost_comes_from(reply, source, cost):
    found = priced(**reply)
    assert found.price_source == source
    assert found.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("url", ["http://localhost:8000/v1", "https://gpu.example/v1"])
def test_a_self_hosted_model_has_no_list_price(url):
    assert priced(COUNTS, url=url).cost_usd is None
    assert not Pricing(ModelSettings(), url, "gpt-4o").is_known


def test_a_list_price_is_known_before_any_call():
    assert Pricing(ModelSettings(), HOSTED, "gpt-4o").is_known


def test_there_is_no_list_price_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert priced(COUNTS).cost_usd is None


def test_cached_tokens_have_their_own_price(gateway):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1000, cached_input = 100, output = 10000}")
    gateway.respond = in_turn(Http(200, {**answer("{}").body, "usage": CACHED}))
    assert live(1).summary[0].cost_usd == pytest.approx(0.128)
