"""A marked test cannot pass by catching what should have failed it."""

import pytest

from support import Http, answer, parity_model, report, write

OWN_CHAT = """
@pytest.fixture
def lcdl_chat():
    def chat(messages):
        {}
    return chat
"""
SWALLOWED = "with contextlib.suppress(Exception): "


@pytest.mark.parametrize(
    ("top", "body", "outcome"),
    [
        (OWN_CHAT.format("raise ConnectionError('down')"), f"{SWALLOWED}lcdl_chat([])", "gateway_error"),
        (OWN_CHAT.format("assert False"), "lcdl_chat([])", "error"),
        (OWN_CHAT.format("pytest.fail('down')"), "lcdl_chat([])", "error"),
        ("", "return re.search('yes', 'no')", "wrong_answer"),
        ("", "return re.search('yes', 'yes')", "passed"),
        ("", f"{SWALLOWED}lcdl_case.expect('no', 'yes')", "wrong_answer"),
        ("", f"{SWALLOWED}lcdl_case.expect('no', 'yes')\n    lcdl_case.expect('yes', 'yes')", "passed"),
    ],
)
def test_the_outcome(project, top, body, outcome):
    test = f"@pytest.mark.lcdl_eval\ndef test_it(lcdl_chat, lcdl_case):\n    {body}"
    write("test_it.py", f"import contextlib, re, pytest\n{top}\n{test}")
    project.runpytest("--lcdl-out", "out.json")
    assert report()["case_results"][0]["outcome"] == outcome


def test_a_mock_beside_a_real_embedder_fails_a_replay_and_a_baseline(project, gateway):
    def run(body, *flags):
        test = f"@pytest.mark.lcdl_eval(recording='r.jsonl')\ndef test_it(): post('embeddings', input='a'); {body}"
        write("test_it.py", f"import pytest\nfrom recorded_apps import ask, post\n{test}")
        project.runpytest("--lcdl-intercept", "--lcdl-out", "out.json", *flags)
        return report()

    gateway.respond = lambda call: Http(200, {"data": []}) if "input" in call.body else answer("yes")
    assert run("ask('a')", "--live", "--lcdl-baseline", "b.json", "--lcdl-update-baseline")["verdict"] == "pass"
    assert run("pass")["case_results"][0]["failure_kind"] == "replay_miss"
    assert run("pass", "--live", "--lcdl-baseline", "b.json")["verdict"] == "inconclusive"
    assert run("pass")["verdict"] == "pass"


def test_a_call_in_a_fixture_of_the_tests_own_counts_as_its_latency(project, gateway):
    gateway.respond = parity_model(delay=0.2)
    marker = "@pytest.mark.lcdl_eval(recording='r.jsonl', min_pass_rate=1, max_p95_seconds=0.1)"
    fixture = "@pytest.fixture\ndef said(): return ask('number 2')"
    write(
        "test_it.py",
        f"import pytest\nfrom recorded_apps import ask\n{fixture}\n{marker}\ndef test_it(said): assert said",
    )
    for flags in (["--live"], []):
        project.runpytest("--lcdl-intercept", "--lcdl-out", "out.json", *flags)
        assert report()["case_results"][0]["elapsed_seconds"] >= 0.2
        assert report()["verdict"] == "fail"
