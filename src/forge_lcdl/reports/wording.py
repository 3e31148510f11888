"""Word what every report for people says, as plain text that each format then escapes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from forge_lcdl._util.text import listing, plural
from forge_lcdl.verdicts.gates import MOST_NAMED, WORST_FIRST, Gate, bound_on, stored_gate, why_no_cost
from forge_lcdl.verdicts.metrics import BREAKDOWNS, FIELDS, LABELS, SCORES, SLICES, arm_of, cost_per_thousand, grouped
from forge_lcdl.verdicts.naming import arm_name, case_listing, estimate_text, percent
from forge_lcdl.verdicts.results import FAULTS, MISSES, CaseResult, ModelSummary, SuiteResult
from forge_lcdl.verdicts.summary import saw_different_cases

UNKNOWN = "-"
_SOURCE_WORDS = {"fake": "fake", "replay": "replayed", "live": "live"}


def model_name(entry: ModelSummary) -> str:
    """Name this entry's model and variant."""
    return arm_name(entry.model_id, entry.variant)


def money(amount: float | None) -> str:
    """Write US dollars to the cent, or to three significant digits when under a dollar."""
    if amount is None:
        return UNKNOWN
    rounded = float(f"{amount:.3g}")
    if rounded >= 1:
        return f"${amount:,.2f}"
    return f"${rounded:.10f}".rstrip("0").ljust(len("$0.00"), "0")


def seconds(time: float | None) -> str:
    return UNKNOWN if time is None else f"{time:.2f} s"


def verdict_word(result: SuiteResult) -> str:
    return "no verdict" if result.has_no_verdict else result.verdict


def headline(result: SuiteResult) -> str:
    """Say how many cases ran, and where their replies came from."""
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
    """Build a header and a row for each model. A column that is unknown for all of them is left out."""
    gate = stored_gate(result)
    recorded = "*" if is_recorded(result) else ""
    rows = [_model_row(entry, gate, recorded) for entry in result.summary]
    if not rows:
        return []
    header = [title for title in rows[0] if any(row[title] != UNKNOWN for row in rows)]
    return [header, *([row[title] for title in header] for row in rows)]


def _model_row(entry: ModelSummary, gate: Gate, recorded: str) -> dict[str, str]:
    """Map each column's title to this model's cell."""
    interval = " to ".join(percent(end, gate.min_pass_rate) for end in entry.interval)
    return {
        "model": model_name(entry),
        "passed": f"{entry.outcomes.get('passed', 0):,}/{sum(entry.outcomes.values()):,}",
        "rate": UNKNOWN if entry.pass_rate is None else percent(entry.pass_rate, gate.min_pass_rate),
        f"{100 * gate.level:g}% interval": interval if entry.cases else UNKNOWN,
        "valid": UNKNOWN if entry.model_id is None or entry.valid_rate is None else percent(entry.valid_rate),
        f"cost/1,000{recorded}": money(cost_per_thousand(entry)),
        f"median{recorded}": seconds(entry.latency_p50_seconds) if entry.model_id else UNKNOWN,
        f"p95{recorded}": seconds(entry.latency_p95_seconds) if entry.model_id else UNKNOWN,
        "verdict": entry.verdict,
    }


def is_recorded(result: SuiteResult) -> bool:
    """Tell whether any reply was replayed, in which case costs and times are those of the recording."""
    return any(row.source == "replay" for row in result.case_results)


_MOST_CASES = 5
_MOST_SCORES = 6
_MOST_STEPS = 8
_FOOTNOTE = "* as recorded: a replay costs nothing"

_Topic = Callable[[ModelSummary], Iterable[str]]


def remarks(result: SuiteResult, most: int | None = None) -> Iterator[str]:
    """Yield the remarks, the most important first. A remark that several models share is made once.

    Details are left out to keep to `most` lines and the footnote. Notes, reasons, warnings and figures never are.
    """
    essentials = list(_essentials(result))
    details = list(_details(result))
    if most is not None:
        details = _shortened(details, most - len(essentials))
    yield from essentials
    yield from details
    if is_recorded(result):
        yield _FOOTNOTE


def remarks_for_page(result: SuiteResult) -> Iterator[str]:
    """Yield the remarks, without the recommendation, the reasons, and those that the page has tables for."""
    yield from _notes(result)
    unstable = partial(_unstable, result.case_results)
    savings = () if result.choice else (_savings,)
    yield from of_each_model(result, *savings, _served, _warnings, _judge, _steps, _left_out, unstable)
    if is_recorded(result):
        yield _FOOTNOTE


def _notes(result: SuiteResult) -> Iterator[str]:
    if not result.summary:
        yield "no case ran: all were deselected or skipped"
    yield from result.notes
    if result.spent and result.spent["calls"]:
        yield f"this run {spending(result.spent['calls'], result.spent['cost_usd'])}"


