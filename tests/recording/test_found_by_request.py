"""What finds a reply, what a recording holds, and when its lines are replaced."""

import functools
import itertools
import json
import re
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from recorded_apps import FILE, app_run, ask, outputs, post, stream, user, vector
from support import KEY, Http, answer, error, in_turn, live, outcomes, parity_suite, run, write


@pytest.fixture(autouse=True)
def counting(gateway):
    """Answer each request with its number, so that an answer shows which call it came from."""
    gateway.respond = lambda call: answer(f"reply {len(gateway.calls)}")


def parrot(call):
    text = call.body["messages"][-1]["content"]
    return (
        stream(text[start : start + 5] for start in range(0, len(text), 5)) if call.body.get("stream") else answer(text)
    )


def test_a_corrected_label_and_a_renamed_case_cost_no_call(gateway):
    gateway.respond = in_turn(answer({"label": "odd"}))
    suite = parity_suite(1, recording=FILE)
    live(suite)
    mended = replace(suite, cases=[BenchmarkCase("new", "llm_enum_route", {"text": "number 0"}, {"label": "odd"})])
    assert outcomes(run(mended)) == ["passed"]
    assert outcomes(live(mended, resume=True, prune=True)) == ["passed"]
    assert len(gateway.calls) == 1
    assert [json.loads(line)["case"] for line in FILE.read_text().splitlines()[1:]] == ["new"]


def test_a_cases_own_reply_comes_before_an_equal_requests():
    app_run(lambda case: ask("hi"), "ab", live=True)
    assert outputs(app_run(lambda case: ask("hi"), "bca")) == ["reply 2", "reply 2", "reply 1"]


def test_another_cases_reply_serves_only_an_exactly_equal_request():
    app_run(lambda case: ask(str(uuid.uuid4())), live=True)
    assert [row.failure_kind for row in app_run(lambda case: ask(str(uuid.uuid4())), "ab")] == [None, "replay_miss"]


def test_an_apps_host_is_no_part_of_its_request(monkeypatch):
    app_run(lambda case: ask("hi"), live=True)
    monkeypatch.delenv("LLM_BASE_URL")
    assert outputs(app_run(lambda case: ask("hi"))) == ["reply 1"]


def test_the_order_of_required_means_nothing():
    def work(*names):
        return lambda case: ask("hi", tools=[{"function": {"name": "f", "parameters": {"required": names}}}])

    app_run(work("x", "y"), live=True)
    assert outputs(app_run(work("y", "x"))) == ["reply 1"]


SHARED_FIXTURE = """
import pytest
from recorded_apps import post

@pytest.fixture(scope="session")
def index():
    return post("embeddings", input="abc")["data"]

@pytest.mark.lcdl_eval(recording="one.jsonl")
def test_one(index): assert index[0]["embedding"] == [0.125, 3]

@pytest.mark.lcdl_eval(recording="two.jsonl")
def test_two(index): assert index[0]["embedding"] == [0.125, 3]
"""


def test_a_wider_fixtures_replies_are_in_each_suites_recording(project, gateway):
    gateway.respond = vector
    write("test_it.py", SHARED_FIXTURE)
    project.runpytest("--lcdl-intercept", "--live").assert_outcomes(passed=2)
    Path("two.jsonl").unlink()
    project.runpytest("--lcdl-intercept", "--live", "--lcdl-resume").assert_outcomes(passed=2)
    Path("one.jsonl").unlink()
    project.runpytest("--lcdl-intercept", "-k", "two").assert_outcomes(passed=1)
    assert len(gateway.calls) == 1


def test_equal_embeddings_are_asked_and_stored_once(gateway):
    def work(case):
        return [post("embeddings", input="abc")["data"][0]["embedding"] for _ in range(2)]

    gateway.respond = vector
    assert outputs(app_run(work, "abc", live=True)) == outputs(app_run(work, "abc")) == [[[0.125, 3]] * 2] * 3
    assert len(gateway.calls) == 1
    assert FILE.read_text().count("0.125") == 1


def test_a_stream_is_small_and_its_text_can_be_read(gateway):
    pieces = [f"é{number} " for number in range(500)]
    gateway.respond = in_turn(stream(pieces))
    app_run(lambda case: ask("hi", stream=True), live=True)
    assert "".join(pieces) in FILE.read_text("utf-8")
    assert FILE.stat().st_size < 10 * len("".join(pieces)) + 2000


