"""Whether an answer matches its cell."""

import json
from dataclasses import replace

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite, load_suite

from support import run, write

pytestmark = pytest.mark.usefixtures("project")
TEXT = {"type": "string"}
DATE = {"type": "string", "format": "date"}


def result_of(cells, output, schema=None, *, name="d.csv", field="v", column="v", **settings):
    """With no schema, the output is a target's."""
    if name == "d.csv":
        write(name, "text;v\n" + "".join(f"t{n};{cell}\n" for n, cell in enumerate(cells)))
    else:
        write(name, "".join(json.dumps({"text": "t", "v": cell}) + "\n" for cell in cells))
    dataset = {"path": name, "input": {"text": "text"}, "expect": {field: column}, **settings}
    if schema is None:
        return run(BenchmarkSuite("s", target=lambda input, chat: output, dataset=dataset))
    task = {"id": "t", "prompt": "{{ text }}", "output_schema": {"type": "object", "properties": {"v": schema}}}
    suite = load_suite(write("s.lcdl.json", json.dumps({"task": task, "dataset": dataset})))
    return run(replace(suite, cases=[replace(case, fake=output) for case in suite.cases]))


def passes(cell, *arguments, **settings):
    return result_of([cell], *arguments, **settings).case_results[0].ok


@pytest.mark.parametrize(
    ("cell", "value", "is_right"),
    [
        ("false", False, True),
        ("false", "false", True),
        ("false", True, False),
        ("false", 0, False),
        ("0", 0, True),
        ("12,5", 12.5, True),
        ("0042", 42, False),
        ("0042", "0042", True),
        ("", None, True),
        ("", "", True),
        ("", 0, False),
    ],
)
def test_an_untyped_cell_is_read_as_the_answers_type(cell, value, is_right):
    assert passes(cell, {"v": value}) is is_right


def test_a_json_string_stays_one():
    assert not passes("7", {"v": 7}, name="d.jsonl")


def test_the_digest_does_not_depend_on_the_answer():
    digests = {result_of(["1"], {"v": value}).case_results[0].case_digest for value in (1, "1", True)}
    assert len(digests) == 1


@pytest.mark.parametrize(("output", "is_right"), [({}, True), ({"v": "x"}, False)])
def test_an_empty_cell_expects_an_optional_field_to_be_left_out(output, is_right):
    row = result_of([""], output, TEXT).case_results[0]
    assert row.ok is is_right
    assert row.fields == {"v": is_right}


def test_a_filled_cell_is_not_met_by_leaving_the_field_out():
    assert not passes("7", {})


def test_empty_text_in_json():
    assert passes("", {"v": ""}, TEXT, name="d.jsonl")


@pytest.mark.parametrize(
    ("output", "is_right"),
    [({"a": {"b": "x"}}, True), ({"a.b": "x", "a": {"b": "y"}}, True), ({"a": {"b": "y"}}, False), ({"a": 1}, False)],
)
def test_a_dotted_field(output, is_right):
    assert passes("x", output, field="a.b") is is_right


@pytest.mark.parametrize(
    ("options", "cell", "right", "wrong"),
    [
        ({"$tolerance": 0.01}, "41,5", 41.504, 42),
        ({"$ignore_case": True}, "Oslo", "OSLO", "Rome"),
        ({"$unordered": True}, "[1, 2]", [2, 1], [2, 2]),
        ({"$one_of": True, "$ignore_case": True}, '["a", "b"]', "B", "c"),
        ({"$one_of": True}, "['a', 'b']", "b", "c"),
        ({"$one_of": True, "separator": "|"}, "a", "a", "b"),
        ({"$one_of": True, "separator": "|"}, "a | [b]|", "[b]", "a | [b]|"),
        ({"$unordered": True}, "['a', None]", [None, "a"], ["a"]),
        ({"$unordered": True, "separator": "|"}, "a|b", ["b", "a"], ["a"]),
        ({"$tolerance": 0.1, "separator": "|"}, "1|2.5", [1, 2.55], [1, 3]),
        ({"separator": "|"}, "", [], ["a"]),
        ({}, "['a', 'b']", ["a", "b"], ["a"]),
    ],
)
def test_a_column_has_its_way_of_comparing(options, cell, right, wrong):
    assert passes(cell, {"v": right}, column={"column": "v", **options})
    assert not passes(cell, {"v": wrong}, column={"column": "v", **options})


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("a or b", "d.csv:2.*needs a list.*separator"),
        ("['a' 'b']", "needs a comma"),
        ("[print('a')]", "not valid JSON, nor as Python prints it"),
        ("[{1, 2}]", "not valid JSON"),
        pytest.param("[" * 500 + "'a'" + "]" * 500, "not valid JSON", id="deep"),
    ],
)
def test_one_of_needs_a_list(cell, words):
    with pytest.raises(SetupError, match=words):
        passes(cell, {"v": "a"}, column={"column": "v", "$one_of": True})


