import base64
import re
from pathlib import Path

import pytest

from forge_lcdl import SetupError
from forge_lcdl.benchmarks import load_suite
from forge_lcdl.env import read_certificator_profile, read_taxonomy_profile

from support import KEY, Http, answer, error, in_turn, live, parity_suite, run, write


def test_the_profile_is_read_from_the_environment(gateway, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", " ")
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    profile = read_taxonomy_profile()
    assert profile.api_key == KEY
    assert profile.model == "small"
    assert profile.timeout_sec == 120
    assert profile.kind == "taxonomy"


def test_the_profile_does_not_show_its_key(gateway):
    profile = read_taxonomy_profile()
    assert profile.api_key == KEY
    assert KEY not in repr([profile, profile.api_key, vars(profile)])


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("LLM_BASE_URL", "", "LLM_BASE_URL in the environment"),
        ("LLM_API_KEY", "", "LLM_API_KEY in the environment"),
        ("LLM_BASE_URL", "localhost:8080", "must be an http"),
        ("LLM_BASE_URL", "http://me:hunter2-secret@[bad", "must be an http"),
        ("LLM_API_KEY", "hunter2\nsecret", "LLM_API_KEY holds a line break"),
        ("LLM_TIMEOUT_SEC", "nan", "LLM_TIMEOUT_SEC must be a positive number"),
    ],
)
def test_a_bad_variable_is_named_and_the_old_report_stays(gateway, monkeypatch, variable, value, words):
    monkeypatch.setenv(variable, value)
    old = write("out.json", "old")
    with pytest.raises(SetupError, match=re.escape(words)) as raised:
        live(1, out=old)
    assert "hunter2" not in str(raised.value)
    assert old.read_text() == "old"
    assert gateway.calls == []


@pytest.fixture
def own_gateways(gateway):
    """Settings for two models that each have their own URL: one with a key, and one without."""
    write(
        "pyproject.toml",
        f"""
        [tool.lcdl.models.azure]
        model = "deployed"
        base_url = "{gateway.url}/azure"
        api_key_env = "AZURE_KEY"
        api_key_header = "api-key"
        headers = {{X-Team = "blue"}}
        json_mode = "json_object"
        params = {{temperature = 1}}
        [tool.lcdl.models.open]
        base_url = "{gateway.url}/open"
        """,
    )


def test_a_models_missing_key_is_named(own_gateways):
    with pytest.raises(SetupError, match="AZURE_KEY"):
        live(1, model="azure")


def test_a_model_with_its_own_gateway(gateway, own_gateways, monkeypatch):
    monkeypatch.setenv("AZURE_KEY", "other-key")
    monkeypatch.delenv("LLM_BASE_URL")
    result = live(parity_suite(1, params={"temperature": 0.5}), model=["azure", "open"], jobs=1)
    azure, keyless = gateway.calls
    assert [row.model_id for row in result.case_results] == ["azure", "open"]
    assert azure.headers["api-key"] == "other-key"
    assert azure.headers["x-team"] == "blue"
    assert azure.body["model"] == "deployed"
    assert azure.body["temperature"] == 1
    assert azure.body["response_format"] == {"type": "json_object"}
    assert "authorization" not in azure.headers
    assert "authorization" not in keyless.headers


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("prise = 1", 'did you mean "price"'),
        ("price = {input = 1}", '"output" is missing'),
        ('json_mode = "strict"', "json_mode: must be one of"),
        ('api_key_env = "sk-hunter2"', "api_key_env"),
        ("price = ", "line 2"),
    ],
)
def test_mistakes_in_settings(gateway, table, words):
    write("pyproject.toml", f"[tool.lcdl.models.small]\n{table}\n")
    with pytest.raises(SetupError, match=f"pyproject.toml.*{words}") as raised:
        live(1)
    assert "hunter2" not in str(raised.value)


def test_secrets_that_a_gateway_echoes_reach_no_file(gateway):
    secrets = ["pass-in-url", "token-in-query", "value-in-header", base64.b64encode(b"me:pass-in-url").decode()]
    url = gateway.url.replace("//", "//me:pass-in-url@") + "?token=token-in-query"
    write("pyproject.toml", f'[tool.lcdl.models.small]\nbase_url = "{url}"\nheaders = {{X-A = "value-in-header"}}')

    def respond(call):
        echo = f"{call.path} {call.headers} pass-in-url"
        responses = [error(400, echo), Http(502, echo), answer(echo, served=echo), answer(None, refusal=echo)]
        return responses[call.number]

    gateway.respond = respond
    live(4, out="r/out.json", html="r/out.html", markdown="r/out.md", recording="r/replies.jsonl")
    written = "".join(path.read_text() for path in Path("r").glob("*.*") if path.is_file())
    assert gateway.calls[0].headers["authorization"] == f"Basic {secrets[-1]}"
    assert "[redacted]" in written
    for secret in secrets:
        assert secret not in written


def test_a_placeholder_key_does_not_change_answers(gateway, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "even")
    assert read_certificator_profile().api_key == "even"
    assert live(1).passed == 1


def test_a_header_that_is_also_a_label_does_not_change_answers(gateway):
    write("pyproject.toml", '[tool.lcdl.models.small]\nheaders = {X-Team = "shipping"}')
    gateway.respond = in_turn(answer({"label": "shipping"}))
    (row,) = live(parity_suite(1, input={"labels": ["even", "shipping"]})).case_results
    assert row.output == {"label": "shipping"}


def test_a_suites_own_settings_win_and_hide_no_other_model(gateway):
    write("pyproject.toml", '[tool.lcdl.models.a]\nmodel = "outer-a"\n[tool.lcdl.models.b]\nmodel = "outer-b"')
    write("evals/pyproject.toml", '[tool.lcdl.models.a]\nmodel = "inner-a"')
    path = write("evals/s.lcdl.yaml", "task: llm_enum_route\ncases: [{input: {text: number 1, labels: [odd, even]}}]")
    run(load_suite(path), live=True, model=["a", "b"])
    assert sorted(call.body["model"] for call in gateway.calls) == ["inner-a", "outer-b"]
