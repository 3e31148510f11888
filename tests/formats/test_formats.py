"""What a release stored must open, whole, in every later one. Never regenerate these samples: add a folder instead."""

from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import get_suite, load_suite, read_suite_result_json, write_suite_result_json
from forge_lcdl.cli import main

from support import outcomes, report, run

pytestmark = pytest.mark.usefixtures("project")
FIRST = Path(__file__).parent / "1"


def test_a_suite_file_its_dataset_and_its_recording():
    rows = run(load_suite(FIRST / "routing.yaml")).case_results
    stored = read_suite_result_json(FIRST / "report.json").case_results
    for row, stored_row in zip(rows, stored, strict=True):
        assert row.case_id == stored_row.case_id
        assert row.case_digest == stored_row.case_digest
        assert row.outcome == stored_row.outcome
        assert row.attempts == stored_row.attempts
        assert row.cost_usd == stored_row.cost_usd
    assert rows[0].attempts == 6  # each kind of re-ask still has its words


def test_every_v1_prompt_still_finds_its_recorded_reply():
    assert outcomes(run(get_suite("cheap_model_baseline"), recording=FIRST / "replies.jsonl")) == ["passed"] * 5


def test_a_suites_own_prompt_still_finds_its_recorded_reply():
    assert outcomes(run(load_suite(FIRST / "own-prompt.yaml"))) == ["passed"]


def test_the_re_ask_about_a_broken_graph_still_finds_its_recorded_reply():
    suite = get_suite("cheap_model_baseline")
    suite = replace(suite, cases=suite.cases[3:4], max_attempts=2)
    result = run(suite, recording=FIRST / "replies.jsonl", model="small", repeat=2)
    assert result.case_results[1].attempts == 2


def assert_survives(stored, written, where="report"):
    """Every key and value that was stored is still there, though an object may have gained keys."""
    assert type(written) is type(stored), where
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in written, where
            assert_survives(value, written[key], f"{where}.{key}")
    elif isinstance(stored, list):
        assert len(written) == len(stored), where
        for index, value in enumerate(stored):
            assert_survives(value, written[index], f"{where}[{index}]")
    else:
        assert written == stored, where


def test_a_report_opens_whole():
    write_suite_result_json("out.json", read_suite_result_json(FIRST / "report.json"))
    assert_survives(report(FIRST / "report.json"), report())


def test_a_report_with_only_the_base_keys_opens():
    result = read_suite_result_json(FIRST / "base-keys.json")
    assert result.verdict == "fail"
    assert result.summary[0].pass_rate == 0.75


def test_a_report_with_only_the_base_keys_is_shown():
    assert main(["show", str(FIRST / "base-keys.json"), "--html=r.html", "--markdown=r.md"]) == 1


def test_a_report_with_only_the_base_keys_serves_as_a_baseline():
    assert run(load_suite(FIRST / "routing.yaml")).summary[0].baseline.paired == 4
