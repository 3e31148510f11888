"""A run that is split among machines, and merged, is the whole run."""

import csv
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forge_lcdl.benchmarks import load_suite
from forge_lcdl.cli import main

from support import PARITY, answer, error, git, parity_cases, parity_model, report, run, write, write_suite

SUITE = "parity.lcdl.json"
GATES = {
    "min_pass_rate": st.sampled_from([0, 0.5, 0.8]),
    "confidence": st.just(0.8),
    "min_case_rate": st.just(0.5),
    "min_recall": st.just(0.6),
    "min_macro_f1": st.just(0.7),
    "min_slice_rate": st.just(0.5),
    "must_pass": st.just("vital"),
    "max_cost_per_1000": st.sampled_from([0.01, 100]),
    "max_p95_seconds": st.just(100),
    "baseline": st.just("base.json"),
}
PRICES = "[tool.lcdl.models]\nsmall.price = {input = 1, output = 2}\nlarge.price = {input = 3, output = 4}\n"


def findings(name):
    """Read all of a report but its times, which even in a replay include some microseconds of the run's own."""

    def timeless(found):
        return {key: value for key, value in found.items() if not key.endswith(("_at_utc", "_seconds"))}

    return json.loads(re.sub(r"p95 latency, [\d.]+ s", "p95", Path(name).read_text()), object_hook=timeless)


def shards(count, **options):
    suite = load_suite(SUITE)
    results = [run(suite, shard=f"{k}/{count}", out=f"part{k}.json", **options) for k in range(1, count + 1)]
    return results, [f"part{k}.json" for k in range(1, count + 1)]


def merge(*parts):
    return main(["merge", *parts, "--out", "merged.json"])


@settings(max_examples=40)
@given(
    gate=st.fixed_dictionaries({}, optional=GATES),
    wrong=st.sets(st.integers(0, 7), max_size=5),
    skipped=st.sets(st.integers(2, 7), max_size=2),
    count=st.integers(1, 10),
    options=st.fixed_dictionaries(
        {"repeat": st.integers(1, 2), "model": st.sampled_from([["small"], ["large", "small"]])},
        optional={"sample": st.integers(1, 8)},
    ),
)
def test_merged_shards_equal_the_whole_run(gateway, gate, wrong, skipped, count, options):
    write("pyproject.toml", PRICES)
    Path("r.jsonl").unlink(missing_ok=True)
    cases = [
        {**case, "marks": ["vital" if n < 2 else "usual", *["skip"] * (n in skipped)]}
        for n, case in enumerate(parity_cases(8))
    ]
    gateway.respond = parity_model(wrong={3})
    run(load_suite(write_suite(cases)), live=True, out="base.json")
    if "confidence" in gate:
        gate.setdefault("min_pass_rate", 0.5)
    write_suite(cases, recording="r.jsonl", gate=gate)
    gateway.respond = parity_model(wrong)
    run(load_suite(SUITE), live=True, **{**options, "sample": None})

    whole = run(load_suite(SUITE), out="whole.json", **options)
    parts, names = shards(count, **options)
    assert {part.verdict for part in parts} == {"inconclusive"}
    assert merge(*reversed(names)) == (whole.verdict != "pass")
    assert findings("merged.json") == findings("whole.json")


