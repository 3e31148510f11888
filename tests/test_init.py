import json
from pathlib import Path

import pytest

from forge_lcdl.cli import main

from support import write

ROWS = "".join(f"number {n};{['even', 'odd'][n % 2]}\n" for n in range(4))


def test_a_new_project_is_green_with_no_key(project, capsys):
    write(".gitattributes", "*.png binary")
    assert main(["init"]) == 0
    assert "pytest support.lcdl.yaml" in capsys.readouterr().out
    assert Path(".gitattributes").read_text() == "*.png binary\n*.replies.jsonl merge=union\n"
    project.runpytest().assert_outcomes(passed=3)


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("my data.csv", f"Message;Category\n{ROWS}", []),
        ("d.csv", f'"a: #b";no\n{ROWS}', ["--text", "a: #b", "--label", "no"]),
        (
            "d.json",
            json.dumps({"set": [{"input": f"number {n}", "target": ["even", "odd"][n % 2]} for n in range(4)]}),
            [],
        ),
    ],
    ids=["plain", "odd-names", "under-a-key"],
)
def test_a_suite_for_a_labelled_file(project, gateway, name, content, flags):
    write(name, content)
    assert main(["init", name, *flags]) == 0
    project.runpytest("--live").assert_outcomes(passed=4)


def test_it_overwrites_nothing(project):
    write("support.lcdl.yaml", "mine")
    assert main(["init"]) == 2
    assert Path("support.lcdl.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "words"), [([], "name one with --text"), (["--text=a", "--label=c"], 'no column "c"')]
)
def test_a_mistake_leaves_nothing_behind(project, capsys, flags, words):
    write("d.csv", f"a;b\n{ROWS}")
    assert main(["init", "d.csv", *flags]) == 2
    assert words in capsys.readouterr().err
    assert not Path("d.lcdl.yaml").exists()


APP = """
import json, os, urllib.request

{define} {name}(text):
    body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": text}}]}}).encode()
    url = os.environ["LLM_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, {{"Content-Type": "application/json"}})) as reply:
        return json.loads(json.load(reply)["choices"][0]["message"]["content"])["label"]
"""


@pytest.mark.parametrize(
    ("file", "rows"),
    [
        ("d.csv", "text,label\nyes,TRUE\nno,false\n"),
        ("d.jsonl", '{"text": "yes", "label": true}\n{"text": "no", "label": false}\n'),
    ],
)
def test_a_marked_test_passes_a_right_answer_however_its_label_is_spelled(project, file, rows):
    write(file, rows)
    write("rules.py", "def agrees(text): return text == 'yes'")
    assert main(["init", file, "--function", "rules:agrees"]) == 0
    write("test_d.py", Path("test_d.py").read_text().replace("recording='test_d.replies.jsonl',", ""))
    project.runpytest().assert_outcomes(passed=2)


def test_no_marked_test_is_written_for_a_row_without_a_label(project, capsys):
    write("d.csv", "text,label\na,bug\nb,\n")
    write("rules.py", "def route(text): return 'bug'")
    assert main(["init", "d.csv", "--function", "rules:route"]) != 0
    assert "d.csv:3" in capsys.readouterr().err
    assert not Path("test_d.py").exists()


@pytest.mark.parametrize(("define", "name"), [("def", "route"), ("async def", "label")])
def test_a_marked_test_of_a_function_runs_as_it_is_written(project, gateway, autoload, define, name):
    hostile = '\'}) or exit("""\\\n{name}'
    write("my-data.csv", '"' + hostile.replace('"', '""') + f'";Category\n{ROWS}')
    write("helpdesk.py", APP.format(define=define, name=name))
    assert main(["init", "my-data.csv", "--text", hostile, "--function", f"helpdesk:{name}"]) == 0
    project.runpytest_subprocess("--live").assert_outcomes(passed=4)
    project.runpytest_subprocess().assert_outcomes(passed=4)
    assert len(gateway.calls) == 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--function=helpdesk.route"], "must be MODULE:NAME"),
        (["--function=helpdesc:route"], 'no module "helpdesc"'),
        (["--function=helpdesk:rout"], 'no function "rout"'),
        (["--function=helpdesk:route", "--label=c"], 'no column "c"'),
    ],
)
def test_a_mistake_writes_no_marked_test(project, capsys, flags, words):
    write("d.csv", f"text;label\n{ROWS}")
    write("helpdesk.py", APP.format(define="def", name="route"))
    assert main(["init", "d.csv", *flags]) == 2
    assert words in capsys.readouterr().err
    assert not Path("test_d.py").exists()
