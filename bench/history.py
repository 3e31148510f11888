"""Simulates `forge-lcdl history` for the table in docs/STATISTICS.md, or with `size` measures a year of reports."""

import random
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from forge_lcdl.benchmarks import BenchmarkRunConfig, get_suite, run_benchmark_suite, write_suite_result_json
from forge_lcdl.verdicts.history import find_falls

HISTORIES = 500
CASES = 100
UNSTEADY = 20
# Each kind of unchanged model has an unsteady case's chance to miss, and the deviation of a night's shift in it.
NOISES = {"Own noise": (0.5, 0.0), "Shared, 3 points": (0.5, 0.15), "Shared, 6 points": (0.5, 0.3), "Rare": (0.01, 0.0)}
# Each fall has the number of runs, the points lost, and the first bad run, counted from 1.
FALLS = [(30, 5, 18), (30, 3, 18), (30, 10, 30), (8, 5, 5), (8, 10, 5), (4, 15, 4), (2, 10, 2), (2, 20, 2)]


def night(dice: random.Random, miss: float = 0.5, shared: float = 0.0, broken: int = 0) -> list[float]:
    """Draw one run's scores, in which `broken` of the steady cases fail."""
    chance = dice.gauss(miss, shared)
    unsteady = [float(dice.random() >= chance) for _ in range(UNSTEADY)]
    return unsteady + [0.0] * broken + [1.0] * (CASES - UNSTEADY - broken)


def simulate() -> None:
    """Print the false alarms and the power as Markdown."""
    dice = random.Random(0)
    print(f"| Runs | {' | '.join(NOISES)} |\n|--:|{'--:|' * len(NOISES)}")
    for runs in (2, 3, 5, 8, 30, 90):
        shares = []
        for noise in NOISES.values():
            alarms = sum(bool(find_falls([night(dice, *noise) for _ in range(runs)])) for _ in range(HISTORIES))
            shares.append(f"{alarms / HISTORIES:.1%}")
        print(f"| {runs} | {' | '.join(shares)} |")

    print("\n| Runs | Fall | Found | Dated within one run |\n|--:|---|--:|--:|")
    for runs, points, first in FALLS:
        found = dated = 0
        for _ in range(HISTORIES):
            falls = find_falls([night(dice, broken=points * (run >= first)) for run in range(1, runs + 1)])
            starts = [fall.start + 1 for fall in falls if fall.recovery is None]
            found += bool(starts)
            dated += bool(starts) and abs(starts[0] - first) <= 1
        print(f"| {runs} | {points} points, from run {first} | {found / HISTORIES:.0%} | {dated / HISTORIES:.0%} |")

    months = [[night(dice) for _ in range(30)] for _ in range(HISTORIES)]
    alarms = sum(any(find_falls(month[:runs]) for runs in range(2, 31)) for month in months)
    print(f"\nLooking on each of 30 nights gives some false alarm in {alarms / HISTORIES:.1%} of histories.")


def measure_size(reports: int = 365, rows: int = 3000) -> None:
    """Print the command's time and peak memory, on reports whose pass rate falls on night 200."""
    dice = random.Random(0)
    result = run_benchmark_suite(get_suite("cheap_model_baseline"), BenchmarkRunConfig())
    row = replace(result.case_results[0], model_id="small", source="live")
    right = [replace(row, case_id=f"case-{number}", case_digest=f"{number:016x}") for number in range(rows)]
    wrong = [replace(row, ok=False, outcome="wrong_answer") for row in right]
    result = replace(result, summary=[replace(result.summary[0], model_id="small")])
    with tempfile.TemporaryDirectory() as folder:
        for day in range(reports):
            miss = 0.1 if day < 199 else 0.13
            cases = [pair[dice.random() < miss] for pair in zip(right, wrong, strict=True)]
            passed = sum(case.ok for case in cases)
            start = f"{date(2026, 1, 1) + timedelta(day)}T03:00:00Z"
            report = replace(result, case_results=cases, passed=passed, failed=rows - passed, started_at_utc=start)
            write_suite_result_json(f"{folder}/{day}.json", report)
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        command = [str(Path(sys.executable).with_name("forge-lcdl")), "history", folder, f"--html={folder}/page.html"]
        began = time.perf_counter()
        subprocess.run(command, check=False)
        seconds = time.perf_counter() - began
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{reports} reports of {rows:,} rows, {size / 1e6:,.0f} MB in all: {peak / 1e6:.0f} MB at the peak,", end=" ")
    print(f"{seconds:.0f} s, and {used.ru_utime + used.ru_stime:.0f} s of CPU")


if __name__ == "__main__":
    if sys.argv[1:] == ["size"]:
        measure_size()
    else:
        simulate()
