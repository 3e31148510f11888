"""Reviewing a change: a baseline from git, the answers before and now, and a baseline's quiet diff."""

import json
import re
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import load_suite
from forge_lcdl.cli import main

from support import answer, git, parity_cases, parity_model, report, run, write, write_suite

KEPT = {"min_pass_rate": 0.1, "baseline": "base.json"}


def commit():
    git("init", "-b", "main")
    git("add", "-A")
    git("commit", "-m", "A change")


def apologies(gateway, texts, served="v1", name="s.lcdl.json", **gate):
    """Write a suite whose answers pass if they are sorry, and have the gateway give these."""
    cases = [
        {"id": f"n{n}", "input": {"text": f"number {n}"}, "expect": {"$contains": "sorry"}} for n in range(len(texts))
    ]
    task = {"id": "reply", "system": "Mind the secret sauce.", "prompt": "{{ text }}"}
    gateway.respond = lambda call: answer(texts[call.number], served=served)
    return load_suite(write(name, json.dumps({"task": task, "cases": cases, "gate": {**KEPT, **gate}})))


def test_a_baseline_that_is_renewed_in_a_branch_hides_nothing(gateway):
    suite = load_suite(write_suite(20, "evals/[a] é.lcdl.json", id="a", gate={**KEPT, "baseline": "[a] é.json"}))
    run(suite, live=True, update_baseline=True)
    commit()
    gateway.respond = parity_model(wrong=range(8))
    renewing = run(suite, live=True, update_baseline=True, baseline_ref="main")
    assert (renewing.verdict, report("evals/[a] é.json")["failed"]) == ("fail", 8)
    assert run(suite, live=True).verdict == "pass"
    Path("evals/[a] é.json").unlink()
    assert len(run(suite, live=True, baseline_ref="main").summary[0].baseline.broke) == 8
    run(suite, live=True, baseline_ref="main", shard="1/1", out="part.json")
    assert main(["merge", "part.json", "--out", "whole.json"]) == 1


def test_a_suite_that_the_ref_lacks_is_compared_with_its_working_copy(gateway):
    suite = load_suite(write_suite(4, gate=KEPT))
    commit()
    run(suite, live=True, update_baseline=True)
    result = run(suite, live=True, baseline_ref="main")
    assert result.summary[0].baseline.paired == 4
    assert "main lacks the baseline base.json, so the suite counts as new" in result.notes[0]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "moved/parity.lcdl.json"},
        {"gate": {**KEPT, "baseline": "renamed.json"}},
        {"id": "renamed"},
        {"id": "renamed", "gate": {**KEPT, "baseline": "{suite}.json"}},
        {"cases": [{**case, "id": f"new-{case['id']}"} for case in parity_cases(8)] + parity_cases(20)[8:]},
        {"models": ["large"]},
    ],
    ids=["folder", "file", "suite", "suite-and-file", "cases", "model"],
)
def test_renaming_something_hides_nothing_either(gateway, change):
    run(load_suite(write_suite(20, gate=KEPT)), live=True, update_baseline=True)
    write("package.json", "{}")
    write("schema.json", '{"required": ["case_results"]}')
    commit()
    git("rm", "base.json", "package.json", "schema.json")
    gateway.respond = parity_model(wrong=range(8))
    suite = load_suite(write_suite(**{"cases": 20, "gate": KEPT, **change}))
    assert run(suite, live=True, update_baseline=True).verdict == "pass"
    result = run(suite, live=True, baseline_ref="main")
    assert (result.verdict, len(result.summary[0].baseline.broke)) == ("fail", 8)


def test_new_cases_and_models_are_compared_with_the_working_copy(gateway):
    run(load_suite(write_suite(3, gate=KEPT, models=["a", "b"])), live=True, update_baseline=True)
    commit()
    suite = load_suite(write_suite(20, gate=KEPT, models=["a", "b", "c"]))
    run(suite, live=True, update_baseline=True)
    result = run(suite, live=True, baseline_ref="main")
    assert (result.verdict, [entry.baseline.paired for entry in result.summary]) == ("pass", [20] * 3)
    assert "the working copy's for 54 new or edited rows" in result.notes[0]


def reworded(cases, ids=""):
    return [{**case, "id": ids + case["id"], "input": {"text": case["input"]["text"] + " ."}} for case in cases]


