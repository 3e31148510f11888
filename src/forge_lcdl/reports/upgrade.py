"""Turn the data of a JSON report, from any release, into today's `SuiteResult`.

Releases only ever add keys, so a report's age shows in the keys that it lacks. No other module needs to know that.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from forge_lcdl.suites.figures import answer_figures
from forge_lcdl.verdicts.compare import as_text, was_cut
from forge_lcdl.verdicts.gates import early_finding, stored_gate
from forge_lcdl.verdicts.metrics import by_arm, entries_with_rows, label_answers, tags_without_model
from forge_lcdl.verdicts.results import (
    VALID,
    ArmFacts,
    CaseResult,
    Comparison,
    Finding,
    ModelSummary,
    RunFacts,
    SuiteResult,
)
from forge_lcdl.verdicts.summary import summarize, with_breakdowns
from forge_lcdl.verdicts.warnings import pairing_warnings

# Reports without facts give this number only in the words of a warning.
_ASKED_AHEAD = re.compile(r"^the cost leaves out (\d[\d,]*) cases? asked ahead", re.MULTILINE)

_Result = TypeVar("_Result")


def upgrade_report(data: Mapping[str, Any]) -> SuiteResult:
    """Build the result from data that fits the report's schema, and fill in whatever its release did not store."""
    parts = {
        "case_results": [_row(row) for row in data["case_results"]],
        "summary": [_entry(entry) for entry in data.get("summary", ())],
        "facts": _facts(data.get("facts", {})),
    }
    result = _built(SuiteResult, {"verdict": "incomplete", **data, **parts})
    # A result that a program put together by hand has rows, but no arms in its facts.
    if "facts" not in data or (result.case_results and not result.facts.arms):
        result = replace(result, facts=_inferred_facts(result))
    if "summary" not in data or "verdict" not in data:
        return replace(result, **summarize(result.case_results, result.facts, stored_gate(result), None)._asdict())
    if not all("labels" in entry for entry in data["summary"]):
        return _with_missing_breakdowns(result)
    return result


def _built(result_type: type[_Result], data: Mapping[str, Any]) -> _Result:
    """Build a result from the keys that its type has, so that a later release's additions are ignored."""
    return result_type(**{name: data[name] for name in vars(result_type)["__slots__"] if name in data})


def _row(data: Mapping[str, Any]) -> CaseResult:
    """Build a row. If it was stored without `fields` and `label`, work them out from its output."""
    row = _built(CaseResult, {"outcome": "passed" if data["ok"] else "wrong_answer", **data})
    if "fields" in data or "expected" not in data or was_cut(row.expected) or was_cut(row.output):
        return row
    is_valid = row.outcome in VALID
    matches, label = answer_figures(row.task_id, row.expected, row.output, is_valid=is_valid)
    return replace(row, fields=matches, label=label)


def _entry(data: Mapping[str, Any]) -> ModelSummary:
    since = data.get("baseline")
    if since:
        before = {case_id: _earlier_answer(answer) for case_id, answer in since.get("before", {}).items()}
        since = _built(Comparison, {**since, "before": before})
    return _built(ModelSummary, {**data, "baseline": since})


def _earlier_answer(data: Mapping[str, Any]) -> Mapping[str, Any]:
    if "answer" in data and "repeat_now" in data:
        return data
    return {**data, "answer": as_text(data["output"]), "repeat_now": None}


def _facts(data: Mapping[str, Any]) -> RunFacts:
    arms = []
    for arm in data.get("arms", ()):
        settled = {key: tuple(finding) for key, finding in arm.get("settled", {}).items()}
        arms.append(_built(ArmFacts, {**arm, "settled": settled}))
    return _built(RunFacts, {**data, "arms": arms})


def _with_missing_breakdowns(result: SuiteResult) -> SuiteResult:
    """Add the figures by label and field to a report that was stored without them. Its verdicts stay."""
    level = stored_gate(result).level
    entries = [with_breakdowns(entry, rows, label_answers(rows), level) for entry, rows in entries_with_rows(result)]
    return replace(result, summary=entries)


def _inferred_facts(result: SuiteResult) -> RunFacts:
    """Recover the facts of a report that stored none, as far as its entries show them."""
    left_out: dict[str, set[str]] = defaultdict(set)
    for entry in result.summary:
        for kind, names in entry.names_left_out.items():
            left_out[kind].update(names)
    probe_tags = tags_without_model(result.case_results).difference(left_out.get("slices", ()))
    arms = [_inferred_arm(entry, result) for entry in result.summary]
    return RunFacts(
        arms=arms
        or [ArmFacts(model_id=model_id, variant=variant) for model_id, variant in by_arm(result.case_results)],
        has_ended=result.complete,
        planned_names={kind: sorted(names) for kind, names in {**left_out, "probe_tags": probe_tags}.items()},
        ranking=result.choice["ranking"] if result.choice else None,
        setup_notes=list(result.notes),
    )


def _inferred_arm(entry: ModelSummary, result: SuiteResult) -> ArmFacts:
    # People's labels were not stored, and neither was the cause of an incomplete verdict, so their results stand.
    overrides: dict[str, Any] = {key: getattr(entry, key) for key in ("judge", "calls_saved", "cost_saved_usd")}
    if entry.verdict == "incomplete":
        overrides |= {"verdict": entry.verdict, "reasons": entry.reasons}
    about_its_baseline = pairing_warnings(entry)
    asked_ahead = _ASKED_AHEAD.search("\n".join(entry.warnings))
    return ArmFacts(
        model_id=entry.model_id,
        variant=entry.variant,
        is_probe=entry.model_id is None,
        not_run=entry.not_run,
        asked_ahead=int(asked_ahead[1].replace(",", "")) if asked_ahead else 0,
        stopped_early=entry.stopped_early,
        settled=_inferred_findings(entry, result),
        adaptations=list(entry.adaptations),
        warnings=[warning for warning in entry.warnings if warning not in about_its_baseline],
        overrides=overrides,
    )


def _inferred_findings(entry: ModelSummary, result: SuiteResult) -> dict[str, Finding]:
    """Recover what a stop rule found of the pass rate, since the usual rule is not valid on a shortened run."""
    gate = stored_gate(result)
    if gate.min_pass_rate is None or entry.model_id is None or not (entry.stopped_early or result.choice):
        return {}
    if not entry.baseline:
        return {"min_pass_rate": (entry.verdict, "; ".join(entry.reasons))}
    # Unless the arm passed, its baseline may have stopped the run while its rate was still undecided.
    return {"min_pass_rate": early_finding("pass" if entry.verdict == "pass" else None, entry.cases, gate)}
