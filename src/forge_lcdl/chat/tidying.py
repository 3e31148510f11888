"""What a run leaves in a recording: one reply to each request, sorted, and changed no more than is needed."""

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from itertools import groupby
from pathlib import Path

from forge_lcdl.chat.entries import Entry, disagree, says_the_same
from forge_lcdl.chat.recording_file import Identity, identity_of, line_of, read_entries

_Lines = dict[Identity, bytes]
# The lines that a recording had when it was opened, for a model, a case and a repeat.
LinesBefore = Callable[[str, str, int], list[bytes]]


def tidied(path: Path, lines_before: LinesBefore, saved: Container[int]) -> Iterator[tuple[Identity, bytes]]:
    """The lines to keep, in order. `saved` holds the hash of each identity that this run has saved.

    The file is read again, as another run may have added to it.
    """
    latest = {identity_of(entry): line for line, entry in read_entries(path)}
    for _, identities in groupby(sorted(latest), key=lambda identity: identity.trial):
        lines = {identity: latest[identity] for identity in identities}
        first = next(iter(lines))
        before = lines_before(first.model, first.case, first.repeat)
        if len(before) > 1 or (before and before != list(lines.values())):
            lines = _reconciled(lines, before, saved)
        yield from lines.items()


def _reconciled(lines: _Lines, before: list[bytes], saved: Container[int]) -> _Lines:
    """One trial's lines, given those that were there before this run."""
    rivals: dict[Identity, list[Entry]] = defaultdict(list)
    old_lines = {}
    for line in before:
        entry = json.loads(line)
        identity = identity_of(entry)
        rivals[identity].append(entry)
        old_lines[identity] = line

    def is_as_before(identity: Identity) -> bool:
        return identity in old_lines and says_the_same(rivals[identity][-1], json.loads(lines[identity]))

    kept = dict(lines)
    asked = [identity for identity in lines if hash(identity) in saved]
    # A trial's old lines are kept all or none, since a later request may hold the ids in an earlier reply.
    if all(map(is_as_before, asked)):
        kept.update({identity: old_lines[identity] for identity in asked})
    for identity, line in lines.items():
        is_untouched = identity not in asked and line == old_lines.get(identity)
        if is_untouched and disagree(rivals[identity]):
            kept[identity] = line_of({**rivals[identity][-1], "had_rival": True})
    return kept
