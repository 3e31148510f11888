"""Figures by label, field, slice and score, and the gates on them, from rows made without a run."""

import random
from dataclasses import replace

import pytest
from scipy.stats import binom, binomtest
from sklearn.metrics import f1_score, precision_recall_fscore_support

from forge_lcdl.benchmarks import CaseResult
from forge_lcdl.verdicts.gates import Gate, stored_gate
from forge_lcdl.verdicts.results import ArmFacts, RunFacts
from forge_lcdl.verdicts.stats import binomial_cdf
from forge_lcdl.verdicts.summary import summarize

from support import parity_suite, run


def row(case, ok=True, **keys):
    outcome = "passed" if ok else "wrong_answer"
    plain = {"task_id": "own", "contract_version": None, "model_id": "small", "outcome": outcome, "fields": {}}
    return CaseResult(case_id=f"n{case}", ok=ok, **{**plain, **keys})


def labelled(case, expected, given, **keys):
    ok = given is not None and expected == given
    label = {"field": "label", "expected": expected, "given": given}
    return row(case, ok, label=label, **{"fields": {"label": ok}, **keys})


def entry_of(rows, facts=None, **gate):
    arms = [ArmFacts(model_id=model_id) for model_id in dict.fromkeys(row.model_id for row in rows)]
    return summarize(rows, RunFacts(arms=arms, **facts or {}), Gate(**gate), None).summary[0]


@pytest.fixture
def rows():
    """Forty cases that pass, of label a and tag en, and twenty of b and de, of which twelve pass."""
    made = []
    for case in range(60):
        ok = case < 52
        expected = "a" if case < 40 else "b"
        keys = {
            "tags": ["en" if case < 40 else "de"],
            "fields": {"label": ok, "total": True},
            "scores": {"brevity": 0.6, "tone": 1.0},
            "raw_output": "{}",
            "elapsed_seconds": 2.0,
            "cost_usd": 0.001,
        }
        made.append(labelled(case, expected, expected if ok else "a", **keys))
    return made


@pytest.mark.parametrize("seed", range(5))
def test_label_figures_equal_scikit_learns(seed):
    chance = random.Random(seed)
    rows = []
    weights = []
    for case in range(120):
        expected = chance.choice("abcde")
        repeats = chance.randint(1, 3)
        for repeat in range(1, repeats + 1):
            given = chance.choice([expected, expected, "a", "z", None])
            rows.append(labelled(case, expected, given if given != "e" else "b", repeat=repeat))
            weights.append(1 / repeats)
    truth = [row.label["expected"] for row in rows]
    answers = [row.label["given"] or "none" for row in rows]
    options = {"labels": list("abcde"), "sample_weight": weights, "zero_division": 0}
    precision, recall, f1, support = precision_recall_fscore_support(truth, answers, **options)

    entry = entry_of(rows)
    found = list(entry.labels.values())
    assert list(entry.labels) == list("abcde")
    assert [label["precision"] for label in found[:4]] == pytest.approx(precision[:4])
    assert entry.labels["e"]["precision"] is None
    assert [label["recall"] for label in found] == pytest.approx(recall)
    assert [label["f1"] for label in found] == pytest.approx(f1)
    assert [label["cases"] for label in found] == pytest.approx(support)
    assert entry.macro_f1 == pytest.approx(f1_score(truth, answers, average="macro", **options))


@pytest.mark.parametrize(
    ("kind", "name", "passes", "cases"),
    [("labels", "b", 12, 20), ("fields", "label", 52, 60), ("slices", "de", 12, 20), ("scores", "brevity", 36, 60)],
)
def test_intervals_equal_scipys(rows, kind, name, passes, cases):
    estimate = getattr(entry_of(rows, confidence=0.9), kind)[name]
    assert estimate["cases"] == cases
    assert estimate["interval"] == pytest.approx(binomtest(passes, cases).proportion_ci(0.9, "wilson"))


