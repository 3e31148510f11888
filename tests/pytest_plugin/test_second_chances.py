"""Reruns and --lf never turn a bad model into a good one in silence."""

from collections import Counter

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


def test_a_rerun_after_an_answer_is_named_and_billed(gateway, project, reruns):
    write("steps.py", "import json\ndef go(input, chat): return json.loads(chat([{'role': 'user'}]).body)")
    write_suite(1, target="steps:go", recording="r.jsonl")
    gateway.respond = in_turn(answer("prose"), answer({"label": "even"}))
    project.runpytest(*LIVE, "-p", "rerunfailures", reruns)
    assert "second chance" in warnings()
    assert report()["summary"][0]["prompt_tokens"] == 100
    project.runpytest("--lcdl-out=out.json")
    assert "asked again on its own" in warnings()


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


def test_a_replay_names_replies_that_were_asked_again_until_the_whole_suite_is(gateway, project):
    write_suite(4, recording="r.jsonl")
    gateway.respond = right_when_asked_again({1})
    project.runpytest(*LIVE)
    project.runpytest(*LIVE, "--lf").assert_outcomes(passed=1)
    project.runpytest().stdout.fnmatch_lines(["*warning*asked again on its own*"])
    project.runpytest(*LIVE)
    project.runpytest().stdout.no_fnmatch_line("*asked again*")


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
