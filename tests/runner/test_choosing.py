import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.cli import main

from support import error, live, parity_model, parity_suite, report, run, write, write_suite

PRICES = {"dear": 30, "cheap": 1, "middle": 5}
SETTINGS = {"models": list(PRICES), "gate": {"min_pass_rate": 0.8}, "recording": "r.jsonl"}
HALF = range(100)


@pytest.fixture
def models(gateway):
    """Call it with the cases that each model gets wrong."""
    tables = [f"[tool.lcdl.models.{name}]\nprice = {{input = {usd}, output = 0}}\n" for name, usd in PRICES.items()]
    write("pyproject.toml", "".join(tables))

    def script(**wrong):
        gateway.respond = lambda call: parity_model(wrong.get(call.body["model"], ()))(call)

    return script


def choose(count=200, settings=(), **options):
    return live(parity_suite(count, **{**SETTINGS, **dict(settings)}), choose=True, **options)


def verdicts(result):
    return {entry.model_id: entry.verdict for entry in result.summary}


def test_it_stops_at_the_cheapest_that_passes(gateway, models):
    models(cheap=HALF)
    result = choose()
    assert result.verdict == "pass"
    assert result.recommended_model == "middle"
    assert verdicts(result) == {"cheap": "fail", "middle": "pass", "dear": "inconclusive"}
    assert Counter(call.body["model"] for call in gateway.calls)["dear"] == 3
    assert len(gateway.calls) < 100
    assert result.choice["spent_usd"] == pytest.approx(sum(PRICES[call.body["model"]] for call in gateway.calls) * 5e-5)
    assert result.choice["full_run_usd"] == pytest.approx(200 * 50 * 36 / 1e6)


def test_jobs_replay_and_pytest_give_the_same_rows(project, models):
    models(cheap=HALF, middle=range(20))
    first = choose(jobs=16)
    expected = [(row.model_id, row.case_id) for row in first.case_results]
    replayed = run(parity_suite(200, **SETTINGS), choose=True)
    assert [(row.model_id, row.case_id) for row in replayed.case_results] == expected
    write_suite(200, **SETTINGS)
    assert project.runpytest("--live", "--lcdl-choose", "--lcdl-jobs=1", "--lcdl-out=out.json").ret == 0
    assert [(row["model_id"], row["case_id"]) for row in report()["case_results"]] == expected
    assert main(["show", "out.json"]) == 0


def test_todays_price_wins_over_the_recorded_one(models):
    models()
    live(parity_suite(20, **SETTINGS))
    write("pyproject.toml", Path("pyproject.toml").read_text().replace("input = 1,", "input = 100,"))
    assert choose(20, resume=True).recommended_model == "middle"
    assert run(parity_suite(20, **SETTINGS)).recommended_model == "middle"


def test_a_run_that_stopped_for_its_gate_cannot_pass_a_baseline_later(gateway):
    live(100, out="base.json")
    live(100, min_pass_rate=0.3, stop_early=True, out="short.json")
    assert main(["show", "short.json", "--baseline", "base.json"]) == 1


def test_a_baseline_with_too_few_cases_is_refused_before_any_call(gateway):
    live(100, sample=5, out="base.json")
    with pytest.raises(SetupError, match="only 5 of these 100 cases"):
        live(100, baseline="base.json", stop_early=True)
    assert len(gateway.calls) == 5


def test_none_passes(models):
    models(cheap=HALF, middle=HALF, dear=HALF)
    result = choose()
    assert result.verdict == "fail"
    assert result.recommended_model is None


@pytest.mark.parametrize("good_calls", [0, 10])
def test_a_cheaper_model_that_breaks_down_is_not_passed_over(gateway, models, good_calls):
    calls = itertools.count()

    def respond(call):
        if call.body["model"] == "cheap" and next(calls) >= good_calls:
            return error(401, "bad key")
        return parity_model()(call)

    gateway.respond = respond
    result = choose()
    assert result.verdict == "incomplete"
    assert result.recommended_model is None
    assert Counter(call.body["model"] for call in gateway.calls)["middle"] == 3


