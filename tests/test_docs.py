"""The docs' commands and snippets, and the examples, run as they are shown."""

import csv
import dataclasses
import importlib
import json
import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from forge_lcdl.benchmarks import BenchmarkRunConfig, get_suite

from support import KEY, ROOT, Http, answer, git, published_schema, report, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", re.M | re.S)
PROVIDERS_URL = re.compile(r"https://(api.openai.com|llm.shop.example)/v1")
# These set up an environment or take minutes: check_install.py and .ci/run are their tests.
SET_UP = ("make ", "pip ", "python3 -m venv", ". .venv", "export ")
# What SmolLM2-1.7B answered the tutorial's app, and why each reply ended.
TUTORIAL_REPLIES = json.loads((ROOT / "tests/tutorial_replies.json").read_text())


def returns_desk(call):
    """Play a customer, and an agent that refunds any order."""
    first, last = call.body["messages"][0]["content"], call.body["messages"][-1]
    number = (re.findall(r"1041|2077", json.dumps(call.body["messages"])) or [None])[0]
    if call.body["model"] == "gpt-4.1":
        return answer({"Hello. How can I help?": "Refund me.", "Which order?": number}.get(last["content"], "DONE"))
    if not call.body.get("tools"):
        return answer("Yes" if first.startswith("Is this about") else "No")
    if not number or "refunded" in last["content"]:
        return answer("It is refunded." if number else "Which order?", role="assistant")
    function = {"name": "refund" if last["role"] == "tool" else "find_order", "arguments": f'{{"number": {number}}}'}
    return answer(None, role="assistant", tool_calls=[{"id": "c", "type": "function", "function": function}])


def handbook(call, makes_up="nothing"):
    """Play an embedder, a judge, and a model that repeats its passage unless it is asked about `makes_up`."""
    if "input" in call.body:
        words = ("holiday", "expenses", "office")
        vectors = [[float(word in text.lower()) for word in words] for text in call.body["input"]]
        return Http(200, {"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]})
    prompt = call.body["messages"][-1]["content"]
    if call.body["model"] == "gpt-4.1":
        return answer({"reason": "It is made up.", "pass": "midnight" not in prompt})
    return answer("At midnight." if makes_up in prompt else call.body["messages"][0]["content"])


def echo(call):
    return answer(call.body["messages"][-1]["content"])


MODELS = {"agents.md": returns_desk, "rag.md": handbook, "dates-and-ids.md": echo}


@pytest.fixture
def reader(gateway, provider, openai_imported):
    """A project with the examples, and a model that knows the answers."""
    shutil.copytree(ROOT / "examples", "examples")
    with Path("examples/routing/tickets.csv").open() as file:
        known = {row["message"]: {"label": row["category"]} for row in csv.DictReader(file)}
    for case in get_suite("cheap_model_baseline").cases:
        first_input = next(iter(case.input.values()))
        known[first_input] = case.fake

    def respond(call):
        messages = call.body["messages"]
        prompt = messages[-1]["content"]
        if messages[0]["content"].startswith("Route each ticket"):
            replies = TUTORIAL_REPLIES["with examples" if len(messages) > 2 else "without examples"]
            return answer(*replies[prompt])
        question = next(text for text in known if text in prompt)
        return answer(known[question])

    gateway.respond = respond


@pytest.fixture
def shell(project, reset_registries):
    """Run a command line, check its exit status, and give what it printed. pytest runs in this process, for speed."""

    def shell(line, is_an_apps=False):
        program, *arguments = shlex.split(line, comments=True)
        if program == "git":
            git("init", "-b", "main")
            git(*arguments)
            return ""
        # An app's own provider is left alone if it is in the same process as the tests.
        if program == "pytest" and not is_an_apps:
            reset_registries()
            done = project.runpytest(*arguments)
        else:
            done = project.run(
                sys.executable if program == "python" else Path(sys.executable).with_name(program), *arguments
            )
        assert done.ret == (1 if "# exits 1" in line else 0), line
        return done.stdout.str()

    return shell


def apply_diff(name, diff):
    removed, added = (line[1:] for line in diff.splitlines())
    text = Path(name).read_text()
    assert removed in text
    write(name, text.replace(removed, added))


def without_times(text):
    """Times differ from run to run, and so do the widths of their columns."""
    return re.sub(r" +", " ", re.sub(r"\d[\d.]* ?m?s\b", "TIME", text))


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_a_page_works_from_top_to_bottom(reader, gateway, provider, shell, monkeypatch, page):
    gateway.respond = MODELS.get(page.name, gateway.respond)
    is_an_apps = page.name in ("README.md", "TUTORIAL.md", "agents.md", "rag.md", "providers.md")
    if is_an_apps:
        # These apps have their own URL and key, and need no variable of ours but for a helper.
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.delenv("LLM_MODEL")
        if page.name != "agents.md":
            monkeypatch.delenv("LLM_BASE_URL")
    if page.name == "README.md":
        _, name, app = BLOCK.search((ROOT / "docs/TUTORIAL.md").read_text()).groups()
        write(name, app)
    printed = ""
    for language, name, text in BLOCK.findall(PROVIDERS_URL.sub(gateway.url, page.read_text())):
        if language == "diff":
            apply_diff(name, text)
        elif name:
            write(name, text)
        elif language == "python":
            shell(f"python {write('snippet.py', text)}")
        elif language == "sh":
            for line in text.splitlines():
                printed = "" if line.startswith(SET_UP) else shell(line, is_an_apps)
        else:
            assert language == "text"
            for line in text.splitlines():
                assert without_times(line) in without_times(printed)
    assert provider.calls == []


def test_the_examples_run_with_no_key(project):
    shutil.copytree(ROOT / "examples", "examples")
    result = project.runpytest("examples", "--ignore=examples/routing", "--ignore=examples/app", "--strict-markers")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["replies: PASS (6 cases, replayed replies)", "*judged by SmolLM2-1.7B-Instruct*"])


def record_and_replay(project, gateway, monkeypatch, example):
    shutil.copytree(ROOT / "examples" / example, example)
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["LLM_BASE_URL"])
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    project.runpytest(example, "-rs").stdout.fnmatch_lines(["SKIPPED*has no recording yet*"])
    live = project.runpytest_subprocess(example, "--live")
    asked = len(gateway.calls)
    replay = project.runpytest_subprocess(example, "--lcdl-out=out.json")
    assert (replay.ret, len(gateway.calls)) == (live.ret, asked)
    return replay, report()["case_results"]


