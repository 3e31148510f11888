"""Implement `forge-lcdl init`, which writes a first suite or marked test for a labelled file, or a sample."""

import argparse
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, write_atomically
from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import listing, plural
from forge_lcdl.cli.first_test import source_of_test
from forge_lcdl.suites.datasets.arguments import read_arguments, schema_of
from forge_lcdl.suites.datasets.tables import Layout, Table
from forge_lcdl.suites.datasets.text_formats import RowsUnderKeyError
from forge_lcdl.suites.registry import load_suite

_USUAL_TEXT_COLUMNS = ("text", "message", "input", "question", "query", "sentence")
_USUAL_LABEL_COLUMNS = ("label", "category", "intent", "class", "target")
_MERGE_RULE = "*.replies.jsonl merge=union"

_SAMPLE_SUITE = """\
# Each case is a pytest test. Offline it gets its `fake` reply, so this suite needs no key.
task: llm_enum_route            # asks a model to pick one label for a text
input:
  labels: [billing, bug, account]
gate: {min_pass_rate: 0.9}      # the share of cases that must pass

# To keep a real model's replies and replay them in CI, uncomment this and run once with --live.
# recording: support.replies.jsonl

cases:
  - input: {text: I was charged twice in March.}
    expect: {label: billing}
    fake: {label: billing}
  - input: {text: The app crashes when I open the camera.}
    expect: {label: bug}
    fake: {label: bug}
  - input: {text: I cannot remember my password.}
    expect: {label: account}
    fake: {label: account}
"""
_DATASET_SUITE = """\
# Each row of the dataset is a pytest test.
task: llm_enum_route    # asks a model to pick one of the labels that the rows expect
dataset:
  path: {path}{rows}
  input: {{text: {text}}}    # the task's field: your column
  expect: {{label: {label}}}
gate: {{min_pass_rate: 0.9}}    # the share of rows that must pass
recording: {recording}    # --live saves replies here, and other runs replay them
"""


def init(arguments: argparse.Namespace) -> int:
    if arguments.dataset:
        _for_dataset(Path(arguments.dataset), arguments.text, arguments.label, arguments.function)
    elif arguments.function:
        raise SetupError("--function is tested on a dataset, so name the dataset too")
    elif arguments.text or arguments.label:
        raise SetupError("--text and --label name a dataset's columns, so name the dataset too")
    else:
        suite = Path("support.lcdl.yaml")
        _write_new(suite, _SAMPLE_SUITE)
        print(f"wrote {suite}")
        _let_recordings_merge()
        print(f"Next, run: pytest {suite}")
    return 0


def _for_dataset(dataset: Path, text: str | None, label: str | None, function: str | None) -> None:
    name = re.sub(r"[^\w-]+", "_", dataset.name.partition(".")[0]).lstrip("-") or "suite"
    layout = _layout_of(dataset)
    columns = {
        "text": text or _guess_column(dataset, layout, _USUAL_TEXT_COLUMNS, "--text"),
        "label": label or _guess_column(dataset, layout, _USUAL_LABEL_COLUMNS, "--label"),
    }
    if function:
        _write_test(name, dataset, layout, columns, function)
    else:
        _write_suite(name, dataset, layout, columns)


def _write_test(name: str, dataset: Path, layout: Layout, columns: dict[str, str], function: str) -> None:
    test_file = Path(f"test_{name}.py")
    settings: dict[str, Any] = {"path": display_path(dataset), "input": columns}
    if layout.rows:
        settings["rows"] = layout.rows
    rows = read_arguments(dataset, settings, {}).cases
    label_type = type(next((row.input["label"] for row in rows if row.input["label"] is not None), ""))
    label_type = float if any(isinstance(row.input["label"], float) for row in rows) else label_type
    try:
        read_arguments(dataset, settings, {"label": schema_of(label_type)})
    except TypeError as error:
        raise SetupError(f"{display_path(dataset)}: its labels cannot be given to a test, as {error}") from None
    _write_new(test_file, source_of_test(function, settings, f"test_{name}.replies.jsonl", label_type))
    print(f"wrote {test_file}: {plural(len(rows), 'case')} of {function}")
    _let_recordings_merge()
    print("Next, set the key that your app uses, and try a few cases:")
    print(f"  {shlex.join(['pytest', str(test_file), '--live', '--lcdl-sample', '20'])}")


def _write_suite(name: str, dataset: Path, layout: Layout, columns: dict[str, str]) -> None:
    suite_file = Path(f"{name}.lcdl.yaml")
    content = _DATASET_SUITE.format(
        path=dumps(display_path(dataset)),
        rows=f"\n  rows: {dumps(layout.rows)}" if layout.rows else "",
        text=dumps(columns["text"]),
        label=dumps(columns["label"]),
        recording=dumps(f"{name}.replies.jsonl"),
    )
    _write_new(suite_file, content)
    try:
        suite = load_suite(suite_file)
    except SetupError:
        suite_file.unlink()
        raise
    labels = suite.input["labels"]
    print(f"wrote {suite_file}: {plural(len(suite.cases), 'case')}, with the labels {listing(labels, 5)}")
    _let_recordings_merge()
    print("Next, set LLM_BASE_URL, LLM_API_KEY and LLM_MODEL, and try a few cases:")
    print(f"  {shlex.join(['pytest', str(suite_file), '--live', '--lcdl-sample', '20'])}")


def _layout_of(dataset: Path) -> Layout:
    """Find where the file's rows are. If a JSON object holds just one list, that list must be the rows."""
    try:
        next(Table(dataset, []).rows(), None)
    except RowsUnderKeyError as error:
        if len(error.keys) != 1:
            raise
        return Layout(rows=error.keys[0])
    return Layout()


def _guess_column(dataset: Path, layout: Layout, names: Sequence[str], flag: str) -> str:
    """Return the one of `names` that the dataset has, or ask the user to choose with `flag`."""
    found = []
    for name in names:
        with suppress(SetupError):
            next(Table(dataset, [name], layout).rows(), None)
            found.append(name)
    if len(found) == 1:
        return found[0]
    cause = f"it has the columns {' and '.join(found)}" if found else f"it has no column such as {listing(names, 3)}"
    raise SetupError(f"{display_path(dataset)}: {cause}, so name one with {flag}")


def _write_new(path: Path, text: str) -> None:
    if path.exists() or path.is_symlink():
        raise SetupError(f"{path} exists, and is left alone")
    try:
        write_atomically(path, [text])
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror or error}") from None


def _let_recordings_merge() -> None:
    """Add a rule to .gitattributes, so that two branches that both recorded merge without a conflict."""
    path = Path(".gitattributes")
    try:
        with path.open("a+b") as file:
            file.seek(0)
            content = file.read()
            if _MERGE_RULE.encode() in content:
                return
            start = "\n" if content and not content.endswith(b"\n") else ""
            file.write(f"{start}{_MERGE_RULE}\n".encode())
    except OSError as error:
        raise SetupError(f"cannot add `{_MERGE_RULE}` to {path}: {error.strerror or error}") from None
    print(f"added `{_MERGE_RULE}` to {path}, so that two branches' recordings merge")
