"""Write a history as terminal text, Markdown, JSON and a page."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from forge_lcdl._util.text import listing, markdown_text, one_line, plural
from forge_lcdl.reports.markdown import markdown_table
from forge_lcdl.reports.series import LeftOut, Run, Series
from forge_lcdl.reports.wording import UNKNOWN, money, seconds
from forge_lcdl.verdicts.history import Fall
from forge_lcdl.verdicts.metrics import grouped
from forge_lcdl.verdicts.naming import arm_name, case_listing, percent
from forge_lcdl.verdicts.results import CaseResult

HEADER = ["started (UTC)", "commit", "pass rate", "cost/1,000", "median", "served model"]
_RUN_KEYS = "started_at_utc report commit served_models judge cost_per_thousand_usd latency_p50_seconds"
_MOST_NAMED = 3
_MOST_RUNS = 10
_MOST_MARKDOWN = 60_000


def title(series: Series) -> str:
    """Name the series, with what was found and on how much evidence."""
    finding = "no fall found" if len(series.runs) > 1 else "NOT JUDGED, with no earlier run to compare"
    if series.falls:
        finding = "FALLEN" if series.has_fallen else "fell and recovered"
    if series.is_replaced:
        finding += ", and then its cases were replaced; remove these runs' reports to accept the fall"
    if series.incomplete_since:
        finding += f", then NOT JUDGED for {plural(series.incomplete_since, 'incomplete run')}"
    name = f"{one_line(series.suite_id, 80)}, {one_line(arm_name(series.model_id, series.variant), 120)}"
    cases = f"{len(series.cases):,} of the latest {plural(len(series.runs[-1].scores), 'case')}"
    return f"{name}: {finding} ({plural(len(series.runs), 'run')}, on {cases})"


def run_table(series: Series) -> list[list[str]]:
    """Build a row under `HEADER` for each run."""
    rows = []
    for run, rate in zip(series.runs, series.rates, strict=True):
        figures = [percent(rate), money(run.cost_per_thousand_usd), seconds(run.latency_p50_seconds)]
        rows.append([f"{run.time:%Y-%m-%d %H:%M}", (run.commit or UNKNOWN)[:10], *figures, _served(run) or UNKNOWN])
    return rows


def remarks(series: Series, most_cases: int = 5) -> Iterator[str]:
    """Tell of the main fall and the latest others, and then of the changes that may explain one."""
    others = [fall for fall in series.falls if fall is not series.fall]
    for fall in [series.fall, *others[-_MOST_NAMED:]] if series.fall else ():
        line = f"fell from {percent(fall.before)} to {percent(fall.after)} on {_when(series.runs[fall.start])}"
        end = "not recovered" if fall.recovery is None else f"recovered on {_when(series.runs[fall.recovery])}"
        changes = _changes(series.runs[fall.start - 1], series.runs[fall.start])
        yield "; ".join([f"{line}, p = {fall.p_value:.2g}", *changes, end])
        if fall is series.fall:
            yield f"failing more since: {_worse_cases(series, fall, most_cases)}"
    if len(others) > _MOST_NAMED:
        yield f"({plural(len(others) - _MOST_NAMED, 'more fall')} in the JSON)"
    told = {fall.start for fall in series.falls}
    pairs = [pair for place, pair in enumerate(pairwise(series.runs), 1) if place not in told]
    lines = [f"on {_when(new)}, {change}" for old, new in pairs for change in _changes(old, new)]
    yield from lines[-_MOST_NAMED:]
    if len(lines) > _MOST_NAMED:
        yield f"({plural(len(lines) - _MOST_NAMED, 'earlier change')} in the JSON)"


def _worse_cases(series: Series, fall: Fall, most: int) -> str:
    """List the cases as a run's summary would, for which `case_listing` needs a row with each one's location."""
    ids, locations = [series.cases[case] for case in fall.cases], series.runs[-1].locations
    blank = CaseResult(case_id="", task_id="", contract_version=None, model_id=None, ok=False, outcome="")
    return case_listing(ids, [replace(blank, case_id=case, location=locations.get(case)) for case in ids], most)


def _when(run: Run) -> str:
    return f"{run.time:%Y-%m-%d %H:%M} UTC" + (f" at commit {run.commit[:10]}" if run.commit else "")


def _served(run: Run) -> str:
    return listing(run.served_models, _MOST_NAMED)


def _changes(old: Run, new: Run) -> Iterator[str]:
    for what, before, after in (("served model", _served(old), _served(new)), ("judge", old.judge, new.judge)):
        if before != after:
            yield f"the {what} changed from {before or 'none'} to {after or 'none'}"


def left_out_lines(left_out: Sequence[LeftOut], most: int = _MOST_NAMED) -> list[str]:
    """Name the runs that were left out, in a line for each reason."""
    names = grouped((run.reason, f"{run.report} ({arm_name(run.model_id, run.variant)})") for run in left_out)
    return [f"left out, {reason}: {listing(runs, most)}" for reason, runs in names.items()]


def render_text(history: Sequence[Series], left_out: Sequence[LeftOut]) -> str:
    """Write a few lines for each series, however many runs it has."""
    lines = []
    for series in history:
        table = run_table(series)
        lines.append(title(series))
        for name, row in [("first: ", table[0]), ("latest:", table[-1])][-len(table) :]:
            lines.append(f"  {name} {row[0]}  pass rate {row[2]}  cost/1,000 {row[3]}  median {row[4]}")
        lines += [f"  {remark}" for remark in remarks(series)]
    return "\n".join(one_line(line, 1000) for line in [*lines, *left_out_lines(left_out)])


def render_markdown(history: Sequence[Series], left_out: Sequence[LeftOut]) -> str:
    """Write the series that have fallen first, and as many as fit in a pull request's comment."""
    text = "# History\n\n"
    ending = "".join(f"{markdown_text(line, 700)}\n\n" for line in left_out_lines(left_out))
    for place, series in enumerate(sorted(history, key=lambda series: not series.has_fallen)):
        items = "\n".join(f"- {markdown_text(remark, 1000)}" for remark in remarks(series, 20))
        table = markdown_table([HEADER, *run_table(series)[-_MOST_RUNS:]])
        section = "".join(f"{part}\n\n" for part in (f"## {markdown_text(title(series), 400)}", items, table) if part)
        cut = f"{len(history) - place:,} more series did not fit.\n\n"
        if len(text + section + cut + ending) > _MOST_MARKDOWN:
            return text + cut + ending
        text += section
    return text + ending


