"""Suites by id: the two built in, and those that users register."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from forge_lcdl._config import StrPath
from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown
from forge_lcdl._text import listing, quote
from forge_lcdl.suites.model import BenchmarkSuite

__all__ = ["get_suite", "list_suite_ids", "load_suite", "register_suite"]

_BUILT_IN = {"cheap_model_baseline": "cheap_model_baseline", "lcdl_dogfood_alpha": "dogfood"}
_registered: dict[str, BenchmarkSuite] = {}


def list_suite_ids() -> list[str]:
    return sorted({*_BUILT_IN, *_registered})


def get_suite(suite_id: str) -> BenchmarkSuite:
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
    known = get_suite(suite.suite_id) if suite.suite_id in list_suite_ids() else suite
    _registered[suite.suite_id] = same_suite(known, suite)


def load_suite(path: StrPath) -> BenchmarkSuite:
    """Read a suite file and its dataset. Raises SetupError, which names each mistake's file and line."""
    from forge_lcdl.suites.suite_file import read_suite_file

    return read_suite_file(Path(path))


def same_suite(first: BenchmarkSuite, second: BenchmarkSuite) -> BenchmarkSuite:
    """Two suites have one id: return the first if they are really one, and raise otherwise."""
    if first is second or first == second:
        return first
    places = [shown(suite.files[0]) if suite.files else "one registered in Python" for suite in (first, second)]
    raise SetupError(f"two suites have the id {quote(first.suite_id)}: {places[0]} and {places[1]}")


def resolve(references: Iterable[str], known: Sequence[str]) -> list[str | Path]:
    """What --suite names: each an id among `known`, or a file."""
    found: list[str | Path] = []
    for reference in references:
        if reference == "all" or reference in known:
            found += known if reference == "all" else [reference]
        elif os.path.isfile(reference):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            found.append(Path(reference).resolve())
        elif Path(reference).suffix in (".yaml", ".yml", ".json"):
            raise SetupError(f"there is no suite file {quote(reference)}")
        else:
            raise unknown_suite(reference, known)
    return list(dict.fromkeys(found))


def unknown_suite(name: str, known: Sequence[str]) -> SetupError:
    return SetupError(f"unknown suite {quote(name)}. Name a suite file, or one of: {listing(known, 40)}")