def test_the_agent_example_shows_the_step_that_refunded_an_old_order(project, gateway, monkeypatch):
    gateway.respond = returns_desk
    result, rows = record_and_replay(project, gateway, monkeypatch, "agent")
    assert [row["outcome"] for row in rows] == ["passed", "wrong_answer"]
    lines = [
        "call 1 to the helper gpt-4.1, 2 messages",
        "call 7 to gpt-4.1-mini, 6 messages, from *next_step",
        "  tool: *days_ago: 95",
    ]
    result.stdout.fnmatch_lines([*lines, '  calls: *refund({"number": 2077})'])


def test_the_rag_example_is_judged(project, gateway, monkeypatch):
    gateway.respond = partial(handbook, makes_up="office")
    _, rows = record_and_replay(project, gateway, monkeypatch, "rag")
    assert [row["outcome"] for row in rows] == ["passed", "passed", "wrong_answer"]


def test_the_app_example_is_skipped_where_nothing_intercepts_it(project, provider, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setenv("OPENAI_API_KEY", "the-developers-own")
    result = project.runpytest("examples", "--ignore=examples/routing", "-rs")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["SKIPPED*needs --lcdl-intercept*"])
    assert provider.calls == []


def test_the_app_example_replays_with_no_key(project, provider, openai_imported):
    shutil.copytree(ROOT / "examples", "examples")
    result = project.runpytest("examples/app")
    assert result.ret == 0
    result.stdout.re_match_lines(
        [
            r"test_route: PASS \(6 cases, replayed replies\)",
            r" +app +5/6 ",
            r"test_answer: PASS \(4 cases, replayed replies\)",
            r" +app +4/4 ",
            r"test_a_tool_call_is_run: PASS \(1 case, fake replies\)",
        ]
    )
    assert provider.calls == []


def test_the_routing_example_replays_with_no_key(project):
    shutil.copytree(ROOT / "examples", "examples")
    project.runpytest("examples/routing", "--lcdl-out=out.json")
    summary = report()["summary"]
    assert [entry["cases"] for entry in summary] == [60, 60]
    assert [entry["valid_rate"] for entry in summary] == [1, 1]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [anchor_of(heading) for heading in headings]


def flags_in_help(project):
    flags = re.findall(r"^  (--lcdl-[\w-]+)", project.runpytest("--help").stdout.str(), re.M)
    assert flags
    return flags


def test_the_reference_names_every_flag(project):
    text = (ROOT / "docs/reference/commands.md").read_text()
    assert [flag for flag in flags_in_help(project) if f"`{flag}" not in text] == []


def test_the_reports_schema_describes_every_key():
    keys = published_schema("report")["properties"]
    entry, row = (keys[name]["items"]["properties"] for name in ("summary", "case_results"))
    for properties in (keys, entry, entry["baseline"]["properties"], row):
        assert [key for key, about in properties.items() if "description" not in about] == []


def test_help_shows_each_flag_once(project):
    keywords = [field.name for field in dataclasses.fields(BenchmarkRunConfig)]
    flags = [f"--lcdl-{name.replace('_', '-')}" for name in ("suite", "list", *keywords)]
    assert sorted(flags_in_help(project)) == sorted(flags)


def undescribed_keys(schema):
    if isinstance(schema, dict):
        for key, about in schema.get("properties", {}).items():
            if "description" not in about:
                yield key
        parts = [part for name, part in schema.items() if name != "properties"]
        schema = [*parts, *schema.get("properties", {}).values()]
    if isinstance(schema, list):
        for part in schema:
            yield from undescribed_keys(part)


@pytest.mark.parametrize("name", ["suite", "settings"])
def test_an_editor_can_describe_every_key(name):
    assert list(undescribed_keys(published_schema(name))) == []


@pytest.mark.parametrize(
    "module", ["", ".benchmarks", ".coding", ".context", ".contracts_api", ".env", ".repair", ".types"]
)
def test_the_api_page_names_every_public_name(module):
    text = (ROOT / "docs/reference/python-api.md").read_text() + (ROOT / "docs/BENCHMARKS.md").read_text()
    names = importlib.import_module(f"forge_lcdl{module}").__all__
    assert [name for name in names if f"`{name}" not in text] == []
