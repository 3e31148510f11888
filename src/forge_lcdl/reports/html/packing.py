"""Keep each value of the page's data once, so that what many cases share costs only a number."""

from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import dumps


class Values:
    """The list of values that the page's script looks places up in."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._places: dict[str | tuple[str], int] = {}

    def place_of(self, value: Any) -> int:
        # Most values are texts, and a long prompt is looked up far too often to be encoded each time.
        key = value if isinstance(value, str) else (dumps(value),)
        if key not in self._places:
            self._places[key] = len(self.values)
            self.values.append(value)
        return self._places[key]

    def packed(self, fields: Sequence[str], values: Mapping[str, Any]) -> list[int]:
        return [self.place_of(values[field]) for field in fields]
