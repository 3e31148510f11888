"""The `forge-lcdl` command: flags, progress and exit codes."""

import argparse
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from forge_lcdl._config import SUITE_FLAG, BenchmarkRunConfig, flags, given_options
from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._interrupts import Terminated
from forge_lcdl._text import one_line
from forge_lcdl._version import __version__
from forge_lcdl.cli.label import label
from forge_lcdl.engine.resources import interception
from forge_lcdl.engine.run import Run
from forge_lcdl.reporting.files import check_outputs, output_paths, write_outputs
from forge_lcdl.reporting.json_file import read_baseline, read_suite_result_json, stored_gate
from forge_lcdl.reporting.terminal import failure_text, suite_lines, summary_lines
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.registry import get_suite, list_suite_ids, read_suite, resolve, same_suite
from forge_lcdl.verdicts.conclusion import judge_again
from forge_lcdl.verdicts.results import MISSES, SuiteResult

_NEEDED = ("aiohttp", "bs4", "jinja2", "jsonschema_rs", "pathspec", "rich", "yaml")
_FAILURES_SHOWN = 5
_MISTAKE = 2
_INTERRUPTED = 130
_TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
    # Hints name pytest's flags, so those work here too.
    words = [re.sub("^--lcdl-", "--", word) for word in argv]
    arguments = _parser().parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command: Callable[[argparse.Namespace], int] = arguments.command
    try:
        _check_dependencies()
        return command(arguments)
    except SetupError as error:
        for line in str(error).split("\n"):
            print(f"error: {one_line(line, 1000)}", file=sys.stderr)
        return _MISTAKE
    except Terminated:
        print("terminated", file=sys.stderr)
        return _TERMINATED
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="forge-lcdl",
        description="Run LLM benchmark suites without pytest, and show their reports.",
        epilog="Exit status: 0 if every verdict is pass, 1 for any other verdict, 2 for a mistake, 130 on Ctrl-C.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[argparse.Namespace], int], help: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    run = add("run", _run, "Run suites.")
    what = run.add_mutually_exclusive_group(required=True)
    what.add_argument("--suite", **SUITE_FLAG)
    what.add_argument("--list", action="store_const", dest="command", const=_list, help="List the registered suites.")
    add("list", _list, "List the registered suites.")
    show = add("show", _show, "Show a stored report, or compare it with another. Needs no model.")
    show.add_argument("report", metavar="REPORT", help="A JSON report.")
    for flag, settings in flags(""):
        run.add_argument(flag, **settings)
        if flag in ("--baseline", "--html", "--markdown"):
            show.add_argument(flag, **settings)
    sheet = add("label", label, "Draw a random sample of a report's judged outputs, for a person to label.")
    sheet.add_argument("report", metavar="REPORT", help="A JSON report of a whole run.")
    sheet.add_argument("--sample", metavar="N", type=int, required=True, help="How many outputs of each model.")
    sheet.add_argument("--out", metavar="PATH", required=True, help="The CSV file to write.")
    sheet.add_argument("--seed", metavar="N", type=int, default=0, help="Seeds the sample. Default: 0.")
    return parser


def _check_dependencies() -> None:
    missing = [name for name in _NEEDED if not find_spec(name)]
    if not missing:
        return
    checkout = Path(__file__).parents[3]
    source = shown(checkout) if (checkout / "pyproject.toml").is_file() else "<a checkout of forge-lcdl>"
    command = f"python -m pip install -e {source}"
    raise SetupError(f"missing dependencies: {', '.join(missing)}\ninstall them with: {command}")


def _list(arguments: argparse.Namespace) -> int:
    print(*suite_lines(map(get_suite, list_suite_ids())), sep="\n")
    return 0


def _run(arguments: argparse.Namespace) -> int:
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
            with _progress(run.size) as advance:
                run.go(advance)
        finally:
            for result, ledger in zip(run.results, run.ledgers, strict=False):
                _print(result, list(ledger.paths.values()))
    return int(any(result.verdict != "pass" for result in run.results))


def _read_suites(references: Sequence[str]) -> list[BenchmarkSuite]:
    suites: dict[str, BenchmarkSuite] = {}
    for found in resolve(references, list_suite_ids()):
        suite = read_suite(found) if isinstance(found, Path) else get_suite(found)
        suites[suite.suite_id] = same_suite(suites.get(suite.suite_id, suite), suite)
    return list(suites.values())


def _show(arguments: argparse.Namespace) -> int:
    config = BenchmarkRunConfig(baseline=arguments.baseline, html=arguments.html, markdown=arguments.markdown)
    result = read_suite_result_json(arguments.report)
    inputs = {Path(arguments.report): "the report being shown"}
    if config.baseline:
        gate = replace(stored_gate(result), baseline=Path(config.baseline))
        result = judge_again(result, gate, read_baseline(Path(config.baseline), result.suite_id))
        inputs[Path(config.baseline)] = "the baseline"
    paths = output_paths(config, result.suite_id)
    check_outputs(paths.values(), inputs)
    write_outputs(result, paths)
    _print(result, list(paths.values()))
    return int(result.verdict != "pass")


def _print(result: SuiteResult, files: Sequence[Path]) -> None:
    failed = [row for row in result.case_results if not row.ok and result.verdict != "pass"]
    faults_first = sorted(failed, key=lambda row: row.outcome in MISSES)
    for row in faults_first[:_FAILURES_SHOWN]:
        print(failure_text(row), end="\n\n")
    if len(failed) > _FAILURES_SHOWN:
        print(f"({len(failed) - _FAILURES_SHOWN:,} more did not pass; the report has them all)", end="\n\n")
    print(*summary_lines(result, files), sep="\n")


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], object]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=total)
        yield lambda: progress.advance(task)
