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
    assert entry.pass_rate == 0.8
    assert entry.valid_rate == 0.8
    assert entry.verdict == "incomplete"


def test_with_repeats_the_unit_is_the_case(gateway):
    def miss_only_the_first_call(call):
        if len(gateway.calls) == 1:
            return parity_model(wrong={0})(call)
        return parity_model()(call)

    gateway.respond = miss_only_the_first_call
    (entry,) = live(4, repeat=2, jobs=1).summary
    assert entry.cases == 4
    assert entry.pass_rate == 0.875
    assert entry.unstable == ["n0"]
    assert entry.outcomes["passed"] == 7


@pytest.fixture
def three_models(gateway):
    """A run of c, b and a, from dearest to cheapest. Only a is bad: it always says "even"."""
    prices = {"a": 1, "b": 2, "c": 3}
    tables = [f"[tool.lcdl.models.{name}]\nprice = {{input = {price}, output = 0}}\n" for name, price in prices.items()]
    write("pyproject.toml", "".join(tables))

    def respond(call):
        if call.body["model"] == "a":
            return answer({"label": "even"})
        return parity_model()(call)

    gateway.respond = respond
    return live(10, model=["c", "b", "a"], min_pass_rate=0.8)


def test_models_are_never_pooled(three_models):
    assert [entry.verdict for entry in three_models.summary] == ["pass", "pass", "fail"]
    assert three_models.verdict == "fail"


def test_a_constant_answer_is_noticed(three_models):
    assert [entry.constant_answer for entry in three_models.summary] == [False, False, True]
    assert three_models.summary[0].majority_rate == 0.5


def test_the_cheapest_model_that_passes_is_recommended(three_models):
    assert three_models.recommended_model == "b"


def test_nothing_is_recommended_if_a_passing_model_has_no_price(gateway):
    write("pyproject.toml", "[tool.lcdl.models.b]\nprice = {input = 2, output = 0}")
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
    assert entry.verdict == verdict
    assert entry.baseline.paired == 40
    assert entry.baseline.broke == [f"n{n}" for n in after]
    assert entry.baseline.fixed == [f"n{n}" for n in before]


def test_the_pass_rate_must_hold_beside_a_baseline(gateway):
    assert against_baseline(gateway, range(20), range(20), min_pass_rate=0.9).verdict == "fail"


def test_max_drop_sets_the_fall_that_passes(gateway):
    assert against_baseline(gateway, (), range(3), parity_suite(40, gate={"max_drop": 0.1})).verdict == "pass"


def test_an_edited_case_does_not_pair_but_an_edited_prompt_does(gateway):
    suite = parity_suite(40, input={"labels": ["odd", "even"], "instructions": "Think."})
    suite = replace(suite, cases=[replace(suite.cases[0], expect={"label": "odd"}), *suite.cases[1:]])
    compared = against_baseline(gateway, (), (), suite, model="another").baseline
    assert compared.paired == 39
    assert compared.edited == ["n0"]
    assert compared.broke == []
    assert compared.model_id == "small"


def test_too_few_pairs_decide_nothing(gateway):
    assert against_baseline(gateway, (), (), parity_suite(81)).verdict == "inconclusive"


def test_fakes_never_pair_with_real_replies(gateway):
    suite = parity_suite(4)
    cases = [replace(case, fake=case.expect) for case in suite.cases]
    faked = BenchmarkSuite("parity", cases=cases, input=suite.input)
    run(faked, out="fake.json")
    live(4, out="real.json")
    assert live(4, baseline="fake.json").summary[0].baseline.paired == 0
    assert run(faked, baseline="real.json").verdict == "inconclusive"
    assert run(faked, baseline="fake.json").verdict == "pass"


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
    text = spoil(report())
    if text:
        write("base.json", text)
    with pytest.raises(SetupError, match=words):
        live(2, baseline="base.json")
    assert gateway.calls == []


def test_a_report_is_not_written_over_its_baseline(gateway):
    live(2, out="base.json")
    Path("link.json").symlink_to("base.json")
    with pytest.raises(SetupError, match="which is the baseline"):
        live(2, baseline="base.json", out="link.json")


def stop_early(gateway, misses):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1000, output = 10000}")
    gateway.respond = parity_model(wrong=range(misses))
    return live(600, min_pass_rate=0.8, stop_early=True)


@pytest.mark.parametrize(("misses", "verdict"), [(20, "pass"), (300, "fail")])
def test_stopping_early_gives_a_complete_verdict(gateway, misses, verdict):
    result = stop_early(gateway, misses)
    (entry,) = result.summary
    assert result.verdict == verdict
    assert result.complete is True
    assert entry.stopped_early is True
    assert not entry.interval[0] <= 0.8 <= entry.interval[1]


@pytest.mark.parametrize("misses", [20, 300])
def test_stopping_early_saves_calls_and_counts_them(gateway, misses):
    result = stop_early(gateway, misses)
    (entry,) = result.summary
    assert entry.cases <= len(gateway.calls) < min(entry.cases + 4, 100)
    assert result.not_run == 600 - entry.cases
    assert entry.calls_saved == 600 - len(gateway.calls)
    assert entry.cost_saved_usd == pytest.approx(entry.calls_saved / 10)


def test_where_it_stops_depends_on_the_seed_and_not_on_timing(gateway):
    # Wrong answers are slow, so judging in the order of arrival would flatter the model.
    gateway.respond = lambda call: parity_model(wrong=range(40), delay=0.03 * (call.number < 40))(call)

    def judged(**options):
        return [row.case_id for row in live(600, min_pass_rate=0.8, stop_early=True, **options).case_results]

    one_at_a_time = judged(jobs=1)
    assert judged(jobs=16) == one_at_a_time
    assert judged(seed=1) != one_at_a_time


def test_each_model_stops_on_its_own_and_after_a_whole_case(gateway):
    models = {"bad": parity_model(wrong=range(60)), "borderline": parity_model(wrong=range(0, 60, 5))}
    gateway.respond = lambda call: models[call.body["model"]](call)
    bad, borderline = live(60, model=["bad", "borderline"], repeat=2, min_pass_rate=0.8, stop_early=True).summary
    assert bad.verdict == "fail"
    assert bad.stopped_early is True
    assert sum(bad.outcomes.values()) == 2 * bad.cases
    assert borderline.verdict == "pass"
    assert borderline.stopped_early is False
    assert borderline.cases == 60


@pytest.mark.parametrize(
    ("options", "words"), [({}, "needs a gate"), ({"min_pass_rate": 0.5, "baseline": "b"}, "baseline")]
)
def test_stopping_early_is_refused_where_it_cannot_keep_its_promise(gateway, options, words):
    with pytest.raises(SetupError, match=words):
        live(2, stop_early=True, **options)
