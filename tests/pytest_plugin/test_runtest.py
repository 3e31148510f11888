import itertools
import json
import signal
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from support import KEY, answer, error, in_turn, parity_cases, parity_model, report, wait_until, write, write_suite

OUT = "--lcdl-out=out.json"
STEPS = """
import json, time
def route(input, chat):
    return json.loads(chat([{"role": "user", "content": input["text"]}]).body)
def hang(input, chat):
    time.sleep(0 if input["text"] != "number 0" else 60)
    return {"label": "odd"}
def crash(input, chat):
    return input["missing"]
"""


def kinds():
    return [row["failure_kind"] for row in report()["case_results"]]


def test_a_failure_reads_like_an_assertion(project):
    write_suite(parity_cases(1, fake='It is {"label": "odd"}\x1b[2J'))
    result = project.runpytest("--showlocals")
    result.stdout.fnmatch_lines(
        [
            'wrong answer: label: expected "even", got "odd"',
            "  case:     n0 at parity.lcdl.json:10",
            "  asked:    task llm_enum_route, model fake",
            '  input:    {"text": "number 0"}',
            '  expected: {"label": "even"}',
            '  got:      {"label": "odd"}',
            '  reply:    "It is *u001b*',
            "  try:      *",
        ],
        consecutive=True,
    )
    result.stdout.fnmatch_lines(["parity: FAIL (1 case, fake replies)"])
    assert "\x1b" not in result.stdout.str()


def test_only_the_users_frames_are_shown(project):
    write("steps.py", STEPS)
    write_suite(1, target="steps:crash")
    result = project.runpytest()
    result.stdout.fnmatch_lines(["error: KeyError: 'missing' (at steps.py:9)", '*return input[[]"missing"[]]'])
    assert "forge_lcdl/" not in result.stdout.str()


def test_thousands_of_failures_do_not_flood_the_terminal(project):
    write_suite(parity_cases(200, fake="?"))
    result = project.runpytest("--junitxml=j.xml")
    assert "30 failed, 170 more failed" in result.outlines[-1]
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["(170 more failed cases are not shown*"])
    assert result.stdout.str().count("FAILED") == 30
    assert len(ET.parse("j.xml").findall(".//failure")) == 200


def test_the_json_report_plugin_gets_the_rows_and_the_totals(gateway, project):
    write_suite(2)
    gateway.respond = parity_model(wrong={1})
    project.runpytest("--live", "--json-report", OUT)
    other = report(".report.json")
    # The messages and replies are keys of our own report's `texts`, and would mean nothing in another file.
    rows = [{**row, "messages": []} for row in report()["case_results"]]
    for call in (call for row in rows for call in row["calls"]):
        del call["messages"], call["reply"]
    assert [test["metadata"]["lcdl"] for test in other["tests"]] == rows
    assert other["lcdl"]["parity"]["failed"] == 1
    assert other["lcdl"]["parity"]["verdict"] == "fail"


def test_junit_gets_each_calls_time_and_no_properties(gateway, project):
    write_suite(2)
    gateway.respond = parity_model(wrong={1}, delay=0.1)
    project.runpytest("--live", "--junitxml=j.xml", "--json-report", OUT)
    junit = ET.parse("j.xml")
    seconds = [float(case.get("time")) for case in junit.iter("testcase")]
    assert min(seconds) >= 0.1
    assert junit.findall(".//property") == []


@pytest.fixture
def two_misses(gateway):
    """A suite of ten cases whose gate just tolerates the model's two wrong answers."""
    write_suite(10, gate={"min_pass_rate": 0.8})
    gateway.respond = parity_model(wrong={1, 2})


def test_a_gate_tolerates_misses(project, two_misses):
    project.runpytest("--live", "-x").assert_outcomes(passed=8, xfailed=2)


def test_runxfail_makes_tolerated_misses_fail(project, two_misses):
    project.runpytest("--live", "--runxfail").assert_outcomes(passed=8, failed=2)


