"""Entries and comparisons, made from rows without a run."""

import random
from dataclasses import replace
from functools import cache

import pytest

from forge_lcdl.benchmarks import CaseResult, SuiteResult
from forge_lcdl.verdicts.compare import compare
from forge_lcdl.verdicts.gates import SIGNIFICANCE, Gate
from forge_lcdl.verdicts.results import ArmFacts, RunFacts
from forge_lcdl.verdicts.summary import summarize

OUTCOMES = {"+": "passed", "-": "wrong_answer", "?": "invalid_output", "!": "gateway_error"}
NO_GATE = Gate()


@cache
def row(case, mark="+", repeat=1):
    return CaseResult(
        case_id=f"n{case}",
        task_id="task",
        contract_version=None,
        model_id="small",
        ok=mark == "+",
        outcome=OUTCOMES[mark],
        repeat=repeat,
    )


def rows_of(cases):
    """`cases` has a word for each case, with a key of OUTCOMES for each repeat."""
    rows = []
    for case, marks in enumerate(cases.split()):
        rows.extend(row(case, mark, repeat) for repeat, mark in enumerate(marks, 1))
    return rows


def result_of(rows):
    passed = sum(row.ok for row in rows)
    return SuiteResult(
        suite_id="suite",
        suite_name="suite",
        started_at_utc="",
        finished_at_utc="",
        total_elapsed_seconds=0,
        config_snapshot={},
        passed=passed,
        failed=len(rows) - passed,
        verdict="pass",
        summary=[],
        case_results=rows,
    )


def entry_of(rows, before=None, gate=NO_GATE):
    baseline = result_of(rows_of(before)) if before else None
    return summarize(rows, RunFacts(arms=[ArmFacts(model_id="small")]), gate, baseline).summary[0]


@pytest.mark.parametrize(("before", "now"), [("+ + -", "+-- -++ +--"), ("+-- +-- -++", "+ - +")])
def test_only_the_repeats_that_both_sides_have_are_compared(before, now):
    compared = entry_of(rows_of(now), before).baseline
    assert compared.broke == ["n1"]
    assert compared.fixed == ["n2"]
    assert compared.pass_rate_before == pytest.approx(2 / 3)
    assert compared.pass_rate_now == pytest.approx(2 / 3)


def test_the_first_repeat_is_found_by_its_number():
    assert entry_of(rows_of("+--")[::-1], "+").baseline.broke == []


def test_large_losses_outweigh_as_many_small_gains():
    entry = entry_of(rows_of("----- " * 8 + "+++++ " * 8), "+++++ " * 8 + "++++- " * 8)
    assert entry.verdict == "fail"


@pytest.mark.parametrize("repeats_now", [1, 3, 5])
@pytest.mark.parametrize("repeats_before", [1, 3, 5])
def test_an_unchanged_model_seldom_fails_against_its_baseline(repeats_before, repeats_now):
    chance = random.Random(0)
    rates = [0.95, 0.95, 0.8, 0.5] * 15

    def ask(repeats):
        rows = []
        for case, rate in enumerate(rates):
            for repeat in range(1, repeats + 1):
                mark = "+" if chance.random() < rate else "-"
                rows.append(row(case, mark, repeat))
        return rows

    runs = 400
    failures = 0
    for _ in range(runs):
        compared = compare("small", ask(repeats_now), result_of(ask(repeats_before)))
        failures += compared.p_value < SIGNIFICANCE
    assert 0 < failures / runs <= 0.06


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [
        ("+ +", "+ + + +", "pass"),
        ("+ +", "+ + - -", "fail"),
        ("+ + + +", "+ +", "pass"),
        ("+", "+ + +", "inconclusive"),
        ("+ + + + +", "- - - - - + +", "fail"),
        ("+ +", "+ ! +", "incomplete"),
    ],
)
def test_the_cases_that_did_not_pair_are_counted_whatever_the_verdict(before, now, verdict):
    entry = entry_of(rows_of(now), before)
    assert entry.verdict == verdict
    assert entry.baseline.unpaired == 2
    assert entry.warnings[0].startswith("2 cases of this run or the baseline did not pair")


def test_there_is_no_warning_when_every_case_pairs():
    assert entry_of(rows_of("+ -"), "+ -").warnings == []


@pytest.mark.parametrize(("before", "gate"), [(None, Gate(min_pass_rate=0)), ("? ?", NO_GATE), ("- -", NO_GATE)])
def test_a_run_with_no_valid_reply_fails(before, gate):
    entry = entry_of(rows_of("? ?"), before, gate)
    assert entry.verdict == "fail"
    assert entry.reasons == ["no reply was valid, and no gate or baseline lets that pass"]


def test_a_wrong_answer_is_a_valid_reply():
    assert entry_of(rows_of("? -"), gate=Gate(min_pass_rate=0)).verdict == "pass"


def test_each_warning_of_the_rows_is_given_once():
    rows = [replace(plain, warnings=["odd", "odd"]) for plain in rows_of("++ + + +")]
    rows.append(replace(row(9), warnings=["rare"]))
    entry = entry_of(rows)
    assert entry.warnings == ["odd (5 rows: n0, n1, n2 and 1 more)", "rare (1 row: n9)"]
    assert entry.verdict == "pass"


@pytest.mark.parametrize(
    ("sources", "expected"),
    [([None], None), (["gateway", None, "gateway"], "gateway"), (["settings", "gateway"], "gateway and settings")],
)
def test_an_entry_names_its_price_sources(sources, expected):
    rows = [replace(row(case), price_source=source) for case, source in enumerate(sources)]
    assert entry_of(rows).price_source == expected


@pytest.mark.parametrize(
    ("now", "has_selection", "verdict"),
    [("+ +", False, "inconclusive"), ("+ + +", False, "pass"), ("+ +", True, "pass")],
)
def test_a_run_must_have_half_of_its_baselines_cases_unless_it_was_filtered(now, has_selection, verdict):
    facts = RunFacts(arms=[ArmFacts(model_id="small")], has_selection=has_selection)
    assert summarize(rows_of(now), facts, NO_GATE, result_of(rows_of("+ + + + + +"))).verdict == verdict
