"""What a run spent, how long its cases took, and which steps made the calls."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import HI, answer, error, in_turn, live, run, wait_until, write

PRICE = 0.05  # This is what `answer` costs at the price below.


@pytest.fixture(autouse=True)
def priced(gateway):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1000, output = 0}")
    gateway.respond = in_turn(answer({"label": "even"}))


def suite_of(target):
    return BenchmarkSuite("s", cases=[BenchmarkCase("a")], target=target, recording="r.jsonl")


def route(chat):
    return chat(HI).body


def reply(chat, text):
    return chat([{"role": "user", "content": text}]).body


@pytest.mark.parametrize(("second", "calls"), [(error(429, "slow down"), 2), (None, 3)], ids=["refused", "dropped"])
def test_a_request_that_was_cut_short_counts_as_the_dearest_and_a_refused_one_not_at_all(gateway, second, calls):
    gateway.respond = in_turn(answer({"label": "even"}), second, answer({"label": "odd"}))
    result = live(2, jobs=1)
    assert len(gateway.calls) == 3
    assert result.spent == {"calls": calls, "cost_usd": pytest.approx(calls * PRICE)}
    assert result.summary[0].cost_usd == pytest.approx(2 * PRICE)


@pytest.mark.parametrize(("second", "not_run"), [(error(429, "slow down"), 0), (None, 1)], ids=["refused", "dropped"])
def test_a_request_that_was_cut_short_counts_towards_the_limit(gateway, second, not_run):
    gateway.respond = in_turn(answer({"label": "even"}), second, answer({"label": "odd"}))
    assert live(3, jobs=1, max_cost=3 * PRICE).not_run == not_run


def test_a_call_that_the_app_abandoned_is_billed_as_the_dearest(gateway):
    has_ended = threading.Event()
    gateway.respond = lambda call: answer("Hello.") if len(gateway.calls) == 1 or has_ended.wait(20) else None

    def target(input, chat):
        route(chat)
        url = urlsplit(os.environ["OPENAI_BASE_URL"])
        with closing(HTTPConnection(url.netloc)) as connection:
            headers = {"content-type": "application/json", "x-api-key": os.environ["OPENAI_API_KEY"]}
            body = json.dumps({"model": "small", "messages": HI})
            connection.request("POST", f"{url.path}/chat/completions", body, headers)
            wait_until(lambda: len(gateway.calls) == 2)

    result = live(suite_of(target), intercept=True)
    has_ended.set()
    assert result.case_results[0].outcome == "gateway_error"
    assert result.spent == {"calls": 2, "cost_usd": pytest.approx(2 * PRICE)}


@pytest.mark.parametrize("together", [1, 2])
def test_latency_counts_overlapping_calls_once(gateway, together):
    all_are_there = threading.Barrier(together, timeout=20)

    def respond(call):
        all_are_there.wait()
        time.sleep(0.01)
        return answer("Hello.")

    def target(input, chat):
        with ThreadPoolExecutor(together) as pool:
            return list(pool.map(lambda text: reply(chat, text), "ab"))

    gateway.respond = respond
    live(suite_of(target))
    head, *lines = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert sum("overlap" in line["reply"] for line in lines) == together - 1
    # The recorded times are made so long that the speed of this machine cannot matter.
    for line in lines:
        line["reply"] |= {"seconds": 1000, "overlap": 1000 * ("overlap" in line["reply"])}
    write("r.jsonl", "".join(f"{json.dumps(line)}\n" for line in [head, *lines]))
    assert run(suite_of(target)).case_results[0].elapsed_seconds // 1000 == 2 / together


def test_each_step_has_its_calls_tokens_and_cost():
    def target(input, chat):
        return [route(chat), reply(chat, "a"), reply(chat, "b")]

    for result in (live(suite_of(target)), run(suite_of(target))):
        steps = {step.rpartition(":")[2]: figures for step, figures in result.summary[0].steps.items()}
        assert steps == {
            name: {
                "calls": n,
                "prompt_tokens": 50 * n,
                "completion_tokens": 5 * n,
                "cost_usd": pytest.approx(n * PRICE),
            }
            for name, n in [("route", 1), ("reply", 2)]
        }
