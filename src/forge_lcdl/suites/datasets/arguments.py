"""Read a dataset's rows as the arguments of a marked test, each with the type that its annotation gives."""

import datetime
import json
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.problems import problems
from forge_lcdl._util.schema import Schema, Shape
from forge_lcdl._util.text import quote
from forge_lcdl.suites.case_validation import id_and_setting_problems
from forge_lcdl.suites.datasets.cells import CellError, is_empty, offered
from forge_lcdl.suites.datasets.dataset import Column, Dataset
from forge_lcdl.suites.datasets.expected import iso_date
from forge_lcdl.suites.model import BenchmarkCase, id_from_input

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    NoneType: "null",
}
_TEXT = Shape.of({"type": "string"})


def schema_of(annotation: Any) -> Schema:
    """Write an annotation as the schema by which a cell is read. Raises TypeError if no cell can have the type."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in (Any, object):
        return {}
    if annotation is datetime.date:
        return {"type": "string", "format": "date"}
    if origin in (Union, UnionType) and len(inner) == 2 and NoneType in inner:
        return {"anyOf": [schema_of(each) for each in inner]}
    if origin is Literal and all(type(choice) in _JSON_TYPES for choice in inner):
        return {"type": sorted({_JSON_TYPES[type(choice)] for choice in inner}), "enum": list(inner)}
    if origin is list and inner:
        return {"type": "array", "items": schema_of(inner[0])}
    if origin is dict and inner[:1] == (str,):
        return {"type": "object", "additionalProperties": schema_of(inner[-1])}
    if origin in _JSON_TYPES and not inner:
        return {"type": _JSON_TYPES[origin]}
    raise TypeError("a cell can be a str, bool, int, float, date, Literal, list or dict, or one of them | None")


class Arguments(NamedTuple):
    """Hold a dataset's rows, each as a case whose `input` has the arguments, and what reading them showed."""

    cases: list[BenchmarkCase]
    warnings: list[str]
    unsliced_columns: list[str]


def read_arguments(path: Path, settings: Mapping[str, Any], schemas: Mapping[str, Schema]) -> Arguments:
    """Read the columns that `settings` maps arguments to. Raises SetupError with a line for each mistake."""
    mistakes = Mistakes()
    dataset = _ArgumentDataset(path, settings, schemas)
    ids_made = Counter[str]()
    first_with_id: dict[str, BenchmarkCase] = {}
    cases = []
    for where, row in dataset.cases(mistakes):
        values = {name: row["input"].get(name) for name in settings["input"]}
        case_id = row.get("id") or id_from_input(json.loads(json.dumps(row["input"], default=str)), ids_made)
        case = BenchmarkCase(case_id, "", values, marks=row.get("marks", ()), location=where, _slices=row["_slices"])
        for problem in id_and_setting_problems(case, first_with_id):
            mistakes.add(where, str(problem))
        cases.append(case)
    mistakes.raise_if_any()
    if not cases:
        raise SetupError(f"{display_path(path)}: it has no rows")
    return Arguments(cases, dataset.warnings, dataset.unsliced_columns)


class _ArgumentDataset(Dataset):
    """Read input cells by the arguments' schemas. No task checks them later, so they are checked here."""

    def __init__(self, path: Path, settings: Mapping[str, Any], schemas: Mapping[str, Schema]) -> None:
        self._schemas = {name: schemas.get(name, {}) for name in settings["input"]}
        self._shapes = {name: Shape.of(schema) for name, schema in self._schemas.items()}
        super().__init__(path, settings, None, {})

    def _shape_of_input(self, field: str) -> Shape:
        return self._shapes[field]

    def _is_optional(self, field: str) -> bool:
        return "null" in self._shapes[field].types

    def _input_cell(self, field: str, column: Column, has_input: bool, cell: Any) -> Any:
        shape = self._shapes[field]
        if not has_input:
            raise CellError("the cell is empty, and the row gives the test nothing else")
        if is_empty(cell) and not column.separator:
            return self._empty(field, cell)
        if not shape.types:
            is_text = isinstance(cell, str) or not self._table.has_types
            return self._input_value(column, cell, _TEXT if is_text else shape)
        value = self._input_value(column, cell, shape)
        if isinstance(value, list):
            value = [offered(item, shape.at((0,))) if isinstance(item, str) else item for item in value]
        for problem in problems(self._schemas[field], value, in_branches=True):
            raise CellError(str(problem))
        return self._typed(value, shape, column.name)

    def _empty(self, field: str, cell: Any) -> str | None:
        if not self._shapes[field].types:
            return None if cell is None and self._table.has_types else ""
        if self._schemas[field] == {"type": "string"} and isinstance(cell, str) and self._table.has_types:
            return ""
        raise CellError(f"the cell is empty; to allow that, add `| None` to the annotation of {quote(field)}")

    def _typed(self, value: Any, shape: Shape, column: str) -> Any:
        """Turn JSON data into the annotation's own types, since JSON has no dates and only one kind of number."""
        if isinstance(value, list):
            return [self._typed(item, shape.at((0,)), column) for item in value]
        if isinstance(value, dict):
            return {key: self._typed(item, shape.at((key,)), column) for key, item in value.items()}
        if isinstance(value, str) and shape.says("format") == "date":
            text = iso_date(value.strip(), partial(self._has_day_first, column))
            try:
                return datetime.date.fromisoformat(text)
            except ValueError:
                raise CellError(f"must be a date with its day, month and year, not {quote(value, 60)}") from None
        if type(value) is int and "number" in shape.types:
            return float(value)
        if type(value) is float and "integer" in shape.types:
            return int(value)
        return value
