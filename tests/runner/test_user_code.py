"""Targets: those that never ask a model, async ones, and what they may return."""

import asyncio
import datetime
import enum
import threading
from decimal import Decimal
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import PARITY, answer, live, outcomes, run

pytestmark = pytest.mark.usefixtures("project")
ONE = [{"role": "user", "content": "number 1"}]


def suite_of(target, count=1, **settings):
    cases = [BenchmarkCase(f"c{n}", input={"n": n}) for n in range(count)]
    return BenchmarkSuite("own", cases=cases, target=target, **settings)


def asks_nobody(input, chat):
    return "answer"


def test_named_models_that_were_never_asked_are_incomplete(gateway):
    result = live(suite_of(asks_nobody), model=["a", "b"])
    assert [entry.verdict for entry in result.summary] == ["incomplete", "incomplete"]


@pytest.mark.parametrize("options", [{"live": True}, {"recording": "r.jsonl", "model": "a"}, {"recording": "r.jsonl"}])
def test_a_live_or_replayed_suite_with_no_reply_is_incomplete(gateway, options):
    (entry,) = run(suite_of(asks_nobody), **options).summary
    assert entry.verdict == "incomplete"
    assert "no case got a model's reply" in entry.reasons[0]


@pytest.mark.parametrize("options", [{"live": True}, {"recording": "r.jsonl"}])
def test_an_empty_list_of_models_says_that_none_is_asked(gateway, options):
    assert run(suite_of(asks_nobody, models=[]), **options).verdict == "pass"


def test_a_run_with_no_reply_renews_no_baseline(gateway):
    assert live(suite_of(asks_nobody), baseline="base.json", update_baseline=True).verdict == "incomplete"
    assert not Path("base.json").exists()


@pytest.mark.parametrize(("asks", "outcome"), [(False, "error"), (True, "invalid_output")])
def test_raises_applies_only_after_a_reply(gateway, asks, outcome):
    def target(input, chat):
        if asks:
            chat(ONE)
        raise ValueError("unusable")

    assert outcomes(live(suite_of(target, raises=ValueError))) == [outcome]


@pytest.mark.parametrize(("divisor", "outcome"), [(0, "error"), (1, "passed")])
def test_an_exception_in_a_targets_thread_is_its_cases_error(divisor, outcome):
    def target(input, chat):
        thread = threading.Thread(target=lambda: 1 / (divisor + input["n"]))
        thread.start()
        thread.join()

    assert outcomes(run(suite_of(target, 2))) == [outcome, "passed"]


@pytest.mark.parametrize(("gate", "verdict"), [(0.9, "inconclusive"), (0.75, "pass"), (None, "pass")])
def test_a_pass_must_hold_if_the_cases_that_skipped_themselves_had_missed(gate, verdict):
    result = run(suite_of(lambda input, chat: input["n"] or pytest.skip("no data"), 4), min_pass_rate=gate)
    assert (result.skipped, result.verdict) == (1, verdict)


@pytest.mark.parametrize(("served", "verdict"), [("fallback", "incomplete"), (None, "pass")])
def test_two_names_that_one_model_answered_for_even_once_are_incomplete(gateway, served, verdict):
    gateway.respond = lambda call: answer({"label": PARITY[call.number]}, served=served if call.number else None)
    assert [entry.verdict for entry in live(2, model=["a", "b"]).summary] == [verdict] * 2


def test_on_fakes_a_target_need_not_ask():
    assert run(suite_of(asks_nobody)).summary[0].warnings == []


def loops_used(count, hanging=(), **options):
    loops = []
    release = threading.Event()

    async def target(input, chat):
        loops.append(asyncio.get_running_loop())
        if input["n"] in hanging:
            release.wait()

    result = run(suite_of(target, count, timeout=0.3 if hanging else None), **options)
    release.set()
    return loops, outcomes(result)


@pytest.mark.parametrize("options", [{}, {"live": True, "jobs": 1}])
def test_async_targets_that_run_one_at_a_time_share_a_loop(gateway, options):
    loops, _ = loops_used(3, **options)
    assert len(set(loops)) == 1
    assert loops[0].is_closed()


def test_concurrent_targets_have_a_loop_each(gateway):
    loops, _ = loops_used(3, live=True)
    assert len(set(loops)) == 3


def test_the_shared_loop_is_replaced_after_a_timeout():
    loops, found = loops_used(3, hanging={0})
    assert found == ["error", "passed", "passed"]
    assert loops[0] is not loops[1]
    assert loops[1] is loops[2]


def test_a_target_may_return_dates_enums_and_decimals():
    kind = enum.Enum("Kind", {"BILL": "bill"})
    values = [datetime.date(2025, 3, 4), kind.BILL, Decimal("41.50")]
    (row,) = run(suite_of(lambda input, chat: values)).case_results
    assert row.output == ["2025-03-04", "bill", 41.5]


def test_a_model_that_a_cache_answered_for_is_incomplete(gateway):
    cache = {}

    def target(input, chat):
        if input["n"] == 0 or input["n"] not in cache:
            cache[input["n"]] = chat([{"role": "user", "content": "number 1"}]).body

    result = live(suite_of(target, 3), model=["a", "b"], jobs=1)
    assert [entry.verdict for entry in result.summary] == ["pass", "incomplete"]
    assert result.summary[1].reasons[0].startswith("2 cases left out a call")


@pytest.mark.parametrize(("cached_step", "verdict"), [("first", "incomplete"), ("second", "pass")])
def test_only_a_first_step_that_a_repeat_leaves_out_is_a_sign_of_a_cache(gateway, cached_step, verdict):
    seen = []

    def first(chat):
        chat(ONE)

    def second(chat):
        chat(ONE)

    def target(input, chat):
        for step in (first, second):
            if not seen or step.__name__ != cached_step:
                step(chat)
        seen.append(input)

    assert live(suite_of(target), repeat=2, jobs=1).verdict == verdict
