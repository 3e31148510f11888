"""What fixtures, marks and pytest's own flags mean for a verdict and for the bill."""

import re
from pathlib import Path

import pytest

from support import answer, parity_cases, parity_model, report, write, write_suite

OUT = "--lcdl-out=out.json"
HEAD = """
import pathlib, pytest, threading
from support import app_request

def ask(number=0, model="mini", **fields):
    messages = [{"role": "user", "content": f"number {number}"}]
    return app_request("chat/completions", {"model": model, "messages": messages, **fields})
"""
SECRET = "hunter2-0123456789abcdef"


def run_tests(project, source, *flags):
    write("test_it.py", HEAD + source)
    return project.runpytest("--lcdl-intercept", OUT, *flags)


@pytest.mark.parametrize(("argument", "verdict"), [("index", "pass"), ("", "incomplete")])
def test_a_reply_to_a_fixture_counts_if_the_case_uses_it(gateway, project, argument, verdict):
    source = f"""
@pytest.fixture(scope="module")
def index(): ask()

def test_ordinary(index): pass

@pytest.mark.lcdl_eval(recording="r.jsonl")
def test_it({argument}): pass
"""
    run_tests(project, source, "--live")
    assert report()["verdict"] == verdict


@pytest.mark.parametrize(("flags", "verdict"), [([], "incomplete"), (["-k", "first"], "pass")])
def test_a_filter_may_leave_only_cases_that_ask_no_model(gateway, project, flags, verdict):
    source = "@pytest.mark.lcdl_eval\n@pytest.mark.parametrize('n', ['first', 'second'])\ndef test_it(n): pass"
    run_tests(project, source, "--live", *flags)
    assert report()["verdict"] == verdict


@pytest.mark.parametrize(
    ("marks", "in_fixture", "verdict"),
    [
        ("()", "pytest.skip()", "inconclusive"),
        ("()", "pytest.xfail()", "inconclusive"),
        ("pytest.mark.skip", "0", "pass"),
    ],
)
def test_a_fixtures_skip_is_undecided_and_a_skip_mark_is_not(project, marks, in_fixture, verdict):
    source = f"""
@pytest.fixture
def data(n): n or {in_fixture}

@pytest.mark.lcdl_eval(min_pass_rate=0.9)
@pytest.mark.parametrize("n", [pytest.param(0, marks={marks}), 1])
def test_it(n, data): pass
"""
    run_tests(project, source)
    assert report()["verdict"] == verdict


@pytest.mark.parametrize(("holds", "outcome"), [(False, "error"), (True, "passed")])
def test_a_failed_subtest_is_an_error(project, holds, outcome):
    if not hasattr(pytest, "Subtests"):
        pytest.skip("this pytest has no subtests")
    source = f"""
@pytest.mark.lcdl_eval
def test_it(request):
    with request.getfixturevalue("subtests").test():
        assert {holds}
"""
    assert run_tests(project, source).ret == (not holds)
    assert [row["outcome"] for row in report()["case_results"]] == [outcome]


@pytest.mark.parametrize(("marks", "status"), [("pytest.mark.xfail", 0), ("()", 1)])
@pytest.mark.parametrize("gate", ["", "must_pass='core'"])
def test_an_xfail_mark_tolerates_its_cases_miss(project, gate, marks, status):
    source = f"""
@pytest.mark.lcdl_eval({gate})
@pytest.mark.parametrize("n", [pytest.param(0, marks={marks}), pytest.param(1, marks=pytest.mark.core)])
def test_it(n): assert n
"""
    project.makeini("[pytest]\nmarkers = core")
    assert run_tests(project, source).ret == status
    assert report()["verdict"] == ["pass", "fail"][status]


@pytest.mark.parametrize(("gate", "has_fault", "status"), [(0.7, False, 0), (0.7, True, 1), (0.9, False, 1)])
def test_lf_after_a_pass_is_green_unless_it_meets_a_fault(gateway, project, gate, has_fault, status):
    gateway.respond = parity_model(wrong={1})
    write_suite(4, gate={"min_pass_rate": gate}, recording="r.jsonl")
    project.runpytest("--live")
    if has_fault:
        Path("r.jsonl").unlink()
    assert project.runpytest("--lf").ret == status


def test_the_json_report_counts_failures_that_the_terminal_leaves_out(project):
    write_suite(parity_cases(64, fake={"label": "even"}))
    project.runpytest("--json-report", "--json-report-file=j.json")
    data = report("j.json")
    assert (data["summary"]["passed"], data["summary"]["failed"]) == (32, 32)
    assert {test["outcome"] for test in data["tests"]} == {"passed", "failed"}


@pytest.mark.parametrize(("scope", "is_in_turn"), [("function", True), ("module", False)])
def test_a_function_scoped_autouse_fixture_makes_concurrent_cases_take_turns(gateway, project, scope, is_in_turn):
    source = f"""
@pytest.fixture(autouse=True, scope="{scope}")
def database(): pass

@pytest.mark.lcdl_eval(concurrent=True)
@pytest.mark.parametrize("n", range(3))
def test_it(n, lcdl_chat):
    pathlib.Path(f"{{n}}.txt").write_text(str(threading.current_thread() is threading.main_thread()))
    lcdl_chat([{{"role": "user", "content": "number 0"}}])
"""
    result = run_tests(project, source, "--live")
    result.assert_outcomes(passed=3)
    assert ("one at a time, inside the function-scoped autouse fixture database" in result.stdout.str()) == is_in_turn
    assert all(Path(f"{n}.txt").read_text() == "True" for n in range(3)) == is_in_turn


