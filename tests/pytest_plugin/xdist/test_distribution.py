import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support import error, in_turn, parity_model, report, write, write_suite

LIVE = ("--live", "--lcdl-out=out.json")


def test_workers_share_the_jobs_and_make_each_call_once(gateway, project):
    write_suite(64, recording="r.jsonl", gate={"min_pass_rate": 0.9})
    full = threading.Event()

    def respond(call):
        if gateway.busy == 8:
            full.set()
        full.wait(30)
        return parity_model(wrong={5}, delay=0.01)(call)

    gateway.respond = respond
    project.runpytest(*LIVE, "-n2", "--lcdl-jobs=8").assert_outcomes(passed=63, xfailed=1)
    assert gateway.numbers == list(range(64))
    assert gateway.most_busy == 8
    assert [row["case_id"] for row in report()["case_results"]] == [f"n{n}" for n in range(64)]

    # What the workers recorded replays, and their miss is remembered for --lf.
    project.runpytest("-n2").assert_outcomes(passed=63, xfailed=1)
    project.runpytest("--lf").assert_outcomes(xfailed=1)


def test_a_budget_holds_across_workers(gateway, project):
    write_suite(100)
    assert project.runpytest(*LIVE, "-n2", "--lcdl-max-calls=7").ret == 1
    assert len(gateway.calls) == 7
    assert report()["passed"] == 7
    assert report()["not_run"] == 93


def test_a_fatal_error_holds_across_workers(gateway, project):
    write_suite(100)
    gateway.respond = in_turn(error(401, "who?"))
    project.runpytest(*LIVE, "-n2")
    assert len(gateway.calls) <= 4
    assert report()["failed"] == 1
    assert report()["not_run"] == 99


def test_a_scheduler_that_splits_a_suite_costs_speed_but_no_call(gateway, project):
    write_suite(12)
    result = project.runpytest(*LIVE, "-n2", "--dist=worksteal")
    result.stdout.fnmatch_lines(["*one case at a time*--dist load"])
    assert gateway.numbers == list(range(12))


@pytest.mark.parametrize(
    ("flag", "words"), [("--dist=each", "--dist each"), ("--lcdl-stop-early", "cannot run under -n")]
)
def test_what_cannot_be_kept_is_refused(gateway, project, flag, words):
    write_suite(2, gate={"min_pass_rate": 0.5})
    result = project.runpytest(*LIVE, "-n1", flag)
    result.stderr.fnmatch_lines([f"ERROR: *{words}*"])
    assert gateway.calls == []


def test_a_worker_that_dies_costs_an_error_row_and_no_second_call(gateway, project):
    write(
        "steps.py",
        """
import json, os
def route(input, chat):
    return json.loads(chat([{"role": "user", "content": input["text"]}]).body)
def check(output, case):
    if case.case_id == "n3":
        os._exit(1)
""",
    )
    write_suite(20, target="steps:route", check="steps:check")
    project.runpytest(*LIVE, "-n2")
    (failed,) = [row for row in report()["case_results"] if not row["ok"]]
    assert failed["case_id"] == "n3"
    assert failed["failure_kind"] == "worker_died"
    assert report()["passed"] == 19
    assert report()["verdict"] == "incomplete"
    assert gateway.numbers == list(range(20))


@pytest.fixture
def on_a_socket(project, autoload, tmp_path):
    """Runs the suite on a worker that has its own folder and no environment, and so loads every plugin."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    arguments = ["--lcdl-suite", "parity.lcdl.json", "--lcdl-out", "out.json", "--live", "-d"]
    with subprocess.Popen(command, cwd=tmp_path, env={}, stdout=subprocess.PIPE, text=True) as server:
        assert "Accept" in server.stdout.readline()
        yield lambda *more: project.runpytest_subprocess(*arguments, f"--tx=socket={address}//chdir=there", *more)
        server.kill()


@pytest.mark.parametrize("synced", [False, True])
def test_a_worker_elsewhere_needs_no_key_and_keeps_no_file(gateway, project, tmp_path, on_a_socket, synced):
    write_suite(12, recording="r.jsonl")
    write("out.json", "{}")
    if synced:
        result = on_a_socket("--rsyncdir=.")
    else:
        shutil.copytree(project.path, tmp_path / "there")
        result = on_a_socket()
    result.assert_outcomes(passed=12)
    assert gateway.numbers == list(range(12))
    assert report()["passed"] == 12
    assert Path("r.jsonl").read_text().count("\n") == 13
    assert list(tmp_path.rglob("r.jsonl")) == []


def test_a_worker_that_lacks_the_suite_says_so(gateway, on_a_socket):
    write_suite(1)
    result = on_a_socket()
    result.stderr.fnmatch_lines(["ERROR: on the worker in *there: there is no suite file*"])
