"""Where the parts of a suite were written, for naming its mistakes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forge_lcdl.suites.documents import Document


@dataclass(frozen=True)
class Locator:
    """Finds a suite's keys in its file, and its rows' fields in its dataset."""

    suite_id: str
    # None for a suite that was written in Python.
    document: "Document | None" = None
    # How many of the cases stand in the suite itself. The dataset's rows come after them.
    written_cases: int = 0
    # The column of each field, under "input" and "expect".
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The column of each key that one cell holds whole, such as "expect_calls".
    key_columns: Mapping[str, str] = field(default_factory=dict)

    def where(self, *path: str | int) -> str:
        """The file and line of the value at this path, or else the suite's id."""
        if self.document:
            return self.document.where(*path)
        return f"suite {self.suite_id}"
