from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite, load_suite
from forge_lcdl.suites import validation
from forge_lcdl.suites.model import input_files_of, suite_file_of, task_id_of, task_of
from forge_lcdl.suites.registry import read_suite
from forge_lcdl.suites.validation import check_suite

from support import write

pytestmark = pytest.mark.usefixtures("project")
HEAD = "task: llm_enum_route\ninput: {labels: [a, b]}\n"
DATASET = {"path": "d.csv", "input": {"text": "message"}, "expect": {"label": "category"}}
DATASET_IN_YAML = "dataset: {path: d.csv, input: {text: message}, expect: {label: category}}\n"
ROWS = "message,category\nx,a\ny,b\n"
CASE = BenchmarkCase("one", input={"text": "x"})


def routing(**keys):
    defaults = {"suite_id": "s", "task": "llm_enum_route", "input": {"labels": ["a", "b"]}, "cases": [CASE]}
    return BenchmarkSuite(**{**defaults, **keys})


def mistakes_in(suite):
    with pytest.raises(SetupError) as raised:
        check_suite(suite)
    return str(raised.value).splitlines()


def echo(input, chat):
    return input


def accept(output, case):
    return True


def refuse(output, case):
    return False


def test_a_loaded_suite_that_was_changed_is_checked_again():
    suite = load_suite(write("s.lcdl.yaml", f"{HEAD}cases:\n  - input: {{text: x}}"))
    suite.cases[0].input["text"] = 5
    assert mistakes_in(suite) == ["s.lcdl.yaml:4: input.text: must be text, not 5"]


def test_reading_and_then_checking_goes_over_the_cases_once(monkeypatch):
    passes = []
    real = validation.case_problems

    def counted(suite):
        passes.append(suite.suite_id)
        return real(suite)

    monkeypatch.setattr(validation, "case_problems", counted)
    write("d.csv", ROWS)
    check_suite(read_suite(write("s.lcdl.yaml", HEAD + DATASET_IN_YAML)))
    assert passes == ["s"]


def test_checking_a_suite_that_was_read_names_lines_and_columns():
    write("d.csv", "message,category\nx,a\ny,zzz\n")
    suite = read_suite(write("s.lcdl.yaml", f"{HEAD}{DATASET_IN_YAML}cases:\n  - id: one\n    input: {{text: 5}}"))
    in_case, in_row = mistakes_in(suite)
    assert in_case == "s.lcdl.yaml:6: input.text: must be text, not 5"
    assert in_row.startswith('d.csv:3: column "category": "zzz" is not one of the offered values')


def test_reading_names_the_cases_mistakes_along_with_its_own():
    write("d.csv", "message,category\n,a\ny,zzz\n")
    with pytest.raises(SetupError, match=r"yaml:3: .*nmae.*\nd.csv:2: .*empty.*\nd.csv:3: .*zzz"):
        read_suite(write("s.lcdl.yaml", f"{HEAD}nmae: x\n{DATASET_IN_YAML}"))


def test_a_copy_with_other_cases_is_not_blamed_on_the_first_ones_lines():
    suite = load_suite(write("s.lcdl.yaml", f"{HEAD}cases:\n  - input: {{text: x}}\n  - input: {{text: y}}"))
    copy = replace(suite, cases=[replace(suite.cases[1], timeout=0)])
    assert mistakes_in(copy)[0].startswith("s.lcdl.yaml:5: timeout")


@pytest.mark.parametrize("path", ["d.csv", Path("d.csv")])
def test_a_dataset_gives_the_same_cases_as_in_a_file(path):
    write("d.csv", ROWS)
    from_file = load_suite(write("s.lcdl.yaml", f"{HEAD}{DATASET_IN_YAML}marks: [slow]\ntimeout: 9"))
    suite = check_suite(routing(cases=[], dataset={**DATASET, "path": path}, marks=["slow"], timeout=9))
    assert len(suite.cases) == 2
    assert suite.cases == from_file.cases


def test_a_python_suites_dataset_is_an_input_but_not_its_file(project):
    write("d.csv", ROWS)
    suite = check_suite(routing(dataset=DATASET))
    assert suite_file_of(suite) is None
    assert input_files_of(suite) == [project.path / "d.csv"]


def test_a_loaded_suite_knows_its_files(project):
    write("d.csv", ROWS)
    suite = load_suite(write("s.lcdl.yaml", HEAD + DATASET_IN_YAML))
    assert suite_file_of(suite) == project.path / "s.lcdl.yaml"
    assert input_files_of(suite) == [project.path / "s.lcdl.yaml", project.path / "d.csv"]


