import re

import pytest

from support import parity_cases, parity_model, report, write, write_suite

BASELINE = ("--lcdl-suite", "cheap_model_baseline")
OUT = "--lcdl-out=out.json"
EVEN = {"label": "even"}
CHAT = """
import pytest
from forge_lcdl.types import ChatResult

@pytest.fixture
def lcdl_chat():
    return lambda messages, **options: ChatResult(True, "mine")
"""


def faked(count):
    return [{**case, "fake": case["expect"]} for case in parity_cases(count)]


def test_an_unrelated_run_is_left_alone(project, autoload):
    heavy = "{'aiohttp', 'yaml', 'jsonschema_rs', 'jinja2', 'rich', 'forge_lcdl.benchmarks'}"
    write("test_it.py", f"import sys\ndef test_it(): assert not {heavy} & set(sys.modules)")
    result = project.runpytest_subprocess("-q", "-p", "no:cacheprovider", "-p", "forge_lcdl.pytest_plugin")
    result.assert_outcomes(passed=1)
    assert "lcdl" not in result.stdout.str()


def test_pytest_rewrites_the_users_asserts_and_not_ours(project, autoload):
    loader = "type(sys.modules['forge_lcdl.runner.ledger'].__loader__).__name__"
    write("test_it.py", f"import sys\ndef test_it(): assert {loader} == 'nothing'")
    result = project.runpytest_subprocess("test_it.py", "--lcdl-suite=cheap_model_baseline")
    result.stdout.fnmatch_lines(["E*assert 'SourceFileLoader' == 'nothing'"])


@pytest.mark.parametrize("flag", ["--xfail-tb", "--runxfail"])
def test_the_traceback_of_a_tolerated_miss_is_there_when_it_is_asked_for(project, flag):
    write("test_it.py", "import pytest\n@pytest.mark.lcdl_eval(min_pass_rate=0)\ndef test_it():\n    assert 1 == 2")
    project.runpytest(flag).stdout.fnmatch_lines([">*assert 1 == 2"])


def test_a_blocking_client_replays_without_the_server(project, remote):
    test = f"""
import sys, httpx, pytest

@pytest.mark.lcdl_eval(recording="r.jsonl")
def test_it(pytestconfig):
    asked = {{"model": "small", "messages": [{{"role": "user", "content": "number 2"}}]}}
    reply = httpx.post("{remote.url}/chat/completions", json=asked)
    assert ("even" in reply.text, reply.headers["content-length"]) == (True, str(len(reply.content)))
    assert ("aiohttp" in sys.modules) == bool(pytestconfig.option.lcdl_live)
"""
    write("test_it.py", test)
    assert [project.runpytest_subprocess(*flags).ret for flags in (["--live"], [])] == [0, 0]
    assert len(remote.calls) == 1


OBSERVER = """
import gc, json, pathlib, sys

def pytest_terminal_summary(terminalreporter):
    seen = {
        "finder_modules": [finder.__module__ for finder in sys.meta_path],
        "frozen_objects": gc.get_freeze_count(),
        "failed_reports": 0,
    }
    for reports in terminalreporter.stats.values():
        seen["failed_reports"] += sum(getattr(report, "failed", False) for report in reports)
    pathlib.Path("seen.json").write_text(json.dumps(seen))
"""


def test_a_suite_run_leaves_the_interpreter_and_other_plugins_alone(project):
    write("conftest.py", OBSERVER)
    write_suite(parity_cases(50, fake="?"))
    project.runpytest_subprocess()
    seen = report("seen.json")
    assert [module for module in seen["finder_modules"] if module.startswith("forge_lcdl")] == []
    assert seen["frozen_objects"] < 1000
    assert seen["failed_reports"] == 50


def test_a_named_suite_runs_alone(project):
    write("test_it.py", "def test_it(): pass")
    project.runpytest(*BASELINE, "-W", "error", "--strict-markers").assert_outcomes(passed=5)


def test_a_named_suite_runs_beside_paths(project):
    write("test_it.py", "def test_it(): pass")
    project.runpytest(*BASELINE, "test_it.py").assert_outcomes(passed=6)


def test_a_suite_runs_with_other_plugins_turned_off(project):
    result = project.runpytest(*BASELINE, "-p", "no:timeout", "-p", "no:pytest_jsonreport", "-p", "no:xdist")
    result.assert_outcomes(passed=5)


def test_a_cases_marks_select_it(project):
    cases = faked(4)
    cases[0]["marks"] = ["smoke"]
    write_suite(cases)
    project.runpytest("--strict-markers", "-m", "smoke").assert_outcomes(passed=1, deselected=3)


def test_the_lcdl_marker_selects_by_case_and_suite(project):
    write_suite(faked(4))
    project.runpytest("-m", "lcdl(case='n2', suite='parity')").assert_outcomes(passed=1, deselected=3)


