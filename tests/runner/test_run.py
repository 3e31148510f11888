import json
import sys
import threading
import time
from dataclasses import dataclass, replace

import pytest

from forge_lcdl import SetupError, TaskSpec
from forge_lcdl.benchmarks import (
    BenchmarkCase,
    BenchmarkRunConfig,
    BenchmarkSuite,
    get_suite,
    list_suite_ids,
    register_suite,
)
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import ChatResult

from support import (
    answer,
    error,
    in_turn,
    live,
    one_case,
    outcomes,
    parity_cases,
    parity_model,
    parity_suite,
    run,
    write,
)

pytestmark = pytest.mark.usefixtures("project")
HELLO = [{"role": "user", "content": "number 2"}]


def test_the_baseline_passes_on_its_fakes():
    suite = get_suite("cheap_model_baseline")
    assert outcomes(run(suite)) == ["passed"] * 5


def test_the_baseline_fails_on_wrong_answers():
    suite = get_suite("cheap_model_baseline")
    wrong = [json.loads(json.dumps(case.fake)) for case in suite.cases]
    wrong[0]["yes"] = True
    wrong[1]["label"] = "bug"
    wrong[2]["quantity"] = 5
    wrong[3]["subproblems"][2]["depends_on"] = ["s1"]
    wrong[4]["draft_pack"]["nodes"]["n2"]["depends_on"] = []
    cases = [replace(case, fake=fake) for case, fake in zip(suite.cases, wrong, strict=True)]
    assert outcomes(run(replace(suite, cases=cases))) == ["wrong_answer"] * 5


def test_a_suite_may_be_registered_twice():
    register_suite(parity_suite(1))
    register_suite(parity_suite(1))
    assert list_suite_ids() == ["cheap_model_baseline", "lcdl_dogfood_alpha", "parity"]


def test_two_registered_suites_cannot_share_an_id():
    register_suite(parity_suite(1))
    with pytest.raises(SetupError, match="two suites have the id"):
        register_suite(parity_suite(2))


def test_an_unknown_suite_is_told_the_known_ones():
    register_suite(parity_suite(1))
    with pytest.raises(SetupError, match=r"unknown suite.*parity"):
        get_suite("parrot")


@pytest.mark.parametrize(
    "options",
    [
        {"jobs": 0},
        {"repeat": 1.5},
        {"min_pass_rate": 90},
        {"confidence": 1},
        {"max_cost": float("nan")},
        {"out": ""},
        {"resume": True},
    ],
)
def test_a_bad_option_is_named(options):
    (name,) = options
    with pytest.raises(SetupError, match=name.replace("_", "-")):
        BenchmarkRunConfig(**options)


@pytest.mark.parametrize(
    ("suite", "words"),
    [
        (parity_suite(0), "no cases"),
        (parity_suite(1, gate={"min_rate": 1}), 'did you mean "min_pass_rate"'),
        (BenchmarkSuite("s", cases=[BenchmarkCase("a", "nope")] * 2), r'unknown task "nope"(.|\n)*"a" is repeated'),
        (one_case(marks="smoke"), "must be a list"),
        (one_case(expect={"label": {1, 2}}), "must be JSON data"),
        (one_case(case_mode="dogfood"), "unknown probe"),
    ],
)
def test_a_suite_made_in_python_is_checked_too(suite, words):
    with pytest.raises(SetupError, match=words):
        run(suite)


def test_offline_a_case_with_no_fake_is_an_error():
    (row,) = run(parity_suite(1)).case_results
    assert row.outcome == "error"
    assert row.source is None
    assert row.attempts == 0
    assert "--live" in row.error


@pytest.mark.parametrize(
    ("fake", "outcome", "attempts"),
    [(["?", {"label": "even"}], "passed", 2), ({"label": "odd"}, "wrong_answer", 1), ("?", "invalid_output", 3)],
)
def test_an_invalid_reply_is_asked_again_but_a_wrong_one_is_not(fake, outcome, attempts):
    (row,) = run(one_case(max_attempts=3, fake=fake)).case_results
    assert row.outcome == outcome
    assert row.attempts == attempts


def asserts(output, case):
    assert output["label"] == "odd", "not odd"


async def denies(output, case):
    return False


@pytest.mark.parametrize(
    ("check", "outcome", "status"),
    [
        (None, "passed", "skipped"),
        (lambda output, case: None, "passed", "pass"),
        (lambda output, case: case.case_id == "n0", "passed", "pass"),
        (lambda output, case: [], "wrong_answer", "fail"),
        (asserts, "wrong_answer", "fail"),
        (denies, "wrong_answer", "fail"),
        (lambda output, case: output["missing"], "error", "skipped"),
        (lambda output, case: sys.exit(0), "error", "skipped"),
        (lambda output, case: pytest.skip("no"), "error", "skipped"),
    ],
)
def test_checks(check, outcome, status):
    (row,) = run(one_case(fake={"label": "even"}, expect=None, check=check)).case_results
    assert row.outcome == outcome
    assert row.verification_status == status


