"""Tests with the lcdl_eval marker, on our own chat."""

import re
import threading

import pytest

from support import answer, error, in_turn, parity_model, report, write

OUT = "--lcdl-out=out.json"
HEAD = """
import asyncio, json, pytest
from unittest import mock

def ask(chat, number):
    return json.loads(chat([{"role": "user", "content": f"number {number}"}]).body)["label"]

def parity(number):
    return ["even", "odd"][number % 2]
"""
BODY = "assert ask(lcdl_chat, number) == parity(number)"
BOTH_WAYS = pytest.mark.parametrize("concurrent", [False, True], ids=["in_turn", "concurrent"])


def marked(marker="", body=BODY, values="range(4)", arguments="lcdl_chat", before="", define="def"):
    decorators = f"@pytest.mark.lcdl_eval({marker})\n@pytest.mark.parametrize('number', {values})"
    write("test_it.py", f"{HEAD}\n{before}\n{decorators}\n{define} test_parity(number, {arguments}):\n    {body}\n")


def column(name):
    return [row[name] for row in report()["case_results"]]


@BOTH_WAYS
def test_a_gate_tolerates_a_miss_live_and_replayed(gateway, project, concurrent):
    marked(f"min_pass_rate=0.7, recording='r.jsonl', concurrent={concurrent}")
    gateway.respond = parity_model(wrong={1})
    project.runpytest("--live", "--strict-markers").assert_outcomes(passed=3, xfailed=1)
    project.runpytest(OUT).assert_outcomes(passed=3, xfailed=1)
    assert len(gateway.calls) == 4
    assert report()["suite_id"] == "test_parity"
    assert column("outcome") == ["passed", "wrong_answer", "passed", "passed"]
    assert column("input")[1] == {"number": 1}


@BOTH_WAYS
def test_a_failed_assert_is_shown_as_pytest_shows_it(gateway, project, concurrent):
    marked(f"concurrent={concurrent}")
    gateway.respond = parity_model(wrong={2})
    result = project.runpytest("--live")
    result.stdout.fnmatch_lines([f">*{BODY}", "E*assert 'odd' == 'even'"])
    assert "forge_lcdl/" not in result.stdout.str()


def test_a_failed_verdicts_id_reruns_the_test(gateway, project):
    marked("min_pass_rate=0.9")
    gateway.respond = parity_model(wrong={1})
    project.runpytest("--live").stdout.fnmatch_lines(["FAILED test_it.py::test_parity::verdict*"])
    project.runpytest("--live", "test_it.py::test_parity::verdict").assert_outcomes(passed=3, xfailed=1, failed=1)
    project.runpytest("--live", "--lf").assert_outcomes(passed=3, xfailed=1, failed=1)


def test_models_and_repeats_end_the_node_id_and_not_the_case_id(gateway, project):
    marked("models=['a', 'ü b']", values="[1]")
    result = project.runpytest("--live", "--lcdl-repeat=2", "-v", OUT)
    ids = re.findall(r"(\S+) PASSED", result.stdout.str())
    assert ids[0] == "test_it.py::test_parity[1-a-1]"
    assert set(column("case_id")) == {"1"}
    project.runpytest("--live", "--lcdl-repeat=2", ids[-1], OUT).assert_outcomes(passed=1)
    assert column("model_id") == ["ü b"]


def test_a_case_that_pytest_only_numbered_keeps_its_id_when_another_is_inserted(project):
    marked(body="pass", values="[{'n': 1}, {'n': 2}]")
    project.runpytest(OUT)
    before = column("case_id")
    marked(body="pass", values="[{'n': 0}, {'n': 1}, {'n': 2}]")
    project.runpytest(OUT)
    assert column("case_id")[1:] == before


@BOTH_WAYS
def test_each_model_gets_its_own_copy_of_a_parameter(gateway, project, concurrent):
    marked(f"models=['a', 'b'], concurrent={concurrent}", "ask(lcdl_chat, number.pop())", "[[1]]")
    project.runpytest("--live", OUT).assert_outcomes(passed=2)
    assert column("input") == [{"number": [1]}] * 2