def test_a_failed_gate_adds_one_entry(project, two_misses):
    result = project.runpytest("--live", "--lcdl-min-pass-rate=0.9", "--junitxml=j.xml")
    result.assert_outcomes(passed=8, xfailed=2, failed=1)
    result.stdout.fnmatch_lines(["verdict fail: the pass rate, 80%, is under*", "FAILED parity.lcdl.json::verdict*"])
    if pytest.version_tuple >= (9,):  # older ones leave a plain-text failure out of the short summary
        result.stdout.fnmatch_lines(["FAILED parity.lcdl.json::verdict - verdict fail: the pass rate, 80%, is under*"])
    failures = ET.parse("j.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failures] == ["verdict"]


def test_a_failed_gate_says_how_to_list_the_misses(project, two_misses):
    result = project.runpytest("--live", "--lcdl-min-pass-rate=0.9")
    result.stdout.fnmatch_lines(["To see the cases that failed, add -rx *--lcdl-resume*"])
    listed = project.runpytest("--live", "--lcdl-resume", "-rx")
    listed.stdout.fnmatch_lines(['XFAIL parity.lcdl.json::n1 - *expected "odd", got "even"'])


def test_lf_reruns_the_misses_and_then_forgets_them(gateway, project, two_misses):
    project.runpytest("--live", "--lcdl-min-pass-rate=0.9")
    project.runpytest("--live", "--lcdl-resume")
    gateway.respond = parity_model()
    project.runpytest("--live", "--lf").assert_outcomes(passed=2)
    assert json.loads(Path(".pytest_cache/v/cache/lastfailed").read_text()) == {}


def test_the_verdicts_id_runs_the_whole_suite(gateway, project):
    write_suite(10, gate={"min_pass_rate": 0.8})
    project.runpytest("--live", "parity.lcdl.json::verdict").assert_outcomes(passed=10)


@pytest.mark.parametrize(
    ("marks", "arguments", "status"),
    [(["lcdl_live"], [], 0), ([], ["-k", "nothing"], 5), (["skip"], [], 1), (["xfail"], [], 1)],
)
def test_green_needs_a_passing_verdict_unless_the_user_left_every_case_out(project, marks, arguments, status):
    write_suite(parity_cases(2, fake="?", marks=marks))
    assert project.runpytest(OUT, *arguments).ret == status
    assert report()["verdict"] != "pass"


@pytest.mark.parametrize("body", ["raise OSError('no db')", "yield; raise OSError('no db')"])
def test_a_broken_fixture_is_an_error_row(project, body):
    write_suite(parity_cases(1, fake={"label": "even"}))
    write("conftest.py", f"import pytest\n@pytest.fixture(autouse=True)\ndef db():\n    {body}")
    project.runpytest(OUT)
    assert kinds() == ["fixture_error"]
    assert report()["verdict"] == "incomplete"


@pytest.mark.parametrize("mode", [[], ["--live"], ["--live", "--timeout-method=thread"]])
def test_pytest_timeout_ends_a_hanging_case(gateway, project, mode):
    write("steps.py", STEPS)
    write_suite(2, target="steps:hang")
    project.runpytest_subprocess(OUT, "--timeout=1", *mode).assert_outcomes(failed=1, passed=1)
    assert kinds() == ["timeout", None]


def test_pytest_timeout_ends_a_hanging_check(gateway, project):
    write("checks.py", "import time\ndef hang(output, case): time.sleep(600)")
    write_suite(1, check="checks:hang")
    project.runpytest_subprocess(OUT, "--live", "--timeout=1").assert_outcomes(failed=1)
    assert report()["verdict"] == "incomplete"


def test_pytest_timeout_does_not_count_a_rate_limit_pause(gateway, project):
    write_suite(1)
    gateway.respond = in_turn(error(429, "wait", [("Retry-After", "1.3")]), answer({"label": "even"}))
    project.runpytest_subprocess("--live", "--timeout=1").assert_outcomes(passed=1)


def overlapping(gateway, calls):
    together = threading.Barrier(calls, timeout=30)

    def respond(call):
        together.wait()
        return parity_model()(call)

    gateway.respond = respond


SHARED_CHAT = """
import json, urllib.request
from forge_lcdl.types import ChatResult

@pytest.fixture(scope="session")
def lcdl_chat(lcdl_profile):
    def chat(messages, **options):
        body = json.dumps({"messages": messages}).encode()
        with urllib.request.urlopen(f"{lcdl_profile.base_url}/chat/completions", body) as response:
            return ChatResult(True, json.load(response)["choices"][0]["message"]["content"])
    return chat
"""


@pytest.mark.parametrize(
    "conftest",
    [
        "",
        "@pytest.fixture(autouse=True)\ndef unrelated(): pass",
        SHARED_CHAT,
    ],
)
def test_calls_overlap(gateway, project, conftest):
    write("conftest.py", f"import pytest\n{conftest}")
    write_suite(12)
    overlapping(gateway, 4)
    project.runpytest("--live").assert_outcomes(passed=12)
    assert gateway.numbers == list(range(12))
    assert gateway.most_busy == 4


@pytest.mark.parametrize(
    ("conftest", "settings"),
    [
        ("@pytest.fixture\ndef lcdl_chat(lcdl_chat): return lambda *a, **k: lcdl_chat(*a, **k)", {}),
        ("@pytest.fixture(autouse=True)\ndef db(): pass", {"target": "steps:route"}),
    ],
)
def test_cases_that_need_their_own_fixture_run_one_at_a_time_and_say_so(gateway, project, conftest, settings):
    write("conftest.py", f"import pytest\n{conftest}")
    write("steps.py", STEPS)
    write_suite(4, **settings)
    gateway.respond = parity_model(delay=0.03)
    result = project.runpytest("--live", OUT)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*cases ran one at a time*function-scoped*"])
    assert gateway.most_busy == 1
    assert {row["source"] for row in report()["case_results"]} == {"live"}


def test_a_conftests_profile_stands_in_for_the_environment(gateway, project, monkeypatch):
    monkeypatch.delenv("LLM_BASE_URL")
    profile = f"LlmEnvProfile({gateway.url!r}, model='mine')"
    write(
        "conftest.py",
        f"import pytest\nfrom forge_lcdl.env import *\n"
        f"@pytest.fixture(scope='session')\ndef lcdl_profile(): return {profile}",
    )
    write_suite(3)
    project.runpytest("--live", OUT).assert_outcomes(passed=3)
    assert {call.body["model"] for call in gateway.calls} == {"mine"}
    assert report()["summary"][0]["model_id"] == "mine"


def test_skipped_cases_cost_nothing_whoever_skips_them(gateway, project):
    write(
        "conftest.py", "import pytest\ndef pytest_runtest_setup(item):\n    if 'slow' in item.keywords: pytest.skip()"
    )
    marks = [[], ["skip"], ["slow"], ["smoke"]]
    write_suite([{**case, "marks": marks[n % 4]} for n, case in enumerate(parity_cases(12))])
    project.runpytest("--live", OUT).assert_outcomes(passed=6, skipped=6)
    assert gateway.numbers == [0, 3, 4, 7, 8, 11]
    assert report()["skipped"] == 6
    assert report()["verdict"] == "pass"


def test_exitfirst_wastes_few_calls(gateway, project):
    write_suite(200)
    gateway.respond = parity_model(wrong={2})
    project.runpytest("--live", "-x", "--lcdl-jobs=32", OUT).assert_outcomes(passed=2, failed=1)
    assert len(gateway.calls) <= 6
    assert report()["not_run"] == 197
    assert report()["complete"] is False


def test_a_spent_budget_is_red_and_keeps_every_paid_reply(gateway, project):
    write_suite(100)
    result = project.runpytest("--live", "--lcdl-max-calls=9", "--lcdl-jobs=16", OUT)
    assert result.ret == 1
    assert len(gateway.calls) == 9
    assert report()["passed"] == 9
    assert report()["not_run"] == 91
    result.stdout.fnmatch_lines(["verdict incomplete: *--lcdl-max-calls*", "FAILED parity.lcdl.json::verdict*"])
    if pytest.version_tuple >= (9,):
        result.stdout.fnmatch_lines(["FAILED parity.lcdl.json::verdict*--lcdl-max-calls*"])


ORDINARY_TEST = """
def test_it(lcdl_runner, lcdl_fake_chat):
    lcdl_fake_chat.reply({"label": "even"})
    assert lcdl_runner.run("llm_enum_route", "v1", {"text": "number 2", "labels": ["even"]}).value["label"] == "even"
    assert len(lcdl_fake_chat.calls) == 1
"""


def test_an_ordinary_test_runs_on_its_fake(gateway, project):
    write("test_it.py", ORDINARY_TEST)
    project.runpytest().assert_outcomes(passed=1)
    assert gateway.calls == []


def test_an_ordinary_test_with_no_recorded_reply_says_how_to_record_it(gateway, project):
    write("test_it.py", ORDINARY_TEST)
    missed = project.runpytest("--lcdl-recording=r.jsonl")
    missed.stdout.fnmatch_lines(["no recorded reply*pytest test_it.py::test_it --live*--lcdl-recording r.jsonl"])
    assert gateway.calls == []


def test_an_ordinary_test_runs_live_and_then_replays(gateway, project):
    write("test_it.py", ORDINARY_TEST)
    project.runpytest("--lcdl-recording=r.jsonl", "--live").assert_outcomes(passed=1)
    project.runpytest("--lcdl-recording=r.jsonl").assert_outcomes(passed=1)
    assert len(gateway.calls) == 1


def test_a_careless_test_does_not_show_the_key(gateway, project):
    write(
        "test_it.py",
        "def test_it(lcdl_profile):\n    key = f'{lcdl_profile.api_key}'\n    print(key)\n    assert key == 'x'",
    )
    result = project.runpytest("--live", "--showlocals", "--junitxml=j.xml")
    result.assert_outcomes(failed=1)
    assert KEY not in result.stdout.str()
    assert KEY not in Path("j.xml").read_text()


@pytest.mark.parametrize(
    ("command", "stop", "status"),
    [
        (["pytest", "--lcdl-suite"], signal.SIGINT, 2),
        (["pytest", "-n2", "--lcdl-suite"], signal.SIGINT, 2),
        (["pytest", "--lcdl-suite"], signal.SIGKILL, -9),
        (["forge_lcdl.benchmarks.runner", "--suite"], signal.SIGINT, 130),
    ],
)
def test_a_run_that_is_stopped_leaves_a_red_report_and_resumes(gateway, project, command, stop, status):
    write_suite(30)
    release = threading.Event()
    arrivals = itertools.count(1)

    def respond(call):
        if next(arrivals) > 10:
            release.wait()
        return parity_model()(call)

    gateway.respond = respond
    with subprocess.Popen(
        [sys.executable, "-m", *command, "parity.lcdl.json", "--live", OUT],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: gateway.busy == 4 and len(gateway.calls) == 14)
            wait_until(lambda: Path(".lcdl_cache/parity.jsonl").read_text().count("\n") == 11)  # a header and ten
            process.send_signal(stop)
            assert process.wait(60) == status  # while the calls in flight are still unanswered
        finally:
            release.set()
    assert report()["complete"] is False
    assert report()["verdict"] == "incomplete"
    project.runpytest("--live", "--lcdl-resume").assert_outcomes(passed=30)
    assert len(gateway.calls) == 34


def test_a_chat_that_no_budget_can_hold_stops_the_run(project):
    chat = 'lambda *_, **__: ChatResult(True, \'{"label": "even"}\')'
    fixture = f"@pytest.fixture(scope='session')\ndef lcdl_chat(): return {chat}"
    write("conftest.py", f"import pytest\nfrom forge_lcdl.types import ChatResult\n{fixture}")
    write_suite(50)
    result = project.runpytest("--live", "--lcdl-max-calls=5", OUT)
    result.stdout.fnmatch_lines(["*cannot be held to a limit*"])
    assert report()["not_run"] >= 48


def test_leaving_early_with_status_zero_is_not_green(project):
    write("conftest.py", "import pytest\ndef pytest_runtest_setup(): pytest.exit('enough', returncode=0)")
    write_suite(2)
    assert project.runpytest().ret == pytest.ExitCode.TESTS_FAILED