def test_a_targets_calls_are_counted_and_get_the_suites_params(gateway):
    @dataclass
    class Routed:
        label: str

    def target(input, chat):
        input["labels"].clear()
        chat(HELLO, model="hard-coded", temperature=1)
        return Routed(**json.loads(chat(HELLO).body))

    suite = replace(one_case(target), params={"temperature": 0.5})
    (row,) = live(suite).case_results
    assert row.ok is True
    assert row.attempts == 2
    assert row.usage["prompt_tokens"] == 100
    assert suite.input["labels"] == ["even", "odd"]
    assert [call.body["model"] for call in gateway.calls] == ["small", "small"]
    assert [call.body["temperature"] for call in gateway.calls] == [1, 0.5]


def lucky_default(input, chat):
    chat(HELLO)
    return {"label": "even"}


def parses(input, chat):
    return json.loads(chat(HELLO).body)


@pytest.mark.parametrize(
    ("target", "response", "kind"),
    [
        (lucky_default, error(400, "hm"), "gateway_error"),
        (parses, error(400, "hm"), "gateway_error"),
        (parses, answer(None, refusal="No."), "refused"),
        (parses, answer("{", finish="length"), "cut_off"),
        (parses, answer("prose"), "exception"),
        (lambda input, chat: {1}, None, "exception"),
    ],
)
def test_a_target_cannot_move_the_blame(gateway, target, response, kind):
    gateway.respond = in_turn(response)
    assert live(one_case(target)).case_results[0].failure_kind == kind


def test_a_timeout_ends_hanging_code(gateway):
    release = threading.Event()
    (row,) = live(one_case(lambda input, chat: release.wait(), timeout=0.1)).case_results
    release.set()
    assert row.outcome == "error"
    assert row.failure_kind == "timeout"


@pytest.mark.parametrize("target", [None, parses])
def test_a_timeout_ends_a_slow_call(gateway, target):
    gateway.respond = parity_model(delay=5)
    (row,) = live(one_case(target, timeout=0.1)).case_results
    assert row.outcome == "error"
    assert row.failure_kind == "timeout"


@pytest.mark.parametrize("target", [None, parses])
def test_a_timeout_does_not_count_a_rate_limit_pause(gateway, target):
    gateway.respond = in_turn(error(429, "wait", [("Retry-After", "0.7")]), answer({"label": "even"}))
    assert outcomes(live(one_case(target, timeout=0.5))) == ["passed"]


def test_calls_overlap_up_to_jobs_and_rows_keep_their_order(gateway):
    together = threading.Barrier(8, timeout=30)

    def respond(call):
        together.wait()
        return parity_model()(call)

    gateway.respond = respond
    result = live(40, jobs=8)
    assert [row.case_id for row in result.case_results] == [f"n{n}" for n in range(40)]
    assert gateway.numbers == list(range(40))
    assert gateway.most_busy == 8


def test_a_users_rule_that_blocks_does_not_hold_up_other_calls(gateway):
    together = threading.Barrier(4, timeout=30)

    def verify(output, payload):
        together.wait()

    task = TaskSpec("parity", prompt="{{ text }}", output_schema={"type": "object"}, verify=verify)
    suite = BenchmarkSuite("ruled", cases=parity_cases(4), task=task)
    assert outcomes(live(suite, jobs=4)) == ["passed"] * 4


def test_one_slow_call_does_not_hold_up_the_rest(gateway):
    def respond(call):
        while call.number == 0 and len(gateway.calls) < 30:
            time.sleep(0.01)
        return parity_model()(call)

    gateway.respond = respond
    assert live(30, jobs=2).passed == 30


def test_skipped_cases_need_no_key():
    result = live(one_case(marks=["skip"]))
    assert result.skipped == 1
    assert result.verdict == "incomplete"
    assert result.case_results == []


def test_a_fake_may_be_a_whole_chat_result():
    (row,) = run(one_case(fake=ChatResult(True, "{", "length"))).case_results
    assert row.failure_kind == "cut_off"


def test_another_profiles_key_does_not_change_an_answer(gateway):
    LlmEnvProfile(api_key="shipping")
    gateway.respond = in_turn(answer({"label": "shipping"}))
    (row,) = live(parity_suite(1, input={"labels": ["even", "shipping"]})).case_results
    assert row.output == {"label": "shipping"}


def test_a_python_suite_runs_with_the_keys_of_a_file(gateway):
    write("numbers.csv", "text,label\nnumber 1,odd\nnumber 2,even\n")
    suite = BenchmarkSuite(
        "numbers",
        task="llm_enum_route",
        input={"labels": ["even", "odd"]},
        dataset={"path": "numbers.csv", "input": {"text": "text"}, "expect": {"label": "label"}},
        check=lambda output, case: output["label"] == "odd",
        marks=["smoke"],
        timeout=30,
    )
    assert outcomes(live(suite)) == ["passed", "wrong_answer"]
