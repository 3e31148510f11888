"""The values in a .json or .jsonl dataset, each with the line that it starts on."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import MISSING, loads, loads_at
from forge_lcdl._util.text import listing, quote, suggestion

_NOT_SPACE = re.compile(r"\S")


def items_in_lines(name: str, lines: Iterable[str], *, may_be_lists: bool) -> Iterator[tuple[int, Any]]:
    """The value on each line of the file called `name`. A line that is not JSON gives its ValueError instead."""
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
    """Each item of the file's JSON list, which may be `under` a key. Raises SetupError where the list breaks off."""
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
    """The file is an object, and `keys` are the paths of the lists in it."""

    def __init__(self, message: str, keys: list[str]) -> None:
        super().__init__(message)
        self.keys = keys


def _start_of_rows(name: str, text: str, position: int, under: str | None) -> int:
    try:
        starts = dict(_lists_in(text, position))
        if under in starts:
            return starts[under]
        if under is not None:
            loads(text)  # a file that is not JSON has no lists either
            raise RowsUnderKeyError(f"{name}: it has no list under {quote(under)}{suggestion(under, starts)}", [])
        loads(text)  # several objects are .jsonl, whatever lists they hold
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
    """The dotted path and the start of each list in the object that starts here."""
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
    """The value at a dotted path, such as `answers.text.0`, or MISSING."""
    if isinstance(item, list):
        item = {str(place): value for place, value in enumerate(item)}
    if not isinstance(item, dict):
        return None if item is None else MISSING
    if path in item:
        return item[path]
    for key, value in item.items():
        if path.startswith(f"{key}."):
            return value_at(value, path.removeprefix(f"{key}."))
    return MISSING


def paths_in(item: dict[str, Any]) -> Iterator[str]:
    """Each key of an object, and the dotted path of each key inside those."""
    for key, value in item.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in paths_in(value))


def not_json(error: ValueError) -> str:
    """The wording of a parser's error, without its position."""
    return f"not valid JSON: {getattr(error, 'msg', error)}"


def _skip_space(text: str, position: int) -> int:
    found = _NOT_SPACE.search(text, position)
    if found is None:
        return len(text)
    return found.start()
