"""The labels of a routing suite that names none: those that its cases expect."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from forge_lcdl._util.text import quote
from forge_lcdl.suites.datasets.cells import as_text, loose


def labels_in(expectations: Iterable[Any]) -> tuple[list[str], list[str]]:
    """The labels, sorted, and warnings of likely typos. Spellings that differ in case or spacing are one label."""
    counts = Counter(label for expected in expectations for label in _labels(expected))
    spellings: dict[str, str] = {}
    # The commonest spelling, and not the first, so that sorting the file changes no request.
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(loose(label), label)
    labels = sorted(spellings.values())
    return labels, list(_typo_warnings(labels, counts))


def _labels(expected: Any) -> Iterator[str]:
    label = expected.get("label") if isinstance(expected, dict) else None
    options = label.get("$one_of", [label]) if isinstance(label, dict) else [label]
    for option in options if isinstance(options, list) else ():
        if isinstance(option, dict):
            option = option.get("$ignore_case")
        if isinstance(option, str | int | float) and as_text(option):
            yield as_text(option)


def _typo_warnings(labels: list[str], counts: Counter[str]) -> Iterator[str]:
    from difflib import get_close_matches

    common = [label for label in labels if counts[label] > 2]
    for label in [label for label in labels if counts[label] == 1][:100]:
        for near in get_close_matches(label, common, n=1, cutoff=0.85):
            yield f"only one case expects the label {quote(label)}; is it a typo for {quote(near)}?"
