"""An unchanged app on the openai SDK, under --lcdl-intercept. Each run imports the app anew."""

import json
import re
import shlex

import pytest

from forge_lcdl.cli import main

from support import KEY, answer, error, in_turn, parity_model, report, write, write_suite

OUT = "--lcdl-out=out.json"
APP = """
import json, openai
from concurrent.futures import ThreadPoolExecutor

client = openai.OpenAI()

def ask(text, model="mini"):
    reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}])
    return json.loads(reply.choices[0].message.content)["label"]

def forgiving(text):
    try:
        return ask(text)
    except Exception:
        return "even"

def on_a_thread(text):
    with ThreadPoolExecutor() as pool:
        return pool.submit(forgiving, text).result()

def target(input, chat):
    return {"label": ask(input["text"])}
"""


@pytest.fixture
def run(gateway, provider, project, openai_imported, monkeypatch):
    monkeypatch.delenv("LLM_MODEL")
    project.makeini("[pytest]\naddopts = --lcdl-intercept")
    write("app.py", APP)
    write("conftest.py", "import app")
    return project.runpytest


def marked(marker="", call="app.ask(text)", count=2, more=""):
    values = [(f"number {n}", ["even", "odd"][n % 2]) for n in range(count)]
    decorators = f"@pytest.mark.lcdl_eval({marker})\n@pytest.mark.parametrize('text, label', {values})"
    write("test_it.py", f"import app, pytest\n{more}\n{decorators}\ndef test_it(text, label): assert {call} == label")


def column(name):
    return [row[name] for row in report()["case_results"]]


def test_the_printed_command_records_and_then_it_replays_with_no_key(gateway, run, monkeypatch):
    marked("recording='r.jsonl', concurrent=True", "app.forgiving(text)")
    missed = run()
    missed.assert_outcomes(failed=2)
    run(*shlex.split(re.search("Record it with: pytest (.*)", missed.stdout.str())[1])).assert_outcomes(passed=2)
    assert gateway.calls[0].headers["authorization"] == f"Bearer {KEY}"
    monkeypatch.delenv("LLM_API_KEY")
    run(OUT).assert_outcomes(passed=2)
    assert column("model_id") == ["app", "app"]
    assert len(gateway.calls) == 2


def test_a_swap_that_never_applies_is_named(gateway, run):
    marked("swap='other', models=['nano']")
    run("--live", OUT).stdout.fnmatch_lines(['*no case made a call to "other", which `swap` names*'])
    assert report()["verdict"] == "incomplete"


def test_a_fault_that_a_shared_fixture_swallows_fails_every_test_that_needs_it(gateway, run):
    marked(more="@pytest.fixture(scope='module', autouse=True)\ndef index(): app.forgiving('number 7')")
    gateway.respond = in_turn(error(400, "hm"))
    run("--live").assert_outcomes(errors=2)
    assert len(gateway.calls) == 1


def test_a_new_beta_header_is_a_miss(gateway, run):
    marked("recording='r.jsonl'")
    run("--live").assert_outcomes(passed=2)
    write("app.py", APP.replace("OpenAI()", "OpenAI(default_headers={'OpenAI-Beta': 'new'})  "))
    run().stdout.fnmatch_lines(["*beta header changed*"])


def test_workers_intercept_too(gateway, run):
    marked("concurrent=True, models=['nano']", count=8)
    gateway.respond = parity_model(delay=0.5)
    run("--live", "-n2").assert_outcomes(passed=8)
    assert [call.body["model"] for call in gateway.calls] == ["nano"] * 8
    assert gateway.most_busy > 2


def test_an_apps_own_thread_is_its_cases_when_one_runs_at_a_time(gateway, run):
    marked(call="app.on_a_thread(text)")
    run("--live", OUT).assert_outcomes(passed=2)
    assert column("attempts") == [1, 1]


def test_an_apps_own_thread_is_its_cases_when_several_run(gateway, run):
    together = "import threading\ntogether = threading.Barrier(2, timeout=30)"
    marked("concurrent=True", "[together.wait(), app.on_a_thread(text), together.wait()][1]", more=together)
    run("--live", OUT).assert_outcomes(passed=2)
    assert column("attempts") == [1, 1]


def test_it_is_never_guessed_when_several_run(gateway, run):
    more = "import support, threading\ntogether = threading.Barrier(2, timeout=30)"
    unhooked = "support.app_request('chat/completions', {'model': 'mini', 'messages': support.HI})"
    marked("concurrent=True", f"[together.wait(), {unhooked}, together.wait()][1]", more=more)
    run("--live", OUT)
    assert column("failure_kind") == ["bad_request", "bad_request"]
    assert "--lcdl-jobs 1" in column("error")[0]
    assert gateway.calls == []


def test_a_shared_fixtures_call_is_found_whichever_case_comes_first(gateway, run):
    fixture = "@pytest.fixture(scope='module', autouse=True)\ndef index(): app.ask('number 7', 'indexer')"
    marked("recording='r.jsonl', swap='mini'", more=fixture)
    run("--live", "--lcdl-model=nano").assert_outcomes(passed=2)
    run("-k", "odd", "--lcdl-model=nano", OUT).assert_outcomes(passed=1)
    assert column("model_id") == ["nano"]
    assert gateway.calls[0].body["model"] == "indexer"


def test_an_ordinary_test_is_faked_and_cannot_swallow_a_fault(gateway, run):
    write(
        "test_it.py",
        """
import app
def test_faked(lcdl_fake_chat):
    lcdl_fake_chat.reply({"label": "odd"})
    assert app.ask("number 1") == "odd"
def test_swallowed():
    app.forgiving("number 1")
""",
    )
    run().assert_outcomes(passed=1, failed=1)
    gateway.respond = in_turn(answer({"label": "odd"}), error(400, "hm"))
    run("--live").assert_outcomes(passed=1, failed=1)


def test_the_runner_intercepts_a_targets_sdk(gateway, run):
    gateway.respond = parity_model(wrong={1})
    path = write_suite(3, target="app:target")
    assert main(["run", "--suite", str(path), "--intercept", "--live", "--out=out.json"]) == 1
    assert column("outcome") == ["passed", "wrong_answer", "passed"]


def test_without_the_flag_no_variable_changes(project):
    write(
        "test_it.py",
        "import os, pytest\n@pytest.mark.lcdl_eval\ndef test_it(): assert 'OPENAI_BASE_URL' not in os.environ",
    )
    project.runpytest().assert_outcomes(passed=1)


def tool_call(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": arguments}}
    return answer(None, finish="tool_calls", tool_calls=[call])


@pytest.mark.parametrize(
    ("response", "expected", "kind"),
    [
        (tool_call(json.dumps({"n": 1})), [{"name": "find", "arguments": {"n": 1}}], None),
        (tool_call(json.dumps({"n": 2})), [{"name": "find", "arguments": {"n": 1}}], "mismatch"),
        (tool_call("{}"), [], "mismatch"),
        (tool_call('{"n": '), [{"name": "find"}], "bad_arguments"),
        (answer("Hello."), [], None),
    ],
)
def test_expected_calls(gateway, project, response, expected, kind):
    gateway.respond = in_turn(response)
    task = {"id": "tools", "prompt": "number 1"}
    write("t.lcdl.json", json.dumps({"task": task, "recording": "r.jsonl", "cases": [{"expect_calls": expected}]}))
    for flags in (["--live"], []):
        project.runpytest(OUT, *flags)
        assert column("failure_kind") == [kind]
