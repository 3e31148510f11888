import pytest

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.expect import differences
from forge_lcdl.suites.figures import answer_figures
from forge_lcdl.suites.model import tags_of

from support import run, write


def label_of(expected, output, task="own"):
    return answer_figures(task, expected, output, is_valid=True)[1]


def test_each_leaf_is_a_field():
    expected = {"vendor": {"name": "Acme", "city": "Oslo"}, "items": [1], "total": {"$min": 3}}
    output = {"vendor": {"name": "Acme"}, "items": [1], "total": 2}
    fields, label = answer_figures("own", expected, output, is_valid=True)
    assert fields == {"vendor.name": True, "vendor.city": False, "items": True, "total": False}
    assert label is None


def test_an_invalid_output_misses_even_a_null():
    fields, _ = answer_figures("own", {"a": None}, {"a": None}, is_valid=False)
    assert fields == {"a": False}


@pytest.mark.parametrize(
    ("expected", "output", "label"),
    [
        ("yes", "no", {"field": "", "expected": "yes", "given": "no"}),
        ({"a": True}, {"a": False}, {"field": "a", "expected": "true", "given": "false"}),
        ({"a": 2}, {"a": 2.0}, {"field": "a", "expected": "2", "given": "2"}),
        ({"a": 2}, {"a": "2"}, {"field": "a", "expected": "2", "given": "2 (string)"}),
        ({"a": "x"}, {}, {"field": "a", "expected": "x", "given": None}),
        ({"a": {"$one_of": ["x"]}}, {"a": "x"}, {"field": "a", "expected": None, "given": "x"}),
    ],
)
def test_one_field_is_a_label(expected, output, label):
    assert label_of(expected, output) == label


def test_a_built_in_task_has_a_label_among_several_fields():
    assert label_of({"label": "a", "reason": "b"}, {"label": "c"}, "llm_enum_route")["given"] == "c"


def test_long_labels_are_cut_but_stay_apart():
    label = label_of("x" * 500 + "a", "x" * 500 + "b")
    assert len(label["given"]) == 120
    assert label["given"] != label["expected"]


@pytest.mark.parametrize(
    ("expected", "got", "message"),
    [
        (["a", "b", "c"], ["a", "c"], '[1]: "b" is missing (expected 3 items, got 2)'),
        (["a", "b", "c"], ["b", "a"], '[2]: "c" is missing (expected 3 items, got 2)'),
        (["a"], ["x", "a"], '[0]: "x" is extra (expected 1 item, got 2)'),
        ({"$unordered": ["a", "b"]}, ["x", "a"], 'no item matches "b"; left over: "x"'),
        ({"$unordered": []}, [1, 2, 3, 4], "left over: 1, 2, 3 and 1 more"),
        ({"$contains": "a"}, ["x", "y"], 'no item matches "a" (got 2 items)'),
    ],
)
def test_a_mismatch_in_a_list_names_the_item(expected, got, message):
    assert list(differences(expected, got)) == [message]


def test_an_expected_null_is_a_label():
    _, label = answer_figures("own", {"a": None}, {"a": "x"}, is_valid=True)
    assert label == {"field": "a", "expected": "null", "given": "x"}


def tags_in(**settings):
    suite = BenchmarkSuite("s", target=lambda payload, chat: "x", **settings)
    return [list(row.tags) for row in run(suite).case_results]


def test_slice_values_take_their_first_spelling(project):
    write("d.csv", "n,lang\n1,en\n2,EN \n3,\uff45n\n4,de\n")
    tags = tags_in(dataset={"path": "d.csv", "input": {"n": "n"}, "slices": ["lang"]})
    assert tags == [["lang=en"], ["lang=en"], ["lang=en"], ["lang=de"]]


def test_marks_that_say_how_to_run_are_no_tags():
    case = BenchmarkCase("one", "own", {}, marks=["skip", "xfail", "lcdl_live", "hard"])
    assert tags_of(case) == ["hard"]
