import datetime
import subprocess
import sys

import pydantic
import pytest

from forge_lcdl import SetupError, TaskSpec
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
from forge_lcdl.benchmarks.suites import get_suite
from forge_lcdl.suites.validation import check_suite
from forge_lcdl.suites.warnings import suite_warnings

from support import run


def warnings_of(*cases, has_gate=False, **settings):
    suite = BenchmarkSuite("s", cases=cases, target=lambda input, chat: input, **settings)
    return suite_warnings(check_suite(suite), has_gate=has_gate)


@pytest.mark.parametrize(
    "expect",
    [
        {},
        {"$contains": {"$ignore_case": ""}},
        {"$unordered": [{"$regex": ".*"}]},
        {"a": 1, "b": {"$contains": ""}},
        {"$contains": " "},
        {"$one_of": [1, {}]},
        *(
            {"$regex": pattern}
            for pattern in ["", ".*", "^.*$", r"^[\s\S]*$", "^bug$|", ".*$", "bug|", "x?", "^", "[^x]*"]
        ),
    ],
)
def test_an_expectation_that_cannot_fail_is_a_mistake(expect):
    with pytest.raises(SetupError, match=r"case a: expect.*(cannot fail|a blank \$contains)"):
        warnings_of(BenchmarkCase("a", expect=expect))


@pytest.mark.parametrize(
    "expect",
    [
        [],
        "",
        False,
        {"a": None},
        {"a": {}},
        [{}],
        {"$contains": {}},
        {"$not": {"$contains": "\n"}},
        *({"$regex": pattern} for pattern in [".+", " ", r"^[\w\s,.%?]*$"]),
        {"$contains": "x"},
        {"$min": 0},
        *({"$regex": pattern} for pattern in ["^$", "^(?!.*sorry)", "^[^<]*$", "^.{0,80}$", r"^\d*$"]),
    ],
)
def test_an_expectation_that_can_fail_is_not_named(expect):
    assert warnings_of(BenchmarkCase("a", expect=expect), has_gate=True) == []


def test_a_gate_over_unchecked_cases_says_that_only_validity_was_checked():
    (warning,) = warnings_of(BenchmarkCase("a"), BenchmarkCase("b"), has_gate=True)
    assert warning.startswith("only validity was checked")


def test_a_gate_where_only_some_cases_check_anything_is_a_mistake():
    cases = BenchmarkCase("a", expect=1), BenchmarkCase("b", location="s.yaml:7")
    with pytest.raises(SetupError, match=r"s\.yaml:7: .* in 1 case \(b\); give each an `expect`"):
        warnings_of(*cases, has_gate=True)
    assert warnings_of(*cases) == []


def test_a_skipped_case_need_check_nothing():
    assert warnings_of(BenchmarkCase("a", expect=1), BenchmarkCase("b", marks=["skip"]), has_gate=True) == []


def test_a_score_checks_something_only_under_a_gate_on_scores():
    cases = BenchmarkCase("a", expect=1), BenchmarkCase("b", score=lambda output, case: 1)
    assert warnings_of(*cases, has_gate=True, gate={"min_score": 0.5, "min_pass_rate": 0.5}) == []
    with pytest.raises(SetupError, match=r"1 case \(b\)"):
        warnings_of(*cases, has_gate=True, gate={"min_pass_rate": 0.5})


def test_with_asserts_off_only_a_check_is_refused():
    script = """
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.validation import check_suite
for name, check in [("matched", None), ("checked", print)]:
    check_suite(BenchmarkSuite(name, cases=[BenchmarkCase("a", expect=1)], target=print, check=check))
"""
    done = subprocess.run([sys.executable, "-O", "-c", script], capture_output=True, text=True, timeout=60, check=False)
    assert "SetupError: suite checked: asserts are off" in done.stderr


def test_unchecked_cases_without_a_gate_are_not_named():
    assert warnings_of(BenchmarkCase("a")) == []


def test_a_suites_check_is_something_to_check():
    assert warnings_of(BenchmarkCase("a"), has_gate=True, check=lambda output, case: output) == []


def test_copies_of_a_case_are_no_concern_of_the_suites():
    assert warnings_of(*(BenchmarkCase(f"c{n}", input={"n": n % 2}, expect=1) for n in range(10))) == []


def test_probes_are_exempt():
    assert suite_warnings(get_suite("lcdl_dogfood_alpha"), has_gate=True) == []


class Visits(pydantic.BaseModel):
    at: list[datetime.datetime]


@pytest.mark.parametrize(
    "settings",
    [
        {"task": TaskSpec("t", prompt="Go.", output_schema=Visits)},
        {"task": "extract_schema_from_text", "input": {"schema": Visits, "text": "x"}},
    ],
)
@pytest.mark.parametrize("zone", ["Z", ""])
def test_a_pydantic_model_decides_its_own_formats(settings, zone):
    case = BenchmarkCase("a", fake={"at": [f"2025-03-04T10:00:00{zone}"] * 2})
    (row,) = run(BenchmarkSuite("s", cases=[case], **settings)).case_results
    assert (row.outcome, row.warnings) == ("passed", [])
