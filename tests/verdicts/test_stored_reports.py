"""A stored report holds all that its summary rests on, and one without facts can still be compared afresh."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import BenchmarkSuite, read_suite_result_json
from forge_lcdl.cli import main

from support import (
    answer,
    error,
    live,
    one_case,
    parity_cases,
    parity_model,
    parity_suite,
    report,
    write,
    write_suite,
)

pytestmark = pytest.mark.usefixtures("project")
NEVER_CALLED = "no case got a model's reply: remove any mock or cache, or set models=[] if none is asked over HTTP"
PRICES = "[tool.lcdl.models.a]\nprice = {input = 1, output = 0}\n[tool.lcdl.models.b]\nprice = {input = 9, output = 0}"


def gate(gateway):
    gateway.respond = parity_model(wrong={1})
    return live(parity_suite(8, gate={"min_recall": 0.7}, variants={"x": {}, "y": {}}), out="out.json")


def stop_early(gateway):
    result = live(60, min_pass_rate=0.5, stop_early=True, out="out.json")
    assert result.summary[0].stopped_early
    return result


def choose(gateway, jobs=1):
    write("pyproject.toml", PRICES)
    result = live(60, model=["b", "a"], min_pass_rate=0.5, choose=True, jobs=jobs, out="out.json")
    assert result.recommended_model == "a"
    return result


def labels(gateway):
    def respond(call):
        is_judge = call.body["model"] == "strong"
        return answer({"reason": "So.", "pass": call.number != 1} if is_judge else f"About number {call.number}.")

    gateway.respond = respond
    cases = [{**case, "expect": {"$judge": "Is polite"}} for case in parity_cases(6)]
    suite = BenchmarkSuite("s", cases=cases, task={"id": "reply", "prompt": "{{ text }}"}, judge={"model": "strong"})
    live(suite, out="out.json")
    main(["label", "out.json", "--sample", "6", "--out", "sheet.csv"])
    lines = list(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines()))
    write(
        "sheet.csv",
        "case_id,output,key,human\n" + "".join("{case_id},{output},{key},yes\n".format(**line) for line in lines),
    )
    result = live(replace(suite, judge={"model": "strong", "labels": "sheet.csv"}), min_pass_rate=0.9, out="out.json")
    assert result.summary[0].judge["corrected_rate"] == pytest.approx(1)
    return result


def fault(gateway):
    gateway.respond = lambda call: error(400) if call.number == 1 else parity_model()(call)
    result = live(3, out="out.json")
    assert result.verdict == "incomplete"
    return result


def budget(gateway):
    result = live(5, max_calls=2, out="out.json")
    assert result.not_run
    return result


def sample(gateway):
    return live(parity_suite(8, gate={"min_recall": 0.5, "min_case_rate": 1}), sample=1, out="out.json")


def never_called(gateway):
    result = live(one_case(target=lambda *_, **__: {"label": "even"}), model="small", out="out.json")
    assert result.summary[0].verdict == "incomplete"
    assert result.summary[0].reasons == [NEVER_CALLED]
    return result


KINDS = [gate, stop_early, choose, labels, fault, budget, sample, never_called]


def rewritten(name, *without):
    """Copy a report without some keys, and return the copy's name."""
    write(f"copy-{name}", json.dumps({key: value for key, value in report(name).items() if key not in without}))
    return f"copy-{name}"


def shown(capsys, *arguments):
    capsys.readouterr()
    main(["show", *arguments])
    return capsys.readouterr().out


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_is_summarized_again_from_its_rows_and_facts_alone(gateway, kind):
    result = kind(gateway)
    derived = ("summary", "verdict", "choice", "notes", "complete", "not_run", "recommended_model")
    assert read_suite_result_json(rewritten("out.json", *derived)) == result


@pytest.mark.parametrize("options", [{}, {"min_pass_rate": 0.5}])
def test_a_report_shown_against_its_own_baseline_is_unchanged(gateway, capsys, options):
    live(12, out="base.json")
    gateway.respond = parity_model(wrong={1, 2})
    live(14, baseline="base.json", out="out.json", **options)
    assert shown(capsys, "out.json", "--baseline=base.json") == shown(capsys, "out.json")


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_without_facts_is_compared_as_one_with_them(gateway, capsys, kind):
    result = kind(gateway)
    write("base.json", json.dumps({**report(), "verdict": "pass", "complete": True}))
    text = shown(capsys, "out.json", "--baseline=base.json")
    assert shown(capsys, rewritten("out.json", "facts"), "--baseline=base.json") == text
    assert all(text.count(warning) == 1 for warning in result.summary[0].warnings)
    if result.verdict == "incomplete":
        assert result.summary[0].reasons[0] in text


def test_cases_asked_ahead_are_read_from_the_facts_or_an_earlier_releases_warning(gateway):
    result = choose(gateway, jobs=8)
    assert read_suite_result_json(rewritten("out.json", "summary", "choice")).choice == result.choice
    data = report()
    for entry, arm in zip(data["summary"], data.pop("facts")["arms"], strict=True):
        entry["warnings"].append(f"the cost leaves out {arm['asked_ahead']} cases asked ahead of the stop")
    del data["verdict"]
    data["choice"]["spent_usd"] = 0
    assert read_suite_result_json(write("old.json", json.dumps(data))).choice == result.choice


@pytest.mark.parametrize("without", [(), ("facts",)])
def test_another_baseline_replaces_all_that_was_said_of_the_first(gateway, capsys, without):
    live(1, out="small.json")
    live(2, out="whole.json")
    live(2, baseline="small.json", out="out.json")
    assert "did not pair" in shown(capsys, "out.json")
    assert "did not pair" not in shown(capsys, rewritten("out.json", *without), "--baseline=whole.json")


def test_a_first_baseline_does_not_excuse_a_report_from_a_real_one(gateway):
    live(8, out="good.json")
    gateway.respond = parity_model(wrong=range(7))
    assert live(8, baseline="first.json", update_baseline=True, out="out.json").verdict == "pass"
    assert main(["show", "out.json", "--baseline=good.json"]) == 1


def test_arms_whose_rows_look_alike_keep_their_own_rows(project):
    write_suite(parity_cases(2, fake={"label": "even"}), models=["a", "b"])
    write("conftest.py", "import pytest\n@pytest.fixture\ndef lcdl_chat(lcdl_fake_chat): return lcdl_fake_chat")
    project.runpytest("--live", "--lcdl-out=out.json")
    result = read_suite_result_json(rewritten("out.json", "summary"))
    assert {row.model_id for row in result.case_results} == {"fake"}
    assert [sum(entry.outcomes.values()) for entry in result.summary] == [2, 2]