def spending(calls: int, cost: float | None) -> str:
    return f"made {plural(calls, 'call')}" if cost is None else f"spent {money(cost)} on {plural(calls, 'call')}"


def _essentials(result: SuiteResult) -> Iterator[str]:
    yield from recommendation(result)
    yield from _notes(result)
    figures = [partial(topic, stored_gate(result)) for topic in (_weak_spots, _score_means)]
    if result.choice:
        # When choosing, most arms saw only a few cases, which say little of their weak spots.
        yield from of_each_model(result, _reasons, _warnings, _judge)
    else:
        about_the_verdict = (_versus, _reasons, _served, _answers_changed, _savings)
        yield from of_each_model(result, *about_the_verdict, _warnings, _judge, _steps, *figures, _left_out)


def _details(result: SuiteResult) -> Iterator[str]:
    about_cases = [partial(topic, result.case_results) for topic in (_changes, _unstable, _edited)]
    yield from of_each_model(result, *about_cases, _kinds_of_failure)


def of_each_model(result: SuiteResult, *topics: _Topic) -> Iterator[str]:
    """Yield each topic's lines from the worst verdict to the best, each led by the models that it is true of."""
    entries = sorted(result.summary, key=lambda entry: WORST_FIRST.index(entry.verdict))
    models = [model_name(entry) for entry in entries if entry.model_id is not None]
    for topic in topics:
        subjects = grouped((line, model_name(entry)) for entry in entries for line in dict.fromkeys(topic(entry)))
        for line, names in subjects.items():
            if len(entries) == 1:
                yield line
            elif len(names) > 1 and names == models:
                yield f"all models: {line}"
            else:
                yield f"{', '.join(names)}: {line}"


def _shortened(details: list[str], room: int) -> list[str]:
    # Saying that details were left out takes a line too.
    kept = max(room - 1, 0)
    if len(details) <= kept + 1:
        return details
    left_out = plural(len(details) - kept, "more remark")
    return [*details[:kept], f"({left_out} in the report)"]


def recommendation(result: SuiteResult) -> Iterator[str]:
    """Name the model to use, or say why there is none."""
    arms = [entry for entry in result.summary if entry.model_id is not None]
    kind = "one" if any(entry.variant for entry in arms) else "model"
    if result.recommended_model:
        name = arm_name(result.recommended_model, result.recommended_variant)
        yield f"recommended: {name}, the cheapest {kind} that passes{_undecided_rivals(result)}"
    elif result.choice and result.verdict != "fail":
        yield f"no recommendation: the choice is {result.verdict}, as one that may be the cheapest is undecided"
    elif saw_different_cases(arms):
        yield "no recommendation: one that passes was asked fewer cases than another"
    elif len(arms) > 1 and any(entry.verdict == "pass" for entry in arms):
        passing = {arm_of(entry) for entry in arms if entry.verdict == "pass"}
        yield f"no recommendation: {why_no_cost([row for row in result.case_results if arm_of(row) in passing])}"
    elif len(arms) > 1:
        yield "no recommendation: no model passes"
    if result.choice and result.choice["spent_usd"] is not None:
        spent, full_run = money(result.choice["spent_usd"]), money(result.choice["full_run_usd"])
        yield f"choosing spent about {spent}; a full run of these cases would have cost about {full_run}"


def _undecided_rivals(result: SuiteResult) -> str:
    """Name the arms that may be cheaper, and that neither passed nor failed. Choosing leaves none."""
    if result.choice:
        return ""
    recommended = (result.recommended_model, result.recommended_variant)
    cost = next(cost_per_thousand(entry) for entry in result.summary if arm_of(entry) == recommended) or 0
    undecided = [entry for entry in result.summary if entry.model_id and entry.verdict not in ("pass", "fail")]
    rivals = [model_name(entry) for entry in undecided if (cost_per_thousand(entry) or 0) < cost]
    if not rivals:
        return ""
    return f"; left undecided, and perhaps cheaper: {listing(rivals)}"


def _versus(entry: ModelSummary) -> Iterator[str]:
    found = entry.versus
    if found and not entry.stopped_early:
        changes = f"{len(found['fixed']):,} fixed and {len(found['broke']):,} broke, p = {found['p_value']:.2g}"
        yield f"against {found['variant']}: {found['finding']} ({changes})"


def _reasons(entry: ModelSummary) -> Iterator[str]:
    yield from entry.reasons


def _served(entry: ModelSummary) -> Iterator[str]:
    since = entry.baseline
    if since and since.served_before and since.served_now and since.served_before != since.served_now:
        yield f"the served model changed from {listing(since.served_before, 4)} to {listing(since.served_now, 4)}"


def _answers_changed(entry: ModelSummary) -> Iterator[str]:
    if entry.baseline and entry.baseline.changed:
        answers = plural(len(entry.baseline.changed), "answer")
        yield f"{answers} changed with the same outcome; the Markdown report and the page show how"


