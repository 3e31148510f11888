"""Targets: those that never ask a model, async ones, and what they may return."""

import asyncio
import datetime
import enum
import threading
from decimal import Decimal

import pytest

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import live, outcomes, run

pytestmark = pytest.mark.usefixtures("project")


def suite_of(target, count=1, **settings):
    cases = [BenchmarkCase(f"c{n}", input={"n": n}) for n in range(count)]
    return BenchmarkSuite("own", cases=cases, target=target, **settings)


def asks_nobody(input, chat):
    return "answer"


def test_named_models_that_were_never_asked_are_incomplete(gateway):
    result = live(suite_of(asks_nobody), model=["a", "b"])
    assert [entry.verdict for entry in result.summary] == ["incomplete", "incomplete"]


@pytest.mark.parametrize(
    ("options", "verdict"), [({"live": True}, "pass"), ({"recording": "r.jsonl", "model": "a"}, "incomplete")]
)
def test_any_other_live_or_replayed_suite_with_no_call_gets_a_warning(gateway, options, verdict):
    (entry,) = run(suite_of(asks_nobody), **options).summary
    assert entry.verdict == verdict
    assert "no case called a model" in entry.warnings[0]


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


def test_a_cache_that_answers_for_another_model_gets_a_warning(gateway):
    cache = {}

    def target(input, chat):
        if input["n"] == 0 or input["n"] not in cache:
            cache[input["n"]] = chat([{"role": "user", "content": "number 1"}]).body

    result = live(suite_of(target, 3), model=["a", "b"], jobs=1)
    assert "2 cases made a call for one model or repeat and none for another" in result.notes[0]
