import csv
import datetime
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import load_suite
from forge_lcdl.suites.datasets import limits

from support import write

pytestmark = pytest.mark.usefixtures("project")
ROWS = [["Café, €5", "billing"], ['Says "no";\nthen stops', "bug"]]
CLEAN = 'message,category\n"Café, €5",billing\n"Says ""no"";\nthen stops",bug\n'


def load(content, name="d.csv", value_schema=None, **columns):
    if content is not None:
        write(name, content)
    if value_schema is None:
        task = {"task": "llm_enum_route", "input": {"labels": ["billing", "bug"]}}
        columns = {"expect": {"label": "category"}, **columns}
    else:
        task = {
            "task": "extract_schema_from_text",
            "input": {"schema": {"properties": {"v": value_schema}, "required": ["v"]}},
        }
        columns = {"expect": {"v": "v"}, **columns}
    dataset = {"path": name, "input": {"text": "message"}, **columns}
    return load_suite(write("s.lcdl.json", json.dumps({**task, "dataset": dataset}))).cases


def essence(cases):
    return [(case.case_id, case.input, case.expect) for case in cases]


def delimited(rows, delimiter=",", **format):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **format).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


HEADER = ["message", "category"]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAVED = {
    "bom-crlf.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "windows.csv": CLEAN.encode("cp1252"),
    "utf-16.csv": delimited([HEADER, *ROWS], "\t").encode("utf-16"),
    "utf-16-no-mark.tsv": delimited([HEADER, *ROWS], "\t").encode("utf-16-le"),
    "semicolons.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "title.csv": f"Tickets, by category\nExported today,\n\n{CLEAN},\n\n",
    "loose.CSV": delimited(
        [["", " Message", "CATEGORY\u00a0", "note"], *(["1", f" {a} ", f"{b.upper()} "] for a, b in ROWS)]
    ),
    "header-twice.csv": delimited([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "lines.jsonl": "\n\n".join(json.dumps(row) for row in OBJECTS).encode("utf-8-sig"),
    "list.json": json.dumps([{"Message": a, "category": b.title()} for a, b in ROWS], indent=2).encode("utf-16"),
    "book.xlsx": workbook(notes=[["Read me"]], data=[["Title"], [], HEADER, *ROWS, [None, None]]),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_clean_files_cases(name):
    clean = load(CLEAN)
    assert [[case.input["text"], case.expect["label"]] for case in clean] == ROWS
    assert essence(load(SAVED[name], name)) == essence(clean)


def test_ids_come_from_the_input_alone_and_equal_rows_stay_apart():
    first = {case.case_id for case in load("message,category\na,bug\nb,bug\n")}
    later = [case.case_id for case in load("message,category\nnew,bug\nb,billing\na,bug\na,bug\n")]
    assert first == set(later[1:3])
    assert later[3] == f"{later[2]}-2"


def test_a_case_knows_its_line():
    assert [case.location for case in load(f"Title\n\n{CLEAN}x,bug")] == ["d.csv:4", "d.csv:5", "d.csv:7"]
    assert [case.location for case in load(json.dumps(OBJECTS, indent=1), "d.json")] == ["d.json:2", "d.json:6"]


def test_id_fake_and_marks_columns():
    rows = [[*HEADER, "id", "fake", "tags"], ["a", "bug", "007", '["x", {}]', "slow, smoke"], ["b", "bug", "", "", ""]]
    first, second = load(delimited(rows), id="id", fake="fake", marks="tags")
    assert first.case_id == "007"
    assert first.fake == ["x", {}]
    assert first.marks == ("slow", "smoke")
    assert second.case_id.startswith("row-")
    assert second.fake is None
    assert second.marks == ()


def values(kind, *cells, delimiter=","):
    rows = [["message", "v"], *([f"row {n}", cell] for n, cell in enumerate(cells))]
    schema = kind if isinstance(kind, dict) else {"type": kind}
    return [case.expect["v"] for case in load(delimited(rows, delimiter), value_schema=schema)]


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("string", ["0042", "NA", "no", "null", "[1]", "1,5"], ["0042", "NA", "no", "null", "[1]", "1,5"]),
        ({}, ["0042", "no", "[1]", "[1", ""], ["0042", "no", [1], "[1", None]),
        ("boolean", ["Yes", "TRUE", "1", "no", "0"], [True, True, True, False, False]),
        ("integer", ["0042", "-7", "1 234", "1,234,567"], [42, -7, 1234, 1234567]),
        ("number", ["1.234", "1e3", "\u22125"], [1.234, 1000, -5]),
        ("number", ["12,5", "1,234", "1.234", "1.234,5"], [12.5, 1.234, 1234, 1234.5]),
        ("number", ["1,234", "0.5"], [1234, 0.5]),
        ("number", ["0,125"], [0.125]),
        (["integer", "null"], ["", "null", "3"], [None, None, 3]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, ["", "null"], [None, "null"]),
        ({"enum": [1, 2]}, ["2"], [2]),
        ("array", ['["a", 1]'], [["a", 1]]),
        ("number", ['{"$min": 1}'], [{"$min": 1}]),
    ],
)
def test_a_cell_is_text_unless_the_schema_says_otherwise(kind, cells, expected):
    assert json.dumps(values(kind, *cells)).replace(".0", "") == json.dumps(expected)


@pytest.mark.parametrize(
    ("kind", "cells", "delimiter", "words"),
    [
        ("number", ["1,234"], ",", "could be 1.234 or 1234"),
        ("number", ["1.234"], ";", "could be"),
        ("integer", ["1.000"], ",", "could be"),
        ("number", ["1,234", "1,5", "2.5"], ",", "could be"),
        ("number", ["$5"], ",", "must be a number"),
        ("number", ["nan"], ",", "must be a number"),
        ("integer", ["1.5"], ",", "must be a whole number"),
        ("boolean", ["maybe"], ",", "must be true or false"),
        ("array", ["a, b"], ",", "must be a list in JSON"),
        ("array", ["[1,"], ",", "not valid JSON"),
        ("string", [""], ",", "the cell is empty"),
    ],
)
def test_a_cell_that_could_be_misread_is_a_mistake(kind, cells, delimiter, words):
    with pytest.raises(SetupError, match=f'd.csv:2: column "v": .*{words}'):
        values(kind, *cells, delimiter=delimiter)


def test_values_in_json_are_read_like_cells():
    rows = "\n".join(json.dumps({"message": n, "v": v}) for n, v in enumerate(["Yes", 0, True]))
    cases = load(rows, "d.jsonl", {"type": "boolean"})
    assert [case.input["text"] for case in cases] == ["0", "1", "2"]
    assert json.dumps([case.expect["v"] for case in cases]) == "[true, false, true]"


def test_a_workbooks_values_are_read_as_it_shows_them():
    book = openpyxl.load_workbook(io.BytesIO(workbook(a=[["message", "v"], ["other", "x"]], b=[["message", "v"]])))
    for row in ([42, 42], [1.0, datetime.datetime(2024, 1, 2)], [0.1 + 0.2, datetime.time(12, 30)]):
        book["b"].append(row)
    book["b"]["B2"].number_format = "0000"
    book.save("d.xlsx")
    cases = load(None, "d.xlsx", {"type": "string"}, sheet="B")
    assert [case.input["text"] for case in cases] == ["42", "1", "0.3"]
    assert [case.expect["v"] for case in cases] == ["0042", "2024-01-02", "12:30"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", None, "d.csv: cannot read it"),
        ("d.csv", "", "d.csv: it is empty"),
        ("d.csv", "message,category\n", "d.csv has no rows"),
        ("d.csv", "Title\nmessage;categry\na;bug", 'd.csv:2: no column "category"; did you mean "categry"'),
        ("d.csv", "message,category,category\na,bug,bug", 'd.csv:1: the column "category" is repeated'),
        ("d.csv", "message,category\na,bug\nb,c,bug", "d.csv:3: this row has 3 cells"),
        ("d.csv", 'message,category\n"a,bug\nb,bug', "d.csv:2: a quoted cell is not closed"),
        ("d.csv", "message,category\n,bug\nb,\nc,defect", r"d.csv:2: .*empty.*\nd.csv:3: .*empty.*\nd.csv:4: .*defect"),
        ("d.csv", workbook(a=[HEADER]), "d.csv: it is not a text file"),
        ("d.jsonl", '{"message": "a", "category": "bug"}\n{"message"\n[1]', "d.jsonl:2: not valid JSON.*\nd.jsonl:3:"),
        ("d.jsonl", '{"message": "a"}', 'd.jsonl:1: no column "category"'),
        ("d.json", '{"message": "a"}', "a list of objects"),
        ("d.json", " \n", "d.json: it is empty"),
        ("d.jsonl", json.dumps(OBJECTS, indent=1), "^d.jsonl:1: .*a list of objects is .json$"),
        ("d.json", '[\n{"message": "a", "message": "b"}]', "d.json:2: .*repeated"),
        ("d.json", '[{"message": "a", "category": "bug"},\n', "d.json:2: not valid JSON"),
        ("d.json", "[" * 200 + "]" * 200, "nested more than 100 deep"),
        ("d.json", "[" * 50_000 + "]" * 50_000, "nested more than 100 deep"),
        ("d.json", "[" * 50_000, "nested more than 100 deep"),
        ("d.xlsx", "text", "d.xlsx: it is damaged"),
        ("d.xlsx", workbook(a=[HEADER, ["=1+1", "bug"], ["#N/A", "bug"]]), "d.xlsx:2: .*formula.*\nd.xlsx:3: .*#N/A"),
        ("d.xls", "", "must be one of"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_mistakes(name, content, message):
    with pytest.raises(SetupError, match=message):
        load(content, name)


def test_a_file_of_mixed_encodings_is_read_as_windows_1252():
    cases = load("message,category\né,bug\n".encode() + b"\xe9,bug")
    assert [case.input["text"] for case in cases] == ["Ã©", "é"]


ONE_OF_EACH_FORMAT = ["title.csv", "lines.jsonl", "list.json", "book.xlsx"]


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_the_limit_on_rows(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    assert len(load(SAVED[name], name)) == 2
    monkeypatch.setattr(limits, "MAX_ROWS", 1)
    with pytest.raises(SetupError, match="limit of 1 rows"):
        load(SAVED[name], name)


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_the_limit_on_size(monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(SetupError, match="limit of 1 GiB"):
        load(SAVED[name], name)


texts = st.text(st.sampled_from("ab é€,;|\t\n\"'"), min_size=1, max_size=12).map(str.strip).filter(bool)


@given(
    st.lists(texts, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_survives_any_dialect(messages, delimiter, encoding, quoting):
    content = delimited([HEADER, *([text, "bug"] for text in messages)], delimiter, quoting=quoting)
    try:
        found = [case.input["text"] for case in load(content.encode(encoding))]
    except SetupError as error:
        found = str(error)
    # A cell whose lines are each a whole row has the very bytes of a stray quote, so it alone may be refused.
    rows_of = [f"{text}{delimiter}bug".split("\n") for text in messages if "\n" in text]
    is_ambiguous = any(all(row.count(delimiter) == 1 for row in rows if row.strip()) for rows in rows_of)
    assert found == messages or (is_ambiguous and "swallows the rows" in found)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_any_amount_survives_either_decimal_mark(cents, grouped, comma):
    cells = [
        f"{amount / 100:{',' * grouped}.2f}".translate(str.maketrans(",.", ".,") if comma else {}) for amount in cents
    ]
    assert values("number", *cells, delimiter=";") == [amount / 100 for amount in cents]
