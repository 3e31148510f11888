"""Asking a suite's judge about one trial's output. It is one more caller of the run's source."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forge_lcdl._util.json import digest, dumps, path_text
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import clip_bytes, one_line, quote
from forge_lcdl.core.exchange import Caller, Client, Request, Response
from forge_lcdl.core.failures import failure_of, outcome_of
from forge_lcdl.result import Err, Failure, Ok
from forge_lcdl.runner.clock import Clock
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.suites.expect import Rubric
from forge_lcdl.tasks.judge_v1 import JudgeTask
from forge_lcdl.tasks.run import Conversation
from forge_lcdl.types import Message
from forge_lcdl.verdicts.metrics import known_total
from forge_lcdl.verdicts.results import FAULTS, WHOLE

_TASK = JudgeTask()
_ATTEMPTS = 2


class Ruling(NamedTuple):
    """What the judge said of one value, under one rubric."""

    rubric: Rubric
    judged: Any
    is_met: bool
    reason: str

    @property
    def is_as_wanted(self) -> bool:
        return self.is_met == self.rubric.wanted


class Judgement(NamedTuple):
    """All that the judge did in one trial. `failure` says why it gave no verdict on some rubric."""

    model: str
    rulings: Sequence[Ruling]
    replies: Sequence[Response]
    failure: Failure | None

    @property
    def objections(self) -> list[Ruling]:
        return [ruling for ruling in self.rulings if not ruling.is_as_wanted]


class _JudgeChat(TrialChat):
    def __init__(self, source: Client, caller: Caller, model: str) -> None:
        super().__init__(source, caller, Clock(None))
        self._model = model
        self._is_fresh = False

    def start_afresh(self, first_call: int) -> None:
        """Forget the calls from this one on, so that they are asked again in the same places of the recording."""
        for call in self.calls[first_call:]:
            self._uncount(call)
        del self.calls[first_call:], self.replies[first_call:]
        self._is_fresh = True

    def _call_of(self, messages: list[Message], options: dict[str, Any]) -> Request:
        return super()._call_of(messages, options)._replace(judge=self._model, is_fresh=self._is_fresh)


class Judge:
    """The judge of one trial. `caller` is the trial's, under which the replies are filed."""

    def __init__(self, model: str, source: Client, caller: Caller, case_input: Mapping[str, Any]) -> None:
        self._model = model
        self._chat = _JudgeChat(source, caller, model)
        self._input = {name: value for name, value in case_input.items() if name != "examples"}
        self._rulings: list[Ruling] = []
        self._failure: Failure | None = None

    def rule(self, rubric: Rubric, judged: Any) -> Ruling | Failure:
        """Ask about one value. After one failure nothing more is asked, as the trial is lost anyway."""
        if self._failure:
            return self._failure
        result = self._ask({"input": self._input, "output": judged, "rubric": rubric.text})
        if isinstance(result, Err):
            self._failure = result.error
            return result.error
        ruling = Ruling(rubric, judged, result.value["pass"], result.value["reason"])
        self._rulings.append(ruling)
        return ruling

    def judgement(self) -> Judgement | None:
        """None if it was never asked."""
        if not self._rulings and not self._failure:
            return None
        return Judgement(self._model, list(self._rulings), list(self._chat.replies), self._failure)

    def _ask(self, payload: Mapping[str, Any]) -> Ok[Any] | Err:
        scope = self._chat.caller.scope
        if scope.mode == "fake":
            return Err(failure_of("replay_miss", _how_to_record(scope.selector)))
        first_call = len(self._chat.calls)
        result = Conversation(_TASK, payload, {}, _ATTEMPTS).run(self._chat)
        was_resumed = scope.mode == "live" and all(
            reply.source == "replay" for reply in self._chat.replies[first_call:]
        )
        if isinstance(result, Err) and was_resumed:
            self._chat.start_afresh(first_call)
            result = Conversation(_TASK, payload, {}, _ATTEMPTS).run(self._chat)
        if isinstance(result, Ok):
            return result
        failure = result.error
        if outcome_of(failure) in FAULTS:
            return Err(failure_of(failure.kind, f"the judge {self._model}: {failure.message}"))
        # What would be a miss of the model under test says nothing of that model here.
        return Err(failure_of("bad_verdict", f"the judge {self._model} gave no readable verdict: {failure.message}"))


def _how_to_record(selector: Sequence[str]) -> str:
    command = "live=True"
    if selector:
        command = shlex.join(["pytest", *selector, "--live"])
    return f"a judge is never faked. Give the suite a `recording`, and record it with: {command}"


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
