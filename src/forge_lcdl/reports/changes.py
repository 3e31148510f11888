"""Set a case's answer in the baseline beside its answer now, and find the words that differ."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from forge_lcdl.verdicts.compare import answer_of
from forge_lcdl.verdicts.results import FAULTS, CaseResult, Comparison

# Chinese and Japanese have no spaces between words, so each of their characters counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S|\n")

Span = tuple[int, int]


class Side(NamedTuple):
    """One of two answers, with the spans of it that the other lacks."""

    text: str
    marks: list[Span]


class Change(NamedTuple):
    before: Side
    now: Side
    row: CaseResult  # This is the repeat that `now` shows.


def change_of(since: Comparison, rows: Sequence[CaseResult], texts: Mapping[str, str]) -> Change | None:
    """Compare one case's rows with its earlier answer, if it broke, got fixed or changed."""
    earlier = since.before.get(rows[0].case_id)
    if not earlier:
        return None
    has_passed = rows[0].case_id in since.fixed
    row = min(rows, key=lambda row: (row.repeat != earlier["repeat_now"], row.outcome in FAULTS, row.ok != has_passed))
    return Change(*_marked(earlier["answer"] or earlier["summary"], answer_of(row, texts)), row)


def _marked(before: str, now: str) -> tuple[Side, Side]:
    old_words, new_words = list(_WORD.finditer(before)), list(_WORD.finditer(now))
    matcher = SequenceMatcher(None, [word[0] for word in old_words], [word[0] for word in new_words])
    old, new = Side(before, []), Side(now, [])
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for side, words in ((old, old_words[old_start:old_end]), (new, new_words[new_start:new_end])):
            if kind != "equal" and words:
                side.marks.append((words[0].start(), words[-1].end()))
    return old, new
