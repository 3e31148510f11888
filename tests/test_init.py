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
