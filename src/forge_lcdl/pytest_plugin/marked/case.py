"""The value of the `lcdl_case` fixture, through which a marked test reads its calls and states what it expects."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.json import MISSING
from forge_lcdl._util.schema import ANY_SHAPE
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import quote
from forge_lcdl.client.fake import ChatCall
from forge_lcdl.core.exchange import Exchange, Response
from forge_lcdl.core.failures import failure_of
from forge_lcdl.pytest_plugin.marked.parameters import as_data
from forge_lcdl.result import Failure
from forge_lcdl.runner.context import CaseChat, CaseContext, Expectations, Ruling, helpers_fault
from forge_lcdl.runner.judge import ask_judge, objection
from forge_lcdl.runner.refusals import prepare_own_model
from forge_lcdl.runner.scoring import BadScoreError, mismatch, read_score
from forge_lcdl.runner.user_code import user_frames
from forge_lcdl.suites.case_validation import expectation_problems
from forge_lcdl.suites.expect import Rubric, judge_problems, matches, rubrics_in
from forge_lcdl.types import ToolCall

_NO_JUDGE = 'lcdl_case needs a judge model for this: give the marker judge={"model": "NAME"}'
_ASSERT_ON_A_VERDICT = re.compile(
    r"^assert (not )?((False|True)\n \+  where \w+ = )?<the judge says .*>(\.passed)?$", re.MULTILINE
)


class JudgeVerdict:
    """What `lcdl_case.judge` returns. It is truthy if the text meets the rubric."""

    def __init__(self, ruling: Ruling, reason: str, expectations: Expectations) -> None:
        self.reason = reason
        self._ruling = ruling
        self._expectations = expectations
        self._is_read = False
        expectations.unread_verdicts += 1

    def __bool__(self) -> bool:
        if not self._is_read:
            self._expectations.unread_verdicts -= 1
            self._is_read = True
        self._expectations.last_read = self._ruling
        return self._ruling.is_met

    @property
    def passed(self) -> bool:
        return bool(self)

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __repr__(self) -> str:
        return f"<the judge says {'yes' if self._ruling.is_met else 'no'}: {quote(self.reason, 200)}>"


class CaseCall(ChatCall):
    """One of a test's calls: its `messages` and `options`, the `step` that made it, its `reply` and `tool_calls`."""

    step: str
    reply: str | None
    tool_calls: list[ToolCall]

    @classmethod
    def of(cls, exchange: Exchange) -> "CaseCall":
        request, response = exchange.request, exchange.response
        call = cls(list(request.messages), dict(request.options))
        call.step = " > ".join(request.step)
        call.reply = response.text if response else None
        call.tool_calls = list(response.tool_calls) if response else []
        return call