@pytest.mark.parametrize("flags", [[], ["-n1"]], ids=["alone", "xdist"])
def test_secret_variables_and_credentials_in_a_body_are_masked(gateway, project, monkeypatch, flags):
    monkeypatch.setenv("DB_PASSWORD", f"outer-{SECRET}")
    monkeypatch.setenv("SORT_KEY", "category")
    secrets = [f"outer-{SECRET}", f"inner-{SECRET[::-1]}", "tool-token-9876543210"]
    gateway.respond = lambda call: answer(" ".join(["category", *secrets]))
    source = f"""
@pytest.mark.lcdl_eval(recording="r.jsonl")
def test_it(monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "{secrets[1]}")
    assert ask(tools=[{{"type": "mcp", "authorization": "Bearer {secrets[2]}"}}]).status == 200
"""
    run_tests(project, source, "--live", *flags).assert_outcomes(passed=1)
    for name in ("r.jsonl", "out.json"):
        assert re.search(r"category( \[redacted[^] ]*\]){3}", Path(name).read_text())
        assert [secret for secret in secrets if secret in Path(name).read_text()] == []


def test_a_shared_fixture_is_billed_with_its_teardown_to_the_first_suite_and_a_replay_to_none(gateway, project):
    write("pyproject.toml", "[tool.lcdl.models.mini]\nprice = {input = 1000, output = 0}")
    source = """
@pytest.fixture(scope="module")
def index():
    yield ask(1)
    ask(2)

@pytest.mark.lcdl_eval(recording="a.jsonl")
def test_a(index): ask(3)

@pytest.mark.lcdl_eval(recording="b.jsonl")
def test_b(index): ask(4)
"""
    for flags, calls in [(["--live"], [3, 1]), ([], [0, 0])]:
        run_tests(project, source, "--lcdl-out={suite}.json", *flags).assert_outcomes(passed=2)
        spent = [report(f"test_{name}.json")["spent"] for name in "ab"]
        assert spent == [{"calls": count, "cost_usd": pytest.approx(0.05 * count)} for count in calls]


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("pool.map(fail, [1])", "error"),
        ("pool.submit(lambda: pytest.fail('no'))", "error"),
        ("asyncio.run(leave_a_task())", "error"),
        ("asyncio.run(leave_a_future())", "error"),
        ("list(pool.map(fail, [1, 2]))", "wrong_answer"),
        ("assert pool.submit(fail, 1).exception()", "passed"),
        ("asyncio.run(gather_errors())", "passed"),
        ("pool.submit(lambda: app.fail())", "passed"),
        ("pool.submit(lambda: 1 / 0)", "passed"),
    ],
)
def test_a_tests_assert_counts_even_if_nothing_reads_its_future(gateway, project, body, outcome):
    write("app.py", "def fail(): assert False")
    source = f"""
import app, asyncio, concurrent.futures

def fail(number): assert not number
async def fail_later(): fail(1)
async def gather_errors(): await asyncio.gather(fail_later(), return_exceptions=True)
async def leave_a_future(): await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, fail, 1)])
async def leave_a_task(): await asyncio.wait([asyncio.create_task(fail_later())])

@pytest.mark.lcdl_eval(min_pass_rate=0)
def test_it():
    ask()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        {body}
"""
    run_tests(project, source, "--live")
    assert [row["outcome"] for row in report()["case_results"]] == [outcome]


def test_an_xfail_after_a_reply_is_an_error(gateway, project):
    source = """
@pytest.mark.lcdl_eval
@pytest.mark.parametrize("n", [0, 1])
def test_it(n): ask(n); n and pytest.xfail()
"""
    run_tests(project, source, "--live").assert_outcomes(passed=1, failed=1)
    assert [row["outcome"] for row in report()["case_results"]] == ["passed", "error"]


@pytest.mark.parametrize("secret", ['hunter2hunter2"\xe9', "hunter2hunter2\\\xe9", "BEGIN\nhunter2hunter2-line\nEND"])
@pytest.mark.parametrize("check", ["text == 'other'", "[text] == []"])
def test_a_secret_is_masked_however_it_is_spelled(gateway, project, monkeypatch, secret, check):
    monkeypatch.setenv("DB_PASSWORD", secret)
    gateway.respond = lambda call: answer(secret)
    source = f"""
@pytest.mark.lcdl_eval(recording="r.jsonl")
def test_it(lcdl_chat):
    ask()
    text = lcdl_chat([{{"role": "user", "content": "hi"}}]).body
    assert {check}
"""
    shown = run_tests(project, source, "--live", "-vv").stdout.str()
    assert report()["case_results"][0]["outcome"] == "wrong_answer"
    assert "hunter2" not in shown + Path("r.jsonl").read_text() + Path("out.json").read_text()


def test_a_reply_that_equals_a_variable_replays_to_the_same_outcome(gateway, project, monkeypatch):
    monkeypatch.setenv("PARTITION_KEY", "customer_support_ticket")
    gateway.respond = lambda call: answer("customer_support_ticket")
    source = """
@pytest.mark.lcdl_eval(recording="r.jsonl")
def test_it(lcdl_chat):
    assert lcdl_chat([{"role": "user", "content": "hi"}]).body == "customer_support_ticket"
"""
    run_tests(project, source, "--live").assert_outcomes(passed=1)
    assert "customer_support" not in Path("r.jsonl").read_text()
    run_tests(project, source).assert_outcomes(passed=1)
    monkeypatch.delenv("PARTITION_KEY")
    assert "[redacted:$PARTITION_KEY]" in run_tests(project, source).stdout.str()
