"""Find a suite by its id, or load it from a `*.lcdl.yaml`, `.yml` or `.json` file."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import StrPath, display_path, path_from
from forge_lcdl._util.problems import Problem, problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl._util.text import listing, quote
from forge_lcdl.suites.completion import complete, judge_from
from forge_lcdl.suites.documents import Document, read_document
from forge_lcdl.suites.model import BenchmarkSuite, suite_file_of
from forge_lcdl.suites.validation import TASK_OR_TARGET, check_cases, check_suite

_BUILT_IN = {"cheap_model_baseline": "cheap_model_baseline", "lcdl_dogfood_alpha": "dogfood"}
_registered: dict[str, BenchmarkSuite] = {}
_SUFFIX = re.compile(r"(\.lcdl)?\.\w+$", re.IGNORECASE)


def list_suite_ids() -> list[str]:
    """List the ids of the built-in and the registered suites, sorted."""
    return sorted({*_BUILT_IN, *_registered})


def get_suite(suite_id: str) -> BenchmarkSuite:
    """Return the built-in or registered suite with this id. Raises SetupError if there is none."""
    if suite_id in _BUILT_IN:
        suite: BenchmarkSuite = import_module(f"{__package__}.builtin.{_BUILT_IN[suite_id]}").SUITE
        return suite
    if suite_id not in _registered:
        raise unknown_suite(suite_id, list_suite_ids())
    return _registered[suite_id]


def register_suite(suite: BenchmarkSuite) -> None:
    """Make a suite available by its id. Registering an equal suite again does nothing."""
    if suite.suite_id == "all":
        raise SetupError('a suite cannot be registered as "all", which means every suite')
    if suite.suite_id in list_suite_ids():
        suite = same_suite(get_suite(suite.suite_id), suite)
    _registered[suite.suite_id] = suite


def resolve(references: Iterable[str], known: Sequence[str]) -> list[str | Path]:
    """Turn each name that was given to --suite into an id among `known`, or into the path of a file."""
    found: list[str | Path] = []
    for reference in references:
        if reference == "all":
            found.extend(known)
        elif reference in known:
            found.append(reference)
        elif os.path.isfile(reference):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            found.append(Path(reference).resolve())
        elif Path(reference).suffix in (".yaml", ".yml", ".json"):
            raise SetupError(f"there is no suite file {quote(reference)}")
        else:
            raise unknown_suite(reference, known)
    return list(dict.fromkeys(found))


def unknown_suite(name: str, known: Sequence[str]) -> SetupError:
    """Build the error for a name that is neither a suite's id nor a file."""
    return SetupError(f"unknown suite {quote(name)}. Name a suite file, or one of: {listing(known, 40)}")


def is_built_in(suite: BenchmarkSuite) -> bool:
    return suite.suite_id in _BUILT_IN and suite is get_suite(suite.suite_id)


def same_suite(first: BenchmarkSuite, second: BenchmarkSuite) -> BenchmarkSuite:
    """Return the first of two suites that share an id if they are equal, and raise SetupError otherwise."""
    if first is second or first == second:
        return first
    raise SetupError(f"two suites have the id {quote(first.suite_id)}: {_origin(first)} and {_origin(second)}")


def _origin(suite: BenchmarkSuite) -> str:
    file = suite_file_of(suite)
    if file is None:
        return "one registered in Python"
    return display_path(file)


def load_suite(path: StrPath) -> BenchmarkSuite:
    """Read a suite file and its dataset. Raises SetupError, which names each mistake's file and line."""
    return check_suite(read_suite(path))


def read_suite(path: StrPath) -> BenchmarkSuite:
    """Read a suite and its dataset, and leave the checking of its cases to `check_suite`.

    If the reading itself finds mistakes, SetupError names those of the cases along with them.
    """
    path = Path(path).resolve()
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
    # An unknown key does not keep the rest from being read, so the user sees the other mistakes in the same run.
    if not all(problem.kind == "additionalProperties" for problem in found):
        mistakes.raise_if_any()


def _as_written(path: Path, document: Document) -> BenchmarkSuite:
    """Build the suite from the file's keys, with its paths resolved against the file's folder."""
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
