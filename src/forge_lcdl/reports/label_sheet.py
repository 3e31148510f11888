"""Write the sheet in which a person labels judged outputs, and read it back as a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path, write_atomically
from forge_lcdl._util.json import digest
from forge_lcdl._util.text import quote
from forge_lcdl.suites.datasets.cells import CellError, as_boolean, as_text, is_empty
from forge_lcdl.suites.datasets.tables import Table
from forge_lcdl.verdicts.labels import HumanLabel, SampleKey, suite_digest
from forge_lcdl.verdicts.naming import input_text, plain_text
from forge_lcdl.verdicts.results import CaseResult

_COLUMNS = ("case_id", "input", "output", "rubric", "human", "key")
# A spreadsheet would run a cell that starts like this as a formula, or turn it into a number or a date.
_NOT_TEXT = re.compile(r"\s*[-=+@\uff0b\uff0d\uff1d\uff20]|[\t\r]|\W*\d|(?i:[adfjmnos][a-z]{2,8})[ ./-]\d[\d ,./-]*$")
# With another list separator, a spreadsheet ignores our quotes, and starts a cell after each of these.
_AFTER_A_SEPARATOR = re.compile(r"(?<=[;\t\n])(?= *\"*[=+@])")


def write_sheet(path: Path, sample: Iterable[tuple[SampleKey, CaseResult]]) -> None:
    """Write the sample as CSV. It names neither the model nor the judge's verdict, which could sway the person."""
    if path.exists():
        raise SetupError(f"{display_path(path)} exists, and may hold labels; give --out another path")
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for key, row in sample:
        assert row.judge
        verdicts = row.judge["verdicts"]
        inputs = "\n\n".join(dict.fromkeys(verdict.get("input") or input_text(row.input) for verdict in verdicts))
        cells = [row.case_id, inputs, _judged_text(verdicts, row.output), _rubric_text(verdicts)]
        writer.writerow([*map(_as_plain_text, cells), "", f"{key}-{_line_digest(cells[0], cells[2])}"])
    try:
        write_atomically(path, ["\ufeff", text.getvalue()])  # Without this mark, Excel reads the file as ANSI.
    except OSError as error:
        raise SetupError(f"cannot write {display_path(path)}: {error.strerror or error}") from None


def _line_digest(case_id: str, output: str) -> str:
    """Tie a key to its line, by hashing the few characters that no spreadsheet or encoding changes."""
    return digest([re.sub("[^0-9A-Za-z]", "", text).lower()[:200] for text in (case_id, output)], 6)


def _judged_text(verdicts: Sequence[Mapping[str, Any]], output: Any) -> str:
    texts = [_at_path(verdict, verdict.get("text", plain_text(output))) for verdict in verdicts]
    return "\n\n".join(dict.fromkeys(texts))


def _rubric_text(verdicts: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for verdict in verdicts:
        rubric = verdict["rubric"] if verdict["wanted"] else f"This must NOT be so: {verdict['rubric']}"
        lines.append(_at_path(verdict, rubric))
    return "\n".join(dict.fromkeys(lines))


def _at_path(verdict: Mapping[str, Any], text: str) -> str:
    return f"{verdict['path']}: {text}" if verdict["path"] else text


def _as_plain_text(cell: str) -> str:
    cell = _AFTER_A_SEPARATOR.sub("'", cell)
    return f"'{cell}" if _NOT_TEXT.match(cell) else cell


def read_sheet(path: Path, suite_id: str) -> list[HumanLabel]:
    """Read people's labels. Raises SetupError, with the file and line of each mistake."""
    if not path.exists():
        way_out = "run without `labels`, and draw it with `forge-lcdl label REPORT --sample 60 --out FILE`"
        raise SetupError(f"the label sheet {display_path(path)} does not exist; {way_out}")
    table = Table(path, ["key", "human", "case_id", "output"])
    mistakes = Mistakes()
    labels: dict[tuple[str, str], HumanLabel] = {}
    samples: dict[str, tuple[str, int]] = {}
    for line, cells in table.rows():
        where = f"{table.name}:{line}"
        try:
            label = _label_in(cells)
        except CellError as error:
            mistakes.add(where, str(error))
            continue
        key = label.key
        if key.suite != suite_digest(suite_id):
            raise SetupError(f"{where}: this line was drawn from another suite, not from {quote(suite_id)}")
        if (key.arm, key.trial) in labels:
            mistakes.add(where, "this output is in the sheet twice")
        if samples.setdefault(key.arm, (key.population, key.size)) != (key.population, key.size):
            mistakes.add(where, "this line is of another sample than those above; a sheet holds one for each model")
        labels[key.arm, key.trial] = label
    mistakes.raise_if_any()
    return list(labels.values())


def _label_in(cells: Mapping[str, Any] | str) -> HumanLabel:
    if isinstance(cells, str):
        raise CellError(cells)
    texts = {column: "" if is_empty(cell) else as_text(cell) for column, cell in cells.items()}
    written_key, _, line_digest = texts["key"].lower().rpartition("-")
    key = SampleKey.parse(written_key)
    if key is None:
        raise CellError('column "key": it is not as `forge-lcdl label` wrote it')
    if line_digest != _line_digest(texts["case_id"], texts["output"]):
        raise CellError("this key belongs to another case_id or output; a line's cells must stay together, unchanged")
    if not texts["human"]:
        return HumanLabel(key, None)
    says_yes = as_boolean(cells["human"])
    if says_yes is None:
        raise CellError(f'column "human": must be yes or no, not {quote(texts["human"], 60)}')
    return HumanLabel(key, says_yes)
