import json
import re
import shlex
from pathlib import Path

from forge_lcdl.benchmarks import BenchmarkSuite, read_suite_result_json

from support import KEY, answer, live, parity_model, parity_suite


def texts_of(row, result):
    return ["".join(result.texts[key] for key in message["parts"]) for message in row.messages]


def test_only_a_row_that_did_not_pass_has_messages_and_what_they_share_is_stored_once(gateway):
    gateway.respond = parity_model(wrong=range(1, 30))
    live(parity_suite(30, input={"labels": ["even", "odd"], "instructions": "Mind the gap."}), out="out.json", jobs=1)
    result = read_suite_result_json("out.json")
    assert result.case_results[0].messages == []
    assert texts_of(result.case_results[7], result) == [sent["content"] for sent in gateway.calls[7].body["messages"]]
    assert Path("out.json").read_text().count("Mind the gap.") == 1


def test_messages_are_masked_and_bounded(gateway, set_limits):
    def target(input, chat):
        return chat([{"role": "user", "content": f"{KEY} {input['n']} {'x' * 50_000} end"}] * 100).body

    set_limits(transcript_room=10_000)
    gateway.respond = lambda call: answer("no")
    result = live(BenchmarkSuite("s", target=target, cases=[{"input": {"n": n}, "expect": "yes"} for n in (1, 2)]))
    first, second = (texts_of(row, result) for row in result.case_results)
    assert KEY not in first[0]
    assert first[10] == "60 messages"
    assert 16_000 < len(first[-1]) < 16_100
    assert len(second[-1]) < 500
    assert second[-1].endswith(" end")


def test_a_marked_tests_command_runs_just_that_row(project, gateway):
    project.makepyfile("""
        import pytest

        @pytest.mark.lcdl_eval(min_pass_rate=0)
        @pytest.mark.parametrize("text", ["number 1", "it's ü $(x) number 2"])
        def test_it(text, lcdl_chat):
            assert "odd" in lcdl_chat([{"role": "user", "content": text}]).body
    """)
    reports = ["--lcdl-out=out.json", "--lcdl-html=out.html"]
    project.runpytest("--live", "--lcdl-model=a", "--lcdl-model=b", "--lcdl-repeat=2", *reports, "-n2")
    result = read_suite_result_json("out.json")
    row = result.case_results[-1]
    assert texts_of(row, result) == ["it's ü $(x) number 2"]
    page = Path("out.html").read_text("utf-8")
    texts = [json.loads(text) for text in re.findall(r'"(?:pytest |--runxfail)(?:[^"\\]|\\.)*"', page)]
    (target,) = {text for text in texts if shlex.split(text) == ["pytest", row.node_id]}
    (flags,) = {text for text in texts if text.startswith("--runxfail")}
    command = f"{target} {flags}"
    project.runpytest(*shlex.split(command)[1:]).assert_outcomes(failed=1)
    assert len(gateway.calls) == 8