@BOTH_WAYS
@pytest.mark.parametrize(
    ("marker", "body", "response", "outcome"),
    [
        ("", BODY, answer("prose"), "error"),
        ("raises=ValueError,", BODY, answer("prose"), "invalid_output"),
        ("", BODY, answer(None, refusal="No."), "invalid_output"),
        ("raises=ValueError,", BODY, error(400, "hm"), "gateway_error"),
        ("", "lcdl_chat([{'content': 'number 1'}])", error(400, "hm"), "gateway_error"),
        ("", "ask(lcdl_chat, 1); pytest.fail('no')", answer({"label": "odd"}), "wrong_answer"),
        ("", "return ask(lcdl_chat, 1) == 'even'", answer({"label": "odd"}), "wrong_answer"),
        ("", "ask(lcdl_chat, 1); pytest.skip('odd')", answer({"label": "odd"}), "error"),
    ],
)
def test_whose_doing_it_is(gateway, project, concurrent, marker, body, response, outcome):
    marked(f"{marker}concurrent={concurrent}", body, "[1]")
    gateway.respond = in_turn(response)
    project.runpytest("--live", OUT).assert_outcomes(failed=1)
    assert column("outcome") == [outcome]


@pytest.mark.parametrize("define", ["def", "async def"])
def test_concurrent_tests_overlap_in_a_class_too(gateway, project, define):
    call = "(await lcdl_chat.acall(messages))" if define == "async def" else "lcdl_chat(messages)"
    write(
        "test_it.py",
        f"""{HEAD}
@pytest.fixture(scope="module")
def role(): return "user"

class TestIt:
    @pytest.mark.lcdl_eval(concurrent=True)
    @pytest.mark.parametrize("number", range(8))
    {define} test_parity(self, number, role, lcdl_chat):
        messages = [{{"role": role, "content": f"number {{number}}"}}]
        assert parity(number) in {call}.body
""",
    )
    together = threading.Barrier(4, timeout=30)

    def respond(call):
        together.wait()
        return parity_model()(call)

    gateway.respond = respond
    project.runpytest("--live", OUT).assert_outcomes(passed=8)
    assert report()["suite_id"] == "TestIt.test_parity"


@BOTH_WAYS
def test_async_tests_share_one_loop(gateway, project, concurrent):
    body = "loops.add(asyncio.get_running_loop()); ask(lcdl_chat, number); assert len(loops) == 1"
    marked(f"concurrent={concurrent}", body, before="loops = set()", define="async def")
    project.runpytest("--live").assert_outcomes(passed=4)


def test_a_body_does_not_run_ahead_with_another_value_of_a_wide_fixture(gateway, project):
    fixture = "@pytest.fixture(scope='module', params=[10, 20])\ndef base(request): return request.param"
    marked("concurrent=True", "ask(lcdl_chat, base + number)", arguments="base, lcdl_chat", before=fixture)
    project.runpytest("--live").assert_outcomes(passed=8)
    assert gateway.numbers == [10, 11, 12, 13, 20, 21, 22, 23]


def test_a_body_that_pytest_would_not_run_is_not_paid_for(gateway, project):
    skips = "pytest.param(1, marks=pytest.mark.skipif('True')), pytest.param(2, marks=pytest.mark.xfail(run=False))"
    marked("concurrent=True", values=f"[0, {skips}, 3]")
    assert project.runpytest("--live", OUT).ret == 0
    assert gateway.numbers == [0, 3]
    assert report()["skipped"] == 2


def test_a_fixture_may_do_the_asking(gateway, project):
    fixture = "@pytest.fixture\ndef label(number, lcdl_chat): return ask(lcdl_chat, number)"
    marked(body="assert label == parity(number)", values="[0, 1]", arguments="label", before=fixture)
    gateway.respond = in_turn(answer({"label": "even"}), error(400, "hm"))
    project.runpytest("--live", OUT)
    assert column("outcome") == ["passed", "gateway_error"]
    assert column("attempts") == [1, 1]


