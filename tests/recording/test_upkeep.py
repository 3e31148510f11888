"""Recordings and baselines in their second month."""

import itertools
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite
from forge_lcdl.cli import main

from support import answer, error, live, outcomes, parity_model, parity_suite, report, run, write, write_suite

RECORDING = Path("r.replies.jsonl")


def suite(count=4, **settings):
    return parity_suite(count, recording=RECORDING, **settings)


def entries():
    return [json.loads(line) for line in RECORDING.read_text().splitlines()[1:]]


def test_only_the_line_of_a_changed_answer_changes(gateway):
    live(suite())
    before = RECORDING.read_text().splitlines()
    gateway.respond = parity_model({2}, delay=0.01)
    live(suite())
    (changed,) = set(RECORDING.read_text().splitlines()) - set(before)
    assert changed.index('"case": "n2"') < changed.index("odd") < changed.index('"request"')


def test_a_tool_loop_with_new_ids_still_replays_after_pruning(gateway):
    ids = itertools.count()

    def respond(call):
        if len(call.body["messages"]) > 1:
            return answer("done")
        tool_call = {"id": f"call_{next(ids)}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        return answer(None, "tool_calls", tool_calls=[tool_call])

    def target(input, chat):
        question = {"role": "user", "content": "go"}
        (call,) = chat([question]).tool_calls
        return chat([question, {"role": "tool", "tool_call_id": call.id, "content": "1"}]).body

    gateway.respond = respond
    looping = BenchmarkSuite("loop", cases=[{"expect": "done"}], target=target, recording=RECORDING)
    live(looping)
    live(looping, prune=True)
    assert len(entries()) == 2
    assert outcomes(run(looping)) == ["passed"]


def test_pruning_spares_other_models_suites_and_higher_repeats(gateway):
    live(suite(1), model=["small", "other"], repeat=2)
    live(replace(suite(1), suite_id="another"))
    live(suite(2))
    edited = suite(1)
    assert run(edited, prune=True, model="small").notes == ["pruned 1 unused line from the recording"]
    assert len(entries()) == 5
    assert outcomes(run(suite(2), model="small")) == ["passed", "error"]
    assert outcomes(run(edited, model=["small", "other"], repeat=2)) == ["passed"] * 4


def test_a_run_with_a_miss_prunes_nothing(gateway):
    live(suite())
    result = run(suite(params={"max_tokens": 9}), prune=True)
    assert result.notes == ["nothing was pruned, as some cases met an error"]
    assert len(entries()) == 4


@pytest.mark.parametrize("flag", ["--lcdl-prune", "--lcdl-update-baseline"])
@pytest.mark.parametrize("part", ["-kn1", "--lcdl-sample=2", "--lcdl-stop-early"])
def test_a_part_of_the_suite_renews_nothing(project, gateway, flag, part):
    live(4, out="base.json")
    write_suite(4)
    project.runpytest("--live", flag, part, "--lcdl-baseline=base.json").stderr.fnmatch_lines(
        ["*cannot be used with a selection*"]
    )
    assert len(gateway.calls) == 4


def test_a_baseline_is_made_and_renewed(gateway):
    gated = parity_suite(12, gate={"baseline": "base.json"})
    gateway.respond = parity_model({0})
    assert live(gated, update_baseline=True).verdict == "pass"
    gateway.respond = parity_model(range(8))
    assert live(gated, update_baseline=True).verdict == "fail"
    assert report("base.json")["passed"] == 4
    assert live(gated).verdict == "pass"


def test_the_default_model_cannot_drop_the_others_from_a_baseline(gateway):
    live(2, model=["small", "other"], out="base.json")
    with pytest.raises(SetupError, match="would drop other"):
        live(2, baseline="base.json", update_baseline=True)


def test_neither_fakes_nor_faults_replace_a_baseline(gateway):
    gated = parity_suite(2, gate={"baseline": "base.json"})
    live(gated, update_baseline=True)
    before = Path("base.json").read_bytes()
    faked = replace(gated, cases=[replace(case, fake=case.expect) for case in gated.cases])
    assert "fake replies never replace real ones" in run(faked, update_baseline=True).notes[-1]
    gateway.respond = lambda call: error(401, "no")
    assert "left alone" in live(gated, update_baseline=True).notes[-1]
    assert Path("base.json").read_bytes() == before


@pytest.mark.parametrize("has_rule", [True, False])
def test_two_branches_that_both_recorded(gateway, has_rule):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], capture_output=True)

    def commit():
        git("add", ".")
        git("commit", "-m", "work")

    git("init", "-b", "main")
    if has_rule:
        main(["init"])
    commit()
    git("switch", "-c", "side")
    live(suite(), model="one")
    commit()
    git("switch", "main")
    live(suite(), model="two")
    commit()
    git("merge", "side")
    if has_rule:
        assert outcomes(run(suite(), model=["one", "two"])) == ["passed"] * 8
    else:
        with pytest.raises(SetupError, match=r"r.replies.jsonl:2: .*conflict markers.*merge=union"):
            run(suite())


def test_a_changed_prompt_is_said_once(project, gateway):
    live(suite(8))
    write_suite(8, recording=str(RECORDING), params={"max_tokens": 9})
    result = project.runpytest("-rN", "--junitxml=junit.xml")
    result.assert_outcomes(failed=8)
    assert result.stdout.str().count("max_tokens changed") == 1
    assert Path("junit.xml").read_text().count("max_tokens changed") >= 8


def test_several_suites_share_markdown_and_end_with_totals(project, gateway, capsys):
    write_suite(2, "a.lcdl.json")
    write_suite(3, "b.lcdl.json")
    result = project.runpytest("--live", "--lcdl-markdown=all.md", "--lcdl-out={suite}.json")
    assert result.outlines[-3] == "2 suites: 2 pass; 5 of 5 passed; made 5 calls"
    assert main(["show", "a.json", "b.json", "--markdown", "shown.md"]) == 0
    assert Path("all.md").read_text().count("## PASS") == 2
    assert Path("shown.md").read_text() == Path("all.md").read_text()


def test_an_unknown_setting_is_refused_even_on_fakes(project):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprize = 1\n")
    with pytest.raises(SetupError, match='unknown key "prize"'):
        run(parity_suite(1))
