"""Implement `forge-lcdl history`."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, write_atomically
from forge_lcdl.reports.files import check_outputs, writing
from forge_lcdl.reports.history import left_out_lines, render_json, render_markdown, render_page, render_text
from forge_lcdl.reports.series import read_history

# These match the start of a history's own JSON, and of a run's report as JSON, Markdown or a page.
_HISTORY = re.compile(rb'\s*\{\s*"history_version"')
_REPORT = re.compile(rb"\A\W*\{|(\A## |<title>)(PASS|FAIL|INCONCLUSIVE|INCOMPLETE|NO VERDICT): ")


def history(arguments: argparse.Namespace) -> int:
    """Print each model's history, and write the files that are asked for. Returns 1 if a fall has not recovered."""
    found = [path for name in arguments.reports for path in _files(Path(name).expanduser())]
    reports = [path for path in dict.fromkeys(found) if not _HISTORY.match(_start_of(path))]
    asked = [(arguments.html, render_page), (arguments.markdown, render_markdown), (arguments.json, render_json)]
    outputs = [(Path(name).expanduser(), render) for name, render in asked if name]
    check_outputs([path for path, _ in outputs], dict.fromkeys(reports, "a report of this history"))
    for path, _ in outputs:
        if _REPORT.search(start := _start_of(path)) and not _HISTORY.match(start):
            raise SetupError(f"will not write a history over {display_path(path)}, which looks like a run's report")

    all_series, left_out = read_history(reports)
    if not all_series:
        problem = f"no report of a whole, live run in {', '.join(arguments.reports)}"
        raise SetupError("\n".join([problem, *left_out_lines(left_out)]))
    print(render_text(all_series, left_out))
    for path, render in outputs:
        with writing(path):
            write_atomically(path, [render(all_series, left_out)])
    return int(any(series.has_fallen for series in all_series))


def _files(path: Path) -> Iterator[Path]:
    """Yield a file, or a folder's JSON files at any depth, since CI gives each artifact a folder of its own."""
    if not path.is_dir():
        yield path
    for file in sorted(path.rglob("*.json")):
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
            yield file


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1000)
    except OSError:
        return b""  # Reading or writing the file will say what is wrong with it.