def test_a_selection_is_complete_and_says_what_it_left_out(project):
    write_suite(faked(4))
    result = project.runpytest("--deselect", "parity.lcdl.json::n1", "-k", "not n2", OUT)
    result.stdout.fnmatch_lines(["*selection: 2 of 4*"])
    assert report()["deselected"] == 2
    assert report()["complete"] is True


def test_the_dogfood_marker_selects_the_probes(project):
    project.runpytest("--lcdl-suite=all", "-m", "lcdl_dogfood").assert_outcomes(passed=6, deselected=5)


@pytest.mark.parametrize("registered", [False, True])
def test_any_printed_id_pastes_back_and_reruns_with_lf(project, monkeypatch, registered):
    ids = ["a b", "x[1]", "a::b", "verdict", "m@1", "é/ü", "$(rm)", "\x1b[2J", "50%", "v1.2"]
    cases = [{"id": name, "input": {"text": "x"}, "expect": EVEN, "fake": "?"} for name in ids]
    write_suite(cases, "s.json", id="my suite")
    write(
        "conftest.py",
        "from forge_lcdl.benchmarks import *\n"
        "def pytest_lcdl_suites(config): return [load_suite(config.rootpath / 's.json')]",
    )
    monkeypatch.chdir(project.mkdir("sub"))
    if registered:
        suite = "--lcdl-suite=my suite"
        beside_the_id = []
    else:
        suite = "--lcdl-suite=../s.json"
        beside_the_id = [suite]
    result = project.runpytest(suite, "--lcdl-repeat=2")
    printed = re.findall(r"^FAILED (\S+)", result.stdout.str(), re.M)
    assert len(printed) == 20
    for node, case_id in zip(printed[::2], ids, strict=True):
        project.runpytest(node, "--lcdl-repeat=2", OUT, *beside_the_id)
        (row,) = report()["case_results"]
        assert row["case_id"] == case_id
        assert row["repeat"] == 1
    project.runpytest(suite, "--lcdl-repeat=2", "--lf").assert_outcomes(failed=20)


def test_an_id_without_its_suffix_selects_every_model(gateway, project):
    write_suite(3, models=["a", "b:7"])
    result = project.runpytest("--live", "-v", "parity.lcdl.json::n1", "parity.lcdl.json::n2@b:7")
    assert re.findall(r"::(\S+) PASSED", result.stdout.str()) == ["n1@a", "n1@b:7", "n2@b:7"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--lcdl-suite=cheap"], "unknown suite*cheap_model_baseline, lcdl_dogfood_alpha"),
        (["--lcdl-suite=gone.lcdl.yaml"], "no suite file"),
        (["lcdl::cheap::x"], "unknown suite"),
        (["lcdl::cheap_model_baseline::extract_ordr"], 'did you mean "extract_order"'),
        ([*BASELINE, "--lcdl-jobs=0"], "jobs must be"),
        (["--lcdl-suite=all"], "put {suite} in the path"),
        ([], "no suite was collected"),
        ([*BASELINE, "--live"], "LLM_BASE_URL and LLM_API_KEY*docs/BENCHMARKS.md"),
    ],
)
@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_a_mistake_is_a_usage_error_and_leaves_the_report_alone(project, arguments, words, workers):
    old = write("out.json", "old")
    result = project.runpytest(OUT, *arguments, *workers)
    result.stderr.fnmatch_lines([f"ERROR: *{words}*"])
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert old.read_text() == "old"


@pytest.mark.parametrize("workers", [[], ["-n1"]])
def test_a_mistake_in_one_file_stops_every_suite(gateway, project, workers):
    write_suite(2)
    write_suite(2, "bad.lcdl.json", modles=[])
    result = project.runpytest("--live", *workers)
    result.stdout.fnmatch_lines(['bad.lcdl.json:*did you mean "models"?'])
    assert result.ret != 0
    assert gateway.calls == []


@pytest.mark.parametrize("flag", ["--collect-only", "--setup-plan"])
def test_only_looking_needs_no_key_and_writes_nothing(project, flag):
    assert project.runpytest(*BASELINE, "--live", OUT, flag).ret == 0
    assert not list(project.path.glob("*.json"))


def test_a_suite_runs_once_however_it_is_named(project):
    write_suite(faked(2))
    write("conftest.py", "from forge_lcdl.benchmarks import *\nregister_suite(load_suite('parity.lcdl.json'))")
    project.runpytest(".", "--lcdl-suite=parity.lcdl.json", "--lcdl-suite=parity").assert_outcomes(passed=2)


