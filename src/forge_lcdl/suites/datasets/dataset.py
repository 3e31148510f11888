"""A suite's `dataset`: a case for each row."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from forge_lcdl._errors import Mistakes
from forge_lcdl._json import loads
from forge_lcdl._schema import Shape
from forge_lcdl._text import quote
from forge_lcdl.suites.datasets.cells import (
    CellError,
    as_text,
    is_empty,
    is_numeric,
    read_cell,
    read_expected_cell,
    readings,
)
from forge_lcdl.suites.datasets.slices import slice_tags, slice_value, unify_spellings, unsliceable
from forge_lcdl.suites.datasets.tables import Table
from forge_lcdl.tasks.spec import Task

# As fields of `dataset.expect`, these compare a text task's whole output with the cell's text.
_TEXT_MATCHERS = ("$contains", "$ignore_case", "$regex", "$judge")
_CALLS_FAKE = re.compile(r'\s*[\[{].*"\$calls"\s*:', re.DOTALL)


class Dataset:
    """The file at `path`, read as a suite's `dataset` settings say. `shared` is the input that all cases share."""

    def __init__(self, path: Path, settings: Mapping[str, Any], task: Task | None, shared: Mapping[str, Any]) -> None:
        self._task = task
        self._shared = shared
        # The column of each field, under "input" and "expect".
        self.columns: dict[str, dict[str, str]] = {"input": {}, "expect": {}}
        # The column of each key that one cell holds whole.
        self.key_columns: dict[str, str] = {}
        for key in ("input", "expect", "expect_calls", "fake"):
            given = settings.get(key)
            if isinstance(given, Mapping):
                self.columns[key] = {field: str(column) for field, column in given.items()}
            elif given is not None:
                self.key_columns[key] = str(given)
        self._extras = {key: str(settings[key]) for key in _EXTRA_READERS if key in settings}
        wanted = [*self.columns["input"].values(), *self.columns["expect"].values(), *self._extras.values()]
        wanted += [column for column in self.key_columns.values() if column not in wanted]
        self._slice_columns = [str(column) for column in settings.get("slices", ())]
        wanted += [column for column in self._slice_columns if column not in wanted]
        # Known once the cases have been read.
        self.unsliced_columns: list[str] = []
        sheet = str(settings["sheet"]) if "sheet" in settings else None
        self._table = Table(path, wanted, sheet)
        self.warnings = self._table.warnings
        self._input_shape = Shape.of(task.input_schema if task else {})
        self._marks_in = cache(self._decimal_marks_in)

    def cases(self, mistakes: Mistakes) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each sound row's file and line, and its case with the keys that a suite file's cases have."""
        found = list(self._sound_rows(mistakes))
        slice_values = [case["_slices"] for _, case in found]
        unify_spellings(self._slice_columns, slice_values)
        self.unsliced_columns = unsliceable(self._slice_columns, slice_values)
        for column in self.unsliced_columns:
            cause = "gives no slices, as nearly every row has a value of its own"
            self.warnings.append(f"{self._table.name}: the column {quote(column)} {cause}")
        for where, case in found:
            case["_slices"] = slice_tags(case["_slices"], self.unsliced_columns)
            yield where, case

    def _sound_rows(self, mistakes: Mistakes) -> Iterator[tuple[str, dict[str, Any]]]:
        for line, cells in self._table.rows():
            where = f"{self._table.name}:{line}"
            if isinstance(cells, str):
                mistakes.add(where, cells)
                continue
            case = self._case(cells, partial(mistakes.add, where))
            if case:
                yield where, case

    def _case(self, cells: Mapping[str, Any], complain: Callable[[str], None]) -> dict[str, Any] | None:
        is_sound = True

        def read(into: dict[str, Any], key: str, column: str, reader: Callable[[Any], Any]) -> None:
            nonlocal is_sound
            try:
                into[key] = reader(cells[column])
            except CellError as error:
                is_sound = False
                complain(f"column {quote(column)}: {error}")

        case: dict[str, Any] = {"input": {}, "_slices": {}}
        has_input = not all(is_empty(cells[column]) for column in self.columns["input"].values())
        for field, column in self.columns["input"].items():
            if not (is_empty(cells[column]) and has_input and self._is_optional(field)):
                read(case["input"], field, column, partial(self._input_cell, field, column, has_input))
        if is_sound and self.columns["expect"]:
            shape = self._output_shape(case["input"])
            case["expect"] = {}
            for field, column in self.columns["expect"].items():
                read(case["expect"], field, column, partial(self._expected_cell, shape, field, column))
        if is_sound and "expect" in self.key_columns:
            column = self.key_columns["expect"]
            read(case, "expect", column, partial(self._whole_expectation, self._output_shape(case["input"]), column))
        if "expect_calls" in self.key_columns:
            read(case, "expect_calls", self.key_columns["expect_calls"], _expected_calls)
        for key, column in self._extras.items():
            if not is_empty(cells[column]):
                read(case, key, column, _EXTRA_READERS[key])
        for column in self._slice_columns:
            read(case["_slices"], column, column, slice_value)
        return case if is_sound else None

    def _is_optional(self, field: str) -> bool:
        known = field in self._input_shape.keys and not self._input_shape.requires(field)
        return known or field == "examples"

    def _input_cell(self, field: str, column: str, has_input: bool, cell: Any) -> Any:
        if is_empty(cell):
            if self._task or not has_input:
                raise CellError(f"the cell is empty, but the task needs its {quote(field)}")
            return ""
        return read_cell(cell, self._input_shape.at((field,)), partial(self._decimal_mark, (column,)))

    def _expected_cell(self, output: Shape, field: str, column: str, cell: Any) -> Any:
        shape = output.at((field,))
        if self._task and self._task.is_text and field in _TEXT_MATCHERS:
            shape = output
        if is_empty(cell):
            if not _allows_null(shape):
                raise CellError(f"the cell is empty, but {quote(field)} cannot be null")
            return None

        def decimal_mark(text: str, shape: Shape) -> str | None:
            numeric = [name for key, name in self.columns["expect"].items() if is_numeric(output.at((key,)))]
            return self._decimal_mark((column, *numeric), text, shape)

        return read_expected_cell(cell, shape, decimal_mark)

    def _whole_expectation(self, output: Shape, column: str, cell: Any) -> Any:
        expected = None
        if not is_empty(cell):
            expected = read_expected_cell(cell, output, partial(self._decimal_mark, (column,)))
        if expected is None:
            raise CellError("the cell is empty, so the row would expect nothing")
        return expected

    def _output_shape(self, own_input: Mapping[str, Any]) -> Shape:
        payload = {**self._shared, **own_input}
        # A broken input is named later, with the rest of the suite's mistakes.
        if not self._task or self._task.input_problems(payload):
            return Shape.of({})
        return Shape.of(self._task.asked_schema(payload))

    def _decimal_mark(self, columns: tuple[str, ...], text: str, shape: Shape) -> str | None:
        """What the file's other numbers say of one such as 1,234. The cell's own column speaks first."""
        marks = set(self._marks_in(columns[0]))
        if not marks:
            for column in columns:
                marks |= self._marks_in(column)
        if len(marks) == 1:
            return marks.pop()
        if marks:
            return None
        # With nothing to say otherwise, 1.234 is a fraction, except where decimal commas are likely.
        if "." in text and "number" in shape.types and self._table.delimiter != ";":
            return "."
        return None

    def _decimal_marks_in(self, column: str) -> set[str]:
        """The decimal marks of the column's numbers that can be read only one way."""
        marks: set[str] = set()
        for _, row in self._table.rows():
            if isinstance(row, dict) and isinstance(row[column], str):
                found = readings(row[column].strip())
                if len(found) == 1:
                    marks.update(found)
        return marks