@BOTH_WAYS
def test_the_cases_fixture(gateway, project, concurrent):
    body = "lcdl_case.expect({'label': ask(lcdl_chat, number), 'n': len(lcdl_case.calls)}, {'label': 'even', 'n': 1})"
    marked(f"concurrent={concurrent}", body, "[0, 1]", "lcdl_chat, lcdl_case")
    project.runpytest("--live", OUT).stdout.fnmatch_lines(['E*label: expected "even", got "odd"'])
    assert column("output") == [{"label": "even", "n": 1}, {"label": "odd", "n": 1}]
    assert column("expected") == [{"label": "even", "n": 1}] * 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"marker": "min_rate=1"}, 'unknown keyword "min_rate"; did you mean "min_pass_rate"'),
        ({"arguments": "subtests"}, "cannot use subtests"),
        ({"marker": "0.9"}, "keywords only"),
        ({"marker": "min_pass_rate=90"}, "min_pass_rate: must be at most 1"),
        ({"marker": "volatile=['(']"}, "volatile"),
        ({"marker": "raises='ValueError'"}, "raises"),
        ({"marker": "concurrent=True", "arguments": "tmp_path"}, "function-scoped fixture tmp_path"),
        ({"marker": "concurrent=True", "arguments": "request"}, "function-scoped fixture request"),
        ({"marker": "concurrent=True", "before": "def setup_function(): pass"}, "setup_function"),
        ({"marker": "concurrent=True", "before": "@mock.patch.dict('os.environ')"}, "mock.patch"),
        ({"marker": "concurrent=True", "before": "@pytest.mark.usefixtures('tmp_path')"}, "tmp_path"),
    ],
)
def test_a_mistake_is_refused_before_any_call_with_its_line(gateway, project, settings, words):
    marked(**settings)
    project.runpytest("--live").stdout.fnmatch_lines([f"test_it.py:*: *{words}*"])
    assert gateway.calls == []


@pytest.mark.parametrize(("kind", "flag"), [("report", OUT), ("recording", "--lcdl-recording=r.jsonl")])
def test_two_equal_ids_are_a_mistake_only_if_they_would_share_a_file(project, kind, flag):
    for name in ("test_a.py", "test_b.py"):
        write(name, "import pytest\n@pytest.mark.lcdl_eval\ndef test_same(): pass")
    project.runpytest().assert_outcomes(passed=2)
    result = project.runpytest(flag)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f'*"test_same", and would share a {kind}: test_a.py::test_same and test_b*'])


def test_a_marker_that_cannot_apply_is_a_mistake(project):
    test = "class TestIt(unittest.TestCase):\n    @pytest.mark.lcdl_eval\n    def test_it(self): pass"
    write("test_it.py", f"import pytest, unittest\n{test}")
    project.runpytest().stderr.fnmatch_lines(["*lcdl_eval goes on a pytest function*"])


def test_one_of_a_files_marked_tests_can_be_run_alone(gateway, project):
    marked(before="@pytest.mark.lcdl_eval\ndef test_other(): pass")
    project.runpytest("--live", OUT, "test_it.py::test_parity").assert_outcomes(passed=4)


def test_a_test_that_reached_no_model_says_so(project):
    marked("recording='r.jsonl'", body="pass", arguments="")
    project.runpytest().stdout.fnmatch_lines(["verdict incomplete: no case got a model's reply*"])


def test_a_live_run_that_cannot_start_says_why(gateway, project, monkeypatch):
    marked()
    monkeypatch.delenv("LLM_MODEL", raising=False)
    gateway.models = ["small", "large"]
    project.runpytest("--live").stderr.fnmatch_lines(["*name a model*offers large, small"])


def test_a_test_with_no_recording_is_told_to_name_one(project):
    marked()
    project.runpytest().stdout.fnmatch_lines(["*name a `recording`*"])


def test_stopping_early_and_a_baseline(gateway, project):
    marked("min_pass_rate=0.5, concurrent=True", values="range(100)")
    project.runpytest("--live", "--lcdl-stop-early", OUT)
    assert report()["summary"][0]["stopped_early"]
    assert len(gateway.calls) < 20
    project.runpytest("--live", "--lcdl-out=base.json")
    gateway.respond = parity_model(wrong=range(10))
    project.runpytest("--live", "--lcdl-baseline=base.json").stdout.fnmatch_lines(["*worse than the baseline*"])


def test_under_xdist_each_call_is_made_once(gateway, project):
    marked("concurrent=True", values="range(24)")
    project.runpytest("--live", "-n2", OUT).assert_outcomes(passed=24)
    assert gateway.numbers == list(range(24))


