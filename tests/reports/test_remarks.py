"""What the closing summary says beside its table, and what a stored report still shows."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import CaseResult, read_suite_result_json, write_suite_result_json
from forge_lcdl.cli import main

from support import report, write

pytestmark = pytest.mark.usefixtures("project")
FIRST_RELEASE = Path(__file__).parents[1] / "formats/1/report.json"


def rows_of(model_id, wrong=()):
    rows = []
    for case in range(20):
        ok = case not in wrong
        expected = "ab"[case % 2]
        row = CaseResult(
            case_id=f"row-{case:010}",
            location=f"t.csv:{case + 2}",
            task_id="own",
            contract_version=None,
            model_id=model_id,
            ok=ok,
            outcome="passed" if ok else "wrong_answer",
            label={"field": "label", "expected": expected, "given": expected if ok else "z"},
            fields={"label": ok, "total": True},
            tags=["de" if case < 5 else "en"],
            scores={"tone": 0.25},
        )
        rows.append(row)
    return rows


def stored(rows, name="out.json", **gate):
    """Write a report that has rows and a gate, and leave its summary to be worked out when it is read."""
    data = report(FIRST_RELEASE.with_name("base-keys.json"))
    passed = sum(row.ok for row in rows)
    data.update(case_results=list(map(asdict, rows)), passed=passed, failed=len(rows) - passed)
    data["config_snapshot"]["gate"] = gate
    write(name, json.dumps(data))
    return name


@pytest.fixture
def remarks(capsys):
    """Show a report, and return the lines under its table."""

    def show(name, *flags):
        main(["show", name, *flags])
        lines = capsys.readouterr().out.split("\n\n")[-1].splitlines()
        return [line.strip() for line in lines[2 + len(read_suite_result_json(name).summary) :]]

    return show


def test_weak_spots_are_named_when_the_verdict_is_pass(remarks):
    assert remarks(stored(rows_of("m", wrong=[0]), min_pass_rate=0.9)) == [
        "the pass rate, 95%, reaches the gate of 90%",
        "worst labels: a 90% of 10 (macro-F1 97.4%); worst fields: label 95% of 20; worst slices: de 80% of 5",
        "mean scores: tone 0.25",
    ]


def test_what_a_reason_names_is_not_said_again(remarks):
    said = "\n".join(remarks(stored(rows_of("m", wrong=[0]), min_recall=1)))
    assert said.count("a 90% of 10") == 1


def test_cases_that_the_label_figures_leave_out_are_counted(remarks):
    rows = rows_of("m")
    rows[0] = replace(rows[0], label={"field": "label", "expected": None, "given": "a"})
    assert "the label figures leave out 1 case with no known label" in remarks(stored(rows))


def test_three_models_against_a_baseline_say_each_thing_once(remarks):
    stored(rows_of("x") + rows_of("y") + rows_of("z"), "base.json")
    lines = remarks(stored(rows_of("x") + rows_of("y") + rows_of("z", wrong=range(6))), "--baseline=base.json")
    assert lines[1].startswith("z: worse than the baseline")
    assert lines[2].startswith("x, y: not shown to be worse")
    assert "all models: mean scores: tone 0.25" in lines
    assert lines[-1] == "z: broke: t.csv:2, :3, :4, :5, :6 and 1 more"


def test_the_figures_are_stored_whole(tmp_path):
    result = read_suite_result_json(stored(rows_of("m", wrong=[0])))
    write_suite_result_json(tmp_path / "out.json", result)
    assert read_suite_result_json(tmp_path / "out.json") == result


@pytest.fixture
def old_report(tmp_path):
    """Reads a report of the first release, whose three rows expect a, a and b, and got the outputs given."""

    def read(*outputs):
        data = json.loads(FIRST_RELEASE.read_text())
        first = {**data["case_results"][0], "model_id": data["summary"][0]["model_id"], "task_id": "own"}
        rows = []
        for case, (label, output) in enumerate(zip("aab", outputs, strict=True)):
            ok = output == {"label": label}
            answer = {"expected": {"label": label}, "output": output, "outcome": "passed" if ok else "wrong_answer"}
            rows.append({**first, **answer, "case_id": f"n{case}", "ok": ok})
        passed = sum(row["ok"] for row in rows)
        data.update(case_results=rows, passed=passed, failed=3 - passed)
        data["summary"][0].update(verdict="inconclusive", reasons=["as stored"])
        (tmp_path / "old.json").write_text(json.dumps(data))
        return read_suite_result_json(tmp_path / "old.json").summary[0]

    return read


def test_an_old_report_gains_figures_and_keeps_its_verdict(old_report):
    entry = old_report({"label": "a"}, {"label": "b"}, {"label": "b"})
    assert entry.labels["a"]["recall"] == 0.5
    assert entry.verdict == "inconclusive"
    assert entry.reasons == ["as stored"]


def test_an_old_row_that_was_cut_is_left_out(old_report):
    entry = old_report({"label": "a"}, '{"label": "a", "why": "…[cut]', {"label": "b"})
    assert entry.labels["a"]["cases"] == 1
    assert entry.cases_left_out == {"labels": 1}
