"""The commands of the workflows in examples/ci, run as GitHub would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import ROOT, parity_model, write

WORKFLOWS = ROOT / "examples/ci"
TESTS = """
import json, urllib.request
import pytest

def parity(n):
    body = {"model": "the-apps-own", "messages": [{"role": "user", "content": f"number {n}"}]}
    headers = {"content-type": "application/json"}
    request = urllib.request.Request("URL/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.loads(json.load(reply)["choices"][0]["message"]["content"])["label"]

pytestmark = pytest.mark.lcdl_eval(min_pass_rate=0.3, recording="{suite}.jsonl", baseline="{suite}.json")

@pytest.mark.parametrize("n", range(0, 40, 2))
def test_even(n):
    assert parity(n) == "even"

@pytest.mark.parametrize("n", [1, 3])
def test_odd(n):
    assert parity(n) == "odd"
"""


def shell(command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    git = {f"GIT_{who}_{what}": "t@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    environment = {**os.environ, **git, "PATH": path, "GITHUB_STEP_SUMMARY": "step.md", **variables}
    return subprocess.run(["bash", "-e", "-c", command], env=environment, check=False).returncode


def run_job(workflow, job, **variables):
    """Run each of a job's commands but the installation, and give their exit statuses."""
    write("step.md", "")
    steps = yaml.safe_load((WORKFLOWS / workflow).read_text())["jobs"][job]["steps"]
    return [shell(step["run"], **variables) for step in steps if not step.get("run", "pip ").startswith("pip ")]


@pytest.fixture
def repository(remote):
    write("evals/test_parity.py", TESTS.replace("URL", remote.url))
    assert shell("pytest evals --live --lcdl-update-baseline") == 0
    assert shell("git init -b main; git add -A; git commit -m First; git branch origin/main") == 0


def test_a_pull_request_is_judged_against_its_target_branch(repository, remote):
    remote.respond = parity_model(wrong=range(0, 20, 2))
    assert shell("pytest evals --live --lcdl-update-baseline") == 1
    asked = len(remote.calls)
    assert run_job("pull-request.yml", "replay", GITHUB_BASE_REF="main") == [1, 0]
    summary = Path("step.md").read_text()
    assert summary.startswith("## FAIL: test_even")
    assert "\n\n## PASS: test_odd" in summary
    assert len(remote.calls) == asked

    Path("summary.md").unlink()
    assert run_job("pull-request.yml", "replay", GITHUB_BASE_REF="gone") == [4, 0]


def test_the_nights_are_merged_and_kept_and_show_a_fall(repository, remote):
    for wrong, statuses in [((), [0, 0, 0]), (range(0, 24, 2), [1, 1, 0])]:
        remote.respond = parity_model(wrong)
        shutil.rmtree("parts", ignore_errors=True)
        for shard in "12":
            assert run_job("nightly.yml", "ask", SHARD=shard, SHARDS="2") == [0]
        assert run_job("nightly.yml", "judge") == statuses
    assert len(list(Path("nights").iterdir())) == 4
    assert "\n\n## FAIL: test_even" in Path("step.md").read_text()
    assert {call.body["model"] for call in remote.calls} == {"the-apps-own"}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_the_workflows():
    subprocess.run(["actionlint", *WORKFLOWS.iterdir()], check=True)
