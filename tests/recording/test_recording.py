import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from forge_lcdl import SetupError, TaskSpec
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import ROOT, answer, in_turn, live, outcomes, parity_model, parity_suite, run, wait_until, write

FILE = Path("replies.jsonl")


def sources(result):
    return [row.source for row in result.case_results]


def test_a_replay_needs_no_variable_and_gives_the_recorded_figures(gateway, monkeypatch):
    write("pyproject.toml", "[tool.lcdl.models.b]\nprice = {input = 1, output = 2}")
    gateway.respond = parity_model(wrong={1}, delay=0.05)
    recorded = live(3, recording=FILE, model=["a", "b"], repeat=2)
    for name in ("LLM_BASE_URL", "LLM_API_KEY", "LLM_MODEL"):
        monkeypatch.delenv(name)
    replayed = run(parity_suite(3), recording=FILE, repeat=2)
    assert outcomes(replayed) == outcomes(recorded)
    assert set(sources(replayed)) == {"replay"}
    assert len(gateway.calls) == 12
    assert recorded.summary[1].cost_usd == 6 * 60 / 1e6
    assert replayed.summary[1].cost_usd == recorded.summary[1].cost_usd
    assert replayed.summary[1].latency_p50_seconds >= 0.05


def test_the_default_recording_ignores_itself(gateway):
    live(2)
    assert Path(".lcdl_cache/.gitignore").read_text() == "*\n"


def test_a_run_resumes_from_the_default_recording(gateway):
    live(2)
    assert sources(live(3, resume=True)) == ["replay", "replay", "live"]


def test_asking_again_replaces_only_those_entries_and_sorts(gateway):
    live(12, recording=FILE, jobs=8)
    gateway.respond = parity_model(wrong={0})
    live(2, recording=FILE)
    cases = [json.loads(line)["case"] for line in FILE.read_text().splitlines()[1:]]
    assert cases == sorted(f"n{n}" for n in range(12))
    assert outcomes(run(parity_suite(12), recording=FILE)) == ["wrong_answer"] + ["passed"] * 11


@pytest.mark.parametrize(
    ("suite", "options", "words"),
    [
        (parity_suite(1, params={"temperature": 0.9}), {}, "temperature changed from 0 to 0.9"),
        (parity_suite(1, input={"labels": ["even", "odd", "?"]}), {}, 'output schema changed: … "odd"{+, "?"+}'),
        (parity_suite(2), {}, "this case was never recorded"),
        (parity_suite(1), {"repeat": 2}, "repeat 2 of this case was never recorded"),
        (parity_suite(1), {"model": "big"}, "the model big is not in it (it has small)"),
        (parity_suite(1), {"recording": "no such.jsonl"}, "does not exist"),
    ],
)
def test_a_miss_says_what_changed_and_how_to_record_it(gateway, suite, options, words):
    live(1, recording=FILE)
    row = run(suite, **{"recording": FILE, **options}).case_results[-1]
    assert row.outcome == "error"
    assert row.failure_kind == "replay_miss"
    assert row.attempts == 0
    assert words in row.error
    assert "Record it by running the suite with live=True and resume=True" in row.error


def test_a_new_prompts_replies_replace_the_older_ones(gateway):
    def suite(prompt):
        task = TaskSpec("own", prompt=prompt, output_schema={})
        return BenchmarkSuite("own", cases=[BenchmarkCase("a", fake="{}")], task=task, recording=FILE)

    live(suite("number 1"))
    assert outcomes(run(suite("number 2"))) == ["error"]
    live(suite("number 2"))
    assert "[-2-]{+1+}" in run(suite("number 1")).case_results[0].error
    assert len(FILE.read_text().splitlines()) == 2
    assert run(suite("number 2")).case_results[0].output == {"label": "even"}


