"""A run never spends more calls or money than it was allowed."""

import pytest

from forge_lcdl import SetupError

from support import Http, error, in_turn, live, parity_model, write

PRICED = "[tool.lcdl.models.small]\nprice = {input = 1000, output = 10000}"  # 10 cents a call


def test_max_calls_counts_every_request(gateway):

    def respond(call):
        if call.number == 0:
            return error(500, "down")
        return parity_model()(call)

    gateway.respond = respond
    result = live(50, max_calls=10, jobs=1)
    assert len(gateway.calls) == 10
    assert result.passed == 6
    assert result.not_run == 43
    assert result.verdict == "incomplete"


def test_a_budget_that_just_suffices(gateway):
    write("pyproject.toml", PRICED)
    result = live(5, max_calls=5, max_cost=0.5)
    assert result.verdict == "pass"
    assert result.summary[0].cost_usd == 0.5


def test_max_cost_holds_with_many_calls_in_flight(gateway):
    write("pyproject.toml", PRICED)
    gateway.respond = parity_model(delay=0.02)
    result = live(100, max_cost=1.05, jobs=32)
    assert len(gateway.calls) == 10
    assert result.passed == 10
    assert result.complete is False


def test_max_cost_needs_a_price(gateway):
    with pytest.raises(SetupError, match="needs a price for small"):
        live(5, max_cost=1)
    assert gateway.calls == []


def test_max_cost_needs_token_counts(gateway):
    write("pyproject.toml", PRICED)
    gateway.respond = in_turn(Http(200, {"choices": [{"message": {"content": "{}"}}]}))
    result = live(5, max_cost=1)
    assert "no token usage" in result.summary[0].reasons[0]
    assert len(gateway.calls) == 1