def test_a_model_that_a_cache_answered_for_is_incomplete(gateway, project):
    body = "cache[number] = number and cache.get(number) or ask(lcdl_chat, number)"
    marked("models=['a', 'b']", body, before="cache = {}")
    project.runpytest("--live", OUT)
    assert [entry["verdict"] for entry in report()["summary"]] == ["pass", "incomplete"]


def test_an_xfail_before_any_call_is_not_the_models_miss(gateway, project):
    marked(body=f"number or pytest.xfail('known'); {BODY}")
    project.runpytest("--live", OUT).assert_outcomes(passed=3, xfailed=1)
    assert column("outcome") == ["passed"] * 3


def test_a_test_that_pytest_fails_for_its_own_reasons_is_no_pass(gateway, project):
    marked(before="@pytest.mark.xfail(strict=True)", values="[0]")
    project.runpytest("--live", OUT)
    assert column("outcome") == ["error"]


@BOTH_WAYS
def test_a_score_stays_when_the_test_then_fails(gateway, project, concurrent):
    body = "lcdl_case.score('size', number / 4); lcdl_case.expect(ask(lcdl_chat, number), parity(number))"
    marked(f"concurrent={concurrent}", body, arguments="lcdl_chat, lcdl_case")
    gateway.respond = parity_model(wrong={1})
    project.runpytest("--live", OUT).assert_outcomes(passed=3, failed=1)
    assert column("scores")[1] == {"size": 0.25}
    assert column("label")[1] == {"field": "", "expected": "odd", "given": "even"}


def test_a_modules_mark_is_a_tag(project):
    project.makeini("[pytest]\nmarkers = crit")
    values = "[pytest.param(1, marks=pytest.mark.crit), 0]"
    marked("must_pass='crit'", "assert number", values, before="pytestmark = pytest.mark.crit")
    project.runpytest(OUT)
    assert column("tags") == [["crit"], ["crit"]]
    assert report()["verdict"] == "fail"


@pytest.mark.parametrize(
    "gate", ["min_score=0.9", "min_score={'b': 0.9}", "min_field_rate=1", "min_field_rate={'b': 1}"]
)
def test_a_name_that_a_failed_test_never_reached_is_inconclusive(project, gate):
    first = "lcdl_case.score('a', 1); lcdl_case.expect({'a': 1}, {'a': 1})"
    second = "lcdl_case.score('b', 1); lcdl_case.expect({'b': 1}, {'b': 1})"
    marked(f"{gate}, min_pass_rate=0.5", f"{first}; assert number; {second}", "[0, 1]", "lcdl_case")
    project.runpytest(OUT)
    assert column("fields") == [{"a": True, "": False}, {"a": True, "b": True}]
    assert report()["verdict"] == "inconclusive"


def test_a_score_given_twice_is_an_error(project):
    marked("", "lcdl_case.score('size', 0); lcdl_case.score('size', 1)", "[0]", "lcdl_case")
    project.runpytest(OUT)
    assert column("outcome") == ["error"]
    assert '"size" twice' in column("error")[0]


def test_a_bad_score_is_an_error_whatever_the_test_may_raise(project):
    marked("raises=Exception", "lcdl_case.score('size', number)", "[2]", "lcdl_case")
    project.runpytest(OUT)
    assert column("outcome") == ["error"]
    assert 'lcdl_case.score was given 2 for "size"' in column("error")[0]


def test_fields_are_unknown_where_a_test_fails_before_it_expects(project):
    marked(body="assert number", values="[0, 1]")
    project.runpytest(OUT)
    assert column("fields") == [None, {}]


def test_the_users_own_marks_are_tags(project):
    project.makeini("[pytest]\nmarkers =\n  hard\n  routing")
    values = "[0, pytest.param(1, marks=[pytest.mark.hard, pytest.mark.skipif(False, reason='')])]"
    marked(body="pass", values=values, before="@pytest.mark.routing")
    project.runpytest(OUT)
    assert column("tags") == [["routing"], ["routing", "hard"]]


def test_a_gate_on_a_tag_that_no_case_has_is_a_mistake(project):
    project.makeini("[pytest]\nmarkers = routing")
    marked("must_pass='ruting'", before="@pytest.mark.routing")
    result = project.runpytest()
    result.stdout.fnmatch_lines(['test_it.py:*: lcdl_eval: must_pass: *did you mean "routing"?'])
    result.assert_outcomes(errors=1)
