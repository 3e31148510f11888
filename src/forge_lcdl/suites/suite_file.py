"""A `*.lcdl.yaml`, `.yml` or `.json` file as a suite."""

import re
from dataclasses import fields
from pathlib import Path

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import path_from
from forge_lcdl._util.problems import Problem, problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl.suites.completion import complete, judge_from
from forge_lcdl.suites.documents import Document, read_document
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.validation import TASK_OR_TARGET, check_cases

_SUFFIX = re.compile(r"(\.lcdl)?\.\w+$", re.IGNORECASE)


def read_suite_file(path: Path) -> BenchmarkSuite:
    """Read a suite and its dataset, and leave the checking of its cases to `check_suite`.

    If the reading itself finds mistakes, SetupError names those of the cases along with them.
    """
    path = path.resolve()
    mistakes = Mistakes()
    document = read_document(path, mistakes)
    try:
        _check_format(document, mistakes)
        suite = complete(_as_written(path, document), path.parent, mistakes, document)
        if mistakes or not suite.cases:
            check_cases(suite, mistakes)
    except SetupError as error:
        raise mistakes.ending_in(error) from None
    mistakes.raise_if_any()
    return suite


def _check_format(document: Document, mistakes: Mistakes) -> None:
    data = document.data
    if data is None:
        raise SetupError(f"{document.where()}: the suite file is empty")
    found = problems(shipped_schema("suite"), data)
    if isinstance(data, dict) and ("task" in data) == ("target" in data):
        found.append(Problem((), TASK_OR_TARGET))
    for problem in found:
        mistakes.add(document.where(*problem.path), str(problem))
    # After a mere unknown key the rest can still be read, and its mistakes named in the same go.
    if not all(problem.kind == "additionalProperties" for problem in found):
        mistakes.raise_if_any()


def _as_written(path: Path, document: Document) -> BenchmarkSuite:
    """Each of the file's keys goes to the suite's field of the same name."""
    data = document.data
    folder = path.parent
    known = shipped_schema("suite")["properties"]
    names = [field.name for field in fields(BenchmarkSuite) if field.name in known]
    settings = {name: data[name] for name in names if name in data}

    for key in ("models", "volatile"):
        if key in data:
            settings[key] = tuple(data[key])
    if "recording" in data:
        settings["recording"] = path_from(folder, data["recording"])
    if "baseline" in data.get("gate", {}):
        settings["gate"] = {**data["gate"], "baseline": path_from(folder, data["gate"]["baseline"])}
    if "judge" in data:
        settings["judge"] = judge_from(folder, data["judge"])
    files = [path]
    if "dataset" in data:
        files.append(path_from(folder, data["dataset"]["path"]))

    suite_id = data.get("id", _SUFFIX.sub("", path.name))
    return BenchmarkSuite(str(suite_id), files=tuple(files), **settings)
