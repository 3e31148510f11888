"""How a case or a test asks for a live or replayed reply, in whichever process those are kept."""

import json
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._json import dumps
from forge_lcdl.chat.reply import Reply
from forge_lcdl.engine.plan import SuiteInfo
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import Message

ORDINARY_TESTS = "lcdl-tests"  # stands for the suite where a test that is no case uses a chat


class Asker(NamedTuple):
    """Who is asking. `profile` replaces the environment's."""

    suite: SuiteInfo
    model: str
    case_id: str = ""
    repeat: int = 1
    profile: LlmEnvProfile | None = None


class ChatSource(Protocol):
    def models(self, suite: SuiteInfo) -> Sequence[str]: ...
    def model_id(self, asker: Asker) -> str | None: ...
    def ask(self, asker: Asker, occurrence: int, messages: list[Message], options: Mapping[str, Any]) -> Reply: ...


def uses_fakes(suite: SuiteInfo, config: BenchmarkRunConfig) -> bool:
    return not config.live and suite.recording is None


class BoundChat:
    """The live or replayed chat of one case or test."""

    def __init__(self, source: ChatSource, asker: Asker) -> None:
        self.asker, self._source = asker, source
        self._asked = Counter[str]()
        self._counting = threading.Lock()

    def __call__(self, messages: list[Message], *, timeout: float | None = None, **options: Any) -> Reply:
        options.pop("model", None)  # the run chooses the model
        if options.pop("stream", None):
            raise ValueError("a chat returns whole replies, so it cannot stream")
        messages, options = json.loads(dumps([messages, options]))
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise TypeError("a chat takes a list of messages, each a dict with a role and content")
        request = json.dumps([messages, options], sort_keys=True)
        with self._counting:
            self._asked[request] += 1
            occurrence = self._asked[request]
        return self._source.ask(self.asker, occurrence, messages, {**options, "timeout": timeout})
