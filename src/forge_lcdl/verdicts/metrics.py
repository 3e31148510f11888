"""Estimate one arm's figures by label, field, slice and score. With repeats, the unit is still the case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from forge_lcdl.verdicts.results import FAULTS, VALID, WHOLE, ArmId, CaseResult, Estimates, ModelSummary, SuiteResult
from forge_lcdl.verdicts.stats import wilson_interval

LABEL_TASKS = ("llm_boolean_gate", "llm_enum_route")

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Answer(NamedTuple):
    """One row's expected label, and the label that was given. No valid answer is None."""

    case_id: str
    expected: str
    given: str | None


class Breakdown(NamedTuple):
    """A metric that has an estimate for each of several names.

    Attributes:
        key: Where an entry keeps the estimates.
        noun: What one name stands for.
        figure: The key of the estimated figure.
        gate_key: The key of a gate that bounds the figure.
        leaves_out: Whether a row might belong in the estimates of these names, but does not say enough to be counted.
    """

    key: str
    noun: str
    figure: str
    gate_key: str
    leaves_out: Callable[[CaseResult, Collection[str]], bool]

    def of(self, entry: ModelSummary) -> Estimates:
        """Return the entry's estimates, which are empty where the metric does not apply."""
        return getattr(entry, self.key) or {}

    def worst_first(self, estimates: Estimates) -> list[str]:
        """Sort the names from the lowest figure up. Of two equal figures, the one with more cases is worse."""
        return sorted(estimates, key=lambda name: (estimates[name][self.figure], -estimates[name]["cases"]))


def _label_is_unknown(row: CaseResult, names: Collection[str]) -> bool:
    if row.label:
        return row.label["expected"] is None
    expects_nothing = row.fields == {}
    return not expects_nothing


def _field_is_unknown(row: CaseResult, names: Collection[str]) -> bool:
    """Tell whether the row lacks one of these fields, and has a miss around or inside it that none of them counts."""
    if row.fields is None:
        return True
    if row.ok:
        return False
    for path, is_right in row.fields.items():
        if is_right or path in names:
            continue
        if any(_overlap(path, name) for name in names if name not in row.fields):
            return True
    return False


def _overlap(path: str, other: str) -> bool:
    return path == WHOLE or other.startswith(f"{path}.") or path.startswith(f"{other}.")


def _score_is_unknown(row: CaseResult, names: Collection[str]) -> bool:
    if row.outcome not in VALID:
        return False  # An invalid output scores 0 under every name.
    if not row.scores:
        return True
    return not row.ok and any(name not in row.scores for name in names)


LABELS = Breakdown("labels", "label", "recall", "min_recall", _label_is_unknown)
FIELDS = Breakdown("fields", "field", "pass_rate", "min_field_rate", _field_is_unknown)
SLICES = Breakdown("slices", "slice", "pass_rate", "min_slice_rate", lambda row, names: False)
SCORES = Breakdown("scores", "score", "mean", "min_score", _score_is_unknown)
BREAKDOWNS = (LABELS, FIELDS, SLICES, SCORES)