def test_two_suite_files_can_share_an_id_but_not_a_report(project):
    write_suite(faked(2))
    write_suite(faked(2), "other/parity.lcdl.json")
    project.runpytest().assert_outcomes(passed=4)
    result = project.runpytest("--lcdl-out={suite}.json")
    result.stderr.fnmatch_lines(['*"parity", and would share a report: other/parity.lcdl.json and parity.lcdl.json*'])


HOOKS = """
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite
def pytest_lcdl_suites():
    case = BenchmarkCase("a", "llm_boolean_gate", {"facts": 1, "question": "?"}, fake={"yes": True})
    return [BenchmarkSuite("extra", "One more", [case])]
def pytest_lcdl_suite_finished(result):
    print("finished", result.suite_id, result.verdict)
"""


def test_the_list_holds_the_suites_of_a_hook(project):
    write("conftest.py", HOOKS)
    listed = project.runpytest("--lcdl-list")
    listed.stdout.fnmatch_lines(["cheap_model_baseline: *(5 cases)", "extra: One more (1 case)"])
    assert listed.ret == 0


def test_a_hook_hears_of_a_finished_suite(project):
    write("conftest.py", HOOKS)
    result = project.runpytest("--lcdl-suite=extra")
    result.stdout.fnmatch_lines(["*finished extra pass"])


@pytest.mark.parametrize("folder", [".", "tests", "a/tests"])
@pytest.mark.parametrize("with_paths", [False, True])
def test_the_conftest_of_the_test_folder_applies_to_registered_suites(project, folder, with_paths):
    project.makeini(f"[pytest]\ntestpaths = {folder}")
    write(f"{folder}/conftest.py", f"{CHAT}\ndef pytest_runtest_call(item): print('hooked')")
    write(f"{folder}/test_it.py", "def test_it(lcdl_chat): assert lcdl_chat([]).body == 'mine'")
    paths = [folder] if with_paths else []
    result = project.runpytest(*BASELINE, OUT, "-s", *paths)
    result.assert_outcomes(failed=5, passed=len(paths))
    assert {row["raw_output"] for row in report()["case_results"]} == {"mine"}
    assert result.stdout.str().count("hooked") == 5 + len(paths)


def test_a_projects_own_live_flag_pays_only_for_a_named_suite(gateway, project):
    write("conftest.py", "def pytest_addoption(parser): parser.addoption('--live', action='store_true')")
    write("test_theirs.py", "def test_theirs(request): assert request.config.getoption('--live')")
    write_suite(1)
    project.runpytest("--live").assert_outcomes(passed=1, failed=1)
    assert gateway.calls == []
    assert project.runpytest("--live", "--lcdl-suite", "parity.lcdl.json").ret == 0
    assert len(gateway.calls) == 1


def test_credentials_are_needed_only_by_what_is_selected(project):
    write_suite(1)
    write("test_it.py", "def test_plain(): pass\ndef test_chat(lcdl_chat): pass")
    project.runpytest("--live", "-k", "plain").assert_outcomes(passed=1, deselected=2)
    assert project.runpytest("--live", "-k", "chat").ret == pytest.ExitCode.USAGE_ERROR


def test_a_conftests_chat_needs_no_credentials(project):
    write_suite(1)
    write("test_it.py", "def test_plain(): pass\ndef test_chat(lcdl_chat): pass")
    write("conftest.py", CHAT)
    project.runpytest("--live").assert_outcomes(passed=2, failed=1)


def test_stopping_early_keeps_its_order_under_a_plugin_that_reorders(gateway, project):
    write_suite(300, gate={"min_pass_rate": 0.7})
    write("test_z.py", "def test_afterwards(): pass")
    gateway.respond = parity_model(wrong=range(10))
    result = project.runpytest("--live", "--lcdl-stop-early", OUT)
    rows = report()["case_results"]
    assert result.ret == 0
    assert result.parseoutcomes()["skipped"] == 1
    assert report()["not_run"] == 300 - len(rows)
    result.stdout.fnmatch_lines(["*stopped early: * not run, which saved * calls"])
    write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    project.runpytest("--live", "--lcdl-stop-early", OUT)
    assert [row["case_id"] for row in report()["case_results"]] == [row["case_id"] for row in rows]


def test_files_outside_the_project_keep_their_own_ids(project, tmp_path):
    first = write_suite(faked(1), tmp_path / "1.lcdl.json")
    second = write_suite(faked(2), tmp_path / "2.lcdl.json")
    suites = [f"--lcdl-suite={first}", f"--lcdl-suite={second}"]
    result = project.runpytest(*suites, "-v", "--lcdl-out={suite}.json")
    assert report("1.json")["passed"] == 1
    assert report("2.json")["passed"] == 2
    printed = re.findall(r"(\S+) PASSED", result.stdout.str())
    project.runpytest(printed[-1]).assert_outcomes(passed=1)
