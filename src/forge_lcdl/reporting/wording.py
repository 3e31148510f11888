"""What every report for people says, as plain text that each format then escapes."""

from collections import Counter

from forge_lcdl._text import plural
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.metrics import cost_per_thousand
from forge_lcdl.verdicts.naming import arm_name, percent
from forge_lcdl.verdicts.results import ModelSummary, SuiteResult

UNKNOWN = "-"
_SOURCE_WORDS = {"fake": "fake", "replay": "replayed", "live": "live"}


def model_name(entry: ModelSummary) -> str:
    """What a report calls this entry's model and variant."""
    return arm_name(entry.model_id, entry.variant)


def money(amount: float | None) -> str:
    """US dollars, to the cent, or to three significant digits when under a dollar."""
    if amount is None:
        return UNKNOWN
    rounded = float(f"{amount:.3g}")
    if rounded >= 1:
        return f"${amount:,.2f}"
    return f"${rounded:.10f}".rstrip("0").ljust(len("$0.00"), "0")


def headline(result: SuiteResult) -> str:
    """How many cases, and where their replies came from."""
    case_ids = {row.case_id for row in result.case_results}
    cases = plural(len(case_ids), "case")
    times = max((row.repeat for row in result.case_results), default=1)
    if times > 1:
        cases += f" asked {times} times"
    return f"{cases}, {_replies(result)}"


def _replies(result: SuiteResult) -> str:
    sources = Counter(_SOURCE_WORDS[row.source] for row in result.case_results if row.source in _SOURCE_WORDS)
    if len(sources) > 1:
        counts = " and ".join(f"{count:,} {source}" for source, count in sources.items())
        return f"{counts} replies"
    if sources:
        (source,) = sources
        return f"{source} replies"
    if any(row.raw_output is not None for row in result.case_results):
        return "replies from your own chat"
    return "no replies"


def model_table(result: SuiteResult) -> list[list[str]]:
    """A header and a row for each model. A column that is unknown for all of them is left out."""
    if not result.summary:
        return []
    recorded = "*" if is_recorded(result) else ""
    gate = stored_gate(result)
    level = f"{100 * gate.level:g}%"
    header = ["model", "passed", "rate", f"{level} interval", "valid"]
    header += [f"cost/1,000{recorded}", f"median{recorded}", f"p95{recorded}", "verdict"]
    rows = [_model_row(entry, gate.min_pass_rate) for entry in result.summary]

    known_columns = []
    for column in zip(header, *rows, strict=True):
        if any(cell != UNKNOWN for cell in column[1:]):
            known_columns.append(column)
    return [list(row) for row in zip(*known_columns, strict=True)]


def _model_row(entry: ModelSummary, min_pass_rate: float | None) -> list[str]:
    passed = f"{entry.outcomes.get('passed', 0):,}/{sum(entry.outcomes.values()):,}"
    rate = _share(entry.pass_rate, min_pass_rate)
    cost = money(cost_per_thousand(entry))
    interval = UNKNOWN
    if entry.cases:
        interval = " to ".join(percent(end, min_pass_rate) for end in entry.interval)
    valid = UNKNOWN
    if entry.model_id is not None:
        valid = _share(entry.valid_rate)
    median = UNKNOWN
    p95 = UNKNOWN
    if entry.model_id:
        median = _seconds(entry.latency_p50_seconds)
        p95 = _seconds(entry.latency_p95_seconds)
    return [model_name(entry), passed, rate, interval, valid, cost, median, p95, entry.verdict]


def _share(share: float | None, bound: float | None = None) -> str:
    if share is None:
        return UNKNOWN
    return percent(share, bound)


def _seconds(time: float | None) -> str:
    if time is None:
        return UNKNOWN
    return f"{time:.2f} s"


def is_recorded(result: SuiteResult) -> bool:
    """Whether any reply was replayed, so that costs and times are those of the recording."""
    return any(row.source == "replay" for row in result.case_results)
