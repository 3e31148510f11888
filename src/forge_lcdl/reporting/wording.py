"""What every report for people says, as plain text that each format then escapes."""

from collections import Counter
from collections.abc import Iterator

from forge_lcdl._text import listing, plural
from forge_lcdl.reporting.json_file import stored_gate
from forge_lcdl.verdicts.gates import percent
from forge_lcdl.verdicts.results import OUTCOMES, ModelSummary, SuiteResult
from forge_lcdl.verdicts.summary import cost_per_thousand

UNKNOWN = "-"
_SOURCE_WORDS = {"fake": "fake", "replay": "replayed", "live": "live"}


def model_name(entry: ModelSummary) -> str:
    return entry.model_id or "(no model)"


def money(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${float(f'{amount:.3g}'):.10f}".rstrip("0")


def headline(result: SuiteResult) -> str:
    """How many cases, and where their replies came from."""
    sources = Counter(row.source for row in result.case_results if row.source in _SOURCE_WORDS)
    if len(sources) > 1:
        replies = " and ".join(f"{count:,} {_SOURCE_WORDS[str(name)]}" for name, count in sources.items()) + " replies"
    elif sources:
        replies = f"{_SOURCE_WORDS[str(next(iter(sources)))]} replies"
    elif any(row.raw_output is not None for row in result.case_results):
        replies = "replies from your own chat"
    else:
        replies = "no replies"
    times = max((row.repeat for row in result.case_results), default=1)
    cases = plural(len({row.case_id for row in result.case_results}), "case")
    return f"{cases}{f' asked {times} times' if times > 1 else ''}, {replies}"


def model_table(result: SuiteResult) -> list[list[str]]:
    """A header and a row for each model. A column that is unknown for all of them is left out."""
    recorded = "*" if is_recorded(result) else ""
    level = f"{100 * stored_gate(result).level:g}%"
    header = ["model", "passed", "rate", f"{level} interval", "valid"]
    header += [f"cost/1,000{recorded}", f"median{recorded}", f"p95{recorded}", "verdict"]
    rows = [
        [
            model_name(entry),
            f"{entry.outcomes.get('passed', 0):,}/{sum(entry.outcomes.values()):,}",
            UNKNOWN if entry.pass_rate is None else percent(entry.pass_rate),
            " to ".join(map(percent, entry.interval)) if entry.cases else UNKNOWN,
            UNKNOWN if entry.valid_rate is None or entry.model_id is None else percent(entry.valid_rate),
            money(cost_per_thousand(entry)),
            *(_seconds(time) if entry.model_id else UNKNOWN for time in _latencies(entry)),
            entry.verdict,
        ]
        for entry in result.summary
    ]
    shown = [place for place in range(len(header)) if any(row[place] != UNKNOWN for row in rows)]
    return [[row[place] for place in shown] for row in (header, *rows)] if rows else []


def _latencies(entry: ModelSummary) -> tuple[float | None, float | None]:
    return entry.latency_p50_seconds, entry.latency_p95_seconds


def _seconds(time: float | None) -> str:
    return UNKNOWN if time is None else f"{time:.2f} s"


def is_recorded(result: SuiteResult) -> bool:
    return any(row.source == "replay" for row in result.case_results)


def remarks(result: SuiteResult) -> Iterator[str]:
    """What a reader must know beside the table, the most important first."""
    if not result.summary:
        yield "no case ran: all were deselected or skipped"
    several = len(result.summary) > 1
    if result.recommended_model:
        yield f"recommended: {result.recommended_model}, the cheapest model that passes"
    elif sum(entry.model_id is not None for entry in result.summary) > 1:
        passes = any(entry.verdict == "pass" for entry in result.summary)
        yield f"no recommendation: {'a passing model has no known cost' if passes else 'no model passes'}"
    yield from result.notes
    for describe in (_reasons, _warnings, _details):
        for entry in result.summary:
            yield from (f"{model_name(entry)}: {line}" if several else line for line in describe(entry))
    if is_recorded(result):
        yield "* as recorded: a replay costs nothing"


def _reasons(entry: ModelSummary) -> Iterator[str]:
    yield from entry.reasons
    if entry.stopped_early:
        cost = "" if entry.cost_saved_usd is None else f" and about {money(entry.cost_saved_usd)}"
        yield f"stopped early: {entry.not_run:,} not run, which saved {plural(entry.calls_saved or 0, 'call')}{cost}"


def _warnings(entry: ModelSummary) -> Iterator[str]:
    yield from (f"warning: {warning}" for warning in entry.warnings)
    if entry.adaptations:
        yield f"adapted to the gateway: {'; '.join(entry.adaptations)}"


def _details(entry: ModelSummary) -> Iterator[str]:
    if misses := [
        plural(count, name.replace("_", " ")) for name in OUTCOMES[1:] if (count := entry.outcomes.get(name))
    ]:
        yield f"not passed: {', '.join(misses)}"
    lists = {"unstable across repeats": entry.unstable}
    if compared := entry.baseline:
        lists = {"broke": compared.broke, "fixed": compared.fixed, "edited, so not paired": compared.edited, **lists}
    yield from (f"{title}: {listing(ids, 5)}" for title, ids in lists.items() if ids)
