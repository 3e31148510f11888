"""Parse the text formats of a dataset (.csv, .tsv, .jsonl and .json), keeping the line on which each row starts."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import MISSING, loads, loads_at
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.suites.datasets import limits
from forge_lcdl.suites.datasets.cells import Line
from forge_lcdl.suites.documents import lines_of

# This is enough for any header. It is kept small because every delimiter is tried on it.
_HEADER_SEARCH_CHARS = 2**18
_NOT_SPACE = re.compile(r"\S")


class Delimited:
    """Parse a .csv or .tsv file, whichever delimiter it really has.

    Each delimiter is tried on the first lines, and the one that gives the line that `fitness` rates highest wins.
    """

    def __init__(
        self, name: str, text: str, *, is_tsv: bool, trims: bool, fitness: Callable[[Line], tuple[int, int]]
    ) -> None:
        self.warnings: list[str] = []
        self._name = name
        self._text = text
        self._trims = trims
        # In a tie the first one wins.
        candidates = "\t,;|" if is_tsv else ",;\t|"
        headers = {delimiter: self._best_line_with(delimiter, fitness) for delimiter in candidates}
        self.delimiter = max(headers, key=lambda delimiter: fitness(headers[delimiter]))
        header_line, header = headers[self.delimiter]
        self._width = len(header)
        # Prose has a space after a comma, and a number has three digits. A row has neither, unless its header does.
        is_spaced = f"{self.delimiter} " in next(islice(lines_of(text), header_line - 1, None), "")
        prose = r"\n" if is_spaced else r"\s|(?<=\d,)\d{3}\b"
        self._row_delimiter = re.compile(f"{re.escape(self.delimiter)}(?!{prose})")
        self._quoting: int = csv.QUOTE_MINIMAL
        if self.delimiter == "\t" and '"' in text:
            self._settle_quoting()

    def lines(self) -> Iterator[Line]:
        """Yield each line that is not empty. Raises SetupError where a quote is not closed, or swallows rows."""
        for number, cells in self._read(self._text, delimiter=self.delimiter, strict=True, quoting=self._quoting):
            if any("\n" in cell and self._holds_rows(cells, place) for place, cell in enumerate(cells)):
                advice = 'write a stray quote twice inside quotes ("5"""), or use .jsonl if it is all one cell'
                raise SetupError(f"{self._name}:{number}: a quote here swallows the rows below it; {advice}")
            yield number, cells

    def _best_line_with(self, delimiter: str, fitness: Callable[[Line], tuple[int, int]]) -> Line:
        best: Line = (1, [])
        # If this is the right delimiter, `lines` reports the error later.
        with suppress(SetupError):
            lines = self._read(self._text[:_HEADER_SEARCH_CHARS], delimiter=delimiter)
            for line in islice(lines, limits.ROWS_ABOVE_HEADER):
                best = max(best, line, key=fitness)
        return best

    def _settle_quoting(self) -> None:
        """Read a TSV's quotes as text if they would join or break lines that are each a whole row.

        Spreadsheets quote the cells of a TSV, but most other programs write them as they are.
        """
        widths = {line.count("\t") for line in lines_of(self._text) if not line.isspace()}
        if len(widths) == 1 and widths != {0}:
            with suppress(SetupError):
                if not any("\n" in cell and "\t" in cell for _, cells in self.lines() for cell in cells):
                    return
            self._quoting = csv.QUOTE_NONE
            self.warnings.append(f"{self._name}: its quotes were read as text, as each line is a whole row")

    def _holds_rows(self, cells: Sequence[str], place: int) -> bool:
        """Tell whether each line of the cell at this place would be a whole row, were its quotes plain text."""
        cell = cells[place]
        unquoted = self.delimiter * place + cell + self.delimiter * (len(cells) - place - 1)
        widths = {line.count(self.delimiter) + 1 for line in unquoted.split("\n") if line.strip()}
        return widths == {self._width} and bool(self._row_delimiter.search(cell))

    def _read(self, text: str, **dialect: Any) -> Iterator[Line]:
        earlier_limit = csv.field_size_limit(limits.MAX_BYTES)
        line = 1
        try:
            reader = csv.reader(lines_of(text), skipinitialspace=self._trims, **dialect)
            for cells in reader:
                if any(cell and not cell.isspace() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error:
            cause = 'a quoted cell is not closed where it should be; a quote inside one is written twice ("")'
            raise SetupError(f"{self._name}:{line}: {cause}") from None
        finally:
            csv.field_size_limit(earlier_limit)


def items_in_lines(name: str, lines: Iterable[str], *, may_be_lists: bool) -> Iterator[tuple[int, Any]]:
    """Yield the value on each line of a .jsonl file. A line that is not JSON gives its ValueError instead."""
    for number, line in enumerate(lines, 1):
        if number == 1 and line.lstrip().startswith("[") and not may_be_lists:
            rule = ".jsonl holds one object a line, or a list with `dataset.columns`"
            raise SetupError(f"{name}:1: {rule}; a list of objects is .json")
        if not line.strip():
            continue
        try:
            yield number, loads(line)
        except ValueError as error:
            yield number, error


def items_in_list(name: str, text: str, under: str | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each item of a .json file's list, which may be `under` a key. Raises SetupError for broken JSON."""
    position = _skip_space(text, 0)
    if position == len(text):
        raise SetupError(f"{name}: it is empty")
    if under is not None or not text.startswith("[", position):
        position = _start_of_rows(name, text, position, under)
    line = 1
    counted_to = 0
    position = _skip_space(text, position + 1)
    try:
        while not text.startswith("]", position):
            line += text.count("\n", counted_to, position)
            counted_to = position
            item, position = loads_at(text, position)
            yield line, item
            position = _skip_space(text, position)
            if text.startswith(",", position):
                position = _skip_space(text, position + 1)
            elif not text.startswith("]", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
        position = _skip_space(text, position + 1)
        if position < len(text) and under is None:
            raise json.JSONDecodeError("Extra data", text, position)
    except ValueError as error:
        raise SetupError(f"{name}:{getattr(error, 'lineno', line)}: {not_json(error)}") from None


class RowsUnderKeyError(SetupError):
    """Report that the file holds an object and not a list. `keys` are the paths of the lists in it."""

    def __init__(self, message: str, keys: list[str]) -> None:
        super().__init__(message)
        self.keys = keys


def _start_of_rows(name: str, text: str, position: int, under: str | None) -> int:
    try:
        starts = dict(_lists_in(text, position))
        if under in starts:
            return starts[under]
        if under is not None:
            # If the file is not JSON at all, report that and not the missing list.
            loads(text)
            raise RowsUnderKeyError(f"{name}: it has no list under {quote(under)}{suggestion(under, starts)}", [])
        # A file of several objects is really .jsonl, whatever lists they hold, and raises "Extra data" here.
        loads(text)
    except ValueError as error:
        if isinstance(error, SetupError):
            raise
        if getattr(error, "msg", None) != "Extra data":
            raise SetupError(f"{name}:{getattr(error, 'lineno', 1)}: {not_json(error)}") from None
        starts = {}
    if not starts:
        raise SetupError(f"{name}:1: a .json dataset is a list of objects; one object a line is .jsonl")
    advice = f"name the one with the rows in `dataset.rows`: {listing(map(quote, starts))}"
    raise RowsUnderKeyError(f"{name}:1: its lists are under keys, so {advice}", list(starts))


def _lists_in(text: str, position: int, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Yield the dotted path and the start of each list in the object that starts at `position`."""
    if not text.startswith("{", position):
        return
    position = _skip_space(text, position + 1)
    while not text.startswith("}", position):
        key, position = loads_at(text, position)
        start = _skip_space(text, _skip_space(text, position) + 1)  # past the colon
        _, position = loads_at(text, start)
        if text.startswith("[", start):
            yield f"{prefix}{key}", start
        yield from _lists_in(text, start, f"{prefix}{key}.")
        position = _skip_space(text, position)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)


def value_at(item: Any, path: str) -> Any:
    """Return the value at a dotted path, such as `answers.text.0` or `messages.-1.content`, or MISSING."""
    if isinstance(item, list):
        item = {str(place): item[place] for place in range(-len(item), len(item))}
    if not isinstance(item, dict):
        return None if item is None else MISSING
    if path in item:
        return item[path]
    for key, value in item.items():
        if path.startswith(f"{key}."):
            return value_at(value, path.removeprefix(f"{key}."))
    return MISSING


def paths_in(item: dict[str, Any]) -> Iterator[str]:
    """Yield each key of an object, and the dotted path of each key in the objects inside it."""
    for key, value in item.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in paths_in(value))


def not_json(error: ValueError) -> str:
    """Word a JSON parser's error without its position."""
    return f"not valid JSON: {getattr(error, 'msg', error)}"


def _skip_space(text: str, position: int) -> int:
    found = _NOT_SPACE.search(text, position)
    if found is None:
        return len(text)
    return found.start()
