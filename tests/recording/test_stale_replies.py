"""A stale reply is never a hit."""

from pathlib import Path

import pytest

from forge_lcdl import TaskSpec
from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import KEY, Gateway, live, outcomes, parity_model, parity_suite, run, write

FILE = Path("replies.jsonl")


def settings(text):
    write("pyproject.toml", f"[tool.lcdl.models.small]\n{text}")


def replayed(suite=None):
    return run(suite or parity_suite(1), recording=FILE).case_results[0]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ('base_url = "URL/a"', 'base_url = "URL/b"', "base_url changed"),
        ('base_url = "URL?api-version=1"', 'base_url = "URL?api-version=2"', "base_url changed"),
        ("", 'base_url = "URL/b"', "base_url changed"),
        ('base_url = "URL/a"', "", "base_url changed"),
        ("", 'json_mode = "none"', "json_mode changed from json_schema to none"),
        ('headers = {X-Provider = "a"}', 'headers = {X-Provider = "b"}', "headers changed"),
    ],
)
def test_a_changed_setting_is_a_miss_that_names_it(gateway, before, after, words):
    settings(before.replace("URL", gateway.url))
    live(1, recording=FILE)
    settings(after.replace("URL", gateway.url))
    assert words in replayed().error
    assert live(1, recording=FILE, resume=True).case_results[0].source == "live"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", 'base_url = "URL/"'),
        ('base_url = "URL?token=one"', 'base_url = "URL?token=two"'),
        ('headers = {X-Api-Key = "one"}', 'headers = {X-Api-Key = "two"}'),
        ("", "price = {input = 1, output = 1}"),
    ],
)
def test_a_setting_that_changes_no_request_is_still_a_hit(gateway, before, after):
    settings(before.replace("URL", gateway.url))
    live(1, recording=FILE)
    settings(after.replace("URL", gateway.url))
    assert replayed().ok


def test_the_order_of_a_schemas_fields_counts(gateway):
    def suite(*fields):
        schema = {"type": "object", "properties": {name: {} for name in fields}}
        task = TaskSpec("own", prompt="As JSON: number 1", output_schema=schema)
        return BenchmarkSuite("own", cases=[BenchmarkCase("a")], task=task)

    live(suite("reason", "label"), recording=FILE)
    assert replayed(suite("reason", "label")).ok
    assert "the order of a schema's fields changed" in replayed(suite("label", "reason")).error


def test_another_gateway_is_a_miss_on_resume_but_not_in_a_replay(gateway, monkeypatch):
    live(1, recording=FILE)
    with Gateway() as other:
        other.respond = parity_model(wrong={0})
        monkeypatch.setenv("LLM_BASE_URL", other.url)
        assert replayed().ok
        assert outcomes(live(1, recording=FILE, resume=True)) == ["wrong_answer"]


def test_a_recording_names_no_host(gateway):
    live(1, recording=FILE)
    assert "127.0.0.1" not in FILE.read_text()


def test_a_param_that_holds_the_key_replays_without_the_key(gateway):
    suite = parity_suite(1, params={"user": KEY})
    live(suite, recording=FILE)
    assert KEY not in FILE.read_text()
    assert replayed(suite).ok


@pytest.mark.parametrize("place", [1, 2])
def test_of_two_replies_to_one_request_the_newer_stands(gateway, place):
    live(1, recording=FILE)
    older = FILE.read_text().splitlines(keepends=True)[1]
    gateway.respond = parity_model(wrong={0})
    live(1, recording=FILE)
    tidy = FILE.read_text()
    lines = tidy.splitlines(keepends=True)
    lines.insert(place, older)
    write(FILE, "".join(lines))
    assert (replayed().outcome, replayed().warnings) == ("wrong_answer", [])
    live(1, recording=FILE, resume=True)
    assert FILE.read_text() == tidy


def test_a_new_reply_stands_though_another_machines_clock_was_ahead(gateway):
    live(1, recording=FILE)
    ahead = FILE.read_text().replace('"at": "2', '"at": "3')
    write(FILE, ahead)
    gateway.respond = parity_model(wrong={0})
    live(1, recording=FILE)
    write(FILE, FILE.read_text() + ahead)
    assert replayed().outcome == "wrong_answer"