@pytest.mark.parametrize("rate", [0, 0.3, 0.95, 1])
@pytest.mark.parametrize(("passes", "cases"), [(0, 1), (3, 10), (10, 10), (9_480, 10_000)])
def test_the_binomial_test_equals_scipys(passes, cases, rate):
    assert binomial_cdf(passes, cases, rate) == pytest.approx(binom.cdf(passes, cases, rate))


def test_a_model_at_the_bound_seldom_fails_one_of_fifty_slices():
    chance = random.Random(0)
    choices = []
    for case in range(500):
        choices.append([row(case, ok, tags=[f"s{case % 50}"]) for ok in (False, True)])
    runs = 500
    failures = 0
    for _ in range(runs):
        rows = [both[chance.random() < 0.8] for both in choices]
        failures += entry_of(rows, min_slice_rate=0.8, confidence=0.95).verdict == "fail"
    assert 0 < failures / runs <= 0.05


def test_an_invalid_output_scores_zero_and_a_case_counts_once():
    rows = [row(0, scores={"tone": 1}, repeat=repeat) for repeat in (1, 2, 3)]
    rows.append(row(1, False, outcome="invalid_output"))
    assert entry_of(rows).scores["tone"]["mean"] == 0.5


@pytest.mark.parametrize(("task_id", "has_labels"), [("own", False), ("llm_enum_route", True)])
def test_repeats_do_not_turn_free_text_into_labels(task_id, has_labels):
    rows = [labelled(case, f"text {case}", "x", task_id=task_id) for case in range(6)]
    assert bool(entry_of(rows * 3).labels) == has_labels


@pytest.mark.parametrize(
    ("gate", "verdict", "words"),
    [
        ({"min_recall": 0.6}, "pass", "reached by 2 labels"),
        ({"min_recall": 0.7}, "fail", "b 60% of 20"),
        ({"min_recall": {"a": 1}}, "pass", "reached by 1 label"),
        ({"min_recall": {"a": 0.5, "b": 0.7}}, "fail", "b 60% of 20 (needs 70%)"),
        ({"min_recall": {"a": 1, "c": 0}}, "inconclusive", "the label c"),
        ({"min_recall": {}}, "inconclusive", "names no label"),
        ({"min_recall": 0.3, "confidence": 0.95}, "pass", "reached"),
        ({"min_recall": 0.5, "confidence": 0.95}, "inconclusive", "b 60% of 20"),
        ({"min_recall": 0.9, "confidence": 0.95}, "fail", "b 60% of 20"),
        ({"min_field_rate": 0.8}, "pass", "reached by 2 fields"),
        ({"min_field_rate": 0.9}, "fail", "label 86.7% of 60"),
        ({"min_field_rate": 0.9, "confidence": 0.95}, "inconclusive", "label 86.7% of 60"),
        ({"min_slice_rate": 0.6}, "pass", "reached by 2 slices"),
        ({"min_slice_rate": 0.7}, "fail", "de 60% of 20"),
        # Here p is 0.032, which is enough for one slice but not for two.
        ({"min_slice_rate": {"de": 0.8}, "confidence": 0.95}, "fail", "de 60% of 20"),
        ({"min_slice_rate": 0.8, "confidence": 0.95}, "inconclusive", "de 60% of 20"),
        ({"min_score": 0.6}, "pass", "reached by 2 scores"),
        ({"min_score": 0.7}, "fail", "brevity 0.6"),
        ({"min_score": {"wit": 0}}, "inconclusive", "the score wit"),
        ({"min_macro_f1": 0.8, "confidence": 0.95}, "pass", "83%, reaches"),
        ({"min_macro_f1": 0.9}, "fail", "83%, is under"),
        ({"must_pass": "en"}, "pass", "every case tagged en"),
        ({"must_pass": ["en", "de"]}, "fail", "tagged de: n52"),
        ({"must_pass": "fr"}, "inconclusive", "the tag fr"),
        ({"min_case_rate": 0}, "pass", "every case"),
        ({"min_case_rate": 0.5}, "fail", "8 cases: n52"),
        ({"max_p95_seconds": 2}, "pass", "2 s, is within"),
        ({"max_p95_seconds": 1.9}, "fail", "2 s, is over"),
        ({"max_cost_per_1000": 1}, "pass", "$1, is within"),
        ({"max_cost_per_1000": 0.9, "min_pass_rate": 0.5}, "fail", "$1, is over"),
    ],
)
def test_gates(rows, gate, verdict, words):
    entry = entry_of(rows, **{"min_pass_rate": 0.5, **gate})
    assert entry.verdict == verdict
    assert words in " ".join(entry.reasons)


