import subprocess
import sys
from pathlib import Path

import pytest

import forge_lcdl
from forge_lcdl.cli import main

from support import parity_cases, parity_model, write, write_suite

pytestmark = pytest.mark.usefixtures("project")
RUNNER = ["-m", "forge_lcdl.benchmarks.runner", "--suite", "cheap_model_baseline"]


def test_passing_suites_exit_with_0_and_each_write_a_report():
    assert main(["run", "--suite=all", "--out=reports/{suite}.json"]) == 0
    assert sorted(path.stem for path in Path("reports").iterdir()) == ["cheap_model_baseline", "lcdl_dogfood_alpha"]


def test_a_failing_suite_exits_with_1(capsys):
    path = write_suite(parity_cases(7, fake="?"))
    assert main(["run", "--suite", str(path), "--lcdl-repeat", "1"]) == 1
    assert "(2 more did not pass" in capsys.readouterr().out


def test_an_unknown_suite_exits_with_2(capsys):
    assert main(["run", "--suite=nope"]) == 2
    assert capsys.readouterr().err.startswith('error: unknown suite "nope"')


@pytest.mark.parametrize("words", [["list"], ["run", "--list"]])
def test_list(capsys, words):
    assert main(words) == 0
    assert "cheap_model_baseline: Cheap model baseline (5 cases)" in capsys.readouterr().out


@pytest.fixture
def stored_reports(gateway, capsys):
    """old.json, and new.json in which six cases broke. Their suite file is gone."""
    path = write_suite(20)
    main(["run", "--suite", str(path), "--live", "--out=old.json"])
    gateway.respond = parity_model(wrong=range(6))
    main(["run", "--suite", str(path), "--live", "--out=new.json", "--min-pass-rate=0.5"])
    path.unlink()
    capsys.readouterr()


def test_show_needs_no_suite(stored_reports):
    assert main(["show", "new.json"]) == 0


def test_show_compares_stored_reports(stored_reports, capsys):
    assert main(["show", "new.json", "--baseline=old.json", "--markdown=r.md", "--html=r.html"]) == 1
    assert "broke: n0, n1, n2, n3, n4 and 1 more" in capsys.readouterr().out
    assert "worse than the baseline" in Path("r.md").read_text()
    assert "Since the baseline" in Path("r.html").read_text()


def test_show_does_not_write_over_its_report(stored_reports):
    assert main(["show", "new.json", "--html=new.json"]) == 2


def test_show_refuses_a_broken_report():
    write("bad.json", "{")
    assert main(["show", "bad.json"]) == 2


def test_uninstalled_and_without_its_dependencies_it_says_what_to_install():
    Path("source").mkdir()
    Path("source/forge_lcdl").symlink_to(Path(forge_lcdl.__file__).parent)
    done = subprocess.run([sys.executable, "-S", *RUNNER], env={"PYTHONPATH": "source"}, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_pipe_gets_no_progress_bar_and_no_warning():
    done = subprocess.run([sys.executable, "-W", "error", *RUNNER], capture_output=True, check=True)
    assert done.stderr == b""
