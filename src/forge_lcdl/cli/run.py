"""`forge-lcdl run` and `list`."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from forge_lcdl._util.text import one_line
from forge_lcdl.cli.show import print_results
from forge_lcdl.core.config import BenchmarkRunConfig, given_options
from forge_lcdl.reports.terminal import suite_lines
from forge_lcdl.runner.progress import Progress
from forge_lcdl.runner.run import Run, interception
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.registry import get_suite, list_suite_ids, read_suite, resolve


def list_suites(arguments: argparse.Namespace) -> int:
    print(*suite_lines(map(get_suite, list_suite_ids())), sep="\n")
    return 0


def run_suites(arguments: argparse.Namespace) -> int:
    config = BenchmarkRunConfig(**given_options(arguments, ""))
    with interception(config) as interceptor:
        run = Run(_read_suites(arguments.suite), config, interceptor)
        if config.dry_run:
            for suite_id, lines in run.forecasts().items():
                print(
                    one_line(f"{suite_id}: {lines[0]}", 700), *(one_line(line, 700) for line in lines[1:]), sep="\n  "
                )
            return 0
        try:
            with Progress(run.ledgers, run.client).shown(sys.stderr) if config.live else nullcontext():
                run.execute()
        finally:
            print_results(run.results, [ledger.paths for ledger in run.ledgers])
    return int(any(result.verdict != "pass" and not result.has_no_verdict for result in run.results))


def _read_suites(references: Sequence[str]) -> list[BenchmarkSuite]:
    found = dict.fromkeys(resolve(references, list_suite_ids()))
    return [read_suite(each) if isinstance(each, Path) else get_suite(each) for each in found]