def _allows_null(shape: Shape) -> bool:
    if shape.types and "null" not in shape.types:
        return False
    return not shape.choices or None in shape.choices


def _json_in(cell: Any) -> Any:
    if isinstance(cell, dict | list):
        return cell
    text = as_text(cell)
    try:
        return loads(text)
    except ValueError as error:
        raise CellError(f"{quote(text, 60)} is not valid JSON: {getattr(error, 'msg', error)}") from None


def _expected_calls(cell: Any) -> Any:
    expected = None
    if not is_empty(cell):
        expected = _json_in(cell)
    if expected is None:
        raise CellError("the cell is empty; write [] to expect no tool calls")
    return expected


def _fake(cell: Any) -> Any:
    if isinstance(cell, str) and _CALLS_FAKE.match(cell):
        return _json_in(cell)
    return _list_or_text(cell)


def _list_or_text(cell: Any) -> Any:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError):
            return loads(cell)
    if isinstance(cell, dict | list):
        return cell
    return as_text(cell)


def _marks(cell: Any) -> Any:
    value = _list_or_text(cell)
    if isinstance(value, list):
        return value
    return re.findall(r"[^\s,;]+", as_text(value))


_EXTRA_READERS: dict[str, Callable[[Any], Any]] = {"id": as_text, "fake": _fake, "marks": _marks}
