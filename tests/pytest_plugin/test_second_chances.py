"""Reruns and --lf never turn a bad model into a good one."""

from collections import Counter
from pathlib import Path

import pytest

from support import answer, error, in_turn, parity_model, report, write, write_suite

LIVE = ("--live", "--lcdl-out=out.json")


def right_when_asked_again(wrong):
    asked = Counter()

    def respond(call):
        asked[call.number] += 1
        return parity_model(wrong if asked[call.number] == 1 else ())(call)

    return respond


def warnings():
    return " ".join(report()["summary"][0]["warnings"])


@pytest.fixture
def reruns():
    pytest.importorskip("pytest_rerunfailures")
    return "--reruns=2"


def test_a_rerun_of_a_miss_keeps_the_first_answer_and_costs_nothing(gateway, project, reruns):
    write_suite(4)
    gateway.respond = right_when_asked_again({1, 2})
    project.runpytest(*LIVE, "-p", "rerunfailures", reruns).assert_outcomes(passed=2, failed=2)
    assert len(gateway.calls) == 4


def test_a_rerun_may_mend_a_gateways_fault(gateway, project, reruns):
    write_suite(1)
    gateway.respond = in_turn(error(400, "hm"), answer({"label": "even"}))
    project.runpytest(*LIVE, "-p", "rerunfailures", reruns).assert_outcomes(passed=1)
    assert warnings() == ""


def test_a_rerun_after_an_answer_is_given_that_answer_again(gateway, project, reruns):
    write("steps.py", "import json\ndef go(input, chat): return json.loads(chat([{'role': 'user'}]).body)")
    write_suite(1, target="steps:go", recording="r.jsonl")
    gateway.respond = in_turn(answer("prose"), answer({"label": "even"}))
    project.runpytest(*LIVE, "-p", "rerunfailures", reruns).assert_outcomes(failed=1)
    assert len(gateway.calls) == 1
    assert report()["summary"][0]["prompt_tokens"] == 50
    replayed = project.runpytest()
    replayed.assert_outcomes(failed=1)
    assert "JSONDecodeError" in replayed.stdout.str()


def test_lf_reruns_all_of_a_suite_whose_verdict_failed(gateway, project):
    write_suite(4, gate={"min_pass_rate": 0.9})
    gateway.respond = parity_model(wrong={1})
    project.runpytest(*LIVE, "-k", "n0 or n1")
    project.runpytest(*LIVE, "--lf").assert_outcomes(passed=3, xfailed=1, failed=1)


def test_lf_reruns_a_suite_that_was_inconclusive_without_a_miss(gateway, project):
    write_suite(2, gate={"min_pass_rate": 0.9, "confidence": 0.95})
    write("test_other.py", "def test_other(): assert False")
    project.runpytest(*LIVE)
    project.runpytest(*LIVE, "--lf").assert_outcomes(passed=2, failed=2)


@pytest.mark.parametrize("part", ["--lf", "-kn1", "parity.lcdl.json::n1", "--lcdl-sample=3"])
def test_replies_that_a_part_asked_again_stay_out_of_the_recording_until_the_whole_suite_is(gateway, project, part):
    write_suite(4, recording="r.jsonl")
    gateway.respond = right_when_asked_again({0, 1})
    project.runpytest(*LIVE)
    before = Path("r.jsonl").read_bytes()
    again = project.runpytest(*LIVE, part)
    assert "failed" not in again.parseoutcomes()
    again.stdout.fnmatch_lines(["*went to .lcdl_cache; --lcdl-resume*"])
    assert Path("r.jsonl").read_bytes() == before
    (aside,) = Path(".lcdl_cache").glob("*asked-again.jsonl")
    assert len(aside.read_text().splitlines()) == 1 + len(gateway.calls) - 4
    project.runpytest().assert_outcomes(passed=2, failed=2)
    project.runpytest(*LIVE)
    project.runpytest().assert_outcomes(passed=4)


def test_a_part_saves_its_replies_to_new_requests(gateway, project):
    write_suite(1, recording="r.jsonl")
    project.runpytest(*LIVE)
    write_suite(3, recording="r.jsonl")
    gateway.respond = parity_model(wrong={0})
    project.runpytest(*LIVE, "-k", "n0 or n1").assert_outcomes(passed=1, failed=1)
    project.runpytest("-k", "n0 or n1").assert_outcomes(passed=2)


@pytest.mark.parametrize(("first", "saved"), [("same", 2), ("other", 1)])
def test_a_part_saves_the_rest_of_a_case_only_while_its_answers_are_as_before(gateway, project, first, saved):
    steps = "def go(input, chat): return [chat([{'role': 'user', 'content': text}]).body for text in %r]"
    cases = [{"id": "a"}, {"id": "b"}]
    write("steps.py", steps % "x")
    write_suite(cases, target="steps:go", recording="r.jsonl")
    gateway.respond = in_turn(answer("same"))
    project.runpytest(*LIVE)
    write("steps.py", steps % "xy")
    gateway.respond = in_turn(answer(first))
    project.runpytest(*LIVE, "parity.lcdl.json::a").assert_outcomes(passed=1)
    assert Path("r.jsonl").read_text().count('"case": "a"') == saved


def test_a_selection_that_passes_does_not_clear_a_failed_verdict(gateway, project):
    write_suite(4, gate={"min_pass_rate": 0.9})
    gateway.respond = right_when_asked_again({1})
    project.runpytest(*LIVE)
    project.runpytest(*LIVE, "-k", "n1")
    project.runpytest(*LIVE, "--lf").assert_outcomes(passed=4)


def test_repeats_that_a_baseline_lacks_are_named(gateway, project):
    write_suite(2)
    project.runpytest("--live", "--lcdl-out=base.json")
    project.runpytest(*LIVE, "--lcdl-baseline=base.json", "--lcdl-repeat=3")
    assert "leaves out 4 rows" in warnings()