def test_equal_calls_in_one_case_replay_in_order(gateway):
    def sample(input, chat):
        return [chat([{"role": "user", "content": "Pick."}]).body for _ in range(3)]

    gateway.respond = in_turn(answer("x"), answer("y\u2028"), answer("z"))
    suite = BenchmarkSuite(
        "votes", cases=[BenchmarkCase("a", expect=["x", "y\u2028", "z"])], target=sample, recording=FILE
    )
    assert live(suite).passed == 1
    assert run(suite).passed == 1


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda data: data[:-20], 1),
        (lambda data: data[:-20] + b"\n", 1),
        (lambda data: data[:-1], 0),
        (lambda data: data + b"\xe2\x82", 0),
        (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), 0),
        (lambda data: data.replace(b'\n{"suite"', b'\n{"suite": "torn by another run{"suite"'), 0),
        (lambda data: data[:5], 3),
        (lambda data: b"", 3),
    ],
)
def test_a_torn_end_costs_only_its_own_reply(gateway, damage, lost):
    live(3, recording=FILE)
    FILE.write_bytes(damage(FILE.read_bytes()))
    assert run(parity_suite(3), recording=FILE).passed == 3 - lost
    assert sources(live(4, recording=FILE, resume=True)).count("live") == lost + 1
    assert run(parity_suite(4), recording=FILE).passed == 4


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("text,label\na,b", "not a recording"),
        ('{"lcdl_recording": 3}\n', "newer forge-lcdl"),
        ('{"lcdl_recording": 1}\nnot JSON\n{}\n', "replies.jsonl:2: this line of the recording is damaged"),
        ('{"lcdl_recording": 2}\n{"suite": "s", "at": "now"}\n', "replies.jsonl:2: .* damaged; repair or delete it"),
        ('{"lcdl_recording": 2}\n\n{"shared": "\\ud83d"}\n', "replies.jsonl:3: .* damaged"),
        pytest.param('{"lcdl_recording": 2}\n' + "[" * 10**5 + "\n{}", "replies.jsonl:2: .* damaged", id="deep"),
        pytest.param("\0" * 10**5, "not a recording", id="zeros"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_left_alone(gateway, content, words):
    write(FILE, content)
    with pytest.raises(SetupError, match=words):
        live(1, recording=FILE)
    assert FILE.read_text() == content
    assert gateway.calls == []


@pytest.mark.skipif(sys.platform == "win32", reason="the file would take its whole size on the disk")
@pytest.mark.parametrize("is_live", [False, True])
def test_a_file_over_the_limit_is_refused_unread(gateway, is_live):
    write(FILE, '{"lcdl_recording": 2}\n')
    os.truncate(FILE, 2**30 + 1)
    with pytest.raises(SetupError, match=r"replies\.jsonl is over the limit of 1 GiB"):
        run(parity_suite(1), recording=FILE, live=is_live)
    assert FILE.stat().st_size == 2**30 + 1
    FILE.unlink()


def test_a_kill_loses_no_reply_that_had_arrived(gateway, monkeypatch):
    killed = threading.Event()

    def respond(call):
        if call.number == 3:
            killed.wait(60)
        return parity_model()(call)

    live(2, recording=FILE, model="earlier")
    gateway.respond = respond
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    script = "from support import live; live(5, recording='replies.jsonl', jobs=1)"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            wait_until(lambda: 3 in gateway.numbers)
        finally:
            process.kill()
    killed.set()
    assert sources(live(5, recording=FILE, resume=True)) == ["replay"] * 3 + ["live"] * 2
    assert run(parity_suite(2), recording=FILE, model="earlier").passed == 2


def test_a_run_that_starts_and_ends_within_another_loses_nothing(gateway):
    def respond(call):
        if call.body["model"] == "outer" and call.number == 1:
            live(3, recording=FILE, model="inner")
        return parity_model(wrong={0})(call)

    live(3, recording=FILE, model=["inner", "outer"])
    gateway.respond = respond
    live(3, recording=FILE, model="outer", jobs=1)
    assert len(FILE.read_text().splitlines()) == 1 + 6
    for model in ("inner", "outer"):
        assert outcomes(run(parity_suite(3), recording=FILE, model=model)) == ["wrong_answer", "passed", "passed"]


def test_two_runs_share_one_recording(gateway):
    runs = [threading.Thread(target=live, args=(n,), kwargs={"recording": FILE, "model": f"m{n}"}) for n in (10, 50)]
    for thread in runs:
        thread.start()
    for thread in runs:
        thread.join()
    assert run(parity_suite(10), recording=FILE, model="m10").passed == 10
    assert run(parity_suite(50), recording=FILE, model="m50").passed == 50


ON_A_SMALL_DISK = """
import resource, sys
from support import live, outcomes, parity_suite

room = int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
result = live(parity_suite(9, gate={"min_pass_rate": 0.1}), recording="replies.jsonl", jobs=1)
print(*outcomes(result), result.verdict)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the size of a file cannot be limited")
def test_a_full_disk_stops_the_spending_and_is_never_green(gateway, monkeypatch):
    live(2, recording="two.jsonl")
    gateway.calls.clear()
    room = Path("two.jsonl").stat().st_size + 30
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    printed = subprocess.check_output([sys.executable, "-B", "-c", ON_A_SMALL_DISK, str(room)], text=True)
    assert printed.split() == ["passed", "passed", "error", "incomplete"]
    assert len(gateway.calls) == 3
    assert sources(live(3, recording=FILE, resume=True)) == ["replay", "replay", "live"]
