import itertools
import json

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import BenchmarkSuite

from support import answer, live, parity_cases, parity_model, parity_suite, report, run, write, write_suite

VARIANTS = {"plain": {}, "careful": {"input": {"instructions": "Think twice."}}}
SETTINGS = {"variants": VARIANTS, "gate": {"min_pass_rate": 0.5}, "recording": "r.jsonl"}


@pytest.fixture
def care_helps(gateway):
    gateway.respond = lambda call: parity_model(() if "twice" in json.dumps(call.body) else range(7))(call)


def test_each_variant_is_paired_with_the_first(care_helps):
    plain, careful = live(parity_suite(20, **SETTINGS)).summary
    assert plain.versus is None
    assert careful.variant == "careful"
    assert careful.versus["finding"] == "better"
    assert careful.versus["p_value"] == 2 / 2**7
    assert careful.versus["fixed"] == [f"n{n}" for n in range(7)]


def test_ids_summary_and_filter(project, care_helps):
    write_suite(20, **SETTINGS)
    result = project.runpytest("--live", "-v")
    result.stdout.fnmatch_lines(["*::n0@plain XFAIL*", "*::n0@careful PASSED*", "*against plain: better (7 fixed*"])
    project.runpytest("--lcdl-variant=careful").assert_outcomes(passed=20)
    project.runpytest("--lcdl-variant=carful").stderr.fnmatch_lines(['*no suite*did you mean "careful"?'])


def test_equal_requests_of_two_variants_replay_apart(gateway):
    labels = itertools.cycle(["even", "odd"])
    gateway.respond = lambda call: answer({"label": next(labels)})
    suite = parity_suite(1, variants={"a": {}, "b": {}}, recording="r.jsonl")
    live(suite, jobs=1)
    replayed = run(suite).case_results
    assert [row.ok for row in replayed] == [True, False]
    assert replayed[1].warnings == []


def test_adding_variants_keeps_the_recording_and_the_baseline(gateway, care_helps):
    live(parity_suite(20, recording="r.jsonl"), out="base.json")
    plain, careful = live(parity_suite(20, **SETTINGS), resume=True, baseline="base.json").summary
    assert len(gateway.calls) == 40
    assert plain.baseline.paired == 20
    assert len(careful.baseline.fixed) == 7


def test_a_variant_overrides_parts_of_a_prompt_and_params(gateway):
    task = {"id": "own", "system": "Be {{ tone }}.", "prompt": "{{ text }}", "output_schema": {"type": "object"}}
    variants = {
        "a": {"input": {"tone": "kind"}},
        "b": {"input": {"tone": "curt"}, "task": {"prompt": "Q: {{ text }}"}, "params": {"temperature": None}},
    }
    live(BenchmarkSuite("own", cases=parity_cases(1), task=task, variants=variants), jobs=1)
    first, second = (call.body for call in gateway.calls)
    assert first["temperature"] == 0
    assert "temperature" not in second
    assert second["messages"][0]["content"].startswith("Be curt.")
    assert second["messages"][1]["content"] == "Q: number 0"


@pytest.mark.parametrize(
    ("variant", "words"),
    [
        ({"input": {"text": "x"}}, "every case has its own"),
        ({"input": {"labels": ["yes", "no"]}}, r"\(in the variant other\)"),
        ({"task": "no_such_task"}, "no_such_task"),
        ({"task": {"prompt": "x"}}, "needs an id and a prompt"),
        ({"model": "x"}, "model"),
    ],
)
def test_mistakes(project, variant, words):
    with pytest.raises(SetupError, match=words):
        run(parity_suite(2, variants={"plain": {}, "other": variant}))


@pytest.mark.parametrize("order", [1, -1])
def test_a_marked_test_has_variants(project, care_helps, order):
    marks = [
        '@pytest.mark.parametrize("n", range(20))',
        '@pytest.mark.parametrize("prompt, heat", [("Go.", 0), ("Think twice.", 1)], ids=["go-on", "go-slow"])',
    ][::order]
    project.makepyfile(f"""
        import pytest

        @pytest.mark.lcdl_eval(min_pass_rate=0.5, variant_param="prompt", recording="r.jsonl")
        {marks[0]}
        {marks[1]}
        def test_parity(prompt, heat, n, lcdl_chat):
            assert ["even", "odd"][n % 2] in lcdl_chat([{{"content": f"{{prompt}} number {{n}}"}}]).body
    """)
    assert project.runpytest("--live", "--lcdl-repeat=2", "--lcdl-out=out.json").ret == 0
    first, second = report()["summary"]
    assert first["variant"] == "go-on"
    assert second["versus"]["fixed"] == [str(n) for n in range(7)]
    assert report()["case_results"][0]["input"] == {"n": 0}
    project.runpytest("--lcdl-variant=go-slow").assert_outcomes(passed=20)


def test_a_field_that_the_prompt_does_not_use_is_a_mistake(project):
    task = {"id": "own", "prompt": "{{ tone }} {{ text }}"}
    variants = {"a": {}, "b": {"input": {"ton": "curt"}}}
    with pytest.raises(SetupError, match='does not use "ton"'):
        run(BenchmarkSuite("own", cases=parity_cases(1), task=task, input={"tone": "kind"}, variants=variants))


def test_one_that_skipped_cases_is_not_recommended(project, gateway):
    write("pyproject.toml", "[tool.lcdl.models.small]\nprice = {input = 1, output = 1}")
    project.makepyfile("""
        import pytest

        @pytest.mark.lcdl_eval(variant_param="prompt")
        @pytest.mark.parametrize("prompt", ["shy", "bold"])
        @pytest.mark.parametrize("n", range(3))
        def test_it(prompt, n, lcdl_chat):
            if prompt == "shy" and n:
                pytest.skip()
            lcdl_chat([{"content": f"number {n}"}])
    """)
    project.runpytest("--live").stdout.fnmatch_lines(["*no recommendation: one that passes was asked fewer cases*"])


def test_a_variant_must_be_crossed_with_the_cases(project):
    project.makepyfile("""
        import pytest

        @pytest.mark.lcdl_eval(variant_param="prompt")
        @pytest.mark.parametrize("prompt, n", [("a", 1), ("b", 2)])
        def test_it(prompt, n): pass
    """)
    project.runpytest().stdout.fnmatch_lines(['*variant_param: give "prompt" a parametrize of its own*'])