def test_a_budget_leaves_it_incomplete(models):
    result = choose(max_calls=15)
    assert result.verdict == "incomplete"
    assert result.recommended_model is None


def test_with_confidence_it_halts_at_a_model_near_the_gate(models):
    models(cheap=range(10))
    result = choose(50, confidence=0.95)
    assert result.verdict == "inconclusive"
    assert result.recommended_model is None


@pytest.mark.parametrize(("wrong", "chosen"), [(range(2), "cheap"), (range(3), "middle")])
def test_a_small_suite_is_judged_by_its_count(models, wrong, chosen):
    models(cheap=wrong)
    assert choose(10).recommended_model == chosen


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gate": {}}, "needs a gate"),
        ({"models": ["cheap"]}, "several models or variants"),
        ({"models": ["cheap", "unknown"]}, "needs the cost of unknown: give it a `price`"),
        ({"gate": {"min_pass_rate": 0.8, "min_recall": 0.5}}, "min_recall"),
    ],
)
def test_what_is_refused(gateway, models, settings, words):
    with pytest.raises(SetupError, match=words):
        choose(settings=settings)
    assert gateway.calls == []


def test_the_gates_own_baseline_is_ignored_and_the_flag_is_refused(gateway, models):
    with pytest.raises(SetupError, match="cannot be used with --lcdl-baseline"):
        choose(baseline="base.json")
    assert gateway.calls == []
    models()
    result = choose(settings={"gate": {"min_pass_rate": 0.8, "baseline": "base.json"}})
    assert (result.verdict, result.recommended_model) == ("pass", "cheap")


def growing(gateway, tokens, **wrong):
    """Have each model named in `tokens` take that many for every prompt after its third."""
    asked = Counter()

    def respond(call):
        model = call.body["model"]
        asked[model] += 1
        reply = parity_model(wrong.get(model, ()))(call)
        if asked[model] > 3:
            reply.body["usage"]["prompt_tokens"] = tokens.get(model, 50)
        return reply

    gateway.respond = respond


@pytest.mark.parametrize(
    ("tokens", "wrong", "chosen", "others"),
    [
        ({"cheap": 500}, {}, "middle", {"cheap": "pass", "dear": "inconclusive"}),
        ({"cheap": 500}, {"middle": HALF}, "cheap", {"middle": "fail", "dear": "inconclusive"}),
        ({"cheap": 500, "middle": 5000}, {}, "cheap", {"middle": "pass", "dear": "inconclusive"}),
        ({"cheap": 5000, "middle": 5000}, {}, "dear", {"cheap": "pass", "middle": "pass"}),
    ],
)
def test_it_tests_those_that_now_look_cheaper(project, gateway, models, tokens, wrong, chosen, others):
    growing(gateway, tokens, **wrong)
    result = choose(jobs=1)
    assert (result.recommended_model, verdicts(result)) == (chosen, {chosen: "pass", **others})
    assert len(gateway.calls) < 150
    write_suite(200, **SETTINGS)
    assert project.runpytest("--lcdl-choose", "--lcdl-out=out.json").ret == 0
    assert report()["recommended_model"] == chosen
    assert len(report()["case_results"]) == len(result.case_results)


def test_a_model_that_looks_cheaper_and_breaks_down_leaves_it_incomplete(gateway, models):
    growing(gateway, {"cheap": 500})
    respond, calls = gateway.respond, itertools.count()
    gateway.respond = lambda call: (
        error(401, "bad key") if call.body["model"] == "middle" and next(calls) >= 5 else respond(call)
    )
    result = choose(jobs=1)
    assert (result.verdict, result.recommended_model) == ("incomplete", None)


