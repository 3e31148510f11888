"""Write a result as Markdown that is short enough for a pull request's comment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from forge_lcdl._util.text import markdown_text, quote
from forge_lcdl.reports.changes import Side, change_of
from forge_lcdl.reports.wording import headline, model_name, model_table, remarks, verdict_word
from forge_lcdl.verdicts.metrics import arm_of, by_case, entries_with_rows
from forge_lcdl.verdicts.naming import arm_name
from forge_lcdl.verdicts.results import SuiteResult

# GitHub refuses a comment of over 65,536 characters, and a workflow may add some words of its own.
_ROOM = 60_000
_MOST_FAILURES = 20
_MOST_OF_A_KIND = 40
_MOST_REMARKS = 40
_CONTEXT, _LONGEST_MARK, _LONGEST_SIDE = 60, 300, 900
_FOLD = 120  # This is the room that the tags and the title of a folded table need.
_CHANGES = ("broke", "fixed", "changed")


def render_markdown(result: SuiteResult, suites: int = 1) -> str:
    """Render the verdict, the figures, the changes and the first failures, in one of `suites` shares of the room."""
    title = result.suite_name
    if result.suite_name != result.suite_id:
        title += f" ({result.suite_id})"
    lines = [f"## {verdict_word(result).upper()}: {markdown_text(title)}", "", f"{headline(result)}.", ""]
    room = _ROOM // max(suites, 1) - 1
    bullets = [f"- {markdown_text(remark, 700)}" for remark in remarks(result, _MOST_REMARKS)]
    lines += _fitting([*markdown_table(model_table(result)).splitlines(), "", *bullets], room - _size(lines))
    failures = _failure_lines(result, (room - _size(lines)) // 3)
    lines += [*_change_lines(result, room - _size(lines) - _size(failures)), *failures]
    return "\n".join(lines).rstrip() + "\n"


def joined(parts: Sequence[str]) -> str:
    """Join the suites of one file. If there are so many that even their headings do not fit, leave out some passes."""
    if _size(parts) <= _ROOM:
        return "\n".join(parts)
    kept = _fitting(sorted(parts, key=lambda part: part.startswith("## PASS")), _ROOM - _FOLD)
    return "\n".join([*kept, f"{len(parts) - len(kept):,} more suites are not shown.\n"])


def _size(lines: Iterable[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _fitting(lines: Iterable[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            break
        kept.append(line)
    return kept


def _folded(title: str, header: Sequence[str], lines: Sequence[str], total: int, *, is_open: bool) -> list[str]:
    if not lines:
        return []
    summary = f"<details{' open' * is_open}><summary>{title}: {len(lines):,} of {total:,} shown</summary>"
    return ["", summary, "", markdown_table([header]), *lines, "", "</details>"]


def _change_lines(result: SuiteResult, room: int) -> list[str]:
    header = ["change", "case", "model", "input", "before", "now"]
    total = sum(len(getattr(entry.baseline, kind)) for entry in result.summary if entry.baseline for kind in _CHANGES)
    # The kinds take turns, so that hundreds of one kind cannot crowd out the others.
    kinds = [islice(_changes(result, kind), _MOST_OF_A_KIND) for kind in _CHANGES]
    in_turn = filter(None, chain.from_iterable(zip_longest(*kinds)))
    lines = _fitting(in_turn, room - _FOLD - len(markdown_table([header])))
    lines.sort(key=lambda line: _CHANGES.index(line.split()[1]))
    return _folded("Since the baseline", header, lines, total, is_open=True)


def _changes(result: SuiteResult, kind: str) -> Iterator[str]:
    for entry, rows in entries_with_rows(result):
        rows_of = by_case(rows)
        for case_id in getattr(entry.baseline, kind, ()):
            change = entry.baseline and case_id in rows_of and change_of(entry.baseline, rows_of[case_id], result.texts)
            if change:
                cells = _table_line([kind, case_id, model_name(entry), quote(change.row.input)])
                yield f"{cells} {_marked(change.before, 'del')} | {_marked(change.now, 'ins')} |"


def _marked(side: Side, tag: str) -> str:
    """Write an answer as one cell, with a tag around the words that differ, and only a little of what lies between."""
    text = side.text.replace("\n", "↵")
    cell = ""
    place = 0
    for start, end in [*side.marks, (len(text), len(text))]:
        if len(cell) > _LONGEST_SIDE:
            return f"{cell} …"
        same = text[place:start]
        cell += markdown_text(same if len(same) <= 3 * _CONTEXT else f"{same[:_CONTEXT]} … {same[-_CONTEXT:]}")
        if end > start:
            cell += f"<{tag}>{markdown_text(text[start:end], _LONGEST_MARK)}</{tag}>"
        place = end
    return cell


def _failure_lines(result: SuiteResult, room: int) -> list[str]:
    header = ["case", "model", "input", "outcome", "cause"]
    # The cases that broke since the baseline come first.
    broke = {case_id for entry in result.summary if entry.baseline for case_id in entry.baseline.broke}
    failed = sorted((row for row in result.case_results if not row.ok), key=lambda row: row.case_id not in broke)
    lines = (
        _table_line([row.case_id, arm_name(*arm_of(row)), quote(row.input), row.outcome, row.error or ""])
        for row in failed[:_MOST_FAILURES]
    )
    fitting = _fitting(lines, room - _FOLD - len(markdown_table([header])))
    return _folded("Not passed", header, fitting, len(failed), is_open=False)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    header, *body = map(_table_line, rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def _table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(markdown_text(cell, 160) for cell in cells)} |"
