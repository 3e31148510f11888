"""`forge-lcdl history` reads a folder of nightly reports."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

from forge_lcdl.cli import main

from support import ROOT, live, parity_model, report, write

CASES = 20
BAD = range(10)
SHARD = {
    "part": 2,
    "of": 2,
    "digest": "x",
    "rows": [],
    "arms": [],
    "cases": 2,
    "selected": 2,
    "total": 2,
    "is_left_out": False,
}
MARKUP = "<img src=x>|\x1b[31m"


@pytest.fixture
def night(project, gateway):
    """Write the report of one night, made of the rows of two real runs."""
    live(CASES, out="out.json")
    right = report()
    gateway.respond = parity_model(wrong=range(CASES + 1))
    live(CASES, out="out.json")
    pairs = list(zip(right["case_results"], report()["case_results"], strict=True))

    def night(day, wrong=(), row=lambda number: {}, entry=(), facts=(), **keys):
        rows = [pair[n in wrong] | {"case_id": f"c{n}"} | row(n) for n, pair in enumerate(pairs)]
        passed = sum(row["ok"] for row in rows)
        data = right | {
            "suite_id": "s",
            "started_at_utc": f"{date(2026, 3, 1) + timedelta(day - 1)}T03:00:00{'Z' if day % 2 else '+00:00'}",
            "commit": f"{day:03}c0ffee0" * 4,
            "case_results": rows,
            "passed": passed,
            "failed": len(rows) - passed,
            "summary": [right["summary"][0] | dict(entry)],
            "facts": right["facts"] | dict(facts),
        }
        return write(f"nights/{keys.get('suite_id', 's')[:5]}-{day}.json", json.dumps(data | keys))

    return night


@pytest.fixture
def history(capsys):
    """Run the command, check its exit status, and give what it printed."""

    def history(status, *words):
        capsys.readouterr()
        assert main(["history", "nights", "--json=h.json", *words]) == status
        return "".join(capsys.readouterr())

    return history


def series():
    (only,) = report("h.json")["series"]
    return only


def fall_on_the_ninth(night, **fields):
    for day in range(1, 9):
        night(day)
    for day in range(9, 13):
        night(day, BAD, lambda n: {"served_model": "new"} | fields)


def test_a_fall_is_named_with_its_date_commit_model_and_cases(night, history):
    fall_on_the_ninth(night)
    printed = history(1, "--html=h.html", "--markdown=h.md")
    for text in (printed, Path("h.html").read_text(), Path("h.md").read_text()):
        assert "s, small: FALLEN (12 runs, on 20 of the latest 20 cases)" in text
        assert "fell from 100% to 50% on 2026-03-09 03:00 UTC at commit 009c0ffee0" in text
        assert "the served model changed from served to new; not recovered" in text
        assert "failing more since: c0, c1, c2" in text
    assert [run["pass_rate"] for run in series()["runs"]] == [1] * 8 + [0.5] * 4
    assert series()["fall"]["cases"] == [f"c{n}" for n in BAD]


def test_a_recovered_fall_is_named_and_a_second_fall_counts(night, history):
    fall_on_the_ninth(night)
    for day in range(13, 19):
        night(day)
    assert "; recovered on 2026-03-13" in history(0)
    assert series()["fall"]["recovered_at_utc"].startswith("2026-03-13")
    night(19, BAD)
    history(1)
    assert series()["fall"]["started_at_utc"].startswith("2026-03-19")
    assert len(series()["falls"]) == 2


def test_a_new_model_or_judge_is_told_without_a_fall(night, history):
    night(1)
    judge = {"model_id": "strict", "cost_usd": None, "labelled": 0}
    judge |= dict.fromkeys(["agreement", "corrected_rate", "interval", "uncorrected_because"])
    night(2, row=lambda n: {"served_model": "new"}, entry={"judge": judge})
    printed = history(0)
    assert "the served model changed from served to new" in printed
    assert "the judge changed from none to strict" in printed


def test_cost_and_latency_are_shown(night, history):
    night(1, entry={"cost_usd": 0.04, "latency_p50_seconds": 1.5})
    printed = history(0)
    assert "pass rate 100%  cost/1,000 $2.00  median 1.50 s" in printed
    assert "NOT JUDGED" in printed


def test_a_case_with_no_id_goes_by_its_location(night, history):
    for day in (1, 2):
        night(day, BAD if day == 2 else (), lambda n: {"case_id": f"row-{n:010}", "location": f"t.csv:{n + 2}"})
    assert "failing more since: t.csv:2, :3" in history(1)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"entry": {"verdict": "incomplete"}}, "incomplete"),
        ({"facts": {"has_ended": False}}, "incomplete"),
        ({"facts": {"is_filtered": True}}, "filtered or sampled"),
        ({"facts": {"shard": SHARD}}, "one shard of a run"),
        ({"deselected": 3}, "filtered or sampled"),
        ({"entry": {"stopped_early": True}}, "stopped early"),
        ({"choice": {"ranking": [], "spent_usd": None, "full_run_usd": None}}, "choosing a model"),
        ({"row": lambda n: {"source": "fake"}}, "fake replies"),
        ({"row": lambda n: {"source": "replay"}}, "replayed, so no new evidence"),
    ],
)
def test_a_run_that_is_no_evidence_is_named_and_left_out(night, history, changes, reason):
    night(4, BAD, **changes)
    line = f"left out, {reason}: nights/s-4.json (small)"
    assert line in history(2)
    for day in (1, 2, 3):
        night(day)
    assert line in history(0)
    assert len(series()["runs"]) == 3


def test_replays_do_not_mask_a_fall(night, history):
    fall_on_the_ninth(night)
    for day in range(13, 19):
        night(day, row=lambda n: {"source": "replay"})
    assert "not recovered" in history(1)


def test_one_models_faults_leave_the_others_run_in(project, gateway, history):
    answer = parity_model()
    gateway.respond = lambda call: answer(call) if call.body["model"] == "small" else None
    assert main(["run", "--suite", str(write("s.lcdl.yaml", SUITE)), "--live", "--out=nights/1.json"]) == 1
    assert "left out, incomplete: nights/1.json (large)" in history(0)
    assert series()["model_id"] == "small"


SUITE = """
task: llm_enum_route
models: [small, large]
cases: [{id: a, input: {text: number 2, labels: [even, odd]}, expect: {label: even}}]
"""


def test_a_report_counts_once_however_often_it_is_given(night, history):
    night(1)
    shutil.copy(night(2), "copy.json")
    assert main(["history", "nights", "nights/s-1.json", "copy.json", "--json=h.json"]) == 0
    assert len(series()["runs"]) == 2
    assert [(run["report"], run["reason"]) for run in report("h.json")["left_out"]] == [
        ("copy.json", "a copy of another report")
    ]


def test_edited_cases_are_no_fall(night, history):
    for day in range(1, 5):
        night(day)
        night(day + 4, range(8), lambda n: {"case_digest": "0" * 16} if n < 8 else {})
    assert "no fall found (8 runs, on 12 of the latest 20 cases)" in history(0)


def test_a_repeated_case_counts_once(night, history):
    night(1, [0], lambda n: {"case_id": "a", "repeat": n + 1} if n < 4 else {"case_id": "b", "repeat": n - 3})
    history(0)
    assert series()["runs"][0]["pass_rate"] == (0.75 + 1) / 2


def test_a_suite_that_drifts_is_judged_on_its_latest_runs(night, history):
    for day in range(1, 41):
        night(day, range(CASES) if day > 37 else (), lambda n, day=day: {"case_id": f"c{n + day}", "case_digest": None})
    assert "left out, too few cases shared with later runs: nights/s-1.json" in history(1)
    assert series()["fall"]["started_at_utc"].startswith("2026-04-07")


def test_runs_that_share_no_case_are_not_judged(night, history):
    night(1)
    night(2, BAD, lambda n: {"case_id": f"other{n}"})
    printed = history(0)
    assert "NOT JUDGED" in printed
    assert "no fall" not in printed


def test_replacing_the_cases_does_not_end_a_fall(night, history):
    fall_on_the_ninth(night)
    for day in (13, 14):
        night(day, BAD, lambda n: {"case_id": f"other{n}"})
        assert "FALLEN, and then its cases were replaced" in history(1)
    for day in range(1, 13):
        Path(f"nights/s-{day}.json").unlink()
    assert "no fall found" in history(0)


def test_the_first_releases_report_is_read(project, history):
    old = json.loads((ROOT / "tests/formats/1/report.json").read_text())
    for row in old["case_results"]:
        row["source"] = "live"
    write("nights/old.json", json.dumps(old))
    history(0)
    rates = {one["model_id"]: one["runs"][0]["pass_rate"] for one in report("h.json")["series"]}
    assert rates == {entry["model_id"]: pytest.approx(entry["pass_rate"]) for entry in old["summary"]}


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not JSON"), ('{"a": 1}', "is no report"), ('{"report_version": 99}', "a newer")]
)
def test_a_bad_report_is_named(night, history, text, cause):
    night(1)
    write("nights/deep/bad.json", text)
    printed = history(2)
    assert "nights/deep/bad.json" in printed
    assert cause in printed


def test_an_impossible_time_is_named(night, history):
    night(1, started_at_utc="2026-13-45T03:00:00Z")
    assert "nights/s-1.json is damaged: its started_at_utc" in history(2)


def test_a_missing_or_empty_folder_is_a_mistake(project, history):
    assert "cannot read the report nights" in history(2)
    Path("nights").mkdir()
    assert "no report of a whole, live run in nights" in history(2)


def test_its_own_files_in_the_folder_are_replaced_with_the_same(night, history):
    fall_on_the_ninth(night)
    flags = [f"--{kind}=nights/h.{kind}" for kind in ("json", "html", "markdown")]
    first = history(1, *flags), {path: path.read_bytes() for path in Path("nights").iterdir()}
    assert (history(1, *flags), {path: path.read_bytes() for path in Path("nights").iterdir()}) == first


@pytest.mark.parametrize("flag", ["--json", "--html", "--markdown"])
def test_no_report_is_overwritten(night, history, flag):
    night(1)
    main(["show", "out.json", "--html=out.html", "--markdown=out.md"])
    for name in ("nights/s-1.json", "out.json", "out.html", "out.md"):
        before = Path(name).read_bytes()
        assert f"over {name}, which" in history(2, flag, name)
        assert Path(name).read_bytes() == before


def test_a_long_history_prints_a_few_lines(night, history):
    for day in range(1, 121):
        night(day, BAD if day // 10 % 2 else (), lambda n, day=day: {"served_model": f"m{day}"})
    assert len(history(0).splitlines()) <= 13


def test_the_markdown_fits_a_comment_with_the_fallen_first(night, history):
    for suite in range(70):
        for day in (1, 2):
            wrong = BAD if (suite, day) == (69, 2) else ()
            night(day, wrong, lambda n: {"served_model": "<" * 80}, suite_id=f"{suite:05}{'<' * 80}")
    history(1, "--markdown=h.md")
    text = Path("h.md").read_text()
    assert len(text) <= 60_000
    assert text.startswith("# History\n\n## 00069")
    assert "more series did not fit" in text


def test_a_models_text_stays_text(night, history):
    fall_on_the_ninth(night, served_model=MARKUP)
    assert "\x1b" not in history(1, "--html=h.html", "--markdown=h.md")
    for name in ("h.html", "h.md"):
        assert "<img" not in Path(name).read_text()
        assert "&lt;img" in Path(name).read_text()


def test_the_chart_shows_the_fall_and_fits_a_phone(night, history, open_page):
    fall_on_the_ninth(night)
    history(1, "--html=page.html")
    page = open_page()
    page.emulate(width=360, scheme="dark")
    points = [point.rect for point in page.all("svg circle")]
    assert [point["y"] > points[0]["y"] for point in points] == [False] * 8 + [True] * 4
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_the_headline_says_that_the_latest_runs_were_not_judged(night, history):
    for day in range(1, 6):
        night(day, entry={"verdict": "incomplete"} if day in (2, 4, 5) else {})
    assert "no fall found, then NOT JUDGED for 2 incomplete runs" in history(0)
