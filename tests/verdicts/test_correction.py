import random

import pytest

from forge_lcdl.verdicts.labels import Estimate, draw_sample, estimate_of, judge_figures, mix
from forge_lcdl.verdicts.results import CaseResult

RUNS = 300


def row(number, ok, *, is_judged=True):
    verdicts = [{"pass": ok, "wanted": True}]
    judge = {"model_id": "j", "served_model": None, "cost_usd": 0, "verdicts": verdicts, "decides": True}
    return CaseResult(
        case_id=str(number),
        task_id="t",
        contract_version="v1",
        model_id="m",
        ok=ok,
        outcome="passed" if ok else "wrong_answer",
        judge={**judge, "digest": "0" * 16} if is_judged else None,
    )


def figures(rows, human, labels, seed=0):
    sample = draw_sample("s", rows, labels, seed)
    return judge_figures(rows, {str(key): human[int(row.case_id)] for key, row in sample}, 0.95)


@pytest.mark.parametrize("labels", [30, 60, 150])
@pytest.mark.parametrize(
    ("true_rate", "passes_good", "passes_bad"), [(0.22, 0.95, 0.27), (0.7, 0.8, 0.1), (0.9, 0.98, 0.6)]
)
def test_the_interval_covers_the_human_rate(labels, true_rate, passes_good, passes_bad):
    rng = random.Random(labels)
    covered = 0
    for _ in range(RUNS):
        human = [rng.random() < true_rate for _ in range(300)]
        judged = [(str(n), rng.random() < (passes_good if good else passes_bad)) for n, good in enumerate(human)]
        sample = rng.sample(range(300), labels)
        corrected = mix(
            estimate_of(judged, 0.95),
            estimate_of([(str(n), human[n]) for n in sample if judged[n][1]], 0.95),
            estimate_of([(str(n), human[n]) for n in sample if not judged[n][1]], 0.95),
        )
        covered += corrected.low <= true_rate <= corrected.high
    assert covered / RUNS >= 0.92


def test_the_formula_by_hand():
    corrected = mix(Estimate(0.5, 0.4, 0.6), Estimate(0.8, 0.6, 0.9), Estimate(0.2, 0.1, 0.4))
    assert corrected.rate == pytest.approx(0.5)
    assert corrected.low == pytest.approx(0.5 - (0.1**2 + 0.05**2 + 0.06**2) ** 0.5)
    assert corrected.high == pytest.approx(0.5 + (0.05**2 + 0.1**2 + 0.06**2) ** 0.5)


def test_rows_that_failed_without_the_judge_stay_failed():
    rows = [row(n, True) for n in range(40)] + [row(n, False, is_judged=False) for n in range(40, 100)]
    assert figures(rows, [True] * 100, labels=30)["corrected_rate"] == pytest.approx(0.4)


def test_a_verdict_that_no_label_covers_gets_no_credit():
    nothing_seen = estimate_of([], 0.95)
    assert mix(Estimate(0.9, 0.8, 0.95), Estimate(1, 0.9, 1), nothing_seen).rate == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("outputs", "labels", "corrects"), [(40, 29, False), (40, 30, True), (8, 7, False), (8, 8, True)]
)
def test_labels_must_be_thirty_or_cover_every_output(outputs, labels, corrects):
    found = figures([row(n, True) for n in range(outputs)], [True] * outputs, labels)
    assert (found["corrected_rate"] is not None) == corrects
    assert ("draw at least 30" in str(found["uncorrected_because"])) != corrects


def test_an_output_added_since_the_draw_voids_the_labels():
    rows = [row(n, True) for n in range(41)]
    labels = {str(key): True for key, _ in draw_sample("s", rows[:40], 30, 0)}
    assert "added or changed" in judge_figures(rows, labels, 0.95)["uncorrected_because"]
