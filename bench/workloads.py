"""What is timed. Each workload writes its files in the working folder, and lists its programs, the reference first."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from contenders import JOBS, LABELS, label_of

PYTEST = ["-m", "pytest", "-q", "--disable-plugin-autoload"]
# What installing forge-lcdl brings. Plain pytest gets its two companions too, so that only our own cost is compared.
PLAIN_PYTEST = [*PYTEST, "-p", "timeout", "-p", "metadata", "-p", "pytest_jsonreport"]
OUR_PYTEST = [*PLAIN_PYTEST, "-p", "forge_lcdl.pytest_plugin"]
OURS = "forge-lcdl"
APP = """
import json
import openai

client = openai.OpenAI()

def route(text):
    reply = client.chat.completions.create(model="small", messages=[{"role": "user", "content": text}])
    return json.loads(reply.choices[0].message.content)["label"]
"""
APP_TEST = """
import pytest
import app

@pytest.mark.{marker}
@pytest.mark.parametrize("text, label", {tickets})
def test_route(text, label):
    assert app.route(text) == label
"""


class Program(NamedTuple):
    name: str
    arguments: list[str]  # Python's
    exit_status: int = 0


class Workload(NamedTuple):
    title: str
    programs: list[Program]
    is_short: bool = False  # A short one is run more often.
    preparation: Sequence[Program] = ()  # These run once beforehand, and are not timed.


def everyday(url: str) -> Iterator[Workload]:
    unrelated = empty_tests(1)
    installed = Program(f"{OURS} installed", [*OUR_PYTEST, unrelated.arguments[-1]])
    yield Workload("An unrelated test", [unrelated, installed], is_short=True)
    yield Workload("Start-up: 5 cases", [empty_tests(5), suite(5), *evals("", "evals_offline", 5)], is_short=True)
    yield Workload("10,000 offline cases", [empty_tests(10_000), suite(10_000), *evals("", "evals_offline", 10_000)])
    peers = [
        *evals(" with a pydantic-ai agent", "evals_agent", 1000, url),
        *evals(" with the openai SDK", "evals_openai", 1000, url),
        *evals(" with aiohttp", "evals_aiohttp", 1000, url),
    ]
    yield Workload("1,000 live cases", [*live_beside_bare(1000, url, JOBS), *peers])


def recording_an_app(url: str) -> Iterator[Workload]:
    if are_installed("openai", "pytest_recording"):
        programs = [
            app_tests("pytest-recording", 100, "", "--record-mode=rewrite"),
            app_tests(OURS, 100, "", "--live"),
            app_tests(f"{OURS}, concurrent", 100, "", "--live", "--lcdl-jobs=32"),
        ]
        yield Workload("Recording 100 tests of an app", programs)


def replaying_an_app(url: str) -> Iterator[Workload]:
    if are_installed("openai", "pytest_recording", "cassetter"):
        flags = {"pytest-recording": "--record-mode=once", "cassetter": "--record-mode=once", OURS: "--live"}
        # The gateway does not make these tickets wait, which keeps the recording short.
        recorders = [app_tests(name, 1000, " at once", flag) for name, flag in flags.items()]
        players = [app_tests(name, 1000, " at once") for name in flags]
        yield Workload("Replaying 1,000 tests of an app", players, preparation=recorders)


def at_scale(url: str) -> Iterator[Workload]:
    failing = Program(f"{OURS}, every case failing", suite(10_000, right=False).arguments, exit_status=1)
    yield Workload("10,000 offline cases", [empty_tests(10_000), failing])
    yield Workload("30,000 live cases, 256 in flight", live_beside_bare(30_000, url, 256))


def suite(cases: int, *flags: str, right: bool = True) -> Program:
    name = f"{cases}-{right}"
    with Path(f"{name}.csv").open("w") as file:
        print("text,label,fake", file=file)
        for number in range(cases):
            answer = label_of(number if right else number + 1)
            print(f'ticket {number},{label_of(number)},"{{""label"": ""{answer}""}}"', file=file)
    dataset = {"path": f"{name}.csv", "input": {"text": "text"}, "expect": {"label": "label"}, "fake": "fake"}
    written = {"task": "llm_enum_route", "input": {"labels": LABELS}, "dataset": dataset}
    Path(f"{name}.json").write_text(json.dumps(written))
    return Program(OURS, [*OUR_PYTEST, f"--lcdl-suite={name}.json", "--lcdl-out=report.json", *flags])


def live_beside_bare(cases: int, url: str, jobs: int) -> list[Program]:
    live = suite(cases, "--live", f"--lcdl-jobs={jobs}", f"--lcdl-recording=live-{cases}.jsonl")
    return [Program("bare client", contender("bare", cases, url, jobs)), live]


def empty_tests(count: int) -> Program:
    path = Path(f"test_{count}.py")
    path.write_text(f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_nothing(n): pass")
    return Program("plain pytest", [*PLAIN_PYTEST, str(path)])


def app_tests(name: str, count: int, remark: str, *flags: str) -> Program:
    """Write the tests of an app on the openai SDK, for the recorder that `name` begins with."""
    file = f"test_{re.sub('[^a-z]', '_', name)}_{count}"
    if name.startswith(OURS):
        marker = f"lcdl_eval(recording='{file}.jsonl', concurrent={'concurrent' in name})"
        command = [*OUR_PYTEST, "--lcdl-intercept"]
    else:
        marker, command = "vcr", [*PLAIN_PYTEST, "-p", name.removeprefix("pytest-")]
    tickets = [(f"ticket {number}{remark}", label_of(number)) for number in range(count)]
    Path("app.py").write_text(APP)
    Path(f"{file}.py").write_text(APP_TEST.format(marker=marker, tickets=tickets))
    return Program(name, [*command, f"{file}.py", *flags])


def evals(client: str, *arguments: object) -> list[Program]:
    if not are_installed("pydantic_evals", "openai"):
        return []
    return [Program(f"pydantic-evals{client}", contender(*arguments))]


def contender(*arguments: object) -> list[str]:
    return [str(Path(__file__).with_name("contenders.py")), *map(str, arguments)]


def are_installed(*modules: str) -> bool:
    missing = [name for name in modules if not find_spec(name)]
    if missing:
        print(f"Left out what needs {' and '.join(missing)}.", file=sys.stderr)
    return not missing
