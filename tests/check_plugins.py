"""Runs suites and marked tests beside other pytest plugins, in use. It needs them installed, so tox names it."""

from pathlib import Path

import pytest

from support import answer, error, in_turn, parity_model, report, write, write_suite

LIVE = ["--live", "--lcdl-out=out.json"]
NO_NETWORK = ["--disable-socket", "--block-network"]

SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
"""

DATABASE_FIXTURE = """
import pytest

@pytest.fixture(autouse=True)
def user(db, django_user_model):
    django_user_model.objects.create(username="ada")
"""

DATABASE_TARGET = """
import json
from django.contrib.auth.models import User

def route(input, chat):
    User.objects.create(username="bob")  # a unique name, so the last case must have been rolled back
    assert User.objects.filter(username="ada").exists()
    return json.loads(chat([{"role": "user", "content": input["text"]}]).body)
"""

ASYNC_TARGET = """
import asyncio
import json

async def route(input, chat):
    await asyncio.sleep(0)
    reply = chat([{"role": "user", "content": input["text"]}])
    return json.loads(reply.body)
"""

ASYNC_FIXTURE = """
import pytest

@pytest.fixture(autouse=True)
async def visit():
    yield
    with open("visits.txt", "a") as visits:
        visits.write("x")
"""

ASYNC_TEST = """
async def test_it(lcdl_chat):
    assert "odd" in lcdl_chat([{"role": "user", "content": "number 7"}]).body
"""

MARKED_ASYNC_TESTS = """
import asyncio
import json
import pytest

pytestmark = {marks}
STARTED = set()

@pytest.fixture(scope="module")
def all_started():
    return asyncio.Barrier(3)

async def check(chat, number):
    reply = await chat.acall([dict(role="user", content="number %d" % number)])
    assert json.loads(reply.body)["label"] == ["even", "odd"][number % 2]

@pytest.mark.lcdl_eval(id="in_turn")
@pytest.mark.parametrize("number", [0, 1, 2])
async def test_in_turn(lcdl_chat, number):
    await check(lcdl_chat, number)

@pytest.mark.lcdl_eval(id="at_once", concurrent=True)
@pytest.mark.parametrize("number", [3, 4, 5])
async def test_at_once(lcdl_chat, all_started, number):
    if number not in STARTED:  # a rerun has nobody to wait for
        STARTED.add(number)
        await asyncio.wait_for(all_started.wait(), 10)
    await check(lcdl_chat, number)
"""

SDK_TESTS = """
import json
import openai
import pytest

client = openai.OpenAI()

@pytest.mark.lcdl_eval(recording="replies.jsonl")
@pytest.mark.parametrize("number", [0, 1, 2])
def test_it(number):
    reply = client.chat.completions.create(model="mini", messages=[dict(role="user", content=f"number {number}")])
    assert json.loads(reply.choices[0].message.content)["label"] == ["even", "odd"][number % 2]
