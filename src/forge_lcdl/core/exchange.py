"""A call, whose it is, and what every source of replies offers. `source.send(call)` is the only way to ask a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import ChatResult, Message, ToolCall

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")
APP_MODEL = "app"
FIXTURE_REPEAT = 0  # the `repeat` of a fixture's calls, which belong to no model under test


Mode = Literal["fake", "replay", "live"]

CUT_OFF = ("length", "model_length", "max_tokens")
# Failures that are the model's doing: they are scored and recorded like any other reply.
MODEL_FAULTS = frozenset({"cut_off", "empty", "filtered", "not_json", "prompt_too_long", "refused"})


class LostCalls(Sequence[ToolCall]):
    """The tool calls of a reply that was recorded without them. Reading them is a miss, which `message` words."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.were_read = False

    def __repr__(self) -> str:
        return "<tool calls that were not recorded>"

    def __len__(self) -> int:
        self._miss()

    def __getitem__(self, index: object) -> NoReturn:
        self._miss()

    def _miss(self) -> NoReturn:
        self.were_read = True
        raise LookupError(self.message)


@dataclass(frozen=True)
class Response(ChatResult):
    source: Mode | None = None  # None for a user's own chat
    generated: str | None = None  # what the model wrote, where the call counts as failed
    seconds: float = 0.0  # without queueing and rate-limit pauses
    cost_usd: float | None = None
    price_source: str | None = None  # where the cost comes from: "settings", "gateway" or "genai-prices"
    warning: str | None = None  # why a replayed reply may flatter its model
    retries: int = 0
    retry: Literal["now", "backoff", "pause"] | None = None
    retry_after: float | None = None
    may_be_firewall: bool = False  # a 403 that gives no sign of a bad key
    whole: Mapping[str, Any] | None = field(default=None, repr=False)  # a gateway's response to an app's request
    is_auxiliary: bool = False  # it answers an embedding, or a request for a model other than the one under test
    given: Any = field(default=None, repr=False)  # what a user's own chat returned, as it was

    @property
    def is_from_model(self) -> bool:
        return self.ok or self.failure_kind in MODEL_FAULTS

    @property
    def text(self) -> str | None:
        """What the model wrote, if anything."""
        return self.body if self.ok else self.generated


def failed(kind: str, message: str, **fields: Any) -> Response:
    return Response(False, message, failure_kind=kind, **fields)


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


class Request(NamedTuple):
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
        if self.app and (self.caller.is_app or self.is_auxiliary):
            return self.app.model
        return None

    @property
    def is_auxiliary(self) -> bool:
        """Whether it is for a judge, an embedding, or a model that the one under test does not replace."""
        if not self.app:
            return bool(self.judge)
        if self.app.api == "embeddings":
            return True
        swap = self.caller.scope.swap
        return bool(swap) and self.app.model != swap and not self.caller.is_app


class HttpResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes


class Client:
    """Where replies come from."""

    # Whether replies are saved or found by their request. Such a source also holds a call to its timeout,
    # and says in each reply how long it took.
    is_recorded = False

    def send(self, call: Request) -> Response:
        raise NotImplementedError

    async def send_async(self, call: Request) -> Response:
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