def render_json(history: Sequence[Series], left_out: Sequence[LeftOut]) -> str:
    """Write every run and fall. `history_version` comes first, since it tells this file from a report."""
    data = {"series": [_series_data(series) for series in history], "left_out": [run._asdict() for run in left_out]}
    return json.dumps({"history_version": 1, **data}, indent=2) + "\n"


def _series_data(series: Series) -> dict[str, Any]:
    def fall_data(fall: Fall) -> dict[str, Any]:
        return {
            "started_at_utc": series.runs[fall.start].started_at_utc,
            "commit": series.runs[fall.start].commit,
            "pass_rate_before": fall.before,
            "pass_rate_after": fall.after,
            "p_value": fall.p_value,
            "cases": [series.cases[case] for case in fall.cases],
            "recovered_at_utc": None if fall.recovery is None else series.runs[fall.recovery].started_at_utc,
        }

    runs = zip(series.runs, series.rates, strict=True)
    return {
        "suite_id": series.suite_id,
        "model_id": series.model_id,
        "variant": series.variant,
        "shared_cases": len(series.cases),
        "runs": [{key: getattr(run, key) for key in _RUN_KEYS.split()} | {"pass_rate": rate} for run, rate in runs],
        "fall": fall_data(series.fall) if series.fall else None,
        "falls": [fall_data(fall) for fall in series.falls],
    }


def render_page(history: Sequence[Series], left_out: Sequence[LeftOut]) -> str:
    """Fill the page's template, which draws a chart for each series, with those that have fallen first."""
    from forge_lcdl.reports.html.page import templates

    ordered = sorted(history, key=lambda series: not series.has_fallen)
    words = {"title": title, "remarks": remarks, "run_table": run_table, "left_out_lines": left_out_lines}
    return templates().get_template("history.html").render(words, history=ordered, left_out=left_out, header=HEADER)
