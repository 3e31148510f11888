"""Each kind of miss says what changed, and doing what it says mends it."""

import json
import re
import shlex
import shutil

import pytest

from forge_lcdl import SetupError

from recorded_apps import FILE, app_run, ask, outputs, post, stream, user, vector
from support import Http, answer, in_turn, write, write_suite

RECORD_IT = "Record it by running the suite with live=True and resume=True"
LONG = [f"turn {number}" for number in range(40)]


@pytest.fixture(autouse=True)
def any_api(gateway):
    def respond(call):
        if call.path.endswith("/messages"):
            return Http(200, {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"})
        return vector(call) if "input" in call.body else stream("ok") if call.body.get("stream") else answer("ok")

    gateway.respond = respond


def tools(**descriptions):
    return [
        {"type": "function", "function": {"name": name, "description": text}} for name, text in descriptions.items()
    ]


def message(version):
    return post("messages", {"anthropic-version": version}, messages=user("a"), max_tokens=9)


def miss(before, after):
    app_run(lambda case: before(), live=True)
    (row,) = app_run(lambda case: after())
    assert row.failure_kind == "replay_miss"
    return row.error


CHANGES = {
    "message 2 (user) changed: be [-brief-]{+kind+}": (lambda: ask("a", "be brief"), lambda: ask("a", "be kind")),
    'message 2 (user) is new: "b"': (lambda: ask("a"), lambda: ask("a", "b")),
    "message 2 (user) is gone": (lambda: ask("a", "b"), lambda: ask("a")),
    "message 41 (user) changed: [-a-]{+b+}": (lambda: ask(*LONG, "a"), lambda: ask(*LONG, "b")),
    "one of messages 11 to 20 changed": (lambda: ask(*LONG), lambda: ask(*LONG[:15], "b", *LONG[16:])),
    "request 2 of the case: message 1": (lambda: [ask("a"), ask("b")], lambda: [ask("a"), ask("c")]),
    "request 40 of the case: message 1 (user) changed: turn [-39-]{+x+}": (
        lambda: [ask(text) for text in LONG],
        lambda: [ask(text) for text in [*LONG[:-1], "turn x"]],
    ),
    "it was asked fewer times then": (lambda: ask("a"), lambda: [ask("a"), ask("a")]),
    "the tool g changed": (lambda: ask("a", tools=tools(f="1", g="2")), lambda: ask("a", tools=tools(f="1", g="3"))),
    "the tool g is gone": (lambda: ask("a", tools=tools(f="1", g="2")), lambda: ask("a", tools=tools(f="1"))),
    "seed changed from unset to 1": (lambda: ask("a"), lambda: ask("a", seed=1)),
    "the model changed from mini to maxi": (lambda: ask("a"), lambda: ask("a", model="maxi")),
    "between a stream and a whole reply": (lambda: ask("a"), lambda: ask("a", stream=True)),
    "the API version changed from v1 to v2": (lambda: message("v1"), lambda: message("v2")),
    "the API changed from chat/completions to messages": (lambda: ask("a"), lambda: message("v1")),
}


@pytest.mark.parametrize("words", CHANGES)
def test_a_change_is_named_and_resuming_mends_it_with_one_call(gateway, words):
    before, after = CHANGES[words]
    said = miss(before, after)
    assert words in said
    assert RECORD_IT in said
    gateway.calls.clear()
    recorded = outputs(app_run(lambda case: after(), live=True, resume=True))
    assert outputs(app_run(lambda case: after())) == recorded
    assert len(gateway.calls) == 1


def test_another_machine_shows_only_todays_text():
    app_run(lambda case: ask("be brief"), live=True)
    shutil.rmtree(".lcdl_cache")
    assert 'message 1 (user) changed, and is now "be kind"' in app_run(lambda case: ask("be kind"))[0].error


@pytest.mark.parametrize(
    "send",
    [
        lambda parts: ask(*parts),
        lambda parts: ask("\n".join(parts)),
        lambda parts: ask(json.dumps(parts)),
        lambda parts: ask("a", tools=tools(**dict.fromkeys(parts, "does it"))),
    ],
)
def test_another_order_is_mended_by_sorting(send):
    said = miss(lambda: send(["x", "y"]), lambda: send(["y", "x"]))
    assert "only the order" in said
    assert "sort them" in said
    assert "record it once more" in said
    assert "Record it" not in said
    assert outputs(app_run(lambda case: send(sorted(["y", "x"])))) == ["ok"]


def test_another_date_is_mended_by_the_setting_that_the_miss_gives():
    said = miss(lambda: ask("It is 2031-01-02."), lambda: ask("It is 2031-01-03."))
    assert "Record it" not in said
    setting, table, name = re.search(r"only a date.* Add (.*) to (\S+) in (\S+),.*record it once more", said).groups()
    write(name, f"{table}\n{setting}")
    assert RECORD_IT in app_run(lambda case: ask("It is 2031-01-03."))[0].error
    app_run(lambda case: ask("It is 2031-01-03."), live=True, resume=True)
    assert outputs(app_run(lambda case: ask("It is 2031-01-04."))) == ["ok"]


def test_an_embedding_whose_vectors_are_gone_is_mended_by_resuming():
    def work(case):
        return post("embeddings", input="abc")

    recorded = outputs(app_run(work, live=True))
    write(FILE, "".join(FILE.read_text().splitlines(keepends=True)[:-1]))
    assert f"its vectors is gone, as after a merge. {RECORD_IT}" in app_run(work)[0].error
    app_run(work, live=True, resume=True)
    assert outputs(app_run(work)) == recorded


def test_a_damaged_stream_is_mended_by_deleting_its_line():
    def work(case):
        return ask(case, stream=True)

    app_run(work, "ab", live=True)
    header, first, second = FILE.read_text().splitlines(keepends=True)
    write(FILE, header + first + second.replace('"events": "', '"events": "AAAA'))
    assert "a reply to b is damaged; delete that case's lines, and record it again" in app_run(work, "ab")[1].error
    write(FILE, header + first)
    app_run(work, "ab", live=True, resume=True)
    assert outputs(app_run(work, "ab")) == ["ok", "ok"]


def test_conflict_markers_are_mended_by_keeping_both_sides():
    app_run(ask, "ab", live=True)
    header, first, second = FILE.read_text().splitlines(keepends=True)
    write(FILE, f"{header}<<<<<<< HEAD\n{first}=======\n{second}>>>>>>> side\n")
    with pytest.raises(SetupError, match="Keep both sides and delete the markers"):
        app_run(ask, "ab")
    write(FILE, re.sub(r"(?m)^[<=>]{7}.*\n", "", FILE.read_text()))
    assert outputs(app_run(ask, "ab")) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("count", "flags", "words"),
    [
        (2, [], "this case was never recorded"),
        (1, ["--lcdl-repeat=2"], "repeat 2 of this case was never recorded"),
        (1, ["--lcdl-model=big"], "the model big is not in it"),
        (1, ["--lcdl-recording=no such.jsonl", "--lcdl-model=small"], "does not exist"),
    ],
)
def test_the_printed_command_records_what_is_missing(project, gateway, count, flags, words):
    gateway.respond = in_turn(answer({"label": "even"}))
    cases = [{"input": {"text": f"number {2 * n}"}, "expect": {"label": "even"}} for n in range(count)]
    write_suite(cases[:1], recording="r.jsonl")
    project.runpytest("--live")
    write_suite(cases, recording="r.jsonl")
    said = project.runpytest(*flags).stdout.str()
    assert words in said
    project.runpytest(*shlex.split(re.search("Record it with: pytest (.*)", said)[1]))
    assert project.runpytest(*flags).ret == 0
    assert len(gateway.calls) == 2
