"""What the `lcdl_case` fixture gives."""

from typing import Any, NoReturn

import pytest

from forge_lcdl._util.schema import ANY_SHAPE
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import quote
from forge_lcdl.client.fake import ChatCall
from forge_lcdl.pytest_plugin.marked.last_assert import failed_at_its_end
from forge_lcdl.pytest_plugin.marked.parameters import as_data
from forge_lcdl.result import Failure
from forge_lcdl.runner.judge import Judge, Ruling, objection
from forge_lcdl.runner.scoring import BadScoreError, mismatch, read_score
from forge_lcdl.runner.trial import Attempt, Expectations
from forge_lcdl.runner.trial_chat import TrialChat
from forge_lcdl.suites.expect import Rubric, judge_problems, matches, rubrics_in
from forge_lcdl.suites.expect_problems import expectation_problems
from forge_lcdl.types import ToolCall

_NO_JUDGE = 'lcdl_case needs a judge model for this: give the marker judge={"model": "NAME"}'


class JudgeVerdict:
    """What `lcdl_case.judge` returns. It is truthy if the text meets the rubric."""

    def __init__(self, is_met: bool, reason: str) -> None:
        self.reason = reason
        self._is_met = is_met
        self._was_read = False

    def __bool__(self) -> bool:
        self._was_read = True
        return self._is_met

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __repr__(self) -> str:
        return f"<the judge says {'yes' if self._is_met else 'no'}: {quote(self.reason, 200)}>"


class LcdlCase:
    """The case that a marked test is running."""

    def __init__(self, chat: TrialChat, judge: Judge | None, redactor: Redactor) -> None:
        self._chat = chat
        self._judge = judge
        self._redactor = redactor
        self._stated = Expectations()
        self._verdicts: list[JudgeVerdict] = []

    @property
    def calls(self) -> list[ChatCall]:
        """What this test has asked so far, through `lcdl_chat` or an SDK. Each has `messages` and `options`."""
        return [ChatCall(list(call.messages), dict(call.options)) for call in self._chat.calls]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls in the replies so far. Each has `id`, `name` and `arguments`."""
        return [call for reply in self._chat.replies for call in reply.tool_calls]

    def expect(self, output: Any, expected: Any) -> None:
        """Assert that the output matches, by a suite's rules and matchers. The row shows the last pair."""
        __tracebackhide__ = True
        output = as_data(output)
        expected = as_data(expected)
        for problem in expectation_problems(expected, ANY_SHAPE):
            raise pytest.UsageError(f"lcdl_case.expect: {problem}")
        for problem in judge_problems(expected, has_judge=True):
            raise pytest.UsageError(f"lcdl_case.expect: {problem}")
        pairs = (*self._stated.pairs, (expected, output))
        self._stated = self._stated._replace(output=output, expected=expected, pairs=pairs)
        if not matches(expected, output):
            raise AssertionError(mismatch(expected, output, self._redactor).message)
        rulings = [self._ruling(rubric, rubric.part_of(output)) for rubric in rubrics_in(expected)]
        objections = [ruling for ruling in rulings if not ruling.is_as_wanted]
        if objections:
            raise AssertionError(objection(objections, self._redactor).message)

    def judge(self, text: Any, rubric: str) -> JudgeVerdict:
        """Ask the marker's judge whether the text meets the rubric. The row keeps its verdict and its reason."""
        __tracebackhide__ = True
        if not isinstance(rubric, str) or not rubric.strip():
            self._refuse(f"lcdl_case.judge takes a text and then a rubric, which cannot be {quote(rubric)}")
        if text is None:
            raise AssertionError("there is no text to judge, so it neither meets the rubric nor fails it")
        if not isinstance(text, str | dict | list | int | float):
            # A whole reply holds ids and figures that change, so its verdict could never be replayed.
            self._refuse(f"lcdl_case.judge takes text or JSON data, not a {type(text).__name__}; give it the text")
        ruling = self._ruling(Rubric(rubric), as_data(text))
        self._verdicts.append(JudgeVerdict(ruling.is_met, self._redactor.text(ruling.reason)))
        return self._verdicts[-1]

    def _refuse(self, mistake: str) -> NoReturn:
        """The row is an error, even if the test catches this."""
        __tracebackhide__ = True
        self._stated = self._stated._replace(mistake=mistake)
        raise pytest.UsageError(mistake) from None

    def _ruling(self, rubric: Rubric, judged: Any) -> Ruling:
        __tracebackhide__ = True
        if self._judge is None:
            self._refuse(_NO_JUDGE)
        with self._chat.clock.paused():  # the judge's time is not the model's
            ruling = self._judge.rule(rubric, judged)
        if isinstance(ruling, Failure):
            raise pytest.UsageError(ruling.message)
        return ruling

    def score(self, name: str, value: float) -> None:
        """Put a score from 0 to 1 in the case's row. It fails no test, and each name may be given once."""
        __tracebackhide__ = True
        try:
            number = read_score(name, value)
            if name in self._stated.scores:
                raise BadScoreError(f"{quote(name)} twice, but a case has one score under each name")
        except BadScoreError as error:
            self._refuse(f"lcdl_case.score was given {error}")
        self._stated = self._stated._replace(scores={**self._stated.scores, name: number})


def with_statements(attempt: Attempt, case: LcdlCase) -> Attempt:
    """The attempt, with what its test told `lcdl_case` and asked of the judge."""
    judgement = case._judge.judgement() if case._judge else None
    stated = case._stated
    if not all(verdict._was_read for verdict in case._verdicts):
        stated = stated._replace(warnings=["the test never looked at a verdict of the judge's; is an assert missing?"])
    if judgement and judgement.objections and attempt.raised:
        stated = stated._replace(failed_on_verdict=failed_at_its_end(attempt.raised))
    return attempt._replace(stated=stated, judgement=judgement)
