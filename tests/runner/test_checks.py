"""What a check's result means. Nothing that says no may count as a pass."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from forge_lcdl import Err, Failure

from support import outcomes, parity_cases, parity_suite, report, run, write, write_suite

pytestmark = pytest.mark.usefixtures("project")


def checked_by(check, count=1, fake=None):
    suite = parity_suite(count, check=check)
    cases = [replace(case, expect=None, fake=fake or {"label": "even"}) for case in suite.cases]
    return run(replace(suite, cases=cases))


@pytest.mark.parametrize(
    "returned",
    [
        (False, "why"),
        [False, "why"],
        ("why", False),
        (0, "why"),
        (np.False_, "why"),
        (True, False),
        {"pass": False, "score": 1},
        {"passed": 0},
        {"pass": "false"},
        [{"pass": True}, {"pass": False}],
        [(True, "fine"), (False, "why")],
        (SimpleNamespace(passed=False), "why"),
        SimpleNamespace(passed=False),
        Err(Failure("why")),
        ValueError("why"),
    ],
    ids=repr,
)
def test_a_result_that_says_no_is_a_wrong_answer(returned):
    assert outcomes(checked_by(lambda output, case: returned)) == ["wrong_answer"]


@pytest.mark.parametrize("returned", [None, True, 1, 3, "yes", (True, "why"), {"pass": True}, ["a", "b"]], ids=repr)
def test_other_truthy_results_and_none_pass_without_a_word(returned):
    result = checked_by(lambda output, case: returned)
    assert outcomes(result) == ["passed"]
    assert result.summary[0].warnings == []
    assert result.notes == []


def test_an_output_that_is_handed_back_is_not_a_verdict():
    result = checked_by(lambda output, case: output, fake={"label": "even", "passed": False})
    assert outcomes(result) == ["passed"]


def test_pytest_fail_is_a_wrong_answer():
    (row,) = checked_by(lambda output, case: pytest.fail("too rude")).case_results
    assert row.outcome == "wrong_answer"
    assert "too rude" in row.error


def generator(output, case):
    yield False


async def async_generator(output, case):
    yield False


@pytest.mark.parametrize(
    "check",
    [
        generator,
        async_generator,
        lambda output, case: map(bool, [0]),
        lambda output, case: float("nan"),
        lambda output, case: (float("nan"), "why"),
    ],
)
def test_a_result_that_says_nothing_is_an_error(check):
    assert outcomes(checked_by(check)) == ["error"]


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (0.2, "a fraction"),
        ([True, False], "holds False"),
        ({"ok": False}, "holds False"),
        ("FAIL: rude", "sounds like"),
        ((0.2, "low"), "a fraction"),
        ({"score": 0.0}, "a score under 1"),
        (SimpleNamespace(success=False), "holds False"),
    ],
)
def test_a_doubtful_pass_gets_a_warning(returned, words):
    (entry,) = checked_by(lambda output, case: returned).summary
    assert entry.verdict == "pass"
    assert any(words in warning for warning in entry.warnings)


def test_none_beside_values_gets_a_warning():
    result = checked_by(lambda output, case: True if case.case_id == "n0" else None, count=2)
    assert any("None for some cases" in note for note in result.notes)


def test_asserts_that_python_has_switched_off_get_a_warning():
    write("rules.py", "def check(output, case): assert False")
    suite = write_suite(parity_cases(1, fake={"label": "even"}), check="rules:check")
    subprocess.run([sys.executable, "-O", "-m", "forge_lcdl.benchmarks.runner", "--suite", suite, "--out=out.json"])
    assert "python -O" in report()["summary"][0]["warnings"][0]
