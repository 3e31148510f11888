"""Files in the shapes that teams have them."""

import datetime
import gzip
import json

import openpyxl
import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import load_suite
from forge_lcdl.suites.datasets import limits, tables

from support import run, write

pytestmark = pytest.mark.usefixtures("project")
PAIRS = [["Pay twice", "billing"], ["It crashed", "bug"]]
NESTED = [{"data": {"text": text}, "gold": [label]} for text, label in PAIRS]
BY_PATH = {"input": {"text": "data.text"}, "expect": {"label": "gold.0"}}
NAMED = {"columns": ["text", "label"]}


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def load(name, content=None, **settings):
    if content is not None:
        write(name, content)
    dataset = {"path": name, "input": {"text": "text"}, "expect": {"label": "label"}, **settings}
    return load_suite(write("s.lcdl.json", json.dumps({"task": "llm_enum_route", "dataset": dataset})))


def pairs(suite):
    return [[case.input["text"], case.expect["label"]] for case in suite.cases]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("d.json", json.dumps({"n": [1], "set": {"test": NESTED}, "z": 1}), {"rows": "set.test", **BY_PATH}),
        ("d.json", json.dumps(PAIRS), NAMED),
        ("d.jsonl", lines(PAIRS), NAMED),
        ("d.tsv", "Pay twice\tbilling\nIt crashed\tbug\n", NAMED),
        ("d.csv", "Pay twice;billing\nIt crashed;bug\n", NAMED),
        ("d.JSONL.gz", gzip.compress(lines(NESTED).encode("utf-16")), BY_PATH),
        ("d.jsonl", lines({"data.text": a, "data": {"text": "no"}, "gold": [b]} for a, b in PAIRS), BY_PATH),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_each_shape_gives_the_same_cases(name, content, settings):
    suite = load(name, content, **settings)
    assert pairs(suite) == PAIRS
    assert suite.input["labels"] == ["billing", "bug"]


