"""A row's scores, tags, fields and label, and the gates that name them."""

import re

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite, load_suite

from support import KEY, live, parity_suite, run, write, write_suite

pytestmark = pytest.mark.usefixtures("project")


def row_of(score=None, fake=None):
    case = BenchmarkCase("a", "llm_enum_route", {"text": "hi"}, {"label": "x"}, fake or {"label": "x"})
    return run(BenchmarkSuite("s", cases=[case], input={"labels": ["x", "y"]}, score=score)).case_results[0]


def sliced(values, **settings):
    rows = [f"text {number},{value}" for number, value in enumerate(values)]
    write("d.csv", "\n".join(["text,language", *rows]))
    dataset = {"path": "d.csv", "input": {"text": "text"}, "slices": ["language"]}
    return BenchmarkSuite("s", target=lambda given, chat: "ok", dataset=dataset, **settings)


def test_a_wrong_answer_is_scored_under_the_functions_name():
    async def brevity(output, case):
        return 0.25

    row = row_of(brevity, {"label": "y"})
    assert row.outcome == "wrong_answer"
    assert row.scores == {"brevity": 0.25}
    assert row.label == {"field": "label", "expected": "x", "given": "y"}


def test_a_score_of_zero_fails_no_case():
    row = row_of(lambda output, case: {"polite": False, "short": 1})
    assert row.outcome == "passed"
    assert row.scores == {"polite": 0, "short": 1}


def test_an_invalid_output_is_not_scored():
    row = row_of(lambda output, case: 1, "no JSON")
    assert row.scores == {}
    assert row.fields == {"label": False}


@pytest.mark.parametrize("value", [7, -0.1, float("nan"), None, "0.5", [1], {}, {"a": 2}, {1: 1}, AssertionError()])
def test_a_bad_score_is_an_error_that_names_the_function(value):
    def brevity(output, case):
        if isinstance(value, Exception):
            raise value
        return value

    row = row_of(brevity)
    assert row.outcome == "error"
    assert row.error.startswith("score brevity r")


def test_a_cases_own_score_wins():
    write("scoring.py", "def shared(output, case): return 0\ndef own(output, case): return 1")
    case = {"input": {"text": "hi"}, "fake": {"label": "odd"}}
    suite = load_suite(write_suite([case, {**case, "score": "scoring:own"}], score="scoring:shared"))
    assert [row.scores for row in run(suite).case_results] == [{"shared": 0}, {"own": 1}]


def test_fields_come_from_the_whole_output():
    case = BenchmarkCase("a", expect={"last": 1})
    suite = BenchmarkSuite("s", cases=[case], target=lambda given, chat: {"long": "x" * 9000, "last": 1})
    assert run(suite).case_results[0].fields == {"last": True}


def test_a_secret_in_a_label_is_masked(gateway):
    def target(given, chat):
        chat([{"role": "user", "content": "number 1"}])
        return KEY

    suite = BenchmarkSuite("s", cases=[BenchmarkCase("a", expect="x")], target=target)
    assert live(suite).case_results[0].label["given"] == "[redacted]"


def test_tags_are_marks_and_slices():
    rows = run(sliced([" de ", ""], marks=["smoke"])).case_results
    assert [row.tags for row in rows] == [["smoke", "language=de"], ["smoke", "language="]]


def test_a_column_of_ids_gives_a_warning_and_no_slices():
    result = run(sliced(range(30)))
    assert result.case_results[0].tags == []
    assert '"language" gives no slices' in " ".join(result.notes)


@pytest.mark.parametrize("gate", [{"min_slice_rate": 0.5}, {"must_pass": "language=3"}])
def test_a_gate_cannot_need_a_column_of_ids(gate):
    with pytest.raises(SetupError, match='"language" gives no slices'):
        run(sliced(range(30), marks=["smoke"], gate=gate))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"min_recall": {"evn": 1}}, 'no case expects the label "evn"; did you mean "even"?'),
        ({"min_field_rate": {"lable": 1}}, 'did you mean "label"?'),
        ({"must_pass": ["smoke"]}, "no case has a tag"),
        ({"min_slice_rate": 0}, "no case has a tag"),
        ({"min_score": 0.5}, "no case has a `score` function"),
        ({"min_recall": {}}, "must not be empty"),
        ({"max_p95_seconds": 0}, "must be above 0"),
    ],
)
def test_a_gates_mistake_is_found_before_any_call(gateway, gate, message):
    with pytest.raises(SetupError, match=rf"parity.lcdl.json:\d\d+: gate.*{re.escape(message)}"):
        live(load_suite(write_suite(4, gate=gate)))
    assert not gateway.calls


def test_a_boolean_key_names_a_label():
    cases = [BenchmarkCase("a", expect=True)]
    suite = BenchmarkSuite("s", cases=cases, target=lambda given, chat: True, gate={"min_recall": {True: 1}})
    assert run(suite).config_snapshot["gate"]["min_recall"] == {"true": 1}


def test_stopping_early_is_refused_by_the_gates_name(gateway):
    with pytest.raises(SetupError, match="stopping early cannot be used with min_recall"):
        live(parity_suite(4, gate={"min_pass_rate": 0.5, "min_recall": 0.5}), stop_early=True)


def test_a_slice_gathers_its_spellings():
    rows = run(sliced(["en", "EN"])).case_results
    assert [row.tags for row in rows] == [["language=en"], ["language=en"]]
