"""How long the calls wait when a gateway puts them off."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest

from support import Http, answer, error, in_case, in_turn, live, outcomes, parity_model, wait_until

GOOD = answer({"label": "even"})


def limited(**headers):
    return error(429, "slow down", [(name.replace("_", "-"), value) for name, value in headers.items()])


@pytest.mark.parametrize(
    "response",
    [
        limited(retry_after="0.15"),
        limited(retry_after_ms="150", retry_after="3"),
        error(429, "slow", [("llm_provider-retry-after", "0.15")]),
        Http(429, [error(429, "slow", details=[{"retryDelay": "0.15s"}]).body]),
        error(429, json.dumps({"retryDelay": "0.15s"})),
        error(429, "Please try again in 0m0.15s."),
        error(429, "Please try again in 150ms."),
        error(429, "Retry after 0.15 seconds."),
    ],
)
def test_a_stated_wait_is_kept(gateway, set_limits, response):
    set_limits(patience=0.151)  # so a wait that is read as any longer fails the case
    arrivals = []

    def respond(call):
        arrivals.append(time.monotonic())
        return response if len(arrivals) == 1 else GOOD

    gateway.respond = respond
    assert outcomes(live(1)) == ["passed"]
    assert arrivals[1] - arrivals[0] >= 0.15


def test_the_minutes_of_a_wait_count(gateway, set_limits):
    set_limits(patience=62)
    gateway.respond = in_turn(error(429, "Please try again in 1m2.5s."), GOOD)
    assert live(1).case_results[0].failure_kind == "rate_limited"


@pytest.mark.parametrize("value", ["soon", "-1", "nan", "inf", formatdate(0, usegmt=True)])
def test_a_wait_that_makes_no_sense_is_ignored(gateway, set_limits, value):
    set_limits(patience=0.01)
    gateway.respond = in_turn(limited(retry_after=value), GOOD)
    assert outcomes(live(1)) == ["passed"]


@pytest.fixture
def west_of_greenwich():
    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be set")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("west_of_greenwich")
@pytest.mark.parametrize(
    "written",
    [lambda moment: formatdate(moment, usegmt=True), lambda moment: time.asctime(time.gmtime(moment))],
    ids=["in GMT", "with no zone"],
)
@pytest.mark.parametrize(("seconds", "outcome"), [(1, "passed"), (100, "gateway_error")])
def test_a_date_to_wait_until(gateway, set_limits, written, seconds, outcome):
    set_limits(patience=50)
    gateway.respond = in_turn(error(503, "later", [("Retry-After", written(time.time() + seconds))]), GOOD)
    assert outcomes(live(1)) == [outcome]


@pytest.mark.parametrize("status", [429, 402])
def test_a_rate_limit_pauses_every_call_and_costs_no_case(gateway, status):
    arrivals = []

    def respond(call):
        arrivals.append(time.monotonic())
        if len(arrivals) <= 10:
            return error(status, "slow down", [("Retry-After", "0.1")])
        return parity_model()(call)

    gateway.respond = respond
    assert live(20, jobs=2).passed == 20
    assert arrivals[10] - arrivals[0] >= 4 * 0.1


def test_pauses_stay_short_while_other_calls_are_answered(gateway, set_limits):
    set_limits(patience=0.5)  # which pauses that keep doubling outlast within ten tries

    def respond(call):
        if call.number == 1 or gateway.numbers.count(0) > 15:
            return GOOD
        # The other calls go one after another, so the first has been answered when the second arrives.
        calls = len(gateway.calls)
        wait_until(lambda: len(gateway.calls) >= calls + 2)
        return limited()

    async def ask_beside_others(chat):
        refused = asyncio.create_task(chat.acall([{"role": "user", "content": "number 0"}]))
        while not refused.done():
            await chat.acall([{"role": "user", "content": "number 1"}])
        return refused.result()

    gateway.respond = respond
    ran = in_case(lambda chat: asyncio.run(ask_beside_others(chat)), live=True)
    assert ran.value.ok
    assert ran.row.retries == 15


def test_pauses_grow_while_no_call_is_answered(gateway, set_limits):
    set_limits(patience=0.5)
    gateway.respond = in_turn(limited())
    assert outcomes(live(1)) == ["gateway_error"]
    assert len(gateway.calls) <= 20  # pauses of the first one's length would make 250


def test_a_rate_limit_that_never_lifts(gateway, set_limits):
    set_limits(patience=0.2)
    gateway.respond = in_turn(limited())
    result = live(30)
    assert [row.failure_kind for row in result.case_results] == ["rate_limited"]
    assert result.not_run == 29
