import json
import re
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite, load_suite
from forge_lcdl.suites.validation import check_suite, setting_problems
from forge_lcdl.suites.warnings import suite_warnings

from support import write

pytestmark = pytest.mark.usefixtures("project")
TEXT = "task: {id: t, prompt: Go.}\n"
TARGET = "target: json:dumps\n"
CASE = "cases:\n  - id: a\n"


def load(text):
    return load_suite(write("s.lcdl.yaml", text))


def load_row(key, cell):
    quoted = cell.replace('"', '""')
    write("d.csv", f'text,cell\nhi,"{quoted}"\n')
    return load(f"{TEXT}dataset: {{path: d.csv, input: {{text: text}}, {key}}}").cases[0]


@pytest.mark.parametrize(
    "expected",
    [
        [],
        [{"name": "f", "arguments": {"n": {"$min": 1}}}],
        {"$unordered": [{"name": "f"}]},
        {"$contains": {"name": "f"}},
    ],
)
def test_expected_calls_reach_the_case(expected):
    assert load(f"{TEXT}{CASE}    expect_calls: {json.dumps(expected)}").cases[0].expect_calls == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("expect_calls:", "not null"),
        ("expect_calls: {name: f}", "must be a list"),
        ("expect_calls: [f]", "must be an object"),
        ("expect_calls: {$unordered: [{args: {}}]}", 'unknown key "args"'),
        ("expect_calls: {$regex: f}", "$regex never matches a list"),
        ("expect_calls: [{name: {$min: 1}}]", "$min never matches text"),
        ("fake: {$calls: {name: f}}", "must be a list"),
        ("fake: [hi, {$calls: [{arguments: {}}]}]", '"name" is missing'),
        ("expect: {label: a}", "must be text"),
        ("expect: {$one_of: [{$max: 1}]}", "$max never matches text"),
        ("expect: {$contains: 1}", "$contains takes text"),
        ('expect: "a "', "a reply is trimmed"),
    ],
)
def test_a_mistake_in_a_case_has_its_line(line, cause):
    with pytest.raises(SetupError, match=rf"s\.lcdl\.yaml:4: .*{re.escape(cause)}"):
        load(f"{TEXT}{CASE}    {line}")


@pytest.mark.parametrize(
    ("head", "line", "cause"),
    [
        (TEXT, "swap: [a]", "must be"),
        (TEXT, "volatile: ['(']", "is not valid"),
        (TEXT, "volatile: ['x*']", "matches empty text"),
        (TEXT, "volatile: ['.+']", "matches any text"),
        (TEXT, "concurrent: true", "only a suite with a `target`"),
        (TEXT, "raises: [ValueError]", "only a suite with a `target`"),
        (TARGET, "raises: [Nope]", "not a built-in exception"),
        (TARGET, "raises: [SystemExit]", "not a subclass of Exception"),
        (TARGET, "raises: ['json:Nope']", "cannot import json:Nope"),
    ],
)
def test_a_mistake_in_a_setting_has_its_line(head, line, cause):
    with pytest.raises(SetupError, match=rf"s\.lcdl\.yaml:2: .*{re.escape(cause)}"):
        load(f"{head}{line}\n{CASE}")


def test_exceptions_are_imported():
    suite = load(f"{TARGET}raises: [ValueError, 'builtins:KeyError', 'json:JSONDecodeError']\n{CASE}")
    assert suite.raises == (ValueError, KeyError, json.JSONDecodeError)


@pytest.mark.parametrize("raises", [ValueError, [ValueError], ["ValueError"]])
def test_exceptions_in_python_become_a_tuple(raises):
    suite = BenchmarkSuite("s", cases=[BenchmarkCase("a")], target=print, raises=raises)
    assert check_suite(suite).raises == (ValueError,)


def test_a_column_may_hold_expected_calls():
    assert load_row("expect_calls: cell", '[{"name": "f"}]').expect_calls == [{"name": "f"}]


def test_a_fake_cell_may_hold_calls():
    assert load_row("fake: cell", '{"$calls": [{"name": "f"}]}').fake == {"$calls": [{"name": "f"}]}


@pytest.mark.parametrize("cell", ["0042", "true", "[1]"])
def test_a_text_tasks_expected_cell_stays_text(cell):
    assert load_row("expect: cell", cell).expect == cell
    assert load_row("expect: {$contains: cell}", cell).expect == {"$contains": cell}


@pytest.mark.parametrize(
    ("key", "cell", "cause"),
    [
        ("expect_calls", "", "the cell is empty"),
        ("expect_calls", "null", "the cell is empty"),
        ("expect_calls", "find", "not valid JSON"),
        ("expect_calls", '[{"tool": "f"}]', 'unknown key "tool"'),
        ("expect", "", "the cell is empty"),
        ("fake", '{"$calls": [', "not valid JSON"),
        ("fake", '{"$calls": [{}]}', '"name" is missing'),
    ],
)
def test_a_bad_cell_has_its_row_and_column(key, cell, cause):
    with pytest.raises(SetupError, match=rf'd\.csv:2: column "cell": .*{cause}'):
        load_row(f"{key}: cell", cell)


def test_expected_calls_are_a_check_and_tell_cases_apart():
    suite = load(f"{TEXT}cases: [{{expect_calls: []}}, {{expect_calls: [{{name: f}}]}}]")
    assert suite_warnings(suite, has_gate=True) == []


def test_sound_settings_need_no_cases():
    settings = {"id": "a", "models": ("m",), "recording": Path("r.jsonl"), "swap": None, "volatile": [r"at \d+"]}
    assert setting_problems({**settings, "concurrent": True, "raises": KeyError, "gate": {"baseline": Path("b")}}) == []


@pytest.mark.parametrize(
    ("key", "value"),
    [("models", "m"), ("volatile", "x"), ("raises", ["KeyError"]), ("raises", int), ("gate", {"min_pass_rate": 2})],
)
def test_a_bad_setting_is_named_by_its_key(key, value):
    (problem,) = setting_problems({key: value})
    assert problem.path[0] == key
