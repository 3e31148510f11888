"""Giving a marked test the rows of its `dataset`: which arguments are columns, and which type each one has."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

import pytest

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path, path_from
from forge_lcdl._util.problems import Problem
from forge_lcdl._util.schema import Schema
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.pytest_plugin.compat import argument_names, fixture_definition
from forge_lcdl.pytest_plugin.marked.parameters import ROW_PARAMETER
from forge_lcdl.pytest_plugin.nodes import fixture_module, register_marks
from forge_lcdl.reports.rerun import node_name
from forge_lcdl.suites.datasets.arguments import read_arguments, schema_of
from forge_lcdl.suites.datasets.dataset import layout_of
from forge_lcdl.suites.datasets.tables import MissingColumnsError, Table
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.validation import setting_problems

_KEYS_OF_SUITES_ONLY = ("expect", "expect_calls", "fake")


def dataset_problems(given: Any) -> list[Problem]:
    """List the mistakes in the marker's `dataset`, which unlike a suite's needs no `input`."""
    if not isinstance(given, Mapping):
        return [Problem(("dataset",), f'must be a path, or a dict with one under "path", not {quote(given, 60)}')]
    cause = "a marked test has no use for this; take the column as an argument"
    found = [Problem(("dataset", key), cause) for key in _KEYS_OF_SUITES_ONLY if key in given]
    return found or setting_problems({"dataset": {"input": {"argument": "column"}, **given}})


def with_rows(suite: BenchmarkSuite, test: pytest.Function, where: str) -> tuple[BenchmarkSuite, list[BenchmarkCase]]:
    """Read the suite's dataset, if it has one, and note the file and its warnings on the suite. Raises SetupError."""
    if not suite.dataset:
        return suite, []
    path = path_from(test.path.parent, suite.dataset["path"])
    parameters = _parameters(test.obj)
    columns = _columns(test, parameters, path, suite.dataset, where)
    schemas = {name: _schema(test, parameters[name], where) for name in columns}
    read = read_arguments(path, {**suite.dataset, "input": columns}, schemas)
    hiding = [
        f"{display_path(path)}: the column {quote(name)} takes the place of the fixture of that name; "
        "to choose, list the arguments that are columns in `dataset.input`"
        for name in columns
        if fixture_definition(test, name) and "input" not in suite.dataset
    ]
    return replace(
        suite,
        dataset=None,
        _dataset_file=path,
        _file_warnings=[*read.warnings, *hiding],
        _unsliced_columns=read.unsliced_columns,
    ), read.cases


def parametrize_rows(metafunc: pytest.Metafunc, rows: Sequence[BenchmarkCase]) -> None:
    """Add a parameter set for each row. The row itself rides along as a parameter that the test does not see."""
    register_marks(metafunc.config, rows)
    sets = [
        pytest.param(
            *row.input.values(),
            row,
            id=node_name(row.case_id),
            marks=[getattr(pytest.mark, each) for each in row.marks],
        )
        for row in rows
    ]
    metafunc.fixturenames.append(ROW_PARAMETER)
    metafunc.parametrize([*rows[0].input, ROW_PARAMETER], sets)


def row_of(item: pytest.Function) -> BenchmarkCase | None:
    """Give the row of the dataset that an item stands for, if it stands for one."""
    return item.callspec.params.get(ROW_PARAMETER) if hasattr(item, "callspec") else None  # type: ignore[return-value]


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # A fixture's annotation may name a class that is imported only for the type checker.
        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


def _columns(
    test: pytest.Function,
    parameters: Mapping[str, inspect.Parameter],
    path: Path,
    settings: Mapping[str, Any],
    where: str,
) -> dict[str, Any]:
    """Map each argument that gets a cell to its column. Raises SetupError."""
    mistakes = Mistakes()
    mapped = settings.get("input", {})
    for name in mapped:
        if name not in parameters:
            mistakes.add(where, f"dataset.input: the test has no argument {quote(name)}{suggestion(name, parameters)}")
    mistakes.raise_if_any()
    unserved = [name for name in argument_names(test) if name not in mapped and not _is_served(test, name)]
    # Whoever writes `input` has chosen the columns, so a fixture that it leaves out stays a fixture.
    candidates = unserved if mapped else [name for name in parameters if name != "self"]
    named = [str(given["column"] if isinstance(given, Mapping) else given) for given in mapped.values()]
    present: Sequence[str] = [*named, *candidates]
    known: Sequence[str] = ()
    try:
        next(Table(path, present, layout_of(settings)).rows(), None)
    except MissingColumnsError as error:
        present, known = error.present, error.known
    file = display_path(path)
    for name in unserved:
        if name not in present:
            cause = f"the argument {quote(name)} is neither a fixture nor a column of {file}"
            mistakes.add(where, f"{cause}{suggestion(name, known)}")
    columns = {**mapped, **{name: name for name in candidates if name in present}}
    for name in columns:
        obstacle = _obstacle(test, name)
        if obstacle:
            mistakes.add(where, f"the argument {quote(name)} cannot get its column of {file}, as {obstacle}")
    mistakes.raise_if_any()
    if not columns:
        raise SetupError(f"{where}: no argument of the test is named like a column of {file} ({listing(known)})")
    return columns


def _is_served(test: pytest.Function, name: str) -> bool:
    """Tell whether pytest has a value for the argument, from a fixture or from `parametrize`."""
    return name == "request" or fixture_definition(test, name) is not None


def _obstacle(test: pytest.Function, name: str) -> str | None:
    way_out = "list the arguments that are columns in `dataset.input`, under other names if need be"
    definition = fixture_definition(test, name)
    if name == "request":
        return f"pytest keeps that name for its fixture; {way_out}"
    if name not in argument_names(test):
        return "pytest passes nothing to an argument with a default; remove the default"
    if fixture_module(test, name) == pytest.Function.__module__ or (definition and definition.params is not None):
        return f"it is parametrized too; {way_out}"
    return None


def _schema(test: pytest.Function, parameter: inspect.Parameter, where: str) -> Schema:
    if parameter.annotation is parameter.empty:
        return {}
    # Each annotation is resolved alone, since a fixture's may name a class that is imported only for the type checker.
    holder = SimpleNamespace(__annotations__={"cell": parameter.annotation})
    try:
        return schema_of(get_type_hints(holder, inspect.unwrap(test.function).__globals__)["cell"])
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise SetupError(f"{where}: the annotation of {quote(parameter.name)} cannot be used: {error}") from None
