"""Marked tests that take their cases from a dataset."""

import json
from pathlib import Path

import pytest

from support import parity_model, report, write

OUT = "--lcdl-out=out.json"
HEAD = """
from __future__ import annotations
import datetime, json, pathlib, pytest
from typing import Literal, Optional
"""
ASKS = "assert json.loads(lcdl_chat([{'role': 'user', 'content': text}]).body)['label'] == label"
ROWS = "text,label\n" + "".join(f"number {n},{['even', 'odd'][n % 2]}\n" for n in range(4))


def marked(arguments, body="pass", dataset="d.csv", marker="models=[]", before="", name="test_it.py"):
    decorator = f"@pytest.mark.lcdl_eval(dataset={dataset!r}, {marker})"
    write(name, f"{HEAD}\n{before}\n{decorator}\ndef test_it({arguments}):\n    {body}\n")


def column(name):
    return [row[name] for row in report()["case_results"]]


def refusal(project, *flags):
    result = project.runpytest(*flags)
    assert result.ret in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
    return result.stdout.str() + result.stderr.str()


@pytest.mark.parametrize(
    ("annotation", "cell", "value"),
    [
        ("", "0042", "'0042'"),
        ("", "[1]", "'[1]'"),
        ("", "", "''"),
        (": float", "3", "3.0"),
        (": int", "3.0", "3"),
        (": bool", "No", "False"),
        (": Optional[int]", "", "None"),
        (": datetime.date | None", "23 Nov 2025", "datetime.date(2025, 11, 23)"),
        (": list[datetime.date]", "['2025-11-23']", "[datetime.date(2025, 11, 23)]"),
        (": dict[str, float]", "{'a': 1}", "{'a': 1.0}"),
        (": Literal['bug', 'billing'] | None", "BUG", "'bug'"),
    ],
)
def test_an_annotation_gives_the_type(project, annotation, cell, value):
    write("d.csv", f"text;v\na;{cell}\n")
    marked(f"text, v{annotation}, tmp_path: NotImported", f"assert repr(v) == {value!r}")
    project.runpytest().assert_outcomes(passed=1)


def test_another_column_settles_a_grouped_number(project):
    write("d.csv", 'count,amount\n"1,500","1,234.5"\n')
    marked("count: int, amount: float", "assert (count, amount) == (1500, 1234.5)")
    project.runpytest().assert_outcomes(passed=1)


def test_json_keeps_its_own_types(project):
    write(
        "d.jsonl",
        json.dumps({"a": "[1]", "b": [1], "c": None, "d": ""}) + '\n{"a": 1, "b": 2, "c": 3, "d": "", "e": 4}',
    )
    marked("a, b, c, d: str, e: int | None", dataset="d.jsonl")
    project.runpytest(OUT).assert_outcomes(passed=2)
    assert column("input")[0] == {"a": "[1]", "b": [1], "c": None, "d": "", "e": None}


