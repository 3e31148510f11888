"""Turn each row of a suite's `dataset` into a case, with its input, its expectation and its slices."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes
from forge_lcdl._util.json import loads
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import composed, quote, suggestion
from forge_lcdl.suites.datasets.cells import (
    CellError,
    as_json,
    as_text,
    is_empty,
    is_numeric,
    loose,
    number_readings,
    read_cell,
    split,
)
from forge_lcdl.suites.datasets.expected import Expected, ExpectedColumn, has_day_first
from forge_lcdl.suites.datasets.tables import Layout, Table
from forge_lcdl.tasks.spec import Task
from forge_lcdl.verdicts.results import WHOLE

# As fields of `dataset.expect`, these compare a text task's whole output with the cell's text.
_TEXT_MATCHERS = ("$contains", "$ignore_case", "$regex", "$judge")
_OPTIONS = ("$tolerance", "$ignore_case", "$unordered", "$one_of", "separator")
_LIST_OF_TEXTS = re.compile(r"""\[\s*["'].*["']\s*\]""", re.DOTALL)
_SHORT_YEAR = re.compile(r"\d\d?[ ./-]+\w+[ ./-]+\d\d")
_CALLS_FAKE = re.compile(r'\s*[\[{].*"\$calls"\s*:', re.DOTALL)
# A handful of rows may well differ in a column that is meant for slicing.
_MIN_ROWS_TO_REFUSE_SLICES = 20
_NEARLY_ALL = 0.9


class Dataset:
    """Read the file at `path` as a suite's `dataset` settings say. `shared` is the input that all cases share."""

    def __init__(self, path: Path, settings: Mapping[str, Any], task: Task | None, shared: Mapping[str, Any]) -> None:
        self._task = task
        self._shared = shared
        # Under "input" and "expect", this maps each field to its column.
        self.columns: dict[str, dict[str, str]] = {"input": {}, "expect": {}}
        # This maps each key that one cell holds whole, such as "expect_calls", to its column.
        self.key_columns: dict[str, str] = {}
        # This says how each expected field is compared, as in {"$tolerance": 0.01}.
        self._options: dict[str, Mapping[str, Any]] = {}
        # Under "input" and "expect", this maps each field whose cells hold lists to the mark between the items.
        self._separators: dict[str, dict[str, str | None]] = {"input": {}, "expect": {}}
        # Only the first warning of each kind is kept for a column.
        self._column_warnings: dict[tuple[str, str], str] = {}
        self._take_columns(settings)
        self._extras = {key: str(settings[key]) for key in _EXTRA_READERS if key in settings}
        self._input_shape = Shape.of(task.input_schema if task else {})
        needed = [column for field, column in self.columns["input"].items() if not self._is_optional(field)]
        needed += self.columns["expect"].values()
        needed += [column for key, column in self.key_columns.items() if key not in self._extras]
        self._slice_columns = [str(column) for column in settings.get("slices", ())]
        wanted = [*self.columns["input"].values(), *needed, *self._extras.values(), *self._slice_columns]
        # `cases` fills this in.
        self.unsliced_columns: list[str] = []
        layout = layout_of(settings)
        self._trims = layout.trim
        self._table = Table(path, wanted, layout, needed)
        self.warnings = self._table.warnings
        self._marks_in = cache(self._decimal_marks_in)
        self._has_day_first = cache(lambda column: has_day_first(self._texts_in(column)))

    def _take_columns(self, settings: Mapping[str, Any]) -> None:
        for field, given in settings["input"].items():
            options = _column_options(given)
            self.columns["input"][field] = str(options["column"])
            self._separators["input"][field] = options.get("separator")
        for key in ("expect_calls", "fake"):
            if key in settings:
                self.key_columns[key] = str(settings[key])
        expect = settings.get("expect", {})
        is_whole = not isinstance(expect, Mapping) or ("column" in expect and bool(expect.keys() & _OPTIONS))
        for field, given in ({WHOLE: expect} if is_whole else expect).items():
            options = _column_options(given)
            column = str(options.pop("column"))
            self._separators["expect"][field] = options.pop("separator", None)
            self._options[field] = options
            if is_whole:
                self.key_columns["expect"] = column
            else:
                self.columns["expect"][field] = column

    def cases(self, mistakes: Mistakes) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each valid row's file and line, and its case with the keys that a suite file's cases have."""
        found = list(self._valid_rows(mistakes))
        for (column, _), warning in self._column_warnings.items():
            self.warnings.append(f"{self._table.name}: the column {quote(column)} {warning}")
        slice_values = [case["_slices"] for _, case in found]
        _unify_spellings(self._slice_columns, slice_values)
        self.unsliced_columns = _unsliceable(self._slice_columns, slice_values)
        for column in self.unsliced_columns:
            cause = "gives no slices, as nearly every row has a value of its own"
            self.warnings.append(f"{self._table.name}: the column {quote(column)} {cause}")
        for where, case in found:
            case["_slices"] = _slice_tags(case["_slices"], self.unsliced_columns)
            yield where, case

    def _valid_rows(self, mistakes: Mistakes) -> Iterator[tuple[str, dict[str, Any]]]:
        for line, cells in self._table.rows():
            where = f"{self._table.name}:{line}"
            if isinstance(cells, str):
                mistakes.add(where, cells)
                continue
            case = self._case(cells, partial(mistakes.add, where))
            if case:
                yield where, case

    def _case(self, cells: Mapping[str, Any], add_mistake: Callable[[str], None]) -> dict[str, Any] | None:
        is_valid = True

        def read(into: dict[str, Any], key: str, column: str, reader: Callable[[Any], Any]) -> None:
            nonlocal is_valid
            try:
                into[key] = reader(cells[column])
            except CellError as error:
                is_valid = False
                add_mistake(f"column {quote(column)}: {error}")

        case: dict[str, Any] = {"input": {}, "_slices": {}}
        has_input = not all(is_empty(cells[column]) for column in self.columns["input"].values())
        for field, column in self.columns["input"].items():
            if not (is_empty(cells[column]) and has_input and self._is_optional(field)):
                *parents, key = self._input_shape.path_of(field)
                holder = reduce(lambda holder, parent: holder.setdefault(parent, {}), parents, case["input"])
                read(holder, key, column, partial(self._input_cell, field, column, has_input))
        expected: dict[str, Expected] = {}
        if is_valid and self._options:
            shape = self._output_shape(case["input"])
            for field, column in (self.columns["expect"] or {WHOLE: self.key_columns["expect"]}).items():
                read(expected, field, column, partial(self._expected_cell, shape, field, column))
        if expected:
            values = {field: reading.value for field, reading in expected.items()}
            case["expect"] = values if self.columns["expect"] else values[WHOLE]
            case["_other_readings"] = {field: others for field, (_, others) in expected.items() if others}
        if "expect_calls" in self.key_columns:
            read(case, "expect_calls", self.key_columns["expect_calls"], _expected_calls)
        for key, column in self._extras.items():
            if not is_empty(cells[column]):
                read(case, key, column, _EXTRA_READERS[key])
        for column in self._slice_columns:
            read(case["_slices"], column, column, _slice_value)
        return case if is_valid else None

    def _is_optional(self, field: str) -> bool:
        path = self._input_shape.path_of(field)
        holder = self._input_shape.at(path[:-1])
        return (path[-1] in holder.keys and not holder.requires(path[-1])) or field == "examples"

    def _input_cell(self, field: str, column: str, has_input: bool, cell: Any) -> Any:
        if is_empty(cell) and not (has_input and self._separators["input"][field]):
            if self._task or not has_input:
                raise CellError(f"the cell is empty, but the task needs its {quote(field)}")
            return ""
        return self._input_value(field, column, cell, self._shape_of_input(field))

    def _shape_of_input(self, field: str) -> Shape:
        return _shape_at(self._input_shape, field)

    def _input_value(self, field: str, column: str, cell: Any, shape: Shape) -> Any:
        def decimal_mark(text: str, shape: Shape) -> str | None:
            numeric = [name for key, name in self.columns["input"].items() if is_numeric(self._shape_of_input(key))]
            return self._decimal_mark((column, *numeric), text, shape)

        separator = self._separators["input"][field]
        if separator:
            return split(cell, separator, shape.at((0,)), decimal_mark)
        return read_cell(cell, shape, decimal_mark, trims=self._trims)

    def _expected_cell(self, output: Shape, field: str, column: str, cell: Any) -> Expected:
        def decimal_mark(text: str, shape: Shape) -> str | None:
            numeric = [name for key, name in self.columns["expect"].items() if is_numeric(_shape_at(output, key))]
            return self._decimal_mark((column, *numeric), text, shape)

        is_whole_output = field == WHOLE or (field in _TEXT_MATCHERS and bool(self._task and self._task.is_text))
        shape = output if is_whole_output else _shape_at(output, field)
        if is_empty(cell) and (is_whole_output or field in _TEXT_MATCHERS):
            raise CellError("the cell is empty, so the row would expect nothing")
        has_day_first = partial(self._has_day_first, column)
        options, separator = self._options[field], self._separators["expect"][field]
        reader = ExpectedColumn(options, self._table.has_types, self._trims, decimal_mark, has_day_first, separator)
        expected = reader.read(cell, shape, may_be_left_out=not is_whole_output and _may_be_left_out(output, field))
        if field == WHOLE and expected.value is None:
            raise CellError("the cell is empty, so the row would expect nothing")
        if shape.types and isinstance(expected.value, str) and _LIST_OF_TEXTS.fullmatch(expected.value):
            advice = "if any one of them is right, write {column: NAME, $one_of: true}"
            self._column_warnings.setdefault((column, "list"), f"holds lists, which were read as text; {advice}")
        if shape.says("format") == "date" and isinstance(cell, str) and _SHORT_YEAR.fullmatch(cell.strip()):
            reading = f"has years of two digits, so {quote(cell)} was read as {quote(expected.value)}"
            self._column_warnings.setdefault((column, "year"), reading)
        if not is_whole_output and _is_unknown(output, field):
            warning = f"is for {quote(field)}, which the schema does not name{suggestion(field, output.keys)}"
            self._column_warnings.setdefault((column, "field"), warning)
        return expected

    def _output_shape(self, own_input: Mapping[str, Any]) -> Shape:
        payload = {**self._shared, **own_input}
        # A broken input is named later, with the rest of the suite's mistakes.
        if not self._task or self._task.input_problems(payload):
            return Shape.of({})
        return Shape.of(self._task.asked_schema(payload))

    def _decimal_mark(self, columns: tuple[str, ...], text: str, shape: Shape) -> str | None:
        """Settle a number such as 1,234 by the file's other numbers, looking in the cell's own column first."""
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
        """Collect the decimal marks of the column's numbers that can be read only one way."""
        marks: set[str] = set()
        for text in self._texts_in(column):
            found = number_readings(text)
            if len(found) == 1:
                marks.update(found)
        return marks

    def _texts_in(self, column: str) -> Iterator[str]:
        for _, row in self._table.rows():
            if isinstance(row, dict) and isinstance(row[column], str):
                yield row[column].strip()


def _column_options(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {"column": given}


def layout_of(settings: Mapping[str, Any]) -> Layout:
    """Pick the settings that say how the file is laid out."""
    sheet = str(settings["sheet"]) if "sheet" in settings else None
    columns = [str(column) for column in settings.get("columns", ())]
    return Layout(sheet, settings.get("rows"), columns, settings.get("trim", True), settings.get("encoding"))


def _shape_at(output: Shape, field: str) -> Shape:
    return output.at(output.path_of(field))


def _is_unknown(output: Shape, field: str) -> bool:
    """Return whether the schema names other fields in this one's place, but not this one."""
    *parents, key = output.path_of(field)
    named = output.at(tuple(parents)).keys
    return bool(named) and key not in named


def _may_be_left_out(output: Shape, field: str) -> bool:
    if _is_unknown(output, field):
        # Every answer leaves out a misspelt field, so allowing that would let every row pass.
        return False
    path = output.path_of(field)
    return not all(output.at(path[:depth]).always_requires(key) for depth, key in enumerate(path))


def _expected_calls(cell: Any) -> Any:
    expected = None
    if not is_empty(cell):
        expected = as_json(cell)
    if expected is None:
        raise CellError("the cell is empty; write [] to expect no tool calls")
    return expected


def _fake(cell: Any) -> Any:
    if isinstance(cell, str) and _CALLS_FAKE.match(cell):
        return as_json(cell)
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError):
            return loads(cell)
    if isinstance(cell, dict | list):
        return cell
    return as_text(cell)


def _marks(cell: Any) -> Any:
    if isinstance(cell, list) or as_text(cell).startswith("["):
        return as_json(cell)
    return re.findall(r"[^\s,;]+", as_text(cell))


_EXTRA_READERS: dict[str, Callable[[Any], Any]] = {"id": as_text, "fake": _fake, "marks": _marks}


def _slice_value(cell: Any) -> str:
    """Convert a cell to the value in a `column=value` tag. Raises CellError for one that cannot be read."""
    if is_empty(cell):
        return ""
    return composed(as_text(cell))


def _unify_spellings(columns: Sequence[str], rows: Sequence[dict[str, str]]) -> None:
    """Give values that differ only in case, spacing or width the spelling of the first of them."""
    for column in columns:
        first_spellings: dict[str, str] = {}
        spelling_of = {}
        for value in dict.fromkeys(row[column] for row in rows):
            spelling_of[value] = first_spellings.setdefault(loose(value), value)
        if len(first_spellings) < len(spelling_of):
            for row in rows:
                row[column] = spelling_of[row[column]]


def _unsliceable(columns: Sequence[str], rows: Sequence[Mapping[str, str]]) -> list[str]:
    """List the columns in which nearly every row has a value of its own, as in a column of ids."""
    if len(rows) < _MIN_ROWS_TO_REFUSE_SLICES:
        return []
    found = []
    for column in columns:
        values = {row[column] for row in rows}
        if len(values) >= _NEARLY_ALL * len(rows):
            found.append(column)
    return found


def _slice_tags(values: Mapping[str, str], left_out: Sequence[str]) -> tuple[str, ...]:
    """Build one row's `column=value` tag for each column that is not left out."""
    return tuple(f"{column}={value}" for column, value in values.items() if column not in left_out)
