"""Suites by id: the two built in, and those that users register."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath, display_path
from forge_lcdl._util.text import listing, quote
from forge_lcdl.suites.model import BenchmarkSuite, suite_file_of

__all__ = ["get_suite", "list_suite_ids", "load_suite", "register_suite"]

_BUILT_IN = {"cheap_model_baseline": "cheap_model_baseline", "lcdl_dogfood_alpha": "dogfood"}
_registered: dict[str, BenchmarkSuite] = {}


def list_suite_ids() -> list[str]:
    """The ids of the built-in and the registered suites, sorted."""
    return sorted({*_BUILT_IN, *_registered})


def get_suite(suite_id: str) -> BenchmarkSuite:
    """The built-in or registered suite with this id. Raises SetupError if there is none."""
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


def load_suite(path: StrPath) -> BenchmarkSuite:
    """Read a suite file and its dataset. Raises SetupError, which names each mistake's file and line."""
    from forge_lcdl.suites.validation import check_suite

    return check_suite(read_suite(path))


def read_suite(path: StrPath) -> BenchmarkSuite:
    """Like `load_suite`, for a caller that goes on to `check_suite`, so that the cases are checked only once."""
    from forge_lcdl.suites.suite_file import read_suite_file

    return read_suite_file(Path(path))


def is_built_in(suite: BenchmarkSuite) -> bool:
    return suite.suite_id in _BUILT_IN and suite is get_suite(suite.suite_id)


def same_suite(first: BenchmarkSuite, second: BenchmarkSuite) -> BenchmarkSuite:
    """Two suites have one id: return the first if they are really one, and raise otherwise."""
    if first is second or first == second:
        return first
    raise SetupError(f"two suites have the id {quote(first.suite_id)}: {_origin(first)} and {_origin(second)}")


def _origin(suite: BenchmarkSuite) -> str:
    file = suite_file_of(suite)
    if file is None:
        return "one registered in Python"
    return display_path(file)


def resolve(references: Iterable[str], known: Sequence[str]) -> list[str | Path]:
    """What --suite names: each an id among `known`, or a file."""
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
    """The error for a name that is neither a suite's id nor a file."""
    return SetupError(f"unknown suite {quote(name)}. Name a suite file, or one of: {listing(known, 40)}")
