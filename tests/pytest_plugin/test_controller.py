"""How a session begins and ends."""

import re
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from support import parity_cases, parity_model, report, wait_until, write, write_suite

OUT = "--lcdl-out=out.json"


def saved():
    return Path("r.jsonl").read_text().count("\n") - 1


@pytest.mark.parametrize("flag", ["--lcdl-min-pass-rate=0.9", "--lcdl-baseline=base.json", "--lcdl-confidence=0.9"])
def test_a_typed_gate_flag_needs_a_suite(project, flag):
    write("test_it.py", "def test_it(): pass")
    project.runpytest(flag).stderr.fnmatch_lines(["ERROR: no suite was collected, so --lcdl-* has nothing to judge*"])


def test_a_gate_flag_from_addopts_does_not(project):
    write("test_it.py", "def test_it(): pass")
    project.makeini("[pytest]\naddopts = --lcdl-min-pass-rate=0.9")
    project.runpytest().assert_outcomes(passed=1)


def test_an_exception_in_the_closing_hook_is_one_failed_entry(project):
    write("conftest.py", "def pytest_lcdl_suite_finished(result): raise OSError('no dashboard')")
    write_suite(parity_cases(1, fake={"label": "even"}))
    result = project.runpytest()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["pytest_lcdl_suite_finished raised OSError: no dashboard (at conftest.py:1)"])


@pytest.mark.parametrize("suite", ["parity.lcdl.json", "cheap_model_baseline"])
@pytest.mark.parametrize("scope", ["class", "module", "package", "session"])
def test_a_fixture_of_any_scope_applies(project, scope, suite):
    fixture = f"@pytest.fixture(scope='{scope}', autouse=True)\ndef ready(request): print('READY', request.node.name)"
    write("conftest.py", f"import pytest\n{fixture}")
    write_suite(parity_cases(1, fake={"label": "even"}))
    result = project.runpytest(f"--lcdl-suite={suite}", "-s")
    assert result.ret == 0
    assert "READY" in result.stdout.str()


def test_a_module_scoped_fixture_lasts_for_one_suite(project):
    fixture = "@pytest.fixture(scope='module', autouse=True)\ndef ready(request): print('READY', request.module)"
    write("conftest.py", f"import pytest\n{fixture}")
    for name in "ab":
        write_suite(parity_cases(3, fake={"label": "even"}), f"{name}.lcdl.json")
    assert project.runpytest("-s").stdout.str().count("READY") == 2


@pytest.mark.parametrize("flags", [["-x"], ["--stepwise"], ["-x", "-n1"]])
def test_a_planned_stop_saves_the_replies_in_flight(gateway, project, flags):
    write_suite(30, recording="r.jsonl")
    gateway.respond = lambda call: parity_model(wrong={6}, delay=1 if call.number > 6 else 0.05)(call)
    project.runpytest_subprocess("--live", OUT, *flags)
    assert len(gateway.calls) > 7
    assert saved() == len(gateway.calls)
    assert report()["spent"]["calls"] == len(gateway.calls)


@pytest.mark.parametrize(("program", "status"), [("pytest", 2), ("forge_lcdl.benchmarks.runner", 143)])
def test_sigterm_leaves_the_finished_rows_in_the_report(gateway, program, status):
    write_suite(9)
    release = threading.Event()

    def respond(call):
        if call.number >= 3:
            release.wait()
        return parity_model()(call)

    gateway.respond = respond
    command = [sys.executable, "-m", program, "--lcdl-suite=parity.lcdl.json", "--live", OUT]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(gateway.calls) == 7)
            time.sleep(1.5)  # nothing outside the process shows that the third row was entered
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == status
        finally:
            release.set()
    assert report()["passed"] == 3
    assert report()["verdict"] == "incomplete"


def test_more_jobs_than_open_files_run_fewer_at_a_time(gateway):
    write_suite(100, recording="r.jsonl")
    gateway.respond = parity_model(delay=0.1)
    subprocess.run(
        [sys.executable, "-m", "pytest", "--live", "--lcdl-jobs=100", OUT],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80)),
        capture_output=True,
        check=True,
    )
    assert saved() == 100
    assert "ulimit -n" in report()["notes"][0]


@pytest.mark.parametrize("selector", ["test_it.py", "parity.lcdl.json"])
def test_the_printed_command_works_from_a_subfolder(gateway, project, monkeypatch, selector):
    write("sub/test_it.py", "def test_it(lcdl_chat): lcdl_chat([{'role': 'user', 'content': 'number 1'}])")
    write_suite(1, "sub/parity.lcdl.json")
    monkeypatch.chdir("sub")
    missed = project.runpytest(selector, "--lcdl-recording=r.jsonl")
    command = re.search(r"Record it with: pytest (.*)", missed.stdout.str())[1]
    project.runpytest(*shlex.split(command)).assert_outcomes(passed=1)
    project.runpytest(selector, "--lcdl-recording=r.jsonl").assert_outcomes(passed=1)


def test_a_skipped_case_is_not_counted_among_those_that_a_stop_left_out(project):
    cases = [{**case, "fake": case["expect"]} for case in parity_cases(40)]
    for case in cases[:20]:
        case["marks"] = ["skip"]
    write_suite(cases)
    project.runpytest("--lcdl-stop-early", "--lcdl-min-pass-rate=0.3", OUT)
    assert report()["summary"][0]["stopped_early"]
    assert report()["skipped"] == 20
