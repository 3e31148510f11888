"""The values in a .json or .jsonl dataset, each with the line that it starts on."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._json import loads, loads_at

_NOT_SPACE = re.compile(r"\S")


def items_in_lines(name: str, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """The value on each line of the file called `name`. A line that is not JSON gives its ValueError instead."""
    for number, line in enumerate(lines, 1):
        if number == 1 and line.lstrip().startswith("["):
            raise SetupError(f"{name}:1: .jsonl holds one object a line; a list of objects is .json")
        if not line.strip():
            continue
        try:
            yield number, loads(line)
        except ValueError as error:
            yield number, error


def items_in_list(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Each item of the JSON list in the file called `name`. Raises SetupError where the list breaks off."""
    position = _skip_space(text, 0)
    if position == len(text):
        raise SetupError(f"{name}: it is empty")
    if not text.startswith("[", position):
        raise SetupError(f"{name}:1: a .json dataset is a list of objects; one object a line is .jsonl")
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
        if position < len(text):
            raise json.JSONDecodeError("Extra data", text, position)
    except ValueError as error:
        raise SetupError(f"{name}:{getattr(error, 'lineno', line)}: {not_json(error)}") from None


def not_json(error: ValueError) -> str:
    """The wording of a parser's error, without its position."""
    return f"not valid JSON: {getattr(error, 'msg', error)}"


def _skip_space(text: str, position: int) -> int:
    found = _NOT_SPACE.search(text, position)
    if found is None:
        return len(text)
    return found.start()
