import json
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite

from support import answer, error, live, parity_model, parity_suite, report, run, write


@pytest.mark.parametrize(
    ("cases", "misses", "gate", "verdict", "words"),
    [
        (10, 0, {}, "pass", "every case passed"),
        (10, 1, {}, "fail", "with no gate every case must"),
        (10, 1, {"confidence": 0.9}, "fail", "with no gate"),
        (10, 3, {"min_pass_rate": 0.7}, "pass", "70%, reaches"),
        (10, 10, {"min_pass_rate": 0}, "pass", "reaches"),
        (10, 4, {"min_pass_rate": 0.7}, "fail", "60%, is under"),
        (40, 0, {"min_pass_rate": 0.9, "confidence": 0.95}, "pass", "91.2% to 100%"),
        (30, 0, {"min_pass_rate": 0.9, "confidence": 0.95}, "inconclusive", "about 5 more cases"),
        (10, 1, {"min_pass_rate": 0.9, "confidence": 0.95}, "inconclusive", "no number of cases"),
        (10, 4, {"min_pass_rate": 0.9, "confidence": 0.95}, "fail", "is under"),
    ],
)
def test_gates(gateway, cases, misses, gate, verdict, words):
    gateway.respond = parity_model(wrong=range(misses))
    result = live(parity_suite(cases, gate=gate))
    assert result.verdict == verdict
    assert words in result.summary[0].reasons[0]


def test_a_flag_wins_over_the_suites_gate(gateway):
    gateway.respond = parity_model(wrong={0})
    assert live(parity_suite(4, gate={"min_pass_rate": 0.5}), min_pass_rate=0.9).verdict == "fail"


def test_a_fault_stays_in_the_denominator_and_no_gate_passes(gateway):
    odd = {0: error(400, "hm"), 1: answer("Even!")}
    gateway.respond = lambda call: odd.get(call.number) or parity_model()(call)
    (entry,) = live(10, min_pass_rate=0.1).summary
    assert (entry.pass_rate, entry.valid_rate, entry.verdict) == (0.8, 0.8, "incomplete")


def test_with_repeats_the_unit_is_the_case(gateway):
    gateway.respond = lambda call: parity_model(wrong={0} if len(gateway.calls) == 1 else ())(call)
    (entry,) = live(4, repeat=2, jobs=1).summary
    assert (entry.cases, entry.pass_rate, entry.unstable, entry.outcomes["passed"]) == (4, 0.875, ["n0"], 7)


def test_models_are_never_pooled_and_the_cheapest_that_passes_is_named(gateway):
    prices = "".join(f"[tool.lcdl.models.{n}]\nprice = {{input = {p}, output = 0}}\n" for p, n in enumerate("abc", 1))
    write("pyproject.toml", prices)
    gateway.respond = lambda call: answer({"label": "even"}) if call.body["model"] == "a" else parity_model()(call)
    result = live(10, model=["c", "b", "a"], min_pass_rate=0.8)
    assert [(entry.verdict, entry.constant_answer) for entry in result.summary] == [("pass", False)] * 2 + [
        ("fail", True)
    ]
    assert (result.verdict, result.recommended_model, result.summary[0].majority_rate) == ("fail", "b", 0.5)
    assert live(2, model=["b", "unpriced"]).recommended_model is None


def against_baseline(gateway, before, after, suite=None, **options):
    gateway.respond = parity_model(wrong=before)
    live(40, out="base.json")
    gateway.respond = parity_model(wrong=after)
    return live(suite or 40, baseline="base.json", **options).summary[0]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [((), range(5), "fail"), ((), range(3), "inconclusive"), ((), range(2), "pass"), (range(9), range(9, 19), "pass")],
)
def test_a_baseline(gateway, before, after, verdict):
    entry = against_baseline(gateway, before, after)
    assert (entry.verdict, entry.baseline.paired) == (verdict, 40)
    assert (entry.baseline.broke, entry.baseline.fixed) == ([f"n{n}" for n in after], [f"n{n}" for n in before])


def test_every_setting_in_force_must_hold(gateway):
    assert against_baseline(gateway, range(20), range(20), min_pass_rate=0.9).verdict == "fail"
    assert against_baseline(gateway, (), range(3), parity_suite(40, gate={"max_drop": 0.1})).verdict == "pass"