@pytest.mark.parametrize("count", [2, 5])
def test_peoples_labels_correct_the_merged_rate(gateway, count):
    def respond(call):
        if call.body["model"] == "referee":
            return answer({"reason": "I looked.", "pass": b"Reply 3" not in call.raw})
        return answer(f"Reply {call.number}")

    gateway.respond = respond
    cases = [{"id": f"n{n}", "input": {"text": f"number {n}"}, "expect": {"$judge": "Is polite"}} for n in range(8)]
    keys = {"task": {"id": "t", "prompt": "{{ text }}"}, "cases": cases, "recording": "r.jsonl"}
    keys["gate"] = {"min_pass_rate": 0.8}
    run(load_suite(write(SUITE, json.dumps({**keys, "judge": "referee"}))), live=True, out="first.json")
    assert main(["label", "first.json", "--sample", "8", "--out", "labels.csv"]) == 0
    with Path("labels.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    with Path("labels.csv").open("w", encoding="utf-8", newline="") as file:
        sheet = csv.DictWriter(file, list(lines[0]))
        sheet.writeheader()
        sheet.writerows({**line, "human": "yes" if place % 2 else "no"} for place, line in enumerate(lines))
    write(SUITE, json.dumps({**keys, "judge": {"model": "referee", "labels": "labels.csv"}}))

    whole = run(load_suite(SUITE), out="whole.json")
    assert (whole.summary[0].pass_rate, whole.summary[0].judge["corrected_rate"]) == (7 / 8, 0.5)
    assert merge(*shards(count)[1]) == 1
    assert findings("merged.json") == findings("whole.json")


def test_shards_are_nearly_equal_and_their_bills_add_up(gateway):
    write("pyproject.toml", PRICES)
    write_suite(20)
    parts, names = shards(3, live=True)
    assert sorted(len(part.case_results) for part in parts) == [6, 7, 7]
    assert gateway.numbers == list(range(20))
    assert merge(*names) == 0
    assert report("merged.json")["spent"] == {"calls": 20, "cost_usd": pytest.approx(20 * 60e-6)}


MARKED = """
import pytest

@pytest.mark.lcdl_eval(models=[], min_pass_rate=0.6)
@pytest.mark.parametrize("n", range(4))
def test_gated(n):
    if n == 1:
        pytest.skip("not today")
    assert n

@pytest.mark.lcdl_eval(models=[])
def test_alone():
    assert False

@pytest.mark.lcdl_live
@pytest.mark.lcdl_eval
def test_live():
    assert False
"""


@pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_shard_of_marked_tests_gives_no_verdict_even_without_a_case(project, flags):
    write("test_it.py", MARKED)
    for k in range(1, 3 if flags else 8):
        part = ["--lcdl-shard", f"{k}/{2 if flags else 7}", "--lcdl-out", f"parts/{k}-{{suite}}.json"]
        ran = project.runpytest(*part, *flags)
        assert ran.ret == 0
        ran.stdout.fnmatch_lines(["test_alone: NO VERDICT*"])
    parts = list(map(str, Path("parts").iterdir()))
    assert main(["merge", *parts, "--out", "{suite}.json"]) == 1
    project.runpytest("--lcdl-out", "whole/{suite}.json")
    for name, verdict in {"test_gated": "inconclusive", "test_alone": "fail"}.items():
        merged, whole = report(f"{name}.json"), report(f"whole/{name}.json")
        assert merged["verdict"] == verdict
        assert (merged["facts"], merged["summary"][0]["reasons"]) == (whole["facts"], whole["summary"][0]["reasons"])


def test_a_suite_that_needs_a_live_run_does_not_fail_an_offline_merge(project):
    write("test_it.py", MARKED)
    for k in (1, 2):
        project.runpytest(
            "-k", "not gated and not alone or 3", f"--lcdl-shard={k}/2", f"--lcdl-out=p/{k}{{suite}}.json"
        )
    assert main(["merge", *map(str, Path("p").iterdir()), "--out", "{suite}.json"]) == 0
    assert (report("test_gated.json")["deselected"], report("test_live.json")["skipped"]) == (3, 1)


def test_a_fault_makes_its_shard_and_the_merge_red(gateway):
    write_suite(4, gate={"min_pass_rate": 0})
    gateway.respond = lambda call: error(500, "down") if call.number == 2 else answer({"label": PARITY[0]})
    codes = [main(["run", "--suite", SUITE, "--live", f"--shard={k}/2", f"--out={k}.json"]) for k in (1, 2)]
    assert (sorted(codes), merge("1.json", "2.json"), report("merged.json")["verdict"]) == ([0, 1], 1, "incomplete")


def commit_again():
    git("init")
    git("commit", "--allow-empty", "-m", "More")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda: write_suite(5), {}, "their cases"),
        (lambda: write_suite(4, input={"labels": PARITY[::-1]}), {}, "the suite's file"),
        (lambda: write("pyproject.toml", "[tool.lcdl.models]\nsmall.params.top_p = 0.5"), {}, "the `params` of small"),
        (commit_again, {}, "their commit"),
        (list, {"model": "large"}, "their models"),
        (list, {"min_pass_rate": 0.1}, "the setting `gate`"),
        (list, {"shard": "2/3"}, "their number of shards"),
        (list, {"shard": "1/2"}, "overlap: both are shard 1/2"),
        (list, {"shard": None}, "part2.json is not the report of a shard"),
    ],
)
def test_parts_of_different_runs_are_refused(gateway, capsys, change, options, cause):
    commit_again()
    run(load_suite(write_suite(4)), live=True, shard="1/2", out="part1.json")
    change()
    run(load_suite(SUITE), **{"live": True, "shard": "2/2", "out": "part2.json", **options})
    assert merge("part1.json", "part2.json") == 2
    assert cause in capsys.readouterr().err
    assert not Path("merged.json").exists()