@pytest.mark.parametrize(
    ("gate", "is_counted"),
    [
        ({"min_pass_rate": 0.5}, True),
        ({"min_case_rate": 0}, True),
        ({"min_recall": {"b": 0.5}}, True),
        ({"min_recall": {"a": 0.5}}, False),
        ({"min_field_rate": {"label": 0.5}}, True),
        ({"min_field_rate": {"total": 0.5}}, False),
        ({"min_slice_rate": {"de": 0.5}}, True),
        ({"min_slice_rate": {"en": 0.5}}, False),
        ({"min_score": {"brevity": 0.5}}, True),
        ({"min_score": {"tone": 0.5}}, False),
        ({"min_macro_f1": 0.5}, True),
        ({"must_pass": "en"}, False),
        ({"max_p95_seconds": 2}, False),
        ({"max_cost_per_1000": 1}, False),
    ],
    ids=str,
)
def test_a_miss_is_tolerated_only_by_a_key_that_counted_it(rows, gate, is_counted):
    entry = entry_of(rows, **gate)
    assert entry.verdict == ("pass" if is_counted else "fail")
    assert ("add min_pass_rate" in entry.reasons[0]) != is_counted


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [({"min_case_rate": 0}, "fail"), ({"min_slice_rate": 0}, "fail"), ({"min_pass_rate": 0}, "pass")],
)
def test_no_passing_row_is_no_pass_unless_the_gate_asks_for_none(gate, verdict):
    assert entry_of([row(0, False, tags=["en"])], **gate).verdict == verdict


@pytest.mark.parametrize(("distinct", "verdict"), [(2, "inconclusive"), (40, "pass")])
def test_under_confidence_equal_cases_count_as_one(distinct, verdict):
    rows = [row(case, case_digest=f"d{case % distinct}") for case in range(40)]
    entry = entry_of(rows, min_pass_rate=0.8, confidence=0.95)
    assert (entry.cases, entry.verdict) == (distinct, verdict)


FIGURE_KEYS = ["min_recall", "min_field_rate", "min_slice_rate", "min_score", "min_macro_f1"]
FIGURE_KEYS += ["max_p95_seconds", "max_cost_per_1000"]


@pytest.mark.parametrize("key", FIGURE_KEYS)
def test_a_gate_with_no_figure_is_inconclusive(key):
    entry = entry_of([row(0)], **{key: 0})
    assert entry.verdict == "inconclusive"
    assert entry.reasons[0].startswith(f"{key} cannot be checked")


@pytest.mark.parametrize("key", FIGURE_KEYS)
@pytest.mark.parametrize(("ok", "verdict"), [(True, "pass"), (False, "fail")])
def test_probes_that_no_gate_applies_to_must_all_pass(key, ok, verdict):
    assert entry_of([row(0, ok, model_id=None)], **{key: 0}).verdict == verdict


