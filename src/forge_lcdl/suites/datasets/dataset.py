"""Turn each row of a suite's `dataset` into a case, with its input, its expectation and its slices."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import Mistakes
from forge_lcdl._util.json import KeyPath, loads
from forge_lcdl._util.schema import Shape
from forge_lcdl._util.text import composed, quote, suggestion
from forge_lcdl.suites.datasets import cells
from forge_lcdl.suites.datasets.cells import CellError, as_json, as_text, is_empty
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


class Column(NamedTuple):
    """Hold what the settings say of the column that fills one field."""

    name: str
    # If the cells hold lists, this may name the mark between the items.
    separator: str | None
    # These say how an expected field is compared, as in {"$tolerance": 0.01}.
    options: Mapping[str, Any]


class Dataset:
    """Read the file at `path` as a suite's `dataset` settings say. `shared` is the input that all cases share."""

    def __init__(self, path: Path, settings: Mapping[str, Any], task: Task | None, shared: Mapping[str, Any]) -> None:
        self._task = task
        self._shared = shared
        self._inputs = {field: _column(given) for field, given in settings["input"].items()}
        expect = settings.get("expect", {})
        if not isinstance(expect, Mapping) or ("column" in expect and expect.keys() & _OPTIONS):
            expect = {WHOLE: expect}
        self._expected = {field: _column(given) for field, given in expect.items()}
        # One cell holds the whole of each of these keys of a case.
        self._keys = {key: str(settings[key]) for key in _KEY_READERS if key in settings}
        self._slice_columns = [str(column) for column in settings.get("slices", ())]
        # Only the first warning of each kind is kept for a column.
        self._column_warnings: dict[tuple[str, str], str] = {}
        self._input_shape = Shape.of(task.input_schema if task else {})
        needed = [column.name for field, column in self._inputs.items() if not self._is_optional(field)]
        needed += [column.name for column in self._expected.values()]
        if "expect_calls" in self._keys:
            needed.append(self._keys["expect_calls"])
        inputs = [column.name for column in self._inputs.values()]
        wanted = [*inputs, *needed, *self._keys.values(), *self._slice_columns]
        # `cases` fills this in.
        self.unsliced_columns: list[str] = []
        layout = layout_of(settings)
        self._trims = layout.trim
        self._table = Table(path, wanted, layout, needed)
        self.warnings = self._table.warnings
        self._marks_in = cache(self._decimal_marks_in)
        self._has_day_first = cache(lambda column: has_day_first(self._texts_in(column)))

    def columns(self) -> dict[KeyPath, str]:
        """Map each place in a case to the column that fills it, so that a mistake there can name the column."""
        places: dict[KeyPath, str] = {("input", field): column.name for field, column in self._inputs.items()}
        for field, column in self._expected.items():
            places[("expect",) if field == WHOLE else ("expect", field)] = column.name
        return places | {(key,): self._keys[key] for key in ("expect_calls", "fake") if key in self._keys}

    def cases(self, mistakes: Mistakes) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each valid row's file and line, and its case with the keys that a suite file's cases have."""
        found = []
        for line, row in self._table.rows():
            where = f"{self._table.name}:{line}"
            if isinstance(row, str):
                mistakes.add(where, row)
            elif case := self._case(row, partial(mistakes.add, where)):
                found.append((where, case))
        tags = self._slice_tags([case["_slices"] for _, case in found])
        for (column, _), warning in self._column_warnings.items():
            self.warnings.append(f"{self._table.name}: the column {quote(column)} {warning}")
        for where, case in found:
            case["_slices"] = tuple(tags[column][value] for column, value in case["_slices"].items() if column in tags)
            yield where, case

    def _slice_tags(self, rows: list[dict[str, str]]) -> dict[str, dict[str, str]]:
        """Map each value of each column that gives slices to its `column=value` tag."""
        tags: dict[str, dict[str, str]] = {}
        for column in self._slice_columns:
            # Values that differ only in case, spacing or width get the spelling of the first of them.
            first_tags: dict[str, str] = {}
            values = dict.fromkeys(row[column] for row in rows)
            tags[column] = {value: first_tags.setdefault(cells.loose(value), f"{column}={value}") for value in values}
            if len(rows) >= _MIN_ROWS_TO_REFUSE_SLICES and len(first_tags) >= _NEARLY_ALL * len(rows):
                del tags[column]
                self.unsliced_columns.append(column)
                self._column_warnings[column, "slices"] = "gives no slices, as nearly every row has a value of its own"
        return tags

    def _case(self, row: Mapping[str, Any], add_mistake: Callable[[str], None]) -> dict[str, Any] | None:
        is_valid = True

        def read(into: dict[str, Any], key: str, column: str, reader: Callable[[Any], Any]) -> None:
            nonlocal is_valid
            try:
                into[key] = reader(row[column])
            except CellError as error:
                is_valid = False
                add_mistake(f"column {quote(column)}: {error}")

        case: dict[str, Any] = {"input": {}, "_slices": {}}
        has_input = not all(is_empty(row[column.name]) for column in self._inputs.values())
        for field, column in self._inputs.items():
            if not (is_empty(row[column.name]) and has_input and self._is_optional(field)):
                *parents, key = self._input_shape.path_of(field)
                holder = reduce(lambda holder, parent: holder.setdefault(parent, {}), parents, case["input"])
                read(holder, key, column.name, partial(self._input_cell, field, column, has_input))
        if is_valid and self._expected:
            expected: dict[str, Expected] = {}
            shape = self._output_shape(case["input"])
            for field, column in self._expected.items():
                read(expected, field, column.name, partial(self._expected_cell, shape, field, column))
            values = {field: reading.value for field, reading in expected.items()}
            case["expect"] = values.get(WHOLE, values)
            case["_other_readings"] = {field: others for field, (_, others) in expected.items() if others}
        for key, name in self._keys.items():
            if key == "expect_calls" or not is_empty(row[name]):
                read(case, key, name, _KEY_READERS[key])
        for name in self._slice_columns:
            read(case["_slices"], name, name, _slice_value)
        return case if is_valid else None

    def _is_optional(self, field: str) -> bool:
        path = self._input_shape.path_of(field)
        holder = self._input_shape.at(path[:-1])
        return (path[-1] in holder.keys and not holder.requires(path[-1])) or field == "examples"

    def _input_cell(self, field: str, column: Column, has_input: bool, cell: Any) -> Any:
        if is_empty(cell) and not (has_input and column.separator):
            if self._task or not has_input:
                raise CellError(f"the cell is empty, but the task needs its {quote(field)}")
            return ""
        return self._input_value(column, cell, self._shape_of_input(field))

    def _shape_of_input(self, field: str) -> Shape:
        return _shape_at(self._input_shape, field)

    def _input_value(self, column: Column, cell: Any, shape: Shape) -> Any:
        decimal_mark = partial(self._decimal_mark, column, self._inputs, self._shape_of_input)
        if column.separator:
            return cells.split(cell, column.separator, shape.at((0,)), decimal_mark)
        return cells.read_cell(cell, shape, decimal_mark, trims=self._trims)

    def _expected_cell(self, output: Shape, field: str, column: Column, cell: Any) -> Expected:
        name, separator, options = column
        is_whole_output = field == WHOLE or (field in _TEXT_MATCHERS and bool(self._task and self._task.is_text))
        shape = output if is_whole_output else _shape_at(output, field)
        if is_empty(cell) and (is_whole_output or field in _TEXT_MATCHERS):
            raise CellError("the cell is empty, so the row would expect nothing")
        decimal_mark = partial(self._decimal_mark, column, self._expected, partial(_shape_at, output))
        has_day_first = partial(self._has_day_first, name)
        reader = ExpectedColumn(options, self._table.has_types, self._trims, decimal_mark, has_day_first, separator)
        expected = reader.read(cell, shape, may_be_left_out=not is_whole_output and _may_be_left_out(output, field))
        if field == WHOLE and expected.value is None:
            raise CellError("the cell is empty, so the row would expect nothing")
        if shape.types and isinstance(expected.value, str) and _LIST_OF_TEXTS.fullmatch(expected.value):
            advice = "if any one of them is right, write {column: NAME, $one_of: true}"
            # JSON tells text from a list, and a regex or a rubric may only look like one.
            if shape.types <= {"string", "null"} and not self._table.has_types and field not in _TEXT_MATCHERS:
                raise CellError(f"it holds a list; {advice}, or use .jsonl if the answer is this very text")
            self._column_warnings.setdefault((name, "list"), f"holds lists, which were read as text; {advice}")
        if shape.says("format") == "date" and isinstance(cell, str) and _SHORT_YEAR.fullmatch(cell.strip()):
            reading = f"has years of two digits, so {quote(cell)} was read as {quote(expected.value)}"
            self._column_warnings.setdefault((name, "year"), reading)
        if not is_whole_output and _is_unknown(output, field):
            warning = f"is for {quote(field)}, which the schema does not name{suggestion(field, output.keys)}"
            self._column_warnings.setdefault((name, "field"), warning)
        return expected

    def _output_shape(self, own_input: Mapping[str, Any]) -> Shape:
        payload = {**self._shared, **own_input}
        # A broken input is named later, with the rest of the suite's mistakes.
        if not self._task or self._task.input_problems(payload):
            return Shape.of({})
        return Shape.of(self._task.asked_schema(payload))

    def _decimal_mark(
        self, own: Column, fields: Mapping[str, Column], shape_of: Callable[[str], Shape], text: str, shape: Shape
    ) -> str | None:
        """Settle a number such as 1,234 by its own column's other numbers, or else by those of the numeric fields."""
        numeric = (column.name for field, column in fields.items() if cells.is_numeric(shape_of(field)))
        marks = self._marks_in(own.name) or {mark for name in numeric for mark in self._marks_in(name)}
        if marks:
            return next(iter(marks)) if len(marks) == 1 else None
        # With nothing to say otherwise, 1.234 is a fraction, except where decimal commas are likely.
        if "." in text and "number" in shape.types and self._table.delimiter != ";":
            return "."
        return None

    def _decimal_marks_in(self, column: str) -> set[str]:
        """Collect the decimal marks of the column's numbers that can be read only one way."""
        readings = map(cells.number_readings, self._texts_in(column))
        return {mark for found in readings if len(found) == 1 for mark in found}

    def _texts_in(self, column: str) -> Iterator[str]:
        for _, row in self._table.rows():
            if isinstance(row, dict) and isinstance(row[column], str):
                yield row[column].strip()


def _column(given: Any) -> Column:
    options = dict(given) if isinstance(given, Mapping) else {"column": given}
    return Column(str(options.pop("column")), options.pop("separator", None), options)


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
    expected = None if is_empty(cell) else as_json(cell)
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


_KEY_READERS = {"expect_calls": _expected_calls, "id": as_text, "fake": _fake, "marks": _marks}


def _slice_value(cell: Any) -> str:
    """Convert a cell to the value in a `column=value` tag. Raises CellError for one that cannot be read."""
    if is_empty(cell):
        return ""
    return composed(as_text(cell))