def grouped(pairs: Iterable[tuple[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    """List the values under each key, with the keys in the order in which they first come."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


def arm_of(result: CaseResult | ModelSummary) -> ArmId:
    return result.model_id, result.variant


def by_case(rows: Iterable[CaseResult]) -> dict[str, list[CaseResult]]:
    return grouped((row.case_id, row) for row in rows)


def by_arm(rows: Iterable[CaseResult]) -> dict[ArmId, list[CaseResult]]:
    return grouped((arm_of(row), row) for row in rows)


def entries_with_rows(result: SuiteResult) -> list[tuple[ModelSummary, list[CaseResult]]]:
    """Pair each entry of the summary with the rows of its model and variant."""
    rows_of = by_arm(result.case_results)
    return [(entry, rows_of.get(arm_of(entry), [])) for entry in result.summary]


def case_scores(rows: Iterable[CaseResult]) -> dict[str, float]:
    """Map each case to its share of passes."""
    passes: dict[str, int] = defaultdict(int)
    asked: dict[str, int] = defaultdict(int)
    for row in rows:
        asked[row.case_id] += 1
        passes[row.case_id] += row.ok
    return {case_id: passes[case_id] / times for case_id, times in asked.items()}


def served_models(rows: Iterable[CaseResult]) -> list[str]:
    return sorted({row.served_model for row in rows if row.served_model})


def tags_without_model(rows: Iterable[CaseResult]) -> set[str]:
    """Collect the tags of the rows that asked no model, such as probes."""
    return {tag for row in rows if row.model_id is None for tag in row.tags}


def known_total(parts: Sequence[Any]) -> Any:
    """Add up the parts. Returns None if any is unknown, since a partial sum would pass for the whole."""
    if not parts or None in parts:
        return None
    return round(sum(parts), 12)


def cost_per_thousand(entry: ModelSummary) -> float | None:
    """Work out what 1,000 rows cost on this model in US dollars, if its cost is known."""
    if entry.cost_usd is None:
        return None
    rows = sum(entry.outcomes.values())
    # Faults mostly got no reply to pay for, so counting them would make the model look cheaper.
    faults = sum(entry.outcomes.get(fault, 0) for fault in FAULTS)
    return 1000 * entry.cost_usd / (rows - faults or rows)


def label_answers(rows: Sequence[CaseResult]) -> list[Answer]:
    """Collect the answers of the rows that expect a label. There are none unless one field's values repeat."""
    labels = [(row.case_id, row.label) for row in rows if row.label is not None]
    answers = [Answer(case, each["expected"], each["given"]) for case, each in labels if each["expected"] is not None]
    fields = {label["field"] for _, label in labels}
    tasks = {row.task_id for row in rows}
    if len(tasks) != 1 or len(fields) != 1:
        return []
    if tasks.pop() in LABEL_TASKS:
        return answers
    expecting_several = sum(1 for row in rows if row.fields and not row.label)
    if expecting_several > len(answers) or _is_free_text(answers):
        return []
    return answers


def _is_free_text(answers: Sequence[Answer]) -> bool:
    """Tell whether a field's values hardly recur from case to case, which makes it free text and not a label."""
    cases = len({answer.case_id for answer in answers})
    distinct = len({answer.expected for answer in answers})
    return distinct > max(cases / 2, 2)


def label_estimates(answers: Sequence[Answer], confidence: float) -> Estimates:
    """Estimate the recall, precision and F1 of each expected label. One that was never given has no precision."""
    repeats = Counter(answer.case_id for answer in answers)
    times_given: dict[str | None, float] = defaultdict(float)
    for answer in answers:
        times_given[answer.given] += 1 / repeats[answer.case_id]

    hits = ((answer.case_id, {answer.expected: answer.given == answer.expected}) for answer in answers)
    estimates = _estimates(hits, LABELS.figure, confidence)
    for label, estimate in estimates.items():
        right = estimate["recall"] * estimate["cases"]
        # Rounding must not make more right answers than there were answers.
        given = max(round(times_given[label], 9), right)
        estimate["precision"] = right / given if given else None
        estimate["f1"] = 2 * right / (estimate["cases"] + given)
    return estimates


def field_estimates(rows: Sequence[CaseResult], confidence: float) -> Estimates:
    """Estimate how often each expected path matched, if there are several."""
    matches = ((row.case_id, row.fields) for row in rows if row.fields)
    estimates = _estimates(matches, FIELDS.figure, confidence)
    estimates.pop(WHOLE, None)
    if len(estimates) < 2:
        return {}
    return estimates


def slice_estimates(rows: Sequence[CaseResult], confidence: float) -> Estimates:
    """Estimate the pass rate of the cases with each tag."""
    passes = ((row.case_id, dict.fromkeys(row.tags, row.ok)) for row in rows if row.tags)
    return _estimates(passes, SLICES.figure, confidence)


def score_estimates(rows: Sequence[CaseResult], confidence: float) -> Estimates:
    """Estimate the mean of each score. A row with no valid output scores 0 under every name."""
    names = {name for row in rows for name in row.scores}
    if not names:
        return {}
    zeros = dict.fromkeys(names, 0.0)
    scores = ((row.case_id, row.scores if row.outcome in VALID else zeros) for row in rows)
    return _estimates(scores, SCORES.figure, confidence)


def _estimates(
    observed: Iterable[tuple[str, Mapping[str, float]]], figure: str, confidence: float
) -> dict[str, dict[str, Any]]:
    """Average each name's values over the cases. `observed` has a case id and the named values for each row."""
    # Most cases have one row, and a list for each of them would cost more than the sums.
    values_of: dict[str, Mapping[str, float]] = {}
    later_repeats = defaultdict(list)
    for case_id, values in observed:
        if case_id in values_of:
            later_repeats[case_id].append(values)
        else:
            values_of[case_id] = values
    for case_id, later in later_repeats.items():
        values_of[case_id] = {name: fmean(values) for name, values in _by_name([values_of[case_id], *later]).items()}

    estimates = {}
    for name, case_means in sorted(_by_name(values_of.values()).items()):
        cases, mean = len(case_means), fmean(case_means)
        estimates[name] = {"cases": cases, figure: mean, "interval": list(wilson_interval(mean, cases, confidence))}
    return estimates


def _by_name(observed: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    return grouped(pair for values in observed for pair in values.items())
