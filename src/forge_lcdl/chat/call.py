"""A call, whose it is, and what every source of replies offers. `source.send(call)` is the only way to ask a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from forge_lcdl.chat.reply import Mode, Reply
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import Message

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")
APP_MODEL = "app"
FIXTURE_REPEAT = 0  # the `repeat` of a fixture's calls, which belong to no model under test


@dataclass(frozen=True)
class Scope:
    """What the calls of one suite share. Ordinary tests count as one suite."""

    suite_id: str = ""
    mode: Mode = "fake"
    recording: Path | None = None
    folder: Path | None = None  # where the search for the models' settings starts
    selector: tuple[str, ...] = ()  # the pytest arguments that run it, if any do
    swap: str | None = None  # the one model of an app's that the model under test replaces
    volatile: tuple[str, ...] = ()  # regexes for text that is sent, but ignored in finding a reply


class Caller(NamedTuple):
    """Whose call it is."""

    scope: Scope = Scope()
    model: str | None = None  # None leaves the choice to the environment or the gateway
    case_id: str = ""
    repeat: int = 1
    profile: LlmEnvProfile | None = None  # in place of the environment's
    is_app: bool = False  # no model is under test: an app's requests keep their own, and are filed under APP_MODEL
    variant: str | None = None


class AppRequest(NamedTuple):
    """What an app's SDK asked for. It goes on in its own API, and nothing is translated."""

    api: Literal["chat/completions", "responses", "embeddings", "messages"]  # also its path under a base URL
    model: str
    conversation: Mapping[str, Any]  # the body's fields that hold the prompt, as they came
    messages: list[Message]  # the same, as turns with a role each, for recordings and fakes
    options: Mapping[str, Any]  # the rest of the body, but for the model and streaming
    headers: Mapping[str, str]  # those that change the answer, such as anthropic-beta
    forced_tool: str | None = None


class Call(NamedTuple):
    """One request to a model."""

    caller: Caller
    messages: list[Message]
    options: Mapping[str, Any]
    occurrence: int = 1  # tells apart equal requests of one caller
    timeout: float | None = None  # for requests and backoff, but not for queueing or rate-limit pauses
    app: AppRequest | None = None  # where it came through the loopback server
    judge: str | None = None  # the model that it goes to, where it asks for a verdict on the caller's output
    is_fresh: bool = False  # a run that resumes must ask it again, as its recorded reply was of no use

    @property
    def kept_model(self) -> str | None:
        """The judge, or the model that an app asked for, unless the caller's replaces it."""
        if self.judge:
            return self.judge
        if self.app and (self.caller.is_app or self.is_aside):
            return self.app.model
        return None

    @property
    def is_aside(self) -> bool:
        """Whether it is for a judge, an embedding, or a model that the one under test does not replace."""
        if not self.app:
            return bool(self.judge)
        if self.app.api == "embeddings":
            return True
        swap = self.caller.scope.swap
        return bool(swap) and self.app.model != swap and not self.caller.is_app


class Source:
    """Where replies come from."""

    # Whether replies are saved or found by their request. Such a source also holds a call to its timeout,
    # and says in each reply how long it took.
    is_recorded = False

    def send(self, call: Call) -> Reply:
        raise NotImplementedError

    async def send_async(self, call: Call) -> Reply:
        """`send` for any event loop. A source that has to wait for its replies overrides it."""
        return self.send(call)

    def prepare(self, caller: Caller) -> str | None:
        """Set up all that the caller's calls need, and return the name of its model. Raises SetupError."""
        return caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        """The models whose replies could be replayed."""
        return ()


def merge_options(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """`override` wins, under either name of the token cap, and its None removes a field."""
    merged = dict(base)
    if any(name in override for name in TOKEN_CAPS):
        for name in TOKEN_CAPS:
            merged.pop(name, None)
    merged.update(override)
    return {name: value for name, value in merged.items() if value is not None}
