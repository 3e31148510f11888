"""Write figures, arms and cases in the same way in every reason and remark."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import listing, one_line, plural
from forge_lcdl.verdicts.metrics import SCORES, Breakdown
from forge_lcdl.verdicts.results import CaseResult, Estimates

# A case that was given no id gets one of this form, which means nothing to a reader.
_HASHED_ID = re.compile(r"row-[0-9a-f]{10}")
# Figures that are this close differ only by floating point.
_SAME = 1e-9


def rounded(figure: float, bound: float | None, digits: int, style: str = "g") -> str:
    """Round a figure to this many digits, or to as many more as keep it on its own side of the bound."""
    text = f"{figure:.{digits}{style}}"
    if bound is None or abs(figure - bound) <= _SAME:
        return text
    side = 1 if figure > bound else -1
    while side * (float(text) - bound) <= _SAME and float(text) != figure:
        digits += 1
        text = f"{figure:.{digits}{style}}"
    return text


def percent(share: float, bound: float | None = None) -> str:
    """Write a share as a percentage. It is never rounded to 0%, 100% or its bound unless it equals that."""
    if bound is not None:
        bound *= 100
    text = rounded(100 * share, bound, 1, "f")
    if text == "0.0" and share != 0:
        text = "0.1"
    elif text == "100.0" and share != 1:
        text = "99.9"
    return f"{text.removesuffix('.0')}%"


def arm_name(model_id: str | None, variant: str | None) -> str:
    """Name a model with its variant, such as "small [terse]"."""
    name = model_id or "(no model)"
    return f"{name} [{variant}]" if variant else name


def case_listing(case_ids: Iterable[str], rows: Sequence[CaseResult], most: int) -> str:
    """List the first few cases. One whose id is only a hash goes by its location, and a file is named once."""
    locations = {row.case_id: row.location for row in rows}
    names = []
    last_file = None
    for case_id in dict.fromkeys(case_ids):
        location = locations.get(case_id)
        if not location or not _HASHED_ID.match(case_id):
            names.append(case_id)
            last_file = None
            continue
        file, _, line = location.rpartition(":")
        if file and file == last_file:
            names.append(f":{line}")
        else:
            names.append(location)
        last_file = file
    return listing(names, most)


def estimate_text(metric: Breakdown, estimates: Estimates, name: str, bound: float | None = None) -> str:
    """Write one name with its figure and its number of cases, such as "billing 40% of 10"."""
    estimate = estimates[name]
    figure = estimate[metric.figure]
    shown = one_line(name, 48) or '""'
    if metric is SCORES:
        return f"{shown} {rounded(figure, bound, 3)}"
    return f"{shown} {percent(figure, bound)} of {estimate['cases']:,}"


def plain_text(value: Any) -> str:
    """Write a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def input_text(case_input: Any) -> str:
    """Write a case's input for a person to read, a field to a line."""
    if isinstance(case_input, Mapping):
        return "\n".join(f"{name}: {plain_text(value)}" for name, value in case_input.items())
    return plain_text(case_input)


def selection_notes(judged: int, total: int, cases: int, settings: Mapping[str, Any]) -> list[str]:
    """Say that only `judged` of a suite's `total` trials were judged, if that is so. `cases` were selected."""
    if judged in (0, total):
        return []
    if settings.get("sample"):
        return [f"judged on a sample of {plural(cases, 'case')}, drawn by the seed {settings.get('seed')}"]
    return [f"judged on a selection: {judged:,} of {plural(total, 'item')}; the rest were deselected or skipped"]