@pytest.mark.parametrize(
    ("cases", "wrong", "options", "verdict", "reason"),
    [
        (reworded(parity_cases(20)), 12, {}, "inconclusive", "only 0 of the git ref's 20 cases"),
        (reworded(parity_cases(20), "new-"), 12, {}, "inconclusive", "only 0 of the git ref's 20 cases"),
        (reworded(parity_cases(20)), 12, {"sample": 10}, "inconclusive", "only 0 of the git ref's 20 cases"),
        (parity_cases(8) + reworded(parity_cases(20))[8:], 8, {}, "fail", "own cases, worse than the baseline: 8"),
        (parity_cases(80), 3, {}, "inconclusive", "own cases, the pass rate fell from 100% to 85%"),
        (parity_cases(80), 0, {"sample": 30}, "pass", "not shown to be worse"),
        (reworded(parity_cases(5)) + parity_cases(20)[5:], 2, {}, "pass", "not shown to be worse"),
    ],
    ids=[
        "edited",
        "replaced",
        "edited-and-sampled",
        "edited-and-broken",
        "outnumbered",
        "added-and-sampled",
        "a-few-edited",
    ],
)
def test_the_working_copys_rows_cannot_stand_in_for_the_refs(gateway, cases, wrong, options, verdict, reason):
    run(load_suite(write_suite(20, gate=KEPT)), live=True, update_baseline=True)
    commit()
    gateway.respond = parity_model(wrong=range(wrong))
    suite = load_suite(write_suite(cases, gate=KEPT))
    run(suite, live=True, update_baseline=True)
    result = run(suite, live=True, baseline_ref="main", **options)
    assert (result.verdict, reason in " ".join(result.summary[0].reasons)) == (verdict, True)
    run(suite, live=True, baseline_ref="main", shard="1/1", out="part.json", **options)
    assert main(["merge", "part.json", "--out", "whole.json"]) == (verdict != "pass")


@pytest.mark.parametrize(
    ("change", "verdict"),
    [({}, "fail"), ({"id": "twin"}, "pass"), ({"cases": reworded(parity_cases(20))}, "pass")],
    ids=["the-suite", "another-with-its-cases", "another-with-its-name"],
)
def test_a_baseline_that_was_left_behind_is_found_by_its_own_suite_only(gateway, monkeypatch, change, verdict):
    run(load_suite(write_suite(20, gate=KEPT)), live=True, update_baseline=True)
    commit()
    gateway.respond = parity_model(wrong=range(8))
    suite = load_suite(write_suite(**{"cases": 20, "name": "sub/parity.lcdl.json", "gate": KEPT, **change}))
    monkeypatch.chdir("sub")
    run(suite, live=True, update_baseline=True)
    assert run(suite, live=True, baseline_ref="main").verdict == verdict


def test_a_baseline_with_a_merge_conflict_says_so(gateway, capsys):
    run(load_suite(write_suite(2, gate=KEPT)), live=True, update_baseline=True)
    write("base.json", Path("base.json").read_text().replace("[\n", "[\n<<<<<<< HEAD\n", 1))
    assert main(["run", "--suite", "parity.lcdl.json", "--live", "--update-baseline"]) == 2
    assert "has git's conflict markers: check out either side" in capsys.readouterr().err


def test_a_change_at_the_end_of_a_long_answer_is_shown_and_renewed(gateway):
    start = "We are sorry. " + "".join(f"Clause {n} applies. " for n in range(400))
    run(apologies(gateway, [f"{start}Refund denied."]), live=True, update_baseline=True)
    run(apologies(gateway, [f"{start}Refund granted."]), live=True, update_baseline=True, markdown="r.md")
    assert re.search("Refund <del>denied.*Refund <ins>granted", Path("r.md").read_text())
    assert "granted" in Path("base.json").read_text()
    assert gateway.url not in Path("base.json").read_text()


@pytest.mark.parametrize("ref", ["origin/trunk", "--help", "main:parity.lcdl.json"])
def test_a_ref_that_git_lacks_is_refused_before_any_call(gateway, capsys, ref):
    write_suite(4)
    commit()
    assert main(["run", "--suite", "parity.lcdl.json", "--live", f"--baseline-ref={ref}"]) == 2
    assert f'cannot find the git ref "{ref}"' in capsys.readouterr().err
    assert not gateway.calls


