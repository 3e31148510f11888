"""What a row keeps of the judge's work."""

from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._json import digest, dumps, path_text
from forge_lcdl._secrets import Redactor
from forge_lcdl._text import clip_bytes, one_line, quote
from forge_lcdl.engine.judge import Judgement, Ruling
from forge_lcdl.repair import failure_of
from forge_lcdl.result import Failure
from forge_lcdl.suites.rubrics import Rubric
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import WHOLE

# A person labels this text, so it is kept as far as a spreadsheet's cell can hold it.
_LONGEST_TEXT = 30_000
_LONGEST_REASON = 1000


def judge_of_row(
    judgement: Judgement, case_input: Any, row_output: Any, redactor: Redactor, *, decides: bool
) -> dict[str, Any]:
    """A row's `judge`. `decides` says that nothing but the judge's verdict settled whether the row passed."""
    answered = [reply for reply in judgement.replies if reply.ok or reply.usage]
    judged = [[ruling.rubric.text, ruling.rubric.wanted, ruling.judged] for ruling in judgement.rulings]
    return {
        "model_id": judgement.model,
        "served_model": answered[-1].model if answered else None,
        "cost_usd": known_total([reply.cost_usd for reply in answered]) if answered else 0.0,
        "verdicts": [_verdict(ruling, row_output, redactor) for ruling in judgement.rulings],
        "decides": decides,
        "digest": digest([case_input, judged]),
    }


def _verdict(ruling: Ruling, row_output: Any, redactor: Redactor) -> dict[str, Any]:
    verdict = {
        "rubric": redactor.text(ruling.rubric.text),
        "path": redactor.text(path_text(ruling.rubric.path)),
        "wanted": ruling.rubric.wanted,
        "pass": ruling.is_met,
        "reason": clip_bytes(redactor.text(ruling.reason), _LONGEST_REASON),
    }
    if ruling.judged != row_output:
        text = ruling.judged if isinstance(ruling.judged, str) else dumps(ruling.judged)
        verdict["text"] = clip_bytes(redactor.text(text), _LONGEST_TEXT)
    return verdict


def objection(rulings: Sequence[Ruling], redactor: Redactor) -> Failure:
    """The failure of an output against which the judge gave these rulings."""
    causes = []
    for ruling in rulings:
        subject = path_text(ruling.rubric.path) or "it"
        finding = "meets" if ruling.is_met else "does not meet"
        reason = one_line(redactor.text(ruling.reason), 300)
        causes.append(f"the judge says that {subject} {finding} {quote(ruling.rubric.text)}: {reason}")
    return failure_of("judged_wrong", "; ".join(causes))


def judged_fields(
    fields: Mapping[str, bool], rubrics: Sequence[Rubric], judgement: Judgement | None, redactor: Redactor
) -> dict[str, bool]:
    """A row's `fields`, which matched any value under `$judge`, put right by what the judge said."""
    fields = dict(fields)
    rulings = judgement.rulings if judgement else ()
    for rubric in rubrics:
        name = redactor.text(rubric.field)
        its_rulings = [ruling for ruling in rulings if ruling.rubric == rubric]
        if not all(ruling.is_as_wanted for ruling in its_rulings):
            fields[name] = False
        elif not its_rulings and fields.get(name):
            # The judge was not asked, so nobody knows whether this field is right.
            del fields[name]
            fields[WHOLE] = False
    return fields
