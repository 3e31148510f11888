import pytest

from forge_lcdl import TaskSpec
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
from forge_lcdl.benchmarks.suites import get_suite
from forge_lcdl.suites.validation import check_suite
from forge_lcdl.suites.warnings import output_warnings, suite_warnings

EMAIL = {"type": "string", "format": "email"}


def warnings_of(*cases, has_gate=False, **settings):
    suite = BenchmarkSuite("s", cases=cases, target=lambda input, chat: input, **settings)
    return suite_warnings(check_suite(suite), has_gate=has_gate)


def format_warnings(field, value):
    task = TaskSpec("t", prompt="Go.", output_schema={"properties": {"to": field}})
    suite = check_suite(BenchmarkSuite("s", cases=[BenchmarkCase("a")], task=task))
    return output_warnings(suite, suite.cases[0], {"to": value})


@pytest.mark.parametrize(
    "expect",
    [
        {},
        {"a": {}},
        [{}],
        {"a": 1, "b": {"$contains": ""}},
        {"$contains": " "},
        {"$one_of": [1, {}]},
        *({"$regex": pattern} for pattern in ["", ".*", "^.*$", ".+", "bug|", "x?", "^", "[^x]*"]),
    ],
)
def test_an_expectation_that_cannot_fail_is_named(expect):
    found = warnings_of(BenchmarkCase("a", expect=expect))
    assert found == ["in 1 case an expectation, or a part of one, cannot fail: a"]


@pytest.mark.parametrize(
    "expect",
    [
        [],
        "",
        False,
        {"a": None},
        {"$contains": "x"},
        {"$min": 0},
        *({"$regex": pattern} for pattern in ["^$", "^(?!.*sorry)", "^[^<]*$", "^.{0,80}$", r"^\d*$"]),
    ],
)
def test_an_expectation_that_can_fail_is_not_named(expect):
    assert warnings_of(BenchmarkCase("a", expect=expect), has_gate=True) == []


def test_a_gate_over_unchecked_cases_is_named():
    (warning,) = warnings_of(BenchmarkCase("a"), has_gate=True)
    assert "no expect or check: a" in warning


def test_unchecked_cases_without_a_gate_are_not_named():
    assert warnings_of(BenchmarkCase("a")) == []


def test_a_suites_check_is_something_to_check():
    assert warnings_of(BenchmarkCase("a"), has_gate=True, check=lambda output, case: output) == []


def test_copies_are_counted_in_one_line():
    (warning,) = warnings_of(*(BenchmarkCase(f"c{n}", input={"n": n % 2}, expect=1) for n in range(10)))
    assert warning.startswith("in 8 cases ")
    assert warning.endswith("c2, c3, c4 and 5 more")


def test_probes_are_exempt():
    assert suite_warnings(get_suite("lcdl_dogfood_alpha"), has_gate=True) == []


@pytest.mark.parametrize("field", [EMAIL, {"anyOf": [EMAIL, {"type": "null"}]}])
def test_a_broken_format_is_named_without_its_value(field):
    assert format_warnings(field, "nobody") == ["to breaks the format email, which its schema's draft does not enforce"]


def test_items_that_break_a_format_share_a_warning():
    (warning,) = format_warnings({"items": EMAIL}, ["x", "y"])
    assert warning.startswith("to[] breaks")


def test_a_kept_format_is_not_named():
    assert format_warnings(EMAIL, "a@example.com") == []