def test_a_report_names_its_commit_and_its_path_the_time(gateway):
    suite = load_suite(write_suite(1))
    assert run(suite, live=True).commit is None
    commit()
    result = run(suite, live=True, out="nights/{time}.json")
    assert report(f"nights/{result.started_at_utc.replace(':', '')}.json")["commit"] == git("rev-parse", "HEAD")


def test_the_markdown_marks_the_words_that_differ(gateway):
    run(apologies(gateway, ["So sorry.", "So sorry, madam.", "I am sorry", "No."]), live=True, update_baseline=True)
    suite = apologies(gateway, ["So sorry.", "So sorry, <b>|sir.", "I am busy", "No, sorry."], served="v2")
    since = run(suite, live=True, markdown="r.md").summary[0].baseline
    assert (since.changed, since.broke, since.fixed) == (["n1"], ["n2"], ["n3"])
    text = Path("r.md").read_text()
    assert "| So sorry, <del>madam</del>. | So sorry, <ins>&lt;b&gt;\\|sir</ins>. |" in text
    assert "| I am <del>sorry</del> | I am <ins>busy</ins> |" in text
    assert "the served model changed from v1 to v2" in text
    assert "1 answer changed with the same outcome" in text


def test_repeats_in_another_order_are_no_change(gateway):
    suite = apologies(gateway, ["sorry"])
    for texts, changed in [("AB", None), ("BA", []), ("BC", ["n0"])]:
        waiting = list(texts)
        gateway.respond = lambda call, waiting=waiting: answer(f"sorry {waiting.pop(0)}")
        result = run(suite, live=True, jobs=1, repeat=2, update_baseline=changed is None, markdown="r.md")
        assert changed is None or result.summary[0].baseline.changed == changed
    assert "sorry <del>A</del> | sorry <ins>C</ins>" in Path("r.md").read_text()


@pytest.mark.parametrize("suites", [1, 7])
def test_the_markdown_of_a_whole_run_fits_a_comment(gateway, suites):
    count = 140 // suites
    flags = [f"--suite=s{n}.lcdl.json" for n in range(suites)]
    for n in range(suites):
        apologies(gateway, ["so sorry & sad " * 300] * count, name=f"s{n}.lcdl.json", baseline="{suite}.base.json")
    assert main(["run", *flags, "--live", "--update-baseline"]) == 0
    gateway.respond = lambda call: answer(f"{'sorry' if call.number % 2 else 'tough'} <luck> " * 300)
    assert main(["run", *flags, "--live", "--markdown=r.md"]) == 1
    text = Path("r.md").read_text()
    assert 30_000 < len(text) <= 60_000
    assert len(re.findall(r"(?:^|\n\n)## FAIL", text)) == suites
    assert text.count("<details") == text.count("</details>") == 2 * suites
    assert min(text.count("| broke |"), text.count("| changed |")) >= suites


def test_the_markdown_of_hundreds_of_suites_keeps_the_one_that_failed(project):
    run(load_suite(write_suite(1)), out="r.json")
    for n in range(300):
        one = {
            **report("r.json"),
            "suite_id": f"s{n}",
            "suite_name": "n" * 300,
            "verdict": "fail" if n == 299 else "pass",
        }
        write(f"all/{n}.json", json.dumps(one))
    main(["show", *(f"all/{n}.json" for n in range(300)), "--markdown=r.md"])
    text = Path("r.md").read_text()
    assert len(text) <= 60_000
    assert text.startswith("## FAIL")
    assert text.endswith("more suites are not shown.\n")


def test_renewing_a_baseline_changes_only_the_rows_that_changed(gateway):
    def renewed(texts, **keys):
        before = Path("base.json").read_text().splitlines()
        run(apologies(gateway, texts, **keys), live=True, update_baseline=True)
        now = Path("base.json").read_text().splitlines()
        assert "secret sauce" not in "".join(now)
        return now != before and re.findall(r'"case_id": "(\w+)"', "".join(line for line in now if line not in before))

    texts = ["sorry", "so sorry", "no", "never"]
    run(apologies(gateway, texts), live=True, update_baseline=True)
    assert renewed(texts) is False
    texts[1] = "very sorry"
    assert renewed(texts) == ["n1"]
    assert set(report("base.json")["texts"].values()) == set(texts)
    assert renewed(texts, served="v2") == ["n0", "n1", "n2", "n3"]
    assert renewed(texts[:3], served="v2") == ["n2"]  # Its line has lost its comma.
    assert (report("base.json")["passed"], report("base.json")["failed"]) == (2, 1)