@pytest.mark.parametrize(
    ("name", "content", "settings", "words"),
    [
        ("d.json", json.dumps({"examples": NESTED}), {}, r'`dataset.rows`: "examples"'),
        ("d.json", json.dumps({"examples": NESTED}), {"rows": "example"}, 'did you mean "examples"'),
        ("d.json", '{"examples": [', {"rows": "examples"}, "not valid JSON"),
        ("d.json", '// note\n{"examples": []}', {"rows": "examples"}, "not valid JSON"),
        ("d.json", lines(NESTED), {}, "one object a line is .jsonl"),
        ("d.json", json.dumps(PAIRS), {}, "name its columns in `dataset.columns`"),
        ("d.jsonl", lines(NESTED), {"input": {"text": "data.txt"}}, 'did you mean "data.text"'),
        ("d.tsv", "Pay twice\tbilling\n", {}, "if the file has no header"),
        ("d.parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        ("d.csv.gz", "text,label\n", {}, "not packed with gzip"),
        ("d.csv.gz", gzip.compress(b"text,label\n" * 99)[:-9], {}, "damaged"),
        ("d.csv", "text,label\na,bug\n", {}, "two different ones"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_real_cause(name, content, settings, words):
    with pytest.raises(SetupError, match=words):
        load(name, content, **settings)


@pytest.mark.parametrize("texts", [['"Cut short', 'a 27"'], ['"Hi" she said', "plain"]])
def test_stray_quotes_in_a_tsv_lose_no_row(texts):
    suite = load("d.tsv", f"text\tlabel\n{texts[0]}\tbilling\n{texts[1]}\tbug\n")
    assert [case.input["text"] for case in suite.cases] == texts


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"open,bug\nlost,bug\n5",bug\nlast,billing\n',
        'text,label\n"open,bug\n5",bug\n"Well, last",billing\n',
        'text, label\n"open, bug\n\n5", bug\nlast, billing\n',
        'label;text\nbug;"open\nbug;5"\nbilling;last\n',
    ],
)
def test_a_quote_that_swallows_rows_is_a_mistake(content):
    with pytest.raises(SetupError, match=r"d\.csv:2: a quote here swallows the rows"):
        load("d.csv", content)


@pytest.mark.parametrize("text", ["Hello,\nplease help", "Hi, team\nhelp", "I paid 1,200\ntwice", "a,b\nc,d"])
def test_a_cell_of_several_lines_is_not_taken_for_rows(text):
    assert pairs(load("d.csv", f'text,label\n"{text}",bug\nlast,billing\n')) == [[text, "bug"], ["last", "billing"]]


def test_a_greeting_is_not_taken_for_a_row_where_spaces_follow_the_commas():
    suite = load("d.csv", 'text, label\n"Hello,\nit crashed", bug\nlast, billing\n')
    assert pairs(suite)[0] == ["Hello,\nit crashed", "bug"]


def test_a_row_may_lack_a_column_that_decides_nothing():
    suite = load("d.csv", "text,label,team,note\nPay twice,billing,a,b\nIt crashed,bug\n", slices=["team"])
    assert pairs(suite) == PAIRS


@pytest.mark.parametrize(("encoding", "text"), [("shift_jis", "返金。"), ("Windows-1251", "Сбой"), ("cp1252", "é")])
def test_a_dataset_may_name_its_encoding(encoding, text):
    suite = load("d.csv", f"text,label\n{text},bug\nb,billing\n".encode(encoding), encoding=encoding)
    assert pairs(suite)[0] == [text, "bug"]
    assert not suite._file_warnings


@pytest.mark.parametrize("encoding", ["ascii", "klingon", "hex"])
def test_a_named_encoding_that_does_not_fit_is_a_mistake(encoding):
    with pytest.raises(SetupError, match=f"not a text file in {encoding}; .*`dataset.encoding`"):
        load("d.csv", "text,label\né,bug\nb,billing\n".encode(), encoding=encoding)


def test_a_large_file_may_have_a_character_across_the_end_of_its_first_part(monkeypatch):
    monkeypatch.setattr(tables, "_LARGE", len("text,label\n".encode("utf-8-sig")) + 1)
    assert pairs(load("d.csv", "text,label\né,bug\nb,billing\n".encode("utf-8-sig")))[0] == ["é", "bug"]


def test_labels_from_the_data_are_unified_and_a_typo_is_noted():
    labels = ["billing", "Billing ", "billing", "billing", "biling", "bug", "bug"]
    suite = load("d.csv", "text,label\n" + "".join(f"t{n},{label}\n" for n, label in enumerate(labels)))
    assert suite.input["labels"] == ["biling", "billing", "bug"]
    assert any('"biling"; is it a typo for "billing"' in note for note in run(suite).notes)


def test_the_limit_holds_for_what_gzip_expands_to(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 5000)
    with pytest.raises(SetupError, match="limit of 1 GiB"):
        load("d.csv.gz", gzip.compress(b"text,label\n" + b"a,bug\n" * 5000))


def test_a_workbook_with_merged_cells_escapes_and_a_far_format():
    book = openpyxl.Workbook()
    for row in [["text", "label"], ["Hi,_x000D_\nhelp", "billing"], ["Again", None], ["Oops", "bug"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active["XFD2"].number_format = "0.00"
    book.save("d.xlsx")
    assert pairs(load("d.xlsx")) == [["Hi,\nhelp", "billing"], ["Again", "billing"], ["Oops", "bug"]]


class TestParquet:
    @pytest.fixture
    def save(self):
        pyarrow = pytest.importorskip("pyarrow")
        parquet = pytest.importorskip("pyarrow.parquet")
        return lambda rows: parquet.write_table(pyarrow.Table.from_pylist(rows), "d.parquet")

    def test_nested_columns_beside_others(self, save):
        save([{**row, "image": b"\0", "day": datetime.date(2025, 1, 2)} for row in NESTED])
        suite = load("d.parquet", slices=["day"], **BY_PATH)
        assert pairs(suite) == PAIRS
        assert run(suite).case_results[0].tags == ["day=2025-01-02"]

    def test_a_value_that_is_stored_once_counts_for_each_row(self, save, monkeypatch):
        save([{"text": "x" * 1000, "label": "bug"}] * 500)
        monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
        with pytest.raises(SetupError, match="limit of 1 GiB"):
            load("d.parquet")

    def test_short_floats_and_categories(self):
        pyarrow = pytest.importorskip("pyarrow")
        labels = pyarrow.array(["billing", "bug"]).dictionary_encode()
        table = pyarrow.table({"text": pyarrow.array([0.1, 0.2], "float32"), "label": labels})
        pytest.importorskip("pyarrow.parquet").write_table(table, "d.parquet")
        assert pairs(load("d.parquet")) == [["0.1", "billing"], ["0.2", "bug"]]

    def test_a_missing_column(self, save):
        save([{"txt": "a", "label": "bug"}])
        with pytest.raises(SetupError, match='no column "text"; did you mean "txt"'):
            load("d.parquet")