def test_a_copy_gains_neither_rows_nor_marks_twice():
    dataset_file = write("d.csv", ROWS)
    suite = check_suite(routing(dataset=DATASET, marks=["slow"]))
    dataset_file.unlink()
    assert check_suite(replace(suite, name="Copy")).cases == suite.cases


@pytest.mark.parametrize(("key", "shared", "own"), [("check", accept, refuse), ("timeout", 9, 2)])
def test_a_shared_setting_is_for_cases_without_their_own(key, shared, own):
    cases = [CASE, replace(CASE, case_id="two", **{key: own})]
    suite = check_suite(routing(cases=cases, **{key: shared}))
    assert [getattr(case, key) for case in suite.cases] == [shared, own]


def test_shared_marks_are_added_to_a_cases_own():
    suite = check_suite(routing(cases=[replace(CASE, marks=["smoke"])], marks=["slow"]))
    assert suite.cases[0].marks == ("slow", "smoke")


@pytest.mark.parametrize(
    ("task", "task_id"),
    [("llm_enum_route", "llm_enum_route"), ({"id": "mood", "prompt": "{{ text }}", "output_schema": {}}, "mood")],
)
def test_a_task_as_a_file_gives_it(task, task_id):
    suite = check_suite(routing(task=task))
    assert task_of(suite, suite.cases[0]).task_id == task_id
    assert task_id_of(suite, suite.cases[0]) == task_id


def test_a_target_is_called_by_its_functions_name():
    suite = check_suite(routing(task=None, target=echo))
    assert task_id_of(suite, suite.cases[0]) == "echo"


def test_a_target_may_be_named_as_in_a_file():
    write("named_steps.py", "def go(input, chat): return 'gone'")
    suite = check_suite(routing(task=None, target="named_steps:go"))
    assert suite.target({}, None) == "gone"


def test_a_case_may_be_a_mapping_as_in_a_file():
    suite = check_suite(routing(cases=[{"id": 7, "input": {"text": "x"}, "check": accept}]))
    assert suite.cases == (BenchmarkCase("7", "llm_enum_route", {"text": "x"}, check=accept),)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"suite_id": None}, "id must be text"),
        ({"task": 5}, "task: must be"),
        ({"task": "route"}, 'unknown task "route"'),
        ({"task": {"id": "t"}}, '"prompt" is missing'),
        ({"target": echo}, "either `task` or `target`"),
        ({"task": None, "dataset": DATASET}, "either `task` or `target`"),
        ({"task": None, "target": "nowhere:f"}, "cannot import nowhere:f"),
        ({"task": None, "target": object()}, "target: "),
        ({"dataset": "d.csv"}, "dataset: must be an object"),
        ({"dataset": DATASET}, "d.csv: cannot read it"),
        ({"check": 5}, "check: must be"),
        ({"marks": "slow"}, "marks: must be a list"),
        ({"timeout": 0}, "timeout: must be above 0"),
        ({"input": None}, "input: must be an object"),
        ({"params": None}, "params: must be an object"),
        ({"gate": 0.9}, "gate: must be an object"),
        ({"models": "m"}, "models: must be a list"),
        ({"recording": 5}, "recording: must be text"),
        ({"cases": None}, "cases: must be a list"),
        ({"cases": CASE}, "cases: must be a list"),
        ({"cases": ["x"]}, r"cases\[0\]: must be an object"),
        ({"cases": [{"inptu": {}}]}, 'did you mean "input"'),
        ({"cases": [{"input": {"text": {1}}}]}, "must be JSON data"),
        ({"cases": [replace(CASE, marks=None)], "marks": ["slow"]}, "case one: marks: must be a list"),
        ({"cases": [replace(CASE, check=5)]}, "case one: check: must be a function"),
        ({"cases": [replace(CASE, task_id=["t"])]}, "case one: task: must be a task's id"),
        ({"cases": [replace(CASE, case_id=["one"])]}, "id: must be text"),
    ],
)
def test_a_wrong_value_in_python_is_a_named_mistake(keys, message):
    with pytest.raises(SetupError, match=message):
        check_suite(routing(**keys))


def test_mistakes_in_settings_and_in_cases_are_named_at_once():
    in_settings, in_case = mistakes_in(routing(max_attempts=0, cases=[replace(CASE, timeout=0)]))
    assert in_settings.startswith("suite s: max_attempts:")
    assert in_case.startswith("suite s, case one: timeout:")