"""


@pytest.fixture
def run_pytest(project, autoload, monkeypatch):
    """Runs pytest in a subprocess, with pytest-asyncio in auto mode and pytest-randomly shuffling."""
    # pytester's subprocess would otherwise pass for a worker of the outer run.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    project.makeini("[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function")

    def run(*arguments, seed=1):
        return project.runpytest_subprocess("-p", "randomly", f"--randomly-seed={seed}", *arguments, timeout=60)

    return run


@pytest.fixture
def django(project):
    """The flag that selects a Django project whose database every test uses."""
    write("settings.py", SETTINGS)
    write("conftest.py", DATABASE_FIXTURE)
    return "--ds=settings"


def column(name):
    return [row[name] for row in report()["case_results"]]


def test_the_baseline_passes_beside_them_all(run_pytest, django):
    others = [django, "--cov=.", "--reruns=1", *NO_NETWORK]
    result = run_pytest("--lcdl-suite=cheap_model_baseline", "--lcdl-out=out.json", *others)
    result.assert_outcomes(passed=5, warnings=0)
    assert result.ret == 0
    assert column("outcome") == ["passed"] * 5


def test_a_suite_runs_live_and_replays_with_the_network_shut(run_pytest, gateway):
    write_suite(6, recording="replies.jsonl")
    gateway.respond = parity_model(wrong={2})
    expected = ["passed", "passed", "wrong_answer", "passed", "passed", "passed"]

    run_pytest(*LIVE, "--disable-socket", "--reruns=1").assert_outcomes(passed=5, failed=1)
    assert column("outcome") == expected

    run_pytest("--lcdl-out=out.json", *NO_NETWORK, "--reruns=1", seed=2).assert_outcomes(passed=5, failed=1)
    assert column("outcome") == expected
    assert column("source") == ["replay"] * 6
    assert gateway.numbers == [0, 1, 2, 3, 4, 5]


def test_an_error_is_rerun_inside_the_fixtures(run_pytest, gateway, django):
    write("app.py", DATABASE_TARGET)
    write_suite(1, target="app:route")
    gateway.respond = in_turn(error(400, "try again"), answer({"label": "even"}))
    result = run_pytest(*LIVE, django, "--reruns=1")
    result.assert_outcomes(passed=1)
    assert result.parseoutcomes()["rerun"] == 1
    assert column("outcome") == ["passed"]


def test_a_target_uses_the_database_live_and_replayed(run_pytest, gateway, django):
    write("app.py", DATABASE_TARGET)
    write_suite(3, target="app:route", recording="replies.jsonl")
    run_pytest(*LIVE, django, "--disable-socket").assert_outcomes(passed=3)
    run_pytest(django, "--block-network").assert_outcomes(passed=3)
    assert gateway.numbers == [0, 1, 2]


def test_an_async_target_is_covered_live_and_replayed(run_pytest, gateway):
    write("app.py", ASYNC_TARGET)
    write("test_async.py", ASYNC_TEST)
    write_suite(3, target="app:route")
    # pytest-asyncio's loop needs a Unix socket pair, which pytest-socket forbids unless it is told.
    shared = ["--lcdl-recording=replies.jsonl", "--cov=app", "--allow-unix-socket"]

    result = run_pytest(*LIVE, *shared, "--disable-socket")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["app.py * 100%"])

    result = run_pytest(*shared, *NO_NETWORK)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["app.py * 100%"])
    assert gateway.numbers == [0, 1, 2, 7]


def test_an_async_fixture_wraps_each_case(run_pytest, gateway):
    write("app.py", ASYNC_TARGET)
    write("conftest.py", ASYNC_FIXTURE)
    write_suite(3, target="app:route")
    run_pytest(*LIVE).assert_outcomes(passed=3)
    assert Path("visits.txt").read_text() == "xxx"


def outcome_by_number(name="out.json"):
    return {row["input"]["number"]: row["outcome"] for row in report(name)["case_results"]}


@pytest.mark.parametrize(
    ("mode", "marks"),
    [("auto", "[]"), ("strict", "[]"), ("strict", "pytest.mark.asyncio")],
)
def test_async_marked_tests_ask_again_after_an_error_but_not_after_a_miss(run_pytest, gateway, mode, marks):
    write("test_async.py", MARKED_ASYNC_TESTS.format(marks=marks))
    model = parity_model(wrong={1, 4})
    faults = {2: error(400, "try again"), 5: error(400, "try again")}
    gateway.respond = lambda call: faults.pop(call.number, None) or model(call)

    result = run_pytest("--live", "--lcdl-out={suite}.json", f"--asyncio-mode={mode}", "--reruns=1")
    result.assert_outcomes(passed=4, failed=2, warnings=0)
    assert result.parseoutcomes()["rerun"] == 4  # a miss is rerun too, but keeps its first answer
    assert outcome_by_number("in_turn.json") == {0: "passed", 1: "wrong_answer", 2: "passed"}
    assert outcome_by_number("at_once.json") == {3: "passed", 4: "wrong_answer", 5: "passed"}
    assert gateway.numbers == [0, 1, 2, 2, 3, 4, 5, 5]


def test_an_intercepted_app_runs_live_and_replays_with_sockets_disabled(run_pytest, gateway, monkeypatch):
    write("test_app.py", SDK_TESTS)
    monkeypatch.setenv("OPENAI_BASE_URL", gateway.url)  # where the SDK would go without us
    gateway.respond = parity_model(wrong={1})
    expected = {0: "passed", 1: "wrong_answer", 2: "passed"}
    shared = ["--lcdl-intercept", "--lcdl-out=out.json", "--disable-socket"]

    run_pytest("--live", *shared).assert_outcomes(passed=2, failed=1)
    assert outcome_by_number() == expected

    monkeypatch.delenv("LLM_API_KEY")
    run_pytest(*shared, seed=2).assert_outcomes(passed=2, failed=1)
    assert outcome_by_number() == expected
    assert column("source") == ["replay"] * 3
    assert gateway.numbers == [0, 1, 2]


def test_a_shuffle_does_not_change_which_cases_stop_a_run_early(run_pytest, gateway):
    write_suite(60, gate={"min_pass_rate": 0.5, "confidence": 0.9})
    samples = []
    for seed in (1, 2):
        result = run_pytest(*LIVE, "--lcdl-stop-early", seed=seed)
        assert result.ret == 0
        assert report()["verdict"] == "pass"
        assert report()["summary"][0]["stopped_early"]
        samples.append(column("case_id"))
    assert samples[0] == samples[1]
    assert len(gateway.calls) < 60


def test_forked_is_refused_before_any_live_call(run_pytest, gateway):
    write_suite(2)
    result = run_pytest(*LIVE, "--forked")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--forked cannot be used with --live*"])
    assert gateway.calls == []


@pytest.mark.xfail(
    pytest.version_tuple >= (9, 2),
    reason="pytest-forked 1.7.5 cannot marshal any report of pytest 9.2, with or without this plugin",
    raises=AssertionError,
    strict=True,
)
def test_forked_cases_reach_the_report_offline(run_pytest):
    result = run_pytest("--lcdl-suite=cheap_model_baseline", "--lcdl-out=out.json", "--forked")
    result.assert_outcomes(passed=5)
    assert column("outcome") == ["passed"] * 5


def test_what_respx_answers_is_left_alone(project, gateway):
    project.makepyfile(f"""
        import httpx, pytest, respx

        @pytest.mark.lcdl_eval(recording="r.jsonl", models=[])
        def test_it(lcdl_case):
            url = "{gateway.url}/chat/completions"
            with respx.mock() as mock:
                mock.post(url).respond(201)
                reply = httpx.post(url, json={{"model": "m", "messages": [{{"role": "user", "content": "Hi"}}]}})
            assert (reply.status_code, lcdl_case.calls) == (201, [])
    """)
    project.runpytest_subprocess("--live").assert_outcomes(passed=1)
    assert gateway.calls == []
