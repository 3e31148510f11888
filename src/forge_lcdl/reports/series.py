"""Gather stored reports into a series of comparable runs for each suite, model and variant."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl.reports.json_file import read_suite_result_json
from forge_lcdl.verdicts.history import Fall, find_falls
from forge_lcdl.verdicts.metrics import arm_of, case_scores, cost_per_thousand, entries_with_rows, served_models
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, CaseResult, ModelSummary, SuiteResult


class Run(NamedTuple):
    """What a history keeps of one model's run. It holds no rows, so that a year of runs fits in memory."""

    time: datetime
    started_at_utc: str
    report: str
    commit: str | None
    served_models: list[str]
    judge: str | None
    cost_per_thousand_usd: float | None
    latency_p50_seconds: float | None
    scores: Mapping[str, float]
    digests: Mapping[str, str]
    locations: Mapping[str, str]


class Series(NamedTuple):
    """One model's runs of one suite, oldest first, with their pass rates on the cases that they share."""

    suite_id: str
    model_id: str | None
    variant: str | None
    runs: Sequence[Run]
    cases: Sequence[str]
    rates: Sequence[float]
    falls: Sequence[Fall]
    incomplete_since: int  # This many incomplete runs came after the last of `runs`.
    is_replaced: bool  # Later runs have other cases, so they cannot show a recovery.

    @property
    def fall(self) -> Fall | None:
        """Pick the fall that matters most: the first that has not recovered, or else the latest."""
        return next((fall for fall in self.falls if fall.recovery is None), self.falls[-1] if self.falls else None)

    @property
    def has_fallen(self) -> bool:
        return any(fall.recovery is None for fall in self.falls)


class LeftOut(NamedTuple):
    report: str
    model_id: str | None
    variant: str | None
    reason: str


def read_history(paths: Iterable[Path]) -> tuple[list[Series], list[LeftOut]]:
    """Read the reports one at a time. Raises SetupError for one that is damaged, foreign or too new."""
    runs: dict[tuple[str, str | None, str | None], dict[object, Run]] = defaultdict(dict)
    left_out = []
    incomplete = defaultdict(list)
    for path in paths:
        result, name = read_suite_result_json(path), display_path(path)
        try:
            time = datetime.fromisoformat(result.started_at_utc)
        except ValueError:
            raise SetupError(f"the report {name} is damaged: its started_at_utc is no time") from None
        entries = [(entry, rows) for entry, rows in entries_with_rows(result) if entry.model_id is not None]
        if not entries:
            left_out.append(LeftOut(name, None, None, "no model was asked"))
        for entry, rows in entries:
            fresh = [row for row in rows if row.source not in ("replay", "fake")]
            key, identity = (result.suite_id, *arm_of(entry)), (time, result.total_elapsed_seconds)
            reason = _why_unusable(result, entry, rows, fresh)
            if reason == "incomplete":
                incomplete[key].append(time)
            if reason or identity in runs[key]:
                left_out.append(LeftOut(name, *arm_of(entry), reason or "a copy of another report"))
            else:
                runs[key][identity] = _run(time, name, result, entry, fresh)

    found = []
    for key in sorted(filter(runs.get, runs), key=lambda key: [part or "" for part in key]):
        ordered = sorted(runs[key].values(), key=lambda run: (run.time, run.report))
        kept = list(_series_of(key, ordered, sum(time > ordered[-1].time for time in incomplete[key])))
        used = {run.report for series in kept for run in series.runs}
        unused = [run for run in ordered if run.report not in used]
        left_out += [LeftOut(run.report, *key[1:], "too few cases shared with later runs") for run in unused]
        found += kept
    return found, left_out


def _series_of(key: tuple[str, str | None, str | None], runs: Sequence[Run], incomplete_since: int) -> Iterator[Series]:
    """Yield the latest comparable runs, and any earlier ones that stood fallen when their cases were replaced."""
    end = len(runs)
    while end:
        first, cases = _comparable(runs[:end])
        scores = [[run.scores[case] for case in cases] for run in runs[first:end]]
        is_replaced = end < len(runs)
        later = 0 if is_replaced else incomplete_since
        series = Series(*key, runs[first:end], cases, list(map(fmean, scores)), find_falls(scores), later, is_replaced)
        if series.has_fallen or not is_replaced:
            yield series
        # Where cases change little by little, a recovery may lie just past the cut, so earlier runs are not judged.
        if not first or _comparable_pair(runs[first - 1], runs[first]):
            return
        end = first


def _comparable_pair(old: Run, new: Run) -> bool:
    *_, shared = _shared_cases([old, new])
    return 2 * len(shared) >= len(old.scores)


def _why_unusable(
    result: SuiteResult, entry: ModelSummary, rows: Sequence[CaseResult], fresh: Sequence[CaseResult]
) -> str | None:
    """Say why one model's run is no evidence. Another model's faults in the same report do not count against it."""
    has_faults = any(row.outcome in FAULTS for row in rows)
    reasons = {
        "one shard of a run": result.facts.shard,
        "choosing a model": result.choice,
        "stopped early": entry.stopped_early,
        "filtered or sampled": result.facts.is_filtered or result.deselected,
        "incomplete": entry.verdict == "incomplete" or entry.not_run or has_faults or not result.facts.has_ended,
        "no case ran": not rows,
        "fake replies": entry.model_id == FAKE_MODEL or all(row.source == "fake" for row in rows),
        "replayed, so no new evidence": 2 * len(fresh) <= len(rows),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _run(time: datetime, name: str, result: SuiteResult, entry: ModelSummary, rows: Sequence[CaseResult]) -> Run:
    return Run(
        time=time,
        started_at_utc=result.started_at_utc,
        report=name,
        commit=result.commit,
        served_models=served_models(rows),
        judge=entry.judge["model_id"] if entry.judge else None,
        cost_per_thousand_usd=cost_per_thousand(entry),
        latency_p50_seconds=entry.latency_p50_seconds,
        # Every run has the same ids, digests and locations, so interning stores them once.
        scores={sys.intern(case): score for case, score in case_scores(rows).items()},
        digests={sys.intern(row.case_id): sys.intern(row.case_digest) for row in rows if row.case_digest},
        locations={sys.intern(row.case_id): sys.intern(row.location) for row in rows if row.location},
    )


def _comparable(runs: Sequence[Run]) -> tuple[int, list[str]]:
    """Choose the first run to compare, and the cases that the runs from there on share.

    A suite that changes for months ends with few of its first cases. So find the stretch of latest runs that gives the
    most answers to compare, and go further back only while half of its cases are still shared.
    """
    counts = [len(shared) for shared in _shared_cases(runs)]
    best = max(range(len(counts)), key=lambda back: back * counts[back])
    kept = sum(2 * count >= counts[best] for count in counts)
    cases = next(islice(_shared_cases(runs), kept - 1, None))
    return len(runs) - kept, list(cases)


def _shared_cases(runs: Sequence[Run]) -> Iterator[Mapping[str, str | None]]:
    """Yield the unedited cases of the last run, the last two, and so on. A report with no digests shows no edit."""
    shared: dict[str, str | None] = dict.fromkeys(runs[-1].scores)
    for run in reversed(runs):
        shared = {
            case: digest or run.digests.get(case)
            for case, digest in shared.items()
            if case in run.scores and digest in (None, run.digests.get(case, digest))
        }
        yield shared
