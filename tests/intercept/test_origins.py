"""Whose call it is, through threads, tasks and subprocesses, and which of an app's calls a named model takes over."""

import json
import os
import subprocess
import sys

import pytest

from apps import recorded, replayed
from shapes import ASK, CHAT, as_json, provider_of_all
from support import answer, report, write

APP = """
import asyncio, json, subprocess, sys, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

pool, old_pool = ThreadPoolExecutor(2), ThreadPool(2)

def ask(number, model="mini"):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": f"number {number}"}]}).encode()
    with urllib.request.urlopen(URL, body, timeout=20) as response:
        return response.status

def thread(number):
    worker = threading.Thread(target=ask, args=[number])
    worker.start()
    worker.join()

def shared_pool(number):
    pool.submit(ask, number).result()

def multiprocessing_pool(number):
    old_pool.map(ask, [number])

def task(number):
    async def work():
        await asyncio.create_task(asyncio.to_thread(ask, number))
    asyncio.run(work())

def child(number):
    subprocess.run([sys.executable, "-c", f"import app; app.ask({number})"], check=True)

def route(way="ask"):
    globals()[way](1)

def answer(way="ask"):
    route(way)
    ask(2, "big")
"""
WAYS = ["thread", "shared_pool", "multiprocessing_pool", "task", "child"]
TOGETHER = f"""
import app, os, pytest, threading
together = threading.Barrier({2 * len(WAYS)}, timeout=30)

@pytest.mark.lcdl_eval(recording="r.jsonl", concurrent=True)
@pytest.mark.parametrize("number, way", {list(enumerate(WAYS * 2, start=1))})
def test_it(number, way):
    is_live = "OPENAI_API_KEY" not in os.environ  # A replay has a stand-in there, and runs one case at a time.
    is_live and together.wait()
    getattr(app, way)(number)
    is_live and together.wait()
"""


@pytest.fixture
def run(project, remote):
    def respond(call):
        return as_json({**answer("a").body, "usage": {"prompt_tokens": call.number, "completion_tokens": 1}})

    remote.respond = respond
    write("app.py", f"URL = '{remote.origin}{CHAT.path}'\n{APP}")
    write("conftest.py", "import app\ndef pytest_unconfigure(): app.pool.shutdown(); app.old_pool.terminate()")
    return lambda *flags: project.runpytest("--lcdl-out=out.json", *flags)


def marked(marker="", call="app.answer()"):
    write(
        "test_it.py",
        f"import app, pytest\n@pytest.mark.lcdl_eval(recording='r.jsonl', {marker})\ndef test_it(): {call}",
    )


def models_asked(remote):
    return [call.body["model"] for call in remote.calls]


def test_each_case_is_billed_for_the_call_that_it_started(run, remote):
    write("test_it.py", TOGETHER)
    count = 2 * len(WAYS)
    for flags in (["--live", f"--lcdl-jobs={count}"], []):
        run(*flags).assert_outcomes(passed=count)
        assert [row["usage"]["prompt_tokens"] for row in report()["case_results"]] == list(range(1, count + 1))
    assert len(remote.calls) == count


PROCESSES = """
import app, multiprocessing, pytest, threading
from concurrent.futures import ProcessPoolExecutor

pool = ProcessPoolExecutor(1, multiprocessing.get_context(METHOD))
together = threading.Barrier(2, timeout=30)

def route(number):
    pool.submit(app.ask, number).result()

@pytest.mark.lcdl_eval(concurrent=True, step="test_it:route", models=["nano"])
@pytest.mark.parametrize("number", [1, 2])
def test_it(number):
    together.wait()
    route(number)
    pool.submit(app.ask, 10 * number, "big").result()
    together.wait()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_shared_pool_of_processes_works_for_each_case_in_turn(project, run, remote, method):
    write("test_it.py", f"METHOD = '{method}'\n{PROCESSES}")
    project.runpytest_subprocess("--live", "--lcdl-out=out.json").assert_outcomes(passed=2)
    assert [row["usage"]["prompt_tokens"] for row in report()["case_results"]] == [11, 22]
    assert {call.number: call.body["model"] for call in remote.calls} == {1: "nano", 2: "nano", 10: "big", 20: "big"}


@pytest.mark.parametrize("way", WAYS)
def test_a_step_picks_the_calls_made_under_its_function(run, remote, way):
    marked("step='app:route', models=['nano']", f"app.answer('{way}')")
    run("--live").assert_outcomes(passed=1)
    assert models_asked(remote) == ["nano", "big"]


@pytest.mark.parametrize(
    ("flags", "asked", "verdict"),
    [
        ([], ["mini", "big"], "pass"),
        (["--lcdl-model=nano", "--lcdl-swap=big"], ["mini", "nano"], "pass"),
        (["--lcdl-model=nano", "--lcdl-swap=*"], ["nano", "nano"], "pass"),
        (["--lcdl-model=nano", "--lcdl-step=app:route"], ["nano", "big"], "pass"),
        (["--lcdl-model=nano", "--lcdl-step=app:thread"], ["mini", "big"], "incomplete"),
    ],
)
def test_which_models_are_asked(run, remote, monkeypatch, flags, asked, verdict):
    monkeypatch.setenv("LLM_MODEL", "small")
    marked()
    for mode in (["--live"], []):
        run(*mode, *flags)
        assert (models_asked(remote), report()["verdict"]) == (asked, verdict)


def test_a_second_model_is_not_replaced_unasked(run, remote):
    marked("models=['nano']")
    run("--live")
    (row,) = report()["case_results"]
    assert (row["outcome"], models_asked(remote)) == ("error", ["nano"])
    assert '"mini" and "big"' in row["error"]


def test_the_apps_own_model_is_compared_and_is_what_replays_unnamed(run, remote):
    marked(call="app.ask(1)")
    run("--live", "--lcdl-model=app", "--lcdl-model=nano").assert_outcomes(passed=2)
    assert sorted(models_asked(remote)) == ["mini", "nano"]
    run().assert_outcomes(passed=1)
    assert [row["model_id"] for row in report()["case_results"]] == ["app"]


CHILD = """
import json, sys, urllib.request
with urllib.request.urlopen(sys.argv[1], sys.argv[2].encode(), timeout=20) as response:
    print(json.load(response)["choices"][0]["message"]["content"], getattr(sys, "is_customized", False))
"""


@pytest.mark.parametrize("has_own_variables", [False, True])
def test_a_subprocess_is_covered_and_runs_the_users_sitecustomize(remote, monkeypatch, has_own_variables):
    def ask():
        command = [sys.executable, "-c", CHILD, remote.origin + CHAT.path, json.dumps(ASK)]
        variables = {"PYTHONPATH": folder} if has_own_variables else None
        child = subprocess.run(command, env=variables, capture_output=True, text=True)
        return child.stdout + child.stderr

    folder = str(write("site/sitecustomize.py", "import sys\nsys.is_customized = True").parent.resolve())
    monkeypatch.setenv("PYTHONPATH", folder)
    remote.respond = provider_of_all
    assert [recorded(ask).value, replayed(ask).value] == ["hello True\n"] * 2
    assert (len(remote.calls), os.environ["PYTHONPATH"]) == (1, folder)
