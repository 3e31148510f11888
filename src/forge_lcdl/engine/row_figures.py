"""What a row holds for the figures by label, field, slice and score."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from forge_lcdl._secrets import Redactor
from forge_lcdl.engine.attempt import Attempt
from forge_lcdl.engine.judged_rows import judged_fields
from forge_lcdl.engine.scorers import Scores
from forge_lcdl.engine.trial import Trial
from forge_lcdl.result import Ok
from forge_lcdl.suites.figures import Label, answer_figures, stated_figures
from forge_lcdl.suites.model import BenchmarkCase, tags_of
from forge_lcdl.suites.readings import as_read_for
from forge_lcdl.suites.rubrics import rubrics_in
from forge_lcdl.verdicts.results import WHOLE, CaseResult

# The outcomes of a row that has a valid output.
VALID = ("passed", "wrong_answer")


class RowFigures(NamedTuple):
    scores: Scores
    tags: list[str]
    fields: Mapping[str, bool] | None
    label: Label | None


def row_figures(
    trial: Trial, case: BenchmarkCase, attempt: Attempt, outcome: str, scores: Scores, redactor: Redactor
) -> RowFigures:
    """Worked out from the whole output, which the row itself may have to cut."""
    mask = redactor.text
    tags = [mask(tag) for tag in tags_of(case)]
    scores = {mask(name): value for name, value in scores.items()}
    if attempt.stated:
        pairs = attempt.stated.pairs
        if not pairs and outcome != "passed":
            return RowFigures(scores, tags, None, None)  # the test may have ended before it said what it expects
        fields, label = stated_figures(trial.case.task_id, pairs, is_valid=outcome in VALID, mask=mask)
        rubrics = [rubric for expected, _ in pairs for rubric in rubrics_in(expected)]
        fields = judged_fields(fields, rubrics, attempt.judgement, redactor)
        if outcome != "passed":
            fields[WHOLE] = False  # the test may have ended before it reached other fields
        return RowFigures(scores, tags, fields, label)
    output = attempt.result.value if isinstance(attempt.result, Ok) else None
    is_valid = outcome in VALID and isinstance(attempt.result, Ok)
    fields, label = answer_figures(trial.case.task_id, *as_read_for(case, output), is_valid=is_valid, mask=mask)
    if attempt.judgement or outcome != "passed":
        fields = judged_fields(fields, rubrics_in(case.expect), attempt.judgement, redactor)
    return RowFigures(scores, tags, fields, label)


def without_answer(row: CaseResult) -> CaseResult:
    """The row of a trial that turned out to be a fault, and so has no credit for its answer."""
    fields = row.fields and dict.fromkeys(row.fields, False)
    label = row.label and {**row.label, "given": None}
    return replace(row, scores={}, fields=fields, label=label)