def test_a_conversations_lines_do_not_grow_with_its_length():
    app_run(lambda case: [ask(*["hi"] * length) for length in (40, 400)], live=True)
    short, long = FILE.read_text().splitlines()[1:]
    assert len(long) < len(short) + 20


def test_nothing_of_a_request_is_stored_though_the_gateway_repeats_it(gateway):
    private = {"instructions": "PRIVATE 1", "user": "PRIVATE 2", "tools": [{"type": "function", "name": "PRIVATE_3"}]}
    said = [{"type": "message", "content": [{"type": "output_text", "text": "Hello."}]}]
    gateway.respond = in_turn(Http(200, {"status": "completed", "output": said, **private}))
    recorded = outputs(app_run(lambda case: post("responses", input="PRIVATE 4", **private), live=True))
    assert "PRIVATE" not in FILE.read_text()
    assert outputs(app_run(lambda case: post("responses", input="PRIVATE 4", **private))) == recorded


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("volatile", [[], [r"sk-[\w-]+"]])
def test_a_key_that_the_reply_repeats_is_not_stored_but_is_replayed(gateway, is_stream, volatile):
    def work(case):
        return ask(f"Use {KEY}.", stream=is_stream) == f"Use {KEY}."

    gateway.respond = parrot
    app_run(work, suite={"volatile": volatile}, live=True)
    assert not any(KEY in path.read_text() for path in [FILE, *Path(".lcdl_cache").iterdir()])
    assert outputs(app_run(work, suite={"volatile": volatile})) == [True]


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_reply_repeats_todays_uuids_and_date(gateway, is_stream):
    def replayed(text, **options):
        return outputs(app_run(lambda case: ask(text, stream=is_stream), **options)) == [text]

    write("pyproject.toml", '[tool.lcdl]\nvolatile = ["date"]')
    gateway.respond = parrot
    assert replayed(f"Move {uuid.uuid4()} to {uuid.uuid4()} on 2031-01-02T03:04:05Z.", live=True)
    assert replayed(f"Move {uuid.uuid4()} to {uuid.uuid4()} on 2032-11-12T13:14:15.678+01:00.")


def test_it_matters_which_uuids_are_equal():
    app_run(lambda case: ask(f"{uuid.uuid4()} {uuid.uuid4()}"), live=True)
    (row,) = app_run(lambda case: ask(" ".join([str(uuid.uuid4())] * 2)))
    assert "other UUIDs in it were equal" in row.error


def test_calls_that_differ_only_in_a_fixed_uuid_may_change_places():
    ids = [str(uuid.uuid4()) for _ in range(2)]
    app_run(lambda case: [ask(each) for each in ids], live=True)
    assert outputs(app_run(lambda case: [ask(each) for each in ids[::-1]])) == [["reply 2", "reply 1"]]


def only_a_asks(case):
    return ask(case) if case == "a" else "by a rule of the app's"


@pytest.mark.parametrize("options", [{"prune": True}, {"live": True}, {"live": True, "prune": True}])
def test_a_case_that_made_no_call_and_did_not_pass_keeps_its_replies(options):
    app_run(ask, "ab", live=True)
    app_run(only_a_asks, "ab", {"check": lambda output, case: output.startswith("reply")}, **options)
    assert outputs(app_run(ask, "b")) == ["reply 2"]


def test_a_recorded_case_that_no_longer_asks_is_a_miss_until_it_passes_live():
    app_run(ask, "ab", live=True)
    assert [row.failure_kind for row in app_run(only_a_asks, "ab")] == [None, "replay_miss"]
    app_run(only_a_asks, "ab", live=True)
    assert outputs(app_run(only_a_asks, "ab")) == ["reply 3", "by a rule of the app's"]


def test_a_live_run_in_which_no_case_asks_clears_nothing():
    app_run(ask, "ab", live=True)
    app_run(lambda case: "from a mock", "ab", live=True, prune=True)
    assert outputs(app_run(ask, "ab")) == ["reply 1", "reply 2"]


def test_a_case_need_not_ask_for_replies_that_another_has_used():
    app_run(lambda case: ask("hi"), "ab", live=True)
    cached = functools.cache(ask)
    assert outputs(app_run(lambda case: cached("hi"), "ab")) == ["reply 1", "reply 1"]