class LcdlCase:
    """The case that a marked test is running."""

    def __init__(self, context: CaseContext, redactor: Redactor) -> None:
        assert context.expectations
        self._context = context
        self._expectations = context.expectations
        self._redactor = redactor

    def __repr__(self) -> str:
        return "lcdl_case"

    @property
    def calls(self) -> list[CaseCall]:
        """What this test has asked so far, through `lcdl_chat` or an SDK."""
        asked = [each for each in self._context.exchanges if each.request.role in ("test", "auxiliary")]
        return [CaseCall.of(exchange) for exchange in asked if not exchange.is_moot]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tool calls in the replies so far. Each has `id`, `name` and `arguments`."""
        return [call for reply in self._context.responses for call in reply.tool_calls]

    def chat(self, model: str) -> CaseChat:
        """Give a chat with a helper, such as a simulated customer. It is recorded, but is not under test."""
        __tracebackhide__ = True
        if not isinstance(model, str) or not model.strip():
            self._refuse(f"lcdl_case.chat takes the name of a model, which cannot be {quote(model)}")
        try:
            prepare_own_model(self._context.client.without_own_chat(), self._context.caller, model, "the helper")
        except SetupError as error:
            self._refuse(str(error))

        def stop_at_a_fault(response: Response) -> None:
            """Keep an error's text from being passed on as the helper's words."""
            __tracebackhide__ = True
            fault = helpers_fault(model, response)
            if fault:
                raise pytest.UsageError(self._redactor.message(fault.body))

        return CaseChat(self._context, helper=model, on_response=stop_at_a_fault)

    def expect(self, output: Any, expected: Any) -> None:
        """Assert that the output matches, by a suite's rules and matchers. The row shows the last pair."""
        __tracebackhide__ = True
        output = as_data(output)
        expected = as_data(expected)
        for problem in expectation_problems(expected, ANY_SHAPE):
            self._refuse(f"lcdl_case.expect: {problem}")
        for problem in judge_problems(expected, has_judge=True):
            self._refuse(f"lcdl_case.expect: {problem}")
        self._expectations.pairs.append((expected, output))
        self._expectations.mismatch = None if matches(expected, output) else mismatch(expected, output, self._redactor)
        if self._expectations.mismatch:
            raise AssertionError(self._expectations.mismatch.message)
        rulings = [self._ruling(rubric, rubric.part_of(output)) for rubric in rubrics_in(expected)]
        objections = [ruling for ruling in rulings if not ruling.is_as_wanted]
        if objections:
            raise AssertionError(objection(objections, self._redactor).message)

    def judge(self, text: Any, rubric: str, input: Any = MISSING) -> JudgeVerdict:
        """Ask the marker's judge whether the text meets the rubric. It sees `input`, or else the test's parameters."""
        __tracebackhide__ = True
        if not isinstance(rubric, str) or not rubric.strip():
            self._refuse(f"lcdl_case.judge takes a text and then a rubric, which cannot be {quote(rubric)}")
        if text is None or (isinstance(text, str) and not text.strip()):
            raise AssertionError("there is no text to judge, so it neither meets the rubric nor fails it")
        if not isinstance(text, str | dict | list | int | float):
            # A whole reply holds ids and figures that change, so its verdict could never be replayed.
            self._refuse(f"lcdl_case.judge takes text or JSON data, not a {type(text).__name__}; give it the text")
        shown = input if input is MISSING else as_data(input, hides_bytes=True)
        ruling = self._ruling(Rubric(rubric), as_data(text, hides_bytes=True), shown)
        return JudgeVerdict(ruling, self._redactor.text(ruling.reason), self._expectations)

    def _refuse(self, mistake: str) -> NoReturn:
        """Raise for a misuse of `lcdl_case`. The row is an error even if the test catches the exception."""
        __tracebackhide__ = True
        self._expectations.mistake = mistake
        raise pytest.UsageError(mistake) from None

    def _ruling(self, rubric: Rubric, judged: Any, shown: Any = MISSING) -> Ruling:
        __tracebackhide__ = True
        if self._context.judgement is None:
            self._refuse(_NO_JUDGE)
        ruling = ask_judge(self._context, rubric, judged, shown)
        if isinstance(ruling, Failure):
            raise pytest.UsageError(ruling.message)
        return ruling

    def score(self, name: str, value: float) -> None:
        """Put a score from 0 to 1 in the case's row. It fails no test, and each name may be given once."""
        __tracebackhide__ = True
        try:
            number = read_score(name, value)
            if name in self._expectations.scores:
                raise BadScoreError(f"{quote(name)} twice, but a case has one score under each name")
        except BadScoreError as error:
            self._refuse(f"lcdl_case.score was given {error}")
        self._expectations.scores[name] = number


def in_the_judges_words(error: BaseException, last_read: Ruling, redactor: Redactor) -> Failure | None:
    """Word a failed assert on nothing but a verdict as a suite would, with its rubric and its reason once."""
    found = _ASSERT_ON_A_VERDICT.search(str(error)) if isinstance(error, AssertionError) else None
    if not found:
        return None
    own_words = str(error)[: found.start()].replace(last_read.reason, "").strip()
    return failure_of("check_failed", f"{own_words}\n{objection([last_read], redactor).message}".strip())


def failed_at_its_end(error: BaseException) -> bool:
    """Tell whether the test function itself raised this, in a last statement that checks one thing.

    Only then could another verdict of the judge's have passed the test, so only then can a person's label overturn it.
    """
    frames = user_frames(error)
    if len(frames) != 1 or frames[0].lineno is None:
        return False
    return frames[0].lineno in _lines_of_last_checks(frames[0].filename)


@cache
def _lines_of_last_checks(filename: str) -> set[int]:
    try:
        tree = ast.parse(Path(filename).read_bytes())
    except (OSError, SyntaxError):
        return set()
    lines: set[int] = set()
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        last = node.body[-1]
        is_one_assert = isinstance(last, ast.Assert) and isinstance(last.test, ast.Call | ast.Await | ast.Name)
        if is_one_assert or isinstance(last, ast.Expr):
            lines.update(range(last.lineno, (last.end_lineno or last.lineno) + 1))
    return lines
