"""Asking a suite's judge about a trial's output, and putting its verdicts in the row."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from forge_lcdl._util.json import digest, dumps, path_text
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_bytes, one_line, quote
from forge_lcdl.core.failures import failure_of, outcome_of
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.context import CaseChat, CaseContext, Judgement, Ruling
from forge_lcdl.runner.trial import Attempt
from forge_lcdl.suites.expect import Rubric
from forge_lcdl.tasks.judge_v1 import JudgeTask
from forge_lcdl.tasks.run import Conversation
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import FAULTS, WHOLE

_TASK = JudgeTask()
_ATTEMPTS = 2


def ask_judge(context: CaseContext, rubric: Rubric, judged: Any) -> Ruling | Failure:
    """Ask the case's judge about one value. After one failure nothing more is asked, as the trial is lost anyway."""
    judgement = context.judgement
    assert judgement
    if judgement.failure:
        return judgement.failure
    case_input = {name: value for name, value in judgement.input.items() if name != "examples"}
    result = _ask(context, judgement.model, {"input": case_input, "output": judged, "rubric": rubric.text})
    if isinstance(result, Err):
        judgement.failure = result.error
        return result.error
    ruling = Ruling(rubric, judged, result.value["pass"], result.value["reason"])
    judgement.rulings.append(ruling)
    return ruling


def _ask(context: CaseContext, model: str, payload: Mapping[str, Any]) -> Ok[Any] | Err:
    scope = context.caller.scope
    if scope.mode == "fake":
        return Err(failure_of("replay_miss", _how_to_record(scope.selector)))
    earlier = len(context.exchanges)
    result = Conversation(_TASK, payload, {}, _ATTEMPTS).run(CaseChat(context, is_judge=True))
    asked = [exchange for exchange in context.exchanges[earlier:] if exchange.request.role == "judge"]
    was_resumed = scope.mode == "live" and all(each.response and each.response.source == "replay" for each in asked)
    if isinstance(result, Err) and was_resumed:
        # A recorded verdict that cannot be read would otherwise fail every later run that resumes.
        context.forget(asked)
        result = Conversation(_TASK, payload, {}, _ATTEMPTS).run(CaseChat(context, is_judge=True, is_fresh=True))
    if isinstance(result, Ok):
        return result
    failure = result.error
    if outcome_of(failure) in FAULTS:
        return Err(failure_of(failure.kind, f"the judge {model}: {failure.message}"))
    # An invalid reply would be a miss for the model under test, but the judge's says nothing of that model.
    return Err(failure_of("bad_verdict", f"the judge {model} gave no readable verdict: {failure.message}"))


def _how_to_record(selector: Sequence[str]) -> str:
    command = "live=True"
    if selector:
        command = shlex.join(["pytest", *selector, "--live"])
    return f"a judge is never faked. Give the suite a `recording`, and record it with: {command}"


# A person labels this text, so it is kept as far as a spreadsheet's cell can hold it.
_LONGEST_TEXT = 30_000
_LONGEST_REASON = 1000


def judge_of_row(
    attempt: Attempt, case_input: Any, row_output: Any, redactor: Redactor, *, decides: bool
) -> dict[str, Any]:
    """Make a row's `judge`. `decides` says that nothing but the judge's verdict settled whether the row passed."""
    judgement = attempt.judgement
    assert judgement
    answered = [reply for reply in attempt.judge_replies if reply.ok or reply.usage]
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
    """Word the failure of an output against which the judge gave these rulings."""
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
    """Correct a row's `fields` by the judge's rulings. Until now, any value has matched under `$judge`."""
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