def _savings(entry: ModelSummary) -> Iterator[str]:
    if entry.stopped_early:
        saved = plural(entry.calls_saved or 0, "call")
        if entry.cost_saved_usd is not None:
            saved += f" and about {money(entry.cost_saved_usd)}"
        yield f"stopped early: {entry.not_run:,} not run, which saved {saved}"


def _warnings(entry: ModelSummary) -> Iterator[str]:
    for warning in entry.warnings:
        yield f"warning: {warning}"
    if entry.adaptations:
        yield f"adapted to the gateway: {'; '.join(entry.adaptations)}"


def _judge(entry: ModelSummary) -> Iterator[str]:
    judge = entry.judge
    if not judge:
        return
    line = f"judged by {judge['model_id']}"
    if judge["cost_usd"]:
        line += f" for {money(judge['cost_usd'])}"
    if judge["labelled"]:
        low, high = map(percent, judge["interval"])
        line += f"; people agree on {percent(judge['agreement'])} of {plural(judge['labelled'], 'output')}"
        line += f", so the corrected rate is {percent(judge['corrected_rate'])} ({low} to {high})"
    yield line


def _steps(entry: ModelSummary) -> Iterator[str]:
    dearest_first = sorted(entry.steps.items(), key=lambda item: -(item[1]["cost_usd"] or 0))
    for step, figures in dearest_first[:_MOST_STEPS] if len(entry.steps) > 1 else ():
        parts = [plural(figures["calls"], "call")]
        if figures["prompt_tokens"] is not None and figures["completion_tokens"] is not None:
            parts.append(f"{figures['prompt_tokens']:,} tokens in and {figures['completion_tokens']:,} out")
        if figures["cost_usd"] is not None:
            parts.append(money(figures["cost_usd"]))
        yield f"step {step}: {', '.join(parts)}"


def _weak_spots(gate: Gate, entry: ModelSummary) -> Iterator[str]:
    reasons = " ".join(entry.reasons)
    parts = []
    for metric in (LABELS, FIELDS, SLICES):
        estimates = metric.of(entry)
        imperfect = [name for name in metric.worst_first(estimates) if estimates[name][metric.figure] < 1]
        texts = [
            estimate_text(metric, estimates, name, bound_on(gate, metric, name)) for name in imperfect[:MOST_NAMED]
        ]
        if all(text in reasons for text in texts):
            continue  # There are no weak spots, or a gate's reason has named them already.
        part = f"worst {metric.key}: {', '.join(texts)}"
        if metric is LABELS and entry.macro_f1 is not None:
            part += f" (macro-F1 {percent(entry.macro_f1, gate.min_macro_f1)})"
        parts.append(part)
    if parts:
        yield "; ".join(parts)


def _score_means(gate: Gate, entry: ModelSummary) -> Iterator[str]:
    scores = SCORES.of(entry)
    texts = [estimate_text(SCORES, scores, name, bound_on(gate, SCORES, name)) for name in SCORES.worst_first(scores)]
    if texts:
        yield f"mean scores: {listing(texts, _MOST_SCORES)}"


def _left_out(entry: ModelSummary) -> Iterator[str]:
    for metric in BREAKDOWNS:
        count = entry.cases_left_out.get(metric.key)
        if count:
            yield f"the {metric.noun} figures leave out {plural(count, 'case')} with no known {metric.noun}"


def _changes(rows: Sequence[CaseResult], entry: ModelSummary) -> Iterator[str]:
    parts = []
    if entry.baseline and entry.baseline.broke:
        parts.append(f"broke: {case_listing(entry.baseline.broke, rows, _MOST_CASES)}")
    if entry.baseline and entry.baseline.fixed:
        parts.append(f"fixed: {case_listing(entry.baseline.fixed, rows, MOST_NAMED)}")
    if parts:
        yield "; ".join(parts)


def _unstable(rows: Sequence[CaseResult], entry: ModelSummary) -> Iterator[str]:
    if entry.unstable:
        yield f"unstable across repeats: {case_listing(entry.unstable, rows, _MOST_CASES)}"


def _edited(rows: Sequence[CaseResult], entry: ModelSummary) -> Iterator[str]:
    if entry.baseline and entry.baseline.edited:
        yield f"edited, so not paired: {case_listing(entry.baseline.edited, rows, _MOST_CASES)}"


def _kinds_of_failure(entry: ModelSummary) -> Iterator[str]:
    kinds = [outcome for outcome in (*MISSES, *FAULTS) if entry.outcomes.get(outcome)]
    # The table says it all when there are only wrong answers.
    if kinds and kinds != ["wrong_answer"]:
        counts = [plural(entry.outcomes[kind], kind.replace("_", " ")) for kind in kinds]
        yield f"not passed: {', '.join(counts)}"
