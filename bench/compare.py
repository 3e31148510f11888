"""Times forge-lcdl beside what a team would otherwise use. See docs/PERFORMANCE.md."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from gateway import gateway
from workloads import Program, Workload, at_scale, everyday, recording_an_app, replaying_an_app

GROUPS = {"suites": everyday, "record": recording_an_app, "replay": replaying_an_app, "scale": at_scale}


class Figures(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(program: Program, url: str) -> Figures:
    # Bytecode is cached, as it is by default, and no proxy or key of the user's is passed on.
    environment = {"PATH": os.environ["PATH"], "LLM_BASE_URL": url, "LLM_API_KEY": "none", "LLM_MODEL": "small"}
    environment |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
    # pytest would load the node ids of every program that ran before this one.
    shutil.rmtree(".pytest_cache", ignore_errors=True)
    with Path("output.txt").open("w") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *program.arguments], env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != program.exit_status:
        sys.exit(f"{program.name} exited with {process.returncode}:\n{Path('output.txt').read_text()[-2000:]}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Figures(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit)


def print_rows(workload: Workload, url: str, count: int) -> None:
    for program in workload.preparation:
        measure(program, url)
    if workload.is_short:
        count *= 5
        for program in workload.programs:
            measure(program, url)  # warms the caches
    rounds = [[measure(program, url) for program in workload.programs] for _ in range(count)]
    for place, program in enumerate(workload.programs):
        own = [figures[place] for figures in rounds]
        ratio = median(figures[place].seconds / figures[0].seconds for figures in rounds)
        cells = [
            "" if place else workload.title,
            program.name,
            f"{median(run.seconds for run in own):.2f}",
            f"{ratio:.2f}",
            f"{median(run.cpu_seconds for run in own):.2f}",
            f"{max(run.megabytes for run in own):.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GROUPS, action="append", help="what to time; by default all but scale")
    parser.add_argument("--rounds", type=int, default=3, help="how often each program runs; short ones, 5 times that")
    options = parser.parse_args()
    print("| Work | Program | Seconds | Ratio | CPU seconds | Peak MB |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, gateway() as url:
        os.chdir(folder)
        for group in options.only or ["suites", "record", "replay"]:
            for workload in GROUPS[group](url):
                print_rows(workload, url, options.rounds)


if __name__ == "__main__":
    main()