def test_with_confidence_copies_of_a_case_count_once(models):
    models()
    suite = parity_suite(60, **{**SETTINGS, "recording": None})
    suite = replace(suite, cases=[replace(suite.cases[n % 3], case_id=f"copy{n}") for n in range(60)])
    assert live(suite, choose=True, confidence=0.95).verdict == "inconclusive"
    suite = replace(suite, models=["cheap"])
    assert not live(suite, stop_early=True, confidence=0.95).summary[0].stopped_early
    assert live(suite, stop_early=True).summary[0].stopped_early


def test_a_marked_test_is_chosen_for(project, models):
    models(cheap=HALF)
    project.makepyfile("""
        import pytest

        @pytest.mark.lcdl_eval(min_pass_rate=0.8, models=["dear", "cheap", "middle"], concurrent=True)
        @pytest.mark.parametrize("n", [pytest.param(n, marks=[pytest.mark.skip] if n % 5 else []) for n in range(200)])
        def test_parity(n, lcdl_chat):
            assert ["even", "odd"][n % 2] in lcdl_chat([{"role": "user", "content": f"number {n}"}]).body
    """)
    result = project.runpytest("--live", "--lcdl-choose")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*recommended: middle*", "*choosing spent about $*", "*dear: left untested*"])
    project.runpytest("--live", "--lcdl-choose", "--lf").stderr.fnmatch_lines(["*choosing needs*"])


@pytest.mark.parametrize(("wrong", "verdict"), [((), "pass"), (HALF, "fail")])
def test_stopping_early_against_a_baseline(gateway, wrong, verdict):
    live(200, out="base.json")
    gateway.respond = parity_model(wrong)
    (entry,) = live(200, baseline="base.json", stop_early=True).summary
    assert entry.verdict == verdict
    assert entry.stopped_early
    assert entry.cases < 110


def test_it_goes_on_until_both_the_gate_and_the_baseline_have_passed(gateway):
    gateway.respond = parity_model(range(20))
    live(200, out="base.json", min_pass_rate=0)
    (entry,) = live(200, baseline="base.json", min_pass_rate=0.91, stop_early=True).summary
    assert entry.verdict == "fail"
    assert entry.cases == 200


def test_a_sample_is_the_same_in_pytest_and_the_runner(project, gateway):
    drawn = [row.case_id for row in live(100, sample=5, seed=3).case_results]
    write_suite(100)
    result = project.runpytest("--live", "--lcdl-sample=5", "--lcdl-seed=3", "--lcdl-out=out.json")
    result.assert_outcomes(passed=5, deselected=95)
    assert [row["case_id"] for row in report()["case_results"]] == drawn
    assert [row.case_id for row in live(100, sample=5).case_results] != drawn


class TestDryRun:
    def test_it_counts_and_prices_with_no_key(self, project, gateway, models, monkeypatch):
        live(parity_suite(4, models=["cheap"], recording="r.jsonl"))
        monkeypatch.delenv("LLM_API_KEY")
        write_suite(10, models=["cheap", "dear"], recording="r.jsonl")
        before = Path("r.jsonl").read_bytes()
        result = project.runpytest("--lcdl-dry-run", "--lcdl-resume", "--lcdl-out=out.json")
        assert result.ret == 0
        result.stdout.fnmatch_lines(["parity: a live run would make 16 calls, for about $0.0153", "  cheap: 6 calls*"])
        assert Path("r.jsonl").read_bytes() == before
        assert not Path("out.json").exists()
        assert len(gateway.calls) == 4

    def test_it_says_what_it_cannot_know(self, project):
        result = run(parity_suite(3), dry_run=True, repeat=2)
        assert result.notes[0] == "a live run would make 6 calls, at an unknown cost"
        assert not Path(".lcdl_cache").exists()

    def test_it_runs_no_code_of_the_users(self, project):
        project.makepyfile("""
            import pytest

            @pytest.mark.lcdl_eval
            def test_app():
                open("ran", "w").close()
        """)
        result = project.runpytest_subprocess("--lcdl-dry-run", "-n2")
        result.stdout.fnmatch_lines(["test_app: its calls cannot be known*"])
        assert not Path("ran").exists()