def test_separated_items_have_the_type_that_the_schema_gives():
    schema = {"type": "array", "items": {"type": "integer"}}
    assert passes("1|2", {"v": [1, 2]}, schema, column={"column": "v", "separator": "|"})


def test_an_input_may_be_separated_and_a_path_may_count_from_the_end():
    write("d.jsonl", json.dumps({"tags": "a; b", "turns": [{"text": "first"}, {"text": "last"}]}))
    dataset = {"path": "d.jsonl", "input": {"tags": {"column": "tags", "separator": ";"}, "text": "turns.-1.text"}}
    result = run(BenchmarkSuite("s", target=lambda input, chat: "x", dataset=dataset))
    assert result.case_results[0].input == {"tags": ["a", "b"], "text": "last"}


def test_a_list_where_one_of_was_meant():
    with pytest.raises(SetupError, match=r"\$one_of"):
        passes(["a", "b"], {}, TEXT, name="d.jsonl")


def test_a_list_in_a_csv_is_not_taken_for_the_expected_text():
    with pytest.raises(SetupError, match=r'd\.csv:2: column "v": it holds a list; .*\$one_of.*\.jsonl'):
        passes("['a', 'b']", {"v": "a"}, TEXT)


def test_text_that_looks_like_a_list_can_be_expected_from_json():
    assert passes("['a', 'b']", {"v": "['a', 'b']"}, TEXT, name="d.jsonl")


def test_a_list_in_a_csv_is_read_where_the_output_may_be_one():
    assert passes("['a', 'b']", {"v": ["a", "b"]}, {"type": ["string", "array"]})


@pytest.mark.parametrize(
    "cells",
    [["3 Apr 2025"], ["2025/04/03"], ["2025-04-03 00:00:00"], ["3.4.25", "23.4.25"], ["4/3/2025", "4/23/2025"]],
)
def test_dates(cells):
    assert result_of(cells, {"v": "2025-04-03"}, DATE).case_results[0].ok


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["3/4/2025"], "could be 2025-04-03 or 2025-03-04"),
        (["3/4/2025", "23/4/2025", "4/23/2025"], "could be"),
        (["April 2025"], "day, month and year"),
        (["45750"], "day, month and year"),
    ],
)
def test_a_date_that_is_not_plain_is_a_mistake(cells, words):
    with pytest.raises(SetupError, match=words):
        result_of(cells, {}, DATE)


def test_a_short_year_gets_a_warning():
    assert '"23/11/55" was read as' in result_of(["23/11/55"], {}, DATE).notes[0]


def test_a_date_inside_an_object():
    assert passes(
        '{"day": "23/11/2025"}', {"v": {"day": "2025-11-23"}}, {"type": "object", "properties": {"day": DATE}}
    )


@pytest.mark.parametrize(("value", "is_right"), [(41.5, True), ("41.5", True), ("041.5", False), ("41.6", False)])
def test_a_decimal_may_be_a_number_or_text(value, is_right):
    assert passes("41.50", {"v": value}, {"anyOf": [{"type": "number"}, TEXT]}) is is_right


def test_a_misspelt_field_is_not_met_by_an_empty_cell():
    result = result_of([""], {"v": "invented"}, TEXT, field="vv")
    assert result.verdict == "fail"
    assert 'did you mean "v"' in result.notes[0]


def test_a_field_is_not_left_out_where_its_parent_is_of_another_type():
    assert not passes("", {"a": "x"}, field="a.b")


def test_white_space_can_be_kept():
    assert passes("  x", {"v": "  x"}, trim=False)
    assert not passes("  x", {"v": "  x"})


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("d.csv", "text,v\na,1\nb\n", 'd.csv:3: this row lacks the column "v"'),
        ("d.jsonl", '{"text": "a", "v": 1}\n{"text": "b", "vv": 1}', 'd.jsonl:2: this row lacks the column "v"'),
        ("d.jsonl", '{"text": "a", "v": 1}\n{"txt": "b", "v": 1}', 'd.jsonl:2: this row lacks the column "text"'),
    ],
)
def test_a_row_that_lacks_a_needed_column_is_a_mistake(name, content, words):
    write(name, content)
    dataset = {"path": name, "input": {"text": "text"}, "expect": {"v": "v"}}
    with pytest.raises(SetupError, match=words):
        run(BenchmarkSuite("s", target=lambda input, chat: {}, dataset=dataset))