@pytest.mark.parametrize("key", ["min_recall", "min_macro_f1", "min_field_rate", "min_score"])
@pytest.mark.parametrize(("ok", "verdict"), [(True, "pass"), (False, "inconclusive")])
def test_a_miss_that_a_figure_leaves_out_keeps_it_from_passing(rows, key, ok, verdict):
    entry = entry_of([*rows, row(99, ok, fields=None)], min_pass_rate=0.5, **{key: 0})
    assert entry.verdict == verdict
    assert entry.cases_left_out == {"labels": 1, "fields": 1, "scores": 1}


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [
        ({"min_recall": 0}, "inconclusive"),
        ({"min_macro_f1": 0}, "inconclusive"),
        ({"min_slice_rate": 0}, "inconclusive"),
        ({"min_recall": {"a": 0}}, "pass"),
        ({"min_recall": 1}, "fail"),
    ],
)
def test_a_gate_on_every_name_needs_those_that_a_filter_left_out(rows, gate, verdict):
    facts = {"planned_names": {"labels": ["a", "b", "c"], "slices": ["en", "de", "fr"]}, "has_selection": True}
    assert entry_of(rows, facts, min_pass_rate=0.5, **gate).verdict == verdict


@pytest.mark.parametrize("gate", [{"must_pass": "en"}, {"min_case_rate": 0}, {"min_recall": 0}])
def test_a_selection_whose_effect_is_unknown_gets_a_warning(rows, gate):
    entry = entry_of(rows, {"has_selection": True}, min_pass_rate=0.5, **gate)
    assert entry.verdict == "pass"
    assert "judged only the selected cases" in entry.warnings[0]


def test_a_case_is_judged_by_its_share_of_repeats():
    rows = [row(0, repeat != 1, repeat=repeat) for repeat in (1, 2, 3)]
    assert entry_of(rows, min_case_rate=0.6).verdict == "pass"
    assert entry_of(rows, min_case_rate=0.7).verdict == "fail"


def test_a_case_with_a_hashed_id_is_named_by_its_location():
    rows = [replace(row(0, False), case_id=f"row-{line:010}", location=f"t.csv:{line}") for line in (2, 5)]
    assert entry_of(rows, min_case_rate=1).reasons[0].endswith("2 cases: t.csv:2, :5")


@pytest.mark.parametrize("key", [*FIGURE_KEYS, "min_case_rate", "must_pass"])
def test_each_key_is_stored_and_tolerates_misses(key):
    bound = "en" if key == "must_pass" else 0
    gate = stored_gate(replace(run(parity_suite(1)), config_snapshot={"gate": {key: bound, "confidence": 0.9}}))
    assert gate.needs_every_case == [key]
    assert gate.tolerates_misses


@pytest.mark.parametrize("parent", ["v", ""])
def test_a_failed_matcher_above_a_gated_field_is_inconclusive(parent):
    rows = [row(0, fields={"v.n": True, "b": True}), row(1, False, fields={parent: False})]
    entry = entry_of(rows, min_pass_rate=0.5, min_field_rate={"v.n": 1})
    assert entry.verdict == "inconclusive"
    assert "" not in entry.fields


def test_a_miss_in_another_field_hides_nothing():
    rows = [row(0, fields={"v.n": True}), row(1, False, fields={"b": False})]
    assert entry_of(rows, min_pass_rate=0.5, min_field_rate={"v.n": 1}).verdict == "pass"


def test_a_figure_is_not_rounded_onto_its_bound():
    entry = entry_of([row(0, scores={"tone": 0.69996})], min_score=0.7)
    assert entry.reasons == ["min_score of 0.7 is missed by 1 score: tone 0.69996"]


@pytest.mark.parametrize("gate", [{"must_pass": "smoke"}, {"min_slice_rate": 1}, {"min_slice_rate": {"smoke": 1}}])
@pytest.mark.parametrize(("probe_tags", "verdict"), [(["smoke"], "pass"), ([], "inconclusive")])
def test_a_tag_is_left_to_the_probes_only_if_they_ran(gate, probe_tags, verdict):
    facts = {"planned_names": {"slices": ["en", "smoke"], "probe_tags": ["smoke"]}}
    probes = [row(1, model_id=None, tags=[tag]) for tag in probe_tags]
    assert entry_of([row(0, tags=["en"]), *probes], facts, **gate).verdict == verdict
