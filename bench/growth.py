"""Shows how a recording's time, memory and size grow with its calls. See docs/PERFORMANCE.md."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

from compare import Figures, measure
from gateway import AppsModel, gateway
from workloads import OUR_PYTEST, Program

APP = """
import json, os, urllib.request

def post(api, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/{api}", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)

def embed(text):
    return post("embeddings", model="vectors", input=text)["data"][0]["embedding"]

def agent(turns):
    messages = [{"role": "user", "content": "Read every ticket."}]
    for turn in range(turns):
        message = post("chat/completions", model="small", messages=messages)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": f"ticket {turn}. " * 20}
        messages += [message, result]
    return messages
"""
EMBEDDINGS = """
import pytest, app

@pytest.fixture(scope="module")
def index():
    return [app.embed(f"ticket {{number}}") for number in range({calls})]

@pytest.mark.lcdl_eval(recording="replies.jsonl")
def test_index(index):
    assert app.embed("ticket 0") == index[0]
"""
AGENT = """
import pytest, app

@pytest.mark.lcdl_eval(recording="replies.jsonl")
def test_agent():
    assert len(app.agent({calls})) == 1 + 2 * {calls}
"""
WORK = [("Embeddings in one fixture", EMBEDDINGS, 1000), ("An agent's turns", AGENT, 50)]
PYTEST = [*OUR_PYTEST, "--lcdl-intercept", "--timeout=0", "test_app.py"]


def record_and_replay(test: str, calls: int, url: str) -> list[Figures]:
    Path("test_app.py").write_text(test.format(calls=calls))
    Path("replies.jsonl").unlink(missing_ok=True)
    return [measure(Program("recording", [*PYTEST, "--live"]), url), measure(Program("replay", PYTEST), url)]


def print_rows(title: str, test: str, usual: int, url: str, count: int) -> None:
    """Run one call, the usual number and ten times that. The first gives the start-up cost, which growth leaves out."""
    sizes = (1, usual, 10 * usual)
    rounds: dict[int, list[list[Figures]]] = {calls: [] for calls in sizes}
    file_sizes, sent = {}, {}
    for _ in range(count):
        # The smaller sizes run more often, as their small difference is the divisor.
        for calls in [*sizes, *sizes[:2], *sizes[:2]]:
            AppsModel.bytes_received = 0
            rounds[calls].append(record_and_replay(test, calls, url))
            file_sizes[calls] = Path("replies.jsonl").stat().st_size / 1000
            sent[calls] = AppsModel.bytes_received / 1000
    rows = {}
    for place, name in enumerate(["Recording", "Replay"]):
        rows[f"{name}, CPU seconds"] = [median(run[place].cpu_seconds for run in rounds[calls]) for calls in sizes]
        rows[f"{name}, peak MB"] = [median(run[place].megabytes for run in rounds[calls]) for calls in sizes]
    rows["File, kB"] = list(file_sizes.values())
    rows["The app's requests, kB"] = list(sent.values())
    print(f"\n| {title} | {' | '.join(f'{calls:,}' for calls in sizes)} | Growth |\n|---|--:|--:|--:|--:|")
    for name, (least, middle, most) in rows.items():
        digits = 2 if "seconds" in name else 1
        growth = f"{(most - least) / (middle - least):.1f}" if middle > least else "-"
        print(f"| {name} | {least:,.{digits}f} | {middle:,.{digits}f} | {most:,.{digits}f} | {growth} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="how often each size runs; smaller ones, 3 times that")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, gateway(AppsModel) as url:
        os.chdir(folder)
        Path("app.py").write_text(APP)
        record_and_replay(AGENT, 1, url)  # This warms the caches.
        for title, test, usual in WORK:
            print_rows(title, test, usual, url, options.rounds)


if __name__ == "__main__":
    main()
