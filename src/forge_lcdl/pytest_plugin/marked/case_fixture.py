"""What the `lcdl_case` fixture gives."""

from typing import Any

import pytest

from forge_lcdl._schema import ANY_SHAPE
from forge_lcdl._secrets import Redactor
from forge_lcdl._text import quote
from forge_lcdl.chat.fake import ChatCall
from forge_lcdl.engine.attempt import Stated
from forge_lcdl.engine.scorers import BadScoreError, read_score
from forge_lcdl.engine.scoring import mismatch
from forge_lcdl.engine.trial_chat import TrialChat
from forge_lcdl.pytest_plugin.marked.parameters import as_data
from forge_lcdl.suites.expect import expectation_problems, matches
from forge_lcdl.types import ToolCall


class LcdlCase:
    """The case that a marked test is running."""

    def __init__(self, chat: TrialChat, redactor: Redactor) -> None:
        self._chat = chat
        self._redactor = redactor
        self._stated = Stated()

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
        pairs = (*self._stated.pairs, (expected, output))
        self._stated = self._stated._replace(output=output, expected=expected, pairs=pairs)
        if not matches(expected, output):
            raise AssertionError(mismatch(expected, output, self._redactor).message)

    def score(self, name: str, value: float) -> None:
        """Put a score from 0 to 1 in the case's row. It fails no test, and each name may be given once."""
        __tracebackhide__ = True
        try:
            number = read_score(name, value)
            if name in self._stated.scores:
                raise BadScoreError(f"{quote(name)} twice, but a case has one score under each name")
        except BadScoreError as error:
            cause = f"lcdl_case.score was given {error}"
            self._stated = self._stated._replace(bad_score=cause)
            raise pytest.UsageError(cause) from None
        self._stated = self._stated._replace(scores={**self._stated.scores, name: number})


def stated_in(case: LcdlCase) -> Stated:
    return case._stated