def test_an_edited_case_does_not_pair_but_an_edited_prompt_does(gateway):
    suite = parity_suite(40, input={"labels": ["odd", "even"], "instructions": "Think."})
    suite = replace(suite, cases=[replace(suite.cases[0], expect={"label": "odd"}), *suite.cases[1:]])
    compared = against_baseline(gateway, (), (), suite, model="another").baseline
    assert (compared.paired, compared.edited, compared.broke, compared.model_id) == (39, ["n0"], [], "small")


def test_too_few_pairs_decide_nothing(gateway):
    assert against_baseline(gateway, (), (), parity_suite(81)).verdict == "inconclusive"


def test_fakes_never_pair_with_real_replies(gateway):
    faked = BenchmarkSuite(
        "parity", cases=[replace(c, fake=c.expect) for c in parity_suite(4).cases], input=parity_suite(0).input
    )
    run(faked, out="fake.json")
    live(4, out="real.json")
    assert live(4, baseline="fake.json").summary[0].baseline.paired == 0
    assert [run(faked, baseline=name).verdict for name in ("real.json", "fake.json")] == ["inconclusive", "pass"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: None, "cannot read the baseline"),
        (lambda data: json.dumps(data)[:99], "damaged"),
        (lambda data: "[]", "damaged"),
        (lambda data: json.dumps({**data, "case_results": data["case_results"][1:]}), "damaged"),
        (lambda data: json.dumps({**data, "complete": False}), "incomplete"),
        (lambda data: json.dumps({**data, "suite_id": "other"}), "from another suite"),
        (lambda data: json.dumps({"report_version": 2}), "newer forge-lcdl"),
    ],
)
def test_a_bad_baseline_is_named_before_any_call(gateway, spoil, words):
    live(2, out="out.json")
    gateway.calls.clear()
    if text := spoil(report()):
        write("base.json", text)
    with pytest.raises(SetupError, match=words):
        live(2, baseline="base.json")
    assert gateway.calls == []


def test_a_report_is_not_written_over_its_baseline(gateway):
    live(2, out="base.json")
    Path("link.json").symlink_to("base.json")
    with pytest.raises(SetupError, match="which is the baseline"):
        live(2, baseline="base.json", out="link.json")


@pytest.mark.parametrize(("misses", "verdict"), [(20, "pass"), (300, "fail")])
def test_stopping_early(gateway, misses, verdict):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1000, output = 10000}")
    gateway.respond = parity_model(wrong=range(misses))
    result = live(600, min_pass_rate=0.8, stop_early=True)
    (entry,) = result.summary
    assert (result.verdict, result.complete, entry.stopped_early, result.not_run) == (
        verdict,
        True,
        True,
        600 - entry.cases,
    )
    assert entry.cases <= len(gateway.calls) < min(entry.cases + 4, 100)
    assert (entry.calls_saved, entry.cost_saved_usd) == (
        600 - len(gateway.calls),
        pytest.approx(entry.calls_saved / 10),
    )
    assert not entry.interval[0] <= 0.8 <= entry.interval[1]


def test_where_it_stops_depends_on_the_seed_and_not_on_timing(gateway):
    # Wrong answers are slow, so judging in the order of arrival would flatter the model.
    gateway.respond = lambda call: parity_model(wrong=range(40), delay=0.03 * (call.number < 40))(call)

    def judged(**options):
        return [row.case_id for row in live(600, min_pass_rate=0.8, stop_early=True, **options).case_results]

    assert judged(jobs=1) == judged(jobs=16) != judged(seed=1)


def test_each_model_stops_on_its_own_and_after_a_whole_case(gateway):
    gateway.respond = lambda call: parity_model(wrong=range(0, 60, 1 if call.body["model"] == "bad" else 5))(call)
    bad, borderline = live(60, model=["bad", "borderline"], repeat=2, min_pass_rate=0.8, stop_early=True).summary
    assert (bad.verdict, bad.stopped_early, sum(bad.outcomes.values())) == ("fail", True, 2 * bad.cases)
    assert (borderline.verdict, borderline.stopped_early, borderline.cases) == ("pass", False, 60)


@pytest.mark.parametrize(
    ("options", "words"), [({}, "needs a gate"), ({"min_pass_rate": 0.5, "baseline": "b"}, "baseline")]
)
def test_stopping_early_is_refused_where_it_cannot_keep_its_promise(gateway, options, words):
    with pytest.raises(SetupError, match=words):
        live(2, stop_early=True, **options)
