"""Replies that could leak a key, hide a cost or be blamed on the wrong party."""

import json
from pathlib import Path

import pytest

from forge_lcdl.types import Usage

from support import (
    KEY,
    Http,
    answer,
    chat_result,
    error,
    in_turn,
    live,
    outcomes,
    parity_model,
    write,
)

FILE = Path("replies.jsonl")
EVEN = {"label": "even"}
ESCAPED = KEY.replace("-", "\\u002d")


@pytest.mark.parametrize(
    "response",
    [
        answer(f'{{"label": "{ESCAPED}"}}'),
        answer(f'{{"label": "{ESCAPED}', finish="length"),
        answer(json.dumps({"label": f'"{ESCAPED}"'})),
        answer(EVEN, finish=KEY),
        answer(EVEN, served=ESCAPED),
        answer(None, refusal=ESCAPED),
        error(400, ESCAPED, code="json_validate_failed", failed_generation=ESCAPED),
    ],
)
def test_a_key_is_masked_before_it_is_saved(gateway, response):
    gateway.respond = in_turn(response)
    live(1, recording=FILE)
    assert "[redacted" in FILE.read_text()
    assert KEY[-12:] not in FILE.read_text()


@pytest.mark.parametrize("finish", ["network_error", "abort", "ABORTED", "cancelled", "timeout", "server_error"])
def test_a_reply_that_the_provider_broke_off_is_not_the_models(gateway, finish):
    gateway.respond = in_turn(answer('{"lab', finish=finish))
    assert outcomes(live(1, recording=FILE)) == ["gateway_error"]
    assert len(gateway.calls) == 4
    assert len(FILE.read_text().splitlines()) == 1


@pytest.mark.parametrize(("last", "tries"), [(answer(EVEN), 2), (answer("", finish="error"), 4)])
def test_failed_tries_are_in_the_bill(gateway, last, tries):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1e6, output = 1e6}")
    gateway.respond = in_turn(answer("", finish="error"), last)
    result = live(1)
    assert result.case_results[0].cost_usd == 55 * tries
    assert result.summary[0].prompt_tokens == 50 * tries


@pytest.mark.parametrize(("prompt", "total"), [(100, 610), (100, None), (600, 610)])
def test_cached_tokens_are_counted_once_and_in_the_prompt(gateway, prompt, total):
    usage = {"prompt_tokens": prompt, "completion_tokens": 10, "total_tokens": total, "cache_read_input_tokens": 500}
    assert chat_result(gateway, Http(200, {**answer(EVEN).body, "usage": usage})).usage == Usage(600, 10, 500)


def test_a_firewall_costs_one_case(gateway):
    blocked = Http(403, "<html>Request blocked</html>")
    gateway.respond = lambda call: blocked if call.number == 1 else parity_model()(call)
    assert outcomes(live(3, jobs=1)) == ["passed", "gateway_error", "passed"]


def test_a_key_that_is_revoked_midway_still_stops_the_model(gateway):
    gateway.respond = in_turn(answer(EVEN), error(403, "Invalid API key"))
    live(4, jobs=1)
    assert len(gateway.calls) == 2


@pytest.mark.parametrize(
    "response",
    [
        error(400, "string too long", code="string_above_max_length"),
        error(422, "`inputs` must have less than 4096 tokens. Given: 5000"),
        error(500, "Context size has been exceeded."),
    ],
)
def test_more_words_for_a_prompt_that_is_too_long(gateway, response):
    gateway.respond = in_turn(response)
    assert live(1).case_results[0].failure_kind == "prompt_too_long"