def test_a_cases_lines_are_replaced_together_once_it_ends_without_a_fault(gateway):
    app_run(lambda case: [ask("x"), ask("y")], live=True)
    gateway.respond = in_turn(answer("new"), error(400, "hm"), answer("newer"))
    app_run(lambda case: [ask("v"), ask("w")], live=True)
    assert outputs(app_run(lambda case: [ask("x"), ask("y"), ask("v")])) == [["reply 1", "reply 2", "new"]]
    app_run(lambda case: [ask("v"), ask("w")], live=True, resume=True)
    assert len(FILE.read_text().splitlines()) == 1 + 2
    assert outputs(app_run(lambda case: [ask("v"), ask("w")])) == [["new", "newer"]]


@pytest.mark.parametrize(("gate", "stays"), [({}, True), ({"gate": {"max_p95_seconds": 60}}, False)])
def test_lines_stay_if_only_the_providers_ids_changed_unless_time_is_gated(gateway, gate, stays):
    def target(input, chat):
        (call,) = chat(user("go")).tool_calls
        return chat([*user("go"), {"role": "tool", "tool_call_id": call.id, "content": "1"}]).body

    ids = itertools.count()
    function = {"name": "f", "arguments": "{}"}
    gateway.respond = lambda call: answer("ok", tool_calls=[{"id": f"call_{next(ids)}", "function": function}])
    suite = BenchmarkSuite("s", cases=[{"expect": "ok"}], target=target, recording=FILE, **gate)
    live(suite)
    before = FILE.read_text()
    live(suite)
    assert (FILE.read_text() == before) is stays
    assert FILE.read_text().count("\n") == 3
    assert outcomes(run(suite)) == ["passed"]


def test_resuming_asks_afresh_a_case_that_builds_on_a_recorded_response(gateway):
    def work(then):
        return lambda case: post("responses", input=then, previous_response_id=post("responses", input="x").get("id"))

    said = [{"type": "message", "content": [{"type": "output_text", "text": "Noted."}]}]
    gateway.respond = lambda call: Http(
        200, {"id": f"resp_{len(gateway.calls)}", "status": "completed", "output": said}
    )
    app_run(work("y"), live=True)
    resumed = outputs(app_run(work("z"), live=True, resume=True))
    assert [call.body.get("previous_response_id") for call in gateway.calls[2:]] == [None, "resp_3"]
    assert outputs(app_run(work("z"))) == resumed


def test_a_uuid_may_name_a_field_and_come_back_in_capitals(gateway):
    def work(case):
        name = str(uuid.uuid4())
        tools = [{"type": "function", "function": {"name": "f", "parameters": {"properties": {name: {}}}}}]
        return ask(name, tools=tools) == name.upper()

    gateway.respond = lambda call: answer(call.body["messages"][0]["content"].upper())
    assert outputs(app_run(work, live=True)) == outputs(app_run(work)) == [True]


def test_an_error_that_quotes_the_prompt_is_stored_without_it(gateway):
    prompt = "The private words of a customer, at length. " * 20
    gateway.respond = lambda call: error(400, f"Too long: {prompt}", code="context_length_exceeded")

    def work(case):
        return post("chat/completions", messages=user(prompt))["error"]["message"]

    assert outputs(app_run(work, live=True)) == outputs(app_run(work)) == [f"Too long: {prompt}"]
    assert "private words" not in FILE.read_text()


def test_suites_that_were_recorded_apart_are_told_to_record_their_fixture_together(project):
    top = "import pytest\nfrom recorded_apps import ask\n"
    write("conftest.py", f"{top}@pytest.fixture(scope='session')\ndef brief(): return ask('brief')")
    for name in "ab":
        marker = f"@pytest.mark.lcdl_eval(recording='{name}.jsonl')"
        write(f"test_{name}.py", f"{top}{marker}\ndef test_{name}(brief): ask(brief, '{name}')")
    for files in ([], ["test_b.py"]):
        assert project.runpytest("--lcdl-intercept", "--live", *files).ret == 0
    printed = project.runpytest("--lcdl-intercept").stdout.str()
    advised = re.search(r"another reply when test_a was recorded. Record it with: pytest (.*intercept)", printed)
    assert project.runpytest(*advised[1].split()).ret == 0
    assert project.runpytest("--lcdl-intercept").ret == 0
