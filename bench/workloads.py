"""What is timed. Each workload writes its files in the working folder, and lists its programs, the reference first."""

import json
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from contenders import JOBS, LABELS, label_of

PYTEST = ["-m", "pytest", "-q", "--disable-plugin-autoload"]
# What installing forge-lcdl brings. Plain pytest gets its two companions too, so that only our own cost is compared.
PLAIN_PYTEST = [*PYTEST, "-p", "timeout", "-p", "metadata", "-p", "pytest_jsonreport"]
OUR_PYTEST = [*PLAIN_PYTEST, "-p", "forge_lcdl.pytest_plugin"]
OURS = "forge-lcdl"
APP_TESTS = 100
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
    is_short: bool = False  # so it is run more often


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


def sdk_app(url: str) -> Iterator[Workload]:
    if not are_installed("openai", "pytest_recording", "xdist"):
        return
    Path("app.py").write_text(APP)
    plain = [*PLAIN_PYTEST, "-p", "recording", app_tests("test_plain.py", "vcr")]
    marked = [*OUR_PYTEST, "--lcdl-intercept"]
    serial = [*marked, app_tests("test_serial.py", "lcdl_eval(recording='serial.jsonl')")]
    concurrent = [*marked, app_tests("test_concurrent.py", "lcdl_eval(recording='concurrent.jsonl', concurrent=True)")]
    record = "--record-mode=rewrite"
    jobs = "--lcdl-jobs=32"
    recorders = [
        Program("pytest-recording", [*plain, record]),
        Program("pytest-recording, -n 2", [*plain, record, *workers(2)]),
        Program("pytest-recording, -n 8", [*plain, record, *workers(8)]),
        Program(OURS, [*serial, "--live"]),
        Program(f"{OURS}, concurrent", [*concurrent, "--live", jobs]),
        Program(f"{OURS}, concurrent, -n 2", [*concurrent, "--live", jobs, *workers(2)]),
    ]
    yield Workload(f"Recording {APP_TESTS} tests of an app", recorders)
    players = [
        Program("pytest-recording", plain),
        Program("pytest-recording, -n 2", [*plain, *workers(2)]),
        Program(OURS, serial),
        Program(f"{OURS}, -n 2", [*serial, *workers(2)]),
    ]
    yield Workload("Replaying them", players)


def at_scale(url: str) -> Iterator[Workload]:
    for cases in (10_000, 100_000):
        failing = Program(f"{OURS}, every case failing", suite(cases, right=False).arguments, exit_status=1)
        yield Workload(f"{cases:,} offline cases", [empty_tests(cases), suite(cases), failing])
    for cases in (3000, 30_000):
        yield Workload(f"{cases:,} live cases, 256 in flight", live_beside_bare(cases, url, 256))
    # Each workload is timed before the next is made, so the live ones have left their recordings.
    pad_recording(Path("live-3000.jsonl"), Path("large.jsonl"), replies=100_000)
    small = Program("from 3,000 replies", suite(300, "--lcdl-recording=live-3000.jsonl").arguments)
    large = Program("from 100,000 replies", suite(300, "--lcdl-recording=large.jsonl").arguments)
    yield Workload("Replaying 300 cases", [small, large])


def pad_recording(source: Path, target: Path, replies: int) -> None:
    """Copy a recording, and add copies of its replies under other repeats until it has so many."""
    header, *lines = source.read_text().splitlines()
    with target.open("w") as file:
        print(header, file=file)
        for number in range(replies):
            copies, place = divmod(number, len(lines))
            print(json.dumps({**json.loads(lines[place]), "repeat": copies + 1}), file=file)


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


def app_tests(name: str, marker: str) -> str:
    tickets = [(f"ticket {number}", label_of(number)) for number in range(APP_TESTS)]
    Path(name).write_text(APP_TEST.format(marker=marker, tickets=tickets))
    return name


def workers(count: int) -> list[str]:
    return ["-p", "xdist", "-n", str(count)]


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
