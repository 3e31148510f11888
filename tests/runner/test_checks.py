"""What a check's result means. Nothing that says no may count as a pass."""

import functools
import re
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from forge_lcdl import Err, Failure

from support import outcomes, parity_cases, parity_suite, run, write, write_suite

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
        (0, "why"),
        (np.False_, "why"),
        {"pass": False, "score": 1},
        {"passed": 0},
        False,
        None,
        0,
        "",
        [],
        (SimpleNamespace(passed=False), "why"),
        SimpleNamespace(passed=False),
        Err(Failure("why")),
        ValueError("why"),
    ],
    ids=repr,
)
def test_a_result_that_says_no_is_a_wrong_answer(returned):
    assert outcomes(checked_by(lambda output, case: returned)) == ["wrong_answer"]


@pytest.mark.parametrize(
    "returned",
    [True, np.True_, re.match("a", "a"), (True, "why"), {"pass": True}, {"passed": True}, SimpleNamespace(passed=True)],
    ids=repr,
)
def test_a_yes_passes_without_a_word(returned):
    result = checked_by(lambda output, case: returned)
    assert outcomes(result) == ["passed"]
    assert result.summary[0].warnings == []
    assert result.notes == []


@pytest.mark.parametrize("passed", [False, True])
def test_an_output_that_is_handed_back_is_not_a_verdict(passed):
    result = checked_by(lambda output, case: output, fake={"label": "even", "passed": passed})
    assert outcomes(result) == ["error"]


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
    "returned",
    [
        1,
        3,
        0.2,
        "yes",
        "FAIL: rude",
        ["a", "b"],
        [True, False],
        (True, False),
        ("why", False),
        (0.2, "low"),
        {"ok": False},
        {"score": 0.0},
        {"pass": "false"},
        [{"pass": True}, {"pass": False}],
        [(True, "fine"), (False, "why")],
        SimpleNamespace(success=False),
    ],
    ids=repr,
)
def test_a_result_that_is_neither_yes_nor_no_is_an_error_that_says_what_to_return(returned):
    (row,) = checked_by(lambda output, case: returned).case_results
    assert row.outcome == "error"
    assert "return True or False" in row.error


def only_asserts(output, case):
    assert output


def says_yes_to_the_first(output, case):
    return True if case.case_id == "n0" else None


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize(("check", "second"), [(only_asserts, "passed"), (says_yes_to_the_first, "wrong_answer")])
def test_none_passes_only_from_a_function_that_never_returns_a_value(check, second, is_decorated):
    decorated = functools.wraps(check)(lambda output, case: check(output, case))
    assert outcomes(checked_by(decorated if is_decorated else check, count=2)) == ["passed", second]


@pytest.mark.parametrize(("divisor", "outcome"), [(0, "error"), (1, "passed")])
def test_an_exception_in_a_checks_thread_is_an_error(divisor, outcome):
    def check(output, case):
        thread = threading.Thread(target=lambda: 1 / divisor)
        thread.start()
        thread.join()

    assert outcomes(checked_by(check)) == [outcome]


def test_a_check_is_refused_when_python_has_switched_asserts_off():
    write("rules.py", "def check(output, case): assert False")
    suite = write_suite(parity_cases(1, fake={"label": "even"}), check="rules:check")
    command = [sys.executable, "-O", "-m", "forge_lcdl.benchmarks.runner", "--suite", suite]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "asserts are off" in done.stderr