@pytest.mark.parametrize(
    ("name", "text", "status"), [("app/prompt.txt", "New", 2), ("app/prompt.txt", "Old", 0), ("r.jsonl", "New", 0)]
)
def test_parts_must_have_the_same_uncommitted_code_and_prompts(gateway, capsys, name, text, status):
    write(name, "Old")
    commit_again()
    git("add", name)
    commit_again()
    run(load_suite(write_suite(4)), live=True, shard="1/2", out="part1.json")
    write(name, text)
    run(load_suite(SUITE), live=True, shard="2/2", out="part2.json")
    assert merge("part1.json", "part2.json") == status
    assert ("their uncommitted edits" in capsys.readouterr().err) == bool(status)


def test_a_missing_part_is_named_and_no_part_is_overwritten_or_taken_for_a_baseline(gateway, capsys):
    write_suite(4)
    _, names = shards(3, live=True)
    assert merge("part2.json") == 2
    assert main(["merge", *names, "--out", "part1.json"]) == 2
    assert main(["run", "--suite", SUITE, "--baseline", "part1.json"]) == 2
    said = capsys.readouterr().err
    for cause in ("the shard 1/3, 3/3 is missing", "which is a report being merged", "is of one shard"):
        assert cause in said


def test_a_shard_replaces_the_recorded_replies_of_its_own_cases(gateway):
    write_suite(6, recording="r.jsonl")
    gateway.respond = parity_model(wrong=range(6))
    run(load_suite(SUITE), live=True)
    gateway.respond = parity_model()
    part = run(load_suite(SUITE), live=True, shard="1/2", out="part.json")
    replayed = run(load_suite(SUITE)).case_results
    assert [row.case_id for row in replayed if row.ok] == [row.case_id for row in part.case_results]
    assert len(Path("r.jsonl").read_text().splitlines()) == 1 + 6


@pytest.mark.parametrize("flags", ["--shard=0/2", "--shard=3/2", "--shard=x", "--shard=1/2 --prune", "--shard=1/2"])
def test_a_bad_shard_is_a_mistake(project, capsys, flags):
    assert main(["run", "--suite", str(write_suite(2)), *flags.split()]) == 2
    assert "shard" in capsys.readouterr().err


def test_merging_again_after_a_shard_was_rerun_keeps_the_first_report(gateway):
    write_suite(4)
    _, names = shards(2, live=True)
    main(["merge", *names, "--out", "nights/{time}.json"])
    run(load_suite(SUITE), live=True, shard="2/2", out="part2.json")
    main(["merge", *names, "--out", "nights/{time}.json"])
    assert len(list(Path("nights").iterdir())) == 2
