"""pytest, pytest with workers, the runner and Python must give one report for one suite."""

import pytest

from forge_lcdl.benchmarks import load_suite
from forge_lcdl.cli import main

from support import answer, report, run, write, write_suite

EVEN = {"label": "even"}
# A case's id says what the target and the check do with it.
STEPS = """
import json

import pytest


def target(input, chat):
    plan = input["plan"]
    if plan == "target_raises":
        raise KeyError("no such ticket")
    if plan == "target_skips_before_asking":
        pytest.skip("not for this model")
    if plan == "target_fails":
        pytest.fail("the index is empty")
    reply = chat([{"role": "user", "content": input["text"]}])
    if plan == "target_skips_after_asking":
        pytest.skip("a poor answer")
    return json.loads(reply.body)


def check(output, case):
    if case.case_id == "check_raises":
        raise KeyError("no such label")
    if case.case_id == "check_skips":
        pytest.skip("a poor answer")
"""


@pytest.fixture(params=[False, True], ids=["fake", "live"])
def is_live(request):
    return request.param


@pytest.fixture
def one_report(project, gateway, is_live):
    """Runs a suite file through every face, asserts that they agree, and returns the report."""

    def run_every_face(path, status):
        flags = ["--live"] if is_live else []
        assert project.runpytest(path, "--lcdl-out=pytest.json", *flags).ret == status
        assert project.runpytest(path, "--lcdl-out=workers.json", "-n2", *flags).ret == status
        try:
            assert main(["run", "--suite", str(path), "--out=runner.json", *flags]) == status
            run(load_suite(path), out="python.json", live=is_live)
        except pytest.skip.Exception as skip:  # left alone, it would skip this test and hide the fault
            pytest.fail(f"a case's pytest.skip() escaped from the run: {skip}")
        expected = timeless("pytest.json")
        assert timeless("workers.json") == expected
        assert timeless("runner.json") == expected
        assert timeless("python.json") == expected
        return expected

    gateway.respond = lambda call: answer(EVEN)
    return run_every_face


def without_times(fields):
    return {key: value for key, value in fields.items() if not key.endswith(("_utc", "seconds"))}


def timeless(name):
    data = without_times(report(name))
    data["summary"] = [without_times(entry) for entry in data["summary"]]
    data["case_results"] = [
        {**without_times(row), "calls": [without_times(call) for call in row["calls"]]} for row in data["case_results"]
    ]
    return data


def column(data, key):
    return {row["case_id"]: row[key] for row in data["case_results"]}


def task_case(name, number, **fields):
    return {"id": name, "input": {"text": f"number {number}"}, "expect": EVEN, "fake": EVEN, **fields}


def target_case(plan):
    return {"id": plan, "input": {"text": "number 0", "plan": plan}, "expect": EVEN, "fake": EVEN}


def write_target_suite(cases):
    write("steps.py", STEPS)
    return write_suite(cases, target="steps:target", check="steps:check")


def test_answers_and_marks(one_report, gateway, is_live):
    replies = [EVEN, {"label": "odd"}, "?"]
    gateway.respond = lambda call: answer(replies[call.number])
    cases = [
        task_case("right", 0),
        task_case("wrong", 1, fake=replies[1]),
        task_case("invalid", 2, fake=replies[2]),
        task_case("marked_skip", 0, marks=["skip"]),
        task_case("marked_live", 0, marks=["lcdl_live"]),
    ]
    data = one_report(write_suite(cases, gate={"min_pass_rate": 0.3}), status=0)

    expected = {"right": "passed", "wrong": "wrong_answer", "invalid": "invalid_output"}
    if is_live:
        expected["marked_live"] = "passed"
    assert column(data, "outcome") == expected
    assert data["skipped"] == len(cases) - len(expected)
    assert data["verdict"] == "pass"


def test_errors(one_report, is_live):
    cases = [target_case(plan) for plan in ("passes", "target_raises", "check_raises", "no_fake")]
    del cases[-1]["fake"]
    data = one_report(write_target_suite(cases), status=1)

    assert column(data, "outcome") == {
        "passes": "passed",
        "target_raises": "error",
        "check_raises": "error",
        "no_fake": "passed" if is_live else "error",
    }
    assert data["verdict"] == "incomplete"


def test_a_target_may_skip_before_it_asks_a_model(one_report):
    cases = [target_case("target_skips_before_asking"), target_case("passes")]
    data = one_report(write_target_suite(cases), status=0)

    assert column(data, "outcome") == {"passes": "passed"}
    assert data["skipped"] == 1
    assert data["not_run"] == 0
    assert data["verdict"] == "pass"


def test_a_skip_after_a_model_answered_is_an_error(one_report):
    cases = [target_case(plan) for plan in ("target_skips_after_asking", "check_skips", "passes")]
    data = one_report(write_target_suite(cases), status=1)

    assert column(data, "outcome") == {"target_skips_after_asking": "error", "check_skips": "error", "passes": "passed"}
    assert data["skipped"] == 0
    assert data["verdict"] == "incomplete"


def test_pytest_fail_in_a_target_is_an_error(one_report):
    cases = [target_case("target_fails"), target_case("passes")]
    data = one_report(write_target_suite(cases), status=1)

    assert column(data, "outcome") == {"target_fails": "error", "passes": "passed"}
    assert "the index is empty" in column(data, "error")["target_fails"]
    assert data["verdict"] == "incomplete"