@pytest.mark.parametrize(
    ("annotation", "cell", "words"),
    [
        ("int", "2.5", "must be"),
        ("str", "", "| None"),
        ("datetime.date", "2025-13-45", "must be a date"),
        ("datetime.date", "03/04/2025", "could be"),
        ("list[int]", "['a']", "[0]"),
        ("list[str]", "a b", "separator"),
        ("Literal['bug', 'billing'] | None", "bugs", "billing"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(project, annotation, cell, words):
    write("d.csv", f"text;v\na;{cell}\n")
    marked(f"text, v: {annotation}")
    assert words in refusal(project).partition('d.csv:2: column "v": ')[2].partition("\n")[0]


@pytest.mark.parametrize(
    ("arguments", "dataset", "words"),
    [
        ("text, lable", "d.csv", '"lable" is neither a fixture nor a column of d.csv; did you mean "label"?'),
        ("tmp_path", "d.csv", "no argument of the test is named like a column of d.csv (text, label, request)"),
        ("text, request", "d.csv", "pytest keeps that name"),
        ("text, label='x'", "d.csv", "remove the default"),
        ("text: pathlib.Path", "d.csv", 'the annotation of "text" cannot be used: a cell can be'),
        ("text: Unknown", "d.csv", "'Unknown' is not defined"),
        ("text", "other.csv", "other.csv: cannot read it"),
        ("text", 3, "dataset: must be a path"),
        ("text", {"path": "d.csv", "slice": []}, '"slices"'),
        ("text", {"path": "d.csv", "expect": "label"}, "take the column as an argument"),
        ("text", {"path": "d.csv", "input": {"txt": "text"}}, 'no argument "txt"; did you mean "text"?'),
        ("text", {"path": "d.csv", "input": {"text": "body"}}, 'no column "body"'),
        ("text", {"path": "d.csv", "id": "label"}, 'd.csv:3: id: "x" is repeated (first at d.csv:2)'),
    ],
)
def test_a_mistake_is_named(project, arguments, dataset, words):
    write("d.csv", "text,label,request\na,x,1\nb,x,2\n")
    marked(arguments, dataset=dataset)
    assert words in refusal(project)


def test_a_file_with_no_rows_is_a_mistake(project):
    write("d.csv", "text,label\n")
    marked("text")
    assert "d.csv: it has no rows" in refusal(project)


def test_a_column_hides_a_fixture_unless_input_leaves_it_out(project):
    write("d.csv", "text,context\na,cell\n")
    fixture = "@pytest.fixture\ndef context():\n    return 'fixture'"
    marked("text, context", "assert context == 'cell'", before=fixture)
    result = project.runpytest()
    result.assert_outcomes(passed=1)
    assert "takes the place of the fixture" in result.stdout.str()
    dataset = {"path": "d.csv", "input": {"text": "text"}}
    marked("text, context", "assert context == 'fixture'", dataset, before=fixture)
    project.runpytest().assert_outcomes(passed=1)


def test_an_argument_cannot_be_both_a_column_and_parametrized(project):
    write("d.csv", ROWS)
    marked("text, label", before="@pytest.mark.parametrize('label', ['a'])")
    assert "it is parametrized too" in refusal(project)


def test_the_long_form_beside_the_tests_file(project):
    write("sub/d.csv", "Tickets\n\nKey,Body,Tags,lang,marks\nü 1,a,x; y,en,\n2,b,,de,slow\n")
    columns = {"text": "body", "tags": {"column": "tags", "separator": ";"}}
    dataset = {"path": "d.csv", "input": columns, "id": "key", "slices": ["lang"], "marks": "marks"}
    marked("text, tags: list[str], lang", dataset=dataset, name="sub/test_it.py")
    project.runpytest(OUT, "--strict-markers").assert_outcomes(passed=2)
    assert column("case_id") == ["ü 1", "2"]
    assert column("location") == ["sub/d.csv:4", "sub/d.csv:5"]
    assert column("input") == [{"text": "a", "tags": ["x", "y"], "lang": "en"}, {"text": "b", "tags": [], "lang": "de"}]
    assert column("tags") == [["lang=en"], ["slow", "lang=de"]]


def test_ids_come_from_values_and_equal_rows_are_numbered(project):
    marked("text")
    write("d.csv", "text\na\nb\na\n")
    project.runpytest(OUT).assert_outcomes(passed=3)
    before = column("case_id")
    assert before[2] == f"{before[0]}-2"
    write("d.csv", "text\nnew\na\nb\na\n")
    project.runpytest(OUT).assert_outcomes(passed=4)
    assert column("case_id")[1:] == before


@pytest.mark.parametrize(
    ("marker", "ids"), [("", ["x-a", "x-b", "y-a", "y-b"]), ("variant_param='style'", ["a", "a", "b", "b"])]
)
def test_each_row_runs_with_each_parameter_set(project, marker, ids):
    write("d.csv", "text\na\nb\n")
    before = "@pytest.mark.parametrize('style', ['x', 'y'])"
    marked("text, style", dataset={"path": "d.csv", "id": "text"}, marker=f"models=[], {marker}", before=before)
    project.runpytest(OUT).assert_outcomes(passed=4)
    assert sorted(column("case_id")) == ids


@pytest.mark.parametrize("flags", [[], ["-n2"]], ids=["alone", "xdist"])
def test_models_a_sample_and_concurrency(project, gateway, autoload, flags):
    write("d.csv", ROWS)
    marked("text, label, lcdl_chat", ASKS, marker="models=['a', 'b'], concurrent=True")
    gateway.respond = parity_model()
    project.runpytest_subprocess("--live", "--lcdl-sample=3", OUT, *flags).assert_outcomes(passed=6)
    assert len(gateway.calls) == 6
    assert len(set(column("location"))) == 3


def test_a_report_cannot_overwrite_the_dataset(project):
    write("d.json", '[{"text": "a"}]')
    marked("text", dataset="d.json")
    assert "d.json" in refusal(project, "--lcdl-out=d.json")
    assert Path("d.json").read_text() == '[{"text": "a"}]'
