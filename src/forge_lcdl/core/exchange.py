"""An exchange: one request to a model, and the response that it got.

Tasks, judges and intercepted apps all ask a model the same way. They build a `Request` and hand it to a `Client`,
which fakes, replays or sends it and returns a `Response`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import ChatResult, Message

Mode = Literal["fake", "replay", "live"]

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")
CUT_OFF = ("length", "model_length", "max_tokens")
# These failures are the model's doing, so they are scored and recorded like any other reply.
MODEL_FAULTS = frozenset({"cut_off", "empty", "filtered", "not_json", "prompt_too_long", "refused"})
# Reports and recordings use this name for whichever models an app asks for by itself.
APP_MODEL = "app"
# A fixture's calls belong to no model under test, so they are recorded under this repeat.
FIXTURE_REPEAT = 0


@dataclass(frozen=True)
class Scope:
    """The settings that all requests of one suite share. Tests without the marker count as one suite.

    Attributes:
        suite_id: The suite's id.
        mode: Where its replies come from.
        recording: The file that the suite or a flag names for them.
        folder: Where the search for `[tool.lcdl]` starts.
        selector: The pytest arguments that run the suite, for commands that we advise.
        swap: The one model of an app's that the model under test replaces.
        volatile: Regexes for text that is sent, but ignored in finding a recorded reply.
        reads_tool_calls: Whether anything may look at a reply's tool calls, as a test or `expect_calls` does.
    """

    suite_id: str = ""
    mode: Mode = "fake"
    recording: Path | None = None
    folder: Path | None = None
    selector: tuple[str, ...] = ()
    swap: str | None = None
    volatile: tuple[str, ...] = ()
    reads_tool_calls: bool = True


class Caller(NamedTuple):
    """The case that makes a request.

    Attributes:
        model: The model under test. None leaves the choice to the environment or the gateway.
        profile: A conftest's `lcdl_profile`, which is used in place of the environment's.
        is_app: Whether the app's own models are under test, so that none is replaced.
    """

    scope: Scope = Scope()
    model: str | None = None
    case_id: str = ""
    repeat: int = 1
    profile: LlmEnvProfile | None = None
    is_app: bool = False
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
    """One request to a model.

    Attributes:
        options: The body's fields other than the model and the messages.
        occurrence: How often the case has now made this very request, so that each time gets its own reply.
        timeout: The seconds that requests and backoff may take. Queueing and rate-limit pauses do not count.
        app: The HTTP request, if an intercepted app made it.
        judge: The judge's model, if this asks for a verdict on the case's output.
        is_fresh: Whether a resumed run must ask again, because the recorded reply was of no use.
    """

    caller: Caller
    messages: list[Message]
    options: Mapping[str, Any]
    occurrence: int = 1
    timeout: float | None = None
    app: AppRequest | None = None
    judge: str | None = None
    is_fresh: bool = False

    @property
    def kept_model(self) -> str | None:
        """Name the model that this request goes to, unless the model under test takes its place."""
        if self.judge:
            return self.judge
        if self.app and (self.caller.is_app or self.is_auxiliary):
            return self.app.model
        return None

    @property
    def is_auxiliary(self) -> bool:
        """Tell whether it is for a judge, an embedding, or a model that the one under test does not replace."""
        if not self.app:
            return bool(self.judge)
        if self.app.api == "embeddings":
            return True
        swap = self.caller.scope.swap
        return bool(swap) and self.app.model != swap and not self.caller.is_app


@dataclass(frozen=True)
class Response(ChatResult):
    """A `ChatResult`, with all else that we know of it.

    Attributes:
        source: Where it came from. A conftest's own chat has none.
        generated: What the model wrote, where the call counts as failed.
        seconds: How long it took, without queueing and rate-limit pauses.
        price_source: Where the cost comes from: "settings", "gateway" or "genai-prices".
        warning: Why a replayed reply may flatter its model.
        retry: How to try again after this failure, if at all. `retry_after` is the wait that the gateway asked for.
        may_be_firewall: Whether it is a 403 that gives no sign of a bad key.
        whole: The gateway's whole body, for an app's request.
        given: The very object that a conftest's own chat returned, which its callers get back.
    """

    source: Mode | None = None
    generated: str | None = None
    seconds: float = 0.0
    cost_usd: float | None = None
    price_source: str | None = None
    warning: str | None = None
    retries: int = 0
    retry: Literal["now", "backoff", "pause"] | None = None
    retry_after: float | None = None
    may_be_firewall: bool = False
    whole: Mapping[str, Any] | None = field(default=None, repr=False)
    given: Any = field(default=None, repr=False)

    @property
    def is_from_model(self) -> bool:
        return self.ok or self.failure_kind in MODEL_FAULTS

    @property
    def text(self) -> str | None:
        """Give what the model wrote, if anything."""
        return self.body if self.ok else self.generated


def failed(kind: str, message: str, **fields: Any) -> Response:
    return Response(False, message, failure_kind=kind, **fields)


@dataclass(slots=True, eq=False)
class Exchange:
    """An entry in a case's log of calls. It has no response while the call is under way."""

    request: Request
    response: Response | None = None


class HttpResponse(NamedTuple):
    """A gateway's response as it arrived. Header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Client:
    """Answers requests: from a script, from a recording, or from a gateway."""

    # A client that records or replays also holds a request to its timeout, and says how long each reply took.
    is_recorded = False

    def send(self, request: Request) -> Response:
        raise NotImplementedError

    async def send_async(self, request: Request) -> Response:
        """Send from any event loop. A client that has to wait for its replies overrides this."""
        return self.send(request)

    def prepare(self, caller: Caller) -> str | None:
        """Set up all that the caller's requests need, and return the name of its model. Raises SetupError."""
        return caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        """List the models whose replies could be replayed."""
        return ()


def merge_options(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `override` over `base`. It wins under either name of the token cap, and its None removes a field."""
    merged = dict(base)
    if any(name in override for name in TOKEN_CAPS):
        for name in TOKEN_CAPS:
            merged.pop(name, None)
    merged.update(override)
    return {name: value for name, value in merged.items() if value is not None}
