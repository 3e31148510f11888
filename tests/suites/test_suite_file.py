import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from forge_lcdl import SetupError
from forge_lcdl._util.errors import Mistakes
from forge_lcdl.benchmarks import load_suite
from forge_lcdl.suites.documents import read_document

from support import outcomes, run, write

pytestmark = pytest.mark.usefixtures("project")
HEAD = "task: llm_enum_route\ninput: {labels: [a, b]}\n"
CASE = "cases:\n  - id: one\n    input: {text: x}\n"


def mistakes_in(text, name="s.lcdl.yaml"):
    with pytest.raises(SetupError) as raised:
        load_suite(write(name, text))
    return str(raised.value)


def document(text, name="d.yaml"):
    return read_document(write(name, text), Mistakes()).data


def test_the_id_and_the_name_default_to_the_files_name():
    suite = load_suite(write("evals/my.suite.lcdl.yml", HEAD + CASE))
    assert suite.suite_id == "my.suite"
    assert suite.name == "my.suite"


def test_a_path_is_relative_to_the_file(project):
    suite = load_suite(write("evals/s.lcdl.yml", f"{HEAD}recording: r.jsonl\n{CASE}"))
    assert suite.recording == project.path / "evals/r.jsonl"


def test_marks_and_timeout_at_the_top_reach_the_case():
    (case,) = load_suite(write("s.lcdl.yml", f"{HEAD}marks: [slow]\ntimeout: 9\n{CASE}")).cases
    assert case.marks == ("slow",)
    assert case.timeout == 9


def test_a_case_knows_its_file_and_line():
    (case,) = load_suite(write("evals/s.lcdl.yml", HEAD + CASE)).cases
    assert case.location == "evals/s.lcdl.yml:4"


def test_yaml_guesses_nothing():
    texts = ["no", "on", "y", "0123", "12:30", "2024-01-02", "0x1F", "1_000", ".nan", "1e999", "+49", "NA", "-", "e5"]
    assert document(f"[{', '.join(texts[:-2])}, '-', e5]") == texts


def test_yaml_types_only_what_json_would():
    assert document("{1: 7, true: -1.5, null: ~, t: True, s: !!str 5, q: '5'}") == {
        "1": 7, "true": -1.5, "null": None, "t": True, "s": "5", "q": "5",
    }  # fmt: skip


def test_anchors_and_merges():
    assert document("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}")["b"] == {"p": 1, "q": 3}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_suite_file_as_people_save_it(encoding, line_end):
    text = f"name: Café €\n{HEAD}{CASE}".replace("\n", line_end)
    suite = load_suite(write("s.lcdl.yaml", text.encode(encoding)))
    assert suite.name == "Café €"
    assert suite.cases[0].location == "s.lcdl.yaml:5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: the suite file is empty"),
        ("- a", ":1: must be an object"),
        (HEAD, ":1: the suite is empty"),
        (CASE, "either `task` or `target`"),
        (f"{HEAD}max_atempts: 2\n{CASE}", ':3: max_atempts: unknown key "max_atempts"; did you mean "max_attempts"?'),
        (f"{HEAD}{CASE}    expected: {{}}", ':6: cases[0].expected: unknown key "expected"; did you mean "expect"?'),
        (f"{HEAD}{CASE}    id: two", ':6: the key "id" is repeated'),
        (f"{HEAD}{CASE}  - {{id: one, input: {{text: y}}}}", ':6: id: "one" is repeated (first at s.lcdl.yaml:4)'),
        (f"{HEAD}{CASE}    expect: {{label: c}}", ':6: expect.label: "c" is not one of the offered values'),
        (f"{HEAD}{CASE}    expect: {{lable: a}}", ':6: expect.lable: the output has no field "lable"; did you mean'),
        (f"{HEAD}{CASE}    expect: a", ":6: expect: must be an object"),
        (f"{HEAD}{CASE}    marks: [two words]", ":6: marks:"),
        (f"{HEAD}{CASE}    check: nowhere:f", ":6: cannot import nowhere:f"),
        (f"{HEAD}cases:\n  - input: {{text: 5}}", ":4: input.text: must be text, not 5"),
        (f"{HEAD}gate: {{min_pass_rate: 90}}\n{CASE}", ":3: gate.min_pass_rate: must be at most 1"),
        (f"task: llm_enum_route\ninput: {{labels: []}}\n{CASE}", ":2: input.labels: must not be empty"),
        (f"task: route\n{CASE}", ':1: unknown task "route"'),
        (f"task:\n  id: t\n  prompt: '{{{{ oops'\n  output_schema: {{}}\n{CASE}", ":3: task t: prompt:"),
        (
            f"task: {{id: t, prompt: '{{{{ txt }}}}', output_schema: {{}}}}\n{CASE}",
            ":4: input: the prompt cannot be filled",
        ),
        (f"{HEAD}name: [unclosed\n{CASE}", "not valid YAML"),
        (f"{HEAD}name: \x07", ":3: not valid YAML"),
        (f"{HEAD}name: !!python/object/apply:os.getcwd []", ":3: the YAML tag"),
        (f"{HEAD}---\n{HEAD}", ":3: a file holds one suite"),
        ("a: &a [*a]", "no complete anchor"),
        ("a: " + "[" * 100_000, "nested more than 100 deep"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested more than 100 deep"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand past"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_line(text, message):
    assert message in mistakes_in(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"task": "x",\n}', "s.lcdl.json:[23]: not valid JSON"),
        ('{"name": "a",\n "input": {"k": 1,\n "k": 2}}', 's.lcdl.json:3: the key "k" is repeated'),
        ('{\n"name": NaN}', "s.lcdl.json:2: NaN"),
        ("[" * 100_000, "nested more than 100 deep"),
        (
            '{"task": "llm_enum_route",\n"cases": [{"id": "\\""},\n {"id": "b",\n"tiemout": 1}]}',
            's.lcdl.json:4: .*"timeout"',
        ),
    ],
    ids=range(5),
)
def test_a_mistake_in_json(text, message):
    assert re.search(message, mistakes_in(text, "s.lcdl.json"))


