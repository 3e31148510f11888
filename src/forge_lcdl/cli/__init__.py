"""The `forge-lcdl` command: flags, progress and exit codes."""

import argparse
import io
import re
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.text import one_line
from forge_lcdl._util.threads import Terminated
from forge_lcdl._version import __version__
from forge_lcdl.cli.history import history
from forge_lcdl.cli.init import init
from forge_lcdl.cli.label import label
from forge_lcdl.cli.merge import merge_reports
from forge_lcdl.cli.run import list_suites, run_suites
from forge_lcdl.cli.show import show
from forge_lcdl.core.config import OPTION_GROUPS, SUITE_FLAG, flags

_NEEDED = ("aiohttp", "bs4", "dateutil", "jinja2", "jsonschema_rs", "pathspec", "rich", "yaml")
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
        epilog="Exit status: 0 if every verdict is pass, 1 for any other verdict, 2 for bad input, 130 on Ctrl-C.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[argparse.Namespace], int], help: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    run = add("run", run_suites, "Run suites.")
    what = run.add_mutually_exclusive_group(required=True)
    what.add_argument("--suite", **SUITE_FLAG)
    what.add_argument(
        "--list", action="store_const", dest="command", const=list_suites, help="List the registered suites."
    )
    for title in OPTION_GROUPS:
        group = run.add_argument_group(title)
        for flag, settings in flags("", title):
            group.add_argument(flag, **settings)
    add("list", list_suites, "List the registered suites.")
    shower = add("show", show, "Show stored reports, or compare them with others. Needs no model.")
    shower.add_argument("reports", metavar="REPORT", nargs="+", help="A JSON report.")
    for flag, settings in flags(""):
        if flag in ("--baseline", "--html", "--markdown"):
            shower.add_argument(flag, **settings)
    merger = add("merge", merge_reports, "Join the reports of a run's shards, and give the verdict of the whole.")
    merger.add_argument("reports", metavar="REPORT", nargs="+", help="A JSON report that --lcdl-shard wrote.")
    for flag, settings in flags("", "reports"):
        merger.add_argument(flag, required=flag == "--out", **settings)
    past = add("history", history, "Date a fall in the pass rate, from stored reports. Exits 1 until it recovers.")
    past.add_argument("reports", metavar="REPORT_OR_FOLDER", nargs="+", help="A JSON report, or a folder of them.")
    past.add_argument("--html", metavar="PATH", help="Write a page with a chart for each model.")
    past.add_argument("--markdown", metavar="PATH", help="Write a summary that fits a pull request's comment.")
    past.add_argument("--json", metavar="PATH", help="Write every run and fall as JSON.")
    sheet = add("label", label, "Draw a random sample of a report's judged outputs, for a person to label.")
    sheet.add_argument("report", metavar="REPORT", help="A JSON report of a whole run.")
    sheet.add_argument("--sample", metavar="N", type=int, required=True, help="How many outputs of each model.")
    sheet.add_argument("--out", metavar="PATH", required=True, help="The CSV file to write.")
    sheet.add_argument("--seed", metavar="N", type=int, default=0, help="Seeds the sample. Default: 0.")
    start = add("init", init, "Write a first suite: for a labelled file, or a small one that needs no key.")
    start.add_argument("dataset", metavar="DATASET", nargs="?", help="A file of texts and their labels.")
    start.add_argument("--text", metavar="COLUMN", help="The column of the texts, unless it has a plain name.")
    start.add_argument("--label", metavar="COLUMN", help="The column of the labels, likewise.")
    start.add_argument(
        "--function", metavar="MODULE:NAME", help="Write a marked test of this function, which labels a text."
    )
    return parser


def _check_dependencies() -> None:
    missing = [name for name in _NEEDED if not find_spec(name)]
    if not missing:
        return
    checkout = Path(__file__).parents[3]
    source = display_path(checkout) if (checkout / "pyproject.toml").is_file() else "<a checkout of forge-lcdl>"
    command = f"python -m pip install -e {source}"
    raise SetupError(f"missing dependencies: {', '.join(missing)}\ninstall them with: {command}")
