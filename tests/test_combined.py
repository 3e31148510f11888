"""Features that must work together in one run."""

import pytest

from support import answer, report, write

# It uses no SDK, which each of six workers would take seconds to import.
APP = """
import json, os, urllib.request

def reply(tone, number):
    body = {"model": "mini", "messages": [{"role": "user", "content": f"Be {tone} about number {number}"}]}
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""
TEST = """
import pytest
import app

@pytest.mark.lcdl_eval(min_pass_rate=0.2, variant_param="tone", judge="strong", recording="r.jsonl", concurrent=True)
@pytest.mark.parametrize("tone", ["warm", "brief"])
@pytest.mark.parametrize("number", range(8))
def test_reply(tone, number, lcdl_case):
    assert lcdl_case.judge(app.reply(tone, number), "Is polite")
"""


def model_and_judge(rude_from):
    """Told to be brief, the model is rude about every number from this one on. The judge notices."""

    def respond(call):
        asked = str(call.body["messages"])
        if call.body["model"] == "strong":
            return answer({"reason": "I read it.", "pass": "Go away" not in asked}, served="strong")
        is_rude = "brief" in asked and call.number >= rude_from
        return answer("Go away." if is_rude else "Gladly.")

    return respond


@pytest.mark.usefixtures("provider")
@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["alone", "xdist"])
def test_a_judged_app_with_variants_is_replayed_against_a_baseline(project, gateway, monkeypatch, workers):
    write("app.py", APP)
    write("test_reply.py", TEST)

    def run(*flags):
        return project.runpytest("--lcdl-intercept", *workers, *flags).ret

    gateway.respond = model_and_judge(rude_from=8)
    assert run("--live", "--lcdl-out=base.json") == 0
    gateway.respond = model_and_judge(rude_from=2)
    assert run("--live") == 0
    paid_calls = len(gateway.calls)
    monkeypatch.delenv("LLM_API_KEY")

    assert run("--lcdl-baseline=base.json", "--lcdl-out=out.json") == 1
    found = {entry["variant"]: (entry["pass_rate"], entry["verdict"]) for entry in report()["summary"]}
    assert found == {"warm": (1, "pass"), "brief": (0.25, "fail")}
    assert len(gateway.calls) == paid_calls