def test_several_mistakes_are_named_at_once():
    bad_case = "  - {input: {text: x}, expect: {label: c}}\n"
    assert re.findall(r"yaml:(\d+)", mistakes_in(f"{HEAD}nmae: x\ncases:\n{bad_case * 2}")) == ["3", "5", "6"]


def test_thousands_of_mistakes_are_not_all_named():
    bad_case = "  - {input: {text: x}, expect: {label: c}}\n"
    assert mistakes_in(f"{HEAD}cases:\n{bad_case * 500}").count("\n") == 20


def test_an_oversized_file_is_refused_unread():
    with write("s.lcdl.yaml", "").open("r+b") as file:
        file.truncate(64 * 2**20 + 1)
    with pytest.raises(SetupError, match="64 MiB"):
        load_suite("s.lcdl.yaml")


def test_each_suite_gets_the_module_beside_it():
    write("app/__init__.py", "def shout(text): return text.upper()")
    for name in "ab":
        write(f"{name}/steps.py", f"from app import shout\ndef go(input, chat): return shout('{name}')")
        write(f"{name}/s.lcdl.yaml", f"target: steps:go\ncases: [{{expect: {name.upper()}}}]")
    assert [outcomes(run(load_suite(f"{name}/s.lcdl.yaml"))) for name in "aba"] == [["passed"]] * 3


def test_a_module_that_would_be_hidden_is_a_mistake():
    write("email.py", "def go(input, chat): pass")
    assert "email.py has the name of a module that is already imported" in mistakes_in(f"target: email:go\n{CASE}")


words = st.text(max_size=6).filter(lambda text: text != "<<")
data = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=10,
)


@given(st.dictionaries(words, data, max_size=3))
def test_any_data_survives_both_formats(value):
    assert document(json.dumps(value, indent="\t"), "d.json") == value
    assert document(yaml.safe_dump(value)) == value


@given(
    st.text(st.sampled_from("ab:-[]{},&*!#'\"\n \t?|<"), max_size=30), st.sampled_from(["s.lcdl.yaml", "s.lcdl.json"])
)
def test_any_text_gives_a_named_mistake(text, name):
    assert mistakes_in(text, name).startswith(name)


def test_windows_1252_gets_a_warning():
    suite = load_suite(write("s.lcdl.yaml", f"name: Café\n{HEAD}{CASE}".encode("cp1252")))
    assert suite.name == "Café"
    assert "read as cp1252" in run(suite).notes[0]


def test_bytes_of_no_known_encoding_are_a_mistake():
    assert "s.lcdl.yaml: it is not a text file in UTF-8" in mistakes_in("name: ”".encode() + b"\xe9\n")


def test_an_expectation_that_cannot_fail_has_its_line():
    found = mistakes_in(f"{HEAD}{CASE}    expect:\n      label: {{$regex: '.*'}}\n")
    assert found.startswith('s.lcdl.yaml:7: expect.label: $regex ".*" matches any text')


def test_models_may_be_an_empty_list():
    assert list(load_suite(write("s.lcdl.yaml", f"models: []\n{HEAD}{CASE}")).models) == []
