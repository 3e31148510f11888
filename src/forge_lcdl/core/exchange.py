"""An exchange: one request to a model, and the response that it got.

Tasks, judges and intercepted apps all ask a model the same way. They build a `Request` and hand it to a `Client`,
which fakes, replays or sends it and returns a `Response`.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from forge_lcdl._util.clock import monotonic
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import ChatResult, Message

if TYPE_CHECKING:
    import ssl

Mode = Literal["fake", "replay", "live"]
# A request is for the model under "test", for the "judge", for a test's "helper" such as a simulated customer, for an
# "auxiliary" model of the app's such as an embedder, or is a "side" call such as counting tokens.
Role = Literal["test", "judge", "helper", "auxiliary", "side"]
# A reply may be billed for more than its `Usage` shows. "cache_write_tokens" are among the prompt's. "cache_write_usd"
# and "tools_usd" are the list prices of those and of hosted tools, or None where the list has none.
Extras = Mapping[str, float | None]

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")
CUT_OFF = ("length", "model_length", "max_tokens")
# These failures are the model's doing, so they are scored and recorded like any other reply.
MODEL_FAULTS = frozenset({"cut_off", "empty", "filtered", "not_json", "prompt_too_long", "refused"})
MAX_BODY_BYTES = 256 * 2**20
# Reports and recordings use this name for whichever models an app asks for by itself.
APP_MODEL = "app"
# A fixture's calls belong to no model under test, so they are recorded under this repeat.
FIXTURE_REPEAT = 0


@dataclass(frozen=True)
class Scope:
    """The settings that all requests of one suite share. Tests without the marker count as one suite.

    Attributes:
        suite_id: The suite's id.
        place: The file or test that it is written in, which tells it from another suite of the same id.
        mode: Where its replies come from.
        recording: The file that the suite or a flag names for them.
        folder: Where the search for `[tool.lcdl]` starts.
        selector: The pytest arguments that run the suite, for commands that we advise.
        replaces: Whether the user named the models under test, which then take the place of an app's own.
        swap: The one model of an app's that is replaced, or "*" for all.
        step: The function under which an app's calls have their model replaced, as `module:name`.
        volatile: Regexes for text that is sent, but ignored in finding a recorded reply.
        reads_tool_calls: Whether anything may look at a reply's tool calls, as a test or `expect_calls` does.
        uses_chat: Whether its cases may call our own chat, which needs a gateway. An app brings its own.
        asks_a_model: False under `models=[]`, which says that its cases ask no model over HTTP.
        gates_time: Whether its gate bounds latency, so that a recording must keep the latest times.
    """

    suite_id: str = ""
    mode: Mode = "fake"
    recording: Path | None = None
    folder: Path | None = None
    selector: tuple[str, ...] = ()
    replaces: bool = False
    swap: str | None = None
    step: str | None = None
    volatile: tuple[str, ...] = ()
    reads_tool_calls: bool = True
    uses_chat: bool = True
    asks_a_model: bool = True
    gates_time: bool = False
    place: str = ""

    @property
    def key(self) -> str:
        """Give a name that no other suite of the run has."""
        return f"{self.suite_id} {self.place}"


class Caller(NamedTuple):
    """The case that makes a request.

    Attributes:
        model: The model under test. None leaves the choice to the environment or the gateway.
        profile: A conftest's `lcdl_profile`, which is used in place of the environment's.
        is_app: Whether the app's own models are under test, so that none is replaced.
        other_scopes: For a shared fixture, the other suites that use it. Each one's recording gets its replies.
    """

    scope: Scope = Scope()
    model: str | None = None
    case_id: str = ""
    repeat: int = 1
    profile: LlmEnvProfile | None = None
    is_app: bool = False
    variant: str | None = None
    other_scopes: tuple[Scope, ...] = ()

    @property
    def model_id(self) -> str | None:
        """Give the name under which its replies are filed, if that is known without asking a gateway."""
        return APP_MODEL if self.is_app else self.model


class HttpResponse(NamedTuple):
    """A gateway's response as it arrived, or one piece of it. Header names are in lower case.

    A header that came several times has a line for each value.
    """

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


@dataclass(frozen=True)
class AppRequest:
    """The HTTP request that an app made. It goes on in its own API, and nothing is translated.

    Attributes:
        api: The name of its API, in `providers/`.
        model: The model that the app asked for.
        hides_usage: Whether it is a chat stream whose app did not ask for the chunk with the token counts.
        follows_variables: Whether the app sent it to us, by `OPENAI_BASE_URL` or the like, and so names no provider.
        timeout: How long the app's client waits for the next bytes.
        proxy: The proxy that its client would have used.
        tls: The certificates that its client trusts and presents.
    """

    api: str
    model: str
    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    is_stream: bool = False
    hides_usage: bool = False
    follows_variables: bool = False
    timeout: float | None = None
    proxy: str | None = field(default=None, repr=False)
    tls: "ssl.SSLContext | None" = None


# A live call is "waiting" in a queue, has been "sent" or shown a sign of life, or has brought a stream's next events.
News = Literal["waiting", "sent"] | HttpResponse


class AppLink:
    """Connects an app that waits for a live reply with the call that fetches it.

    Attributes:
        hang_up: Done once the app has stopped waiting. Its result names the fault, or is None if there was none.
        relayed: The pieces of a stream that the app has been given.
        sent_at: When the provider's time began, or None while the call is in a queue.
    """

    def __init__(self, listener: Callable[[News], object]) -> None:
        self.hang_up: Future[str | None] = Future()
        self.hang_up.set_running_or_notify_cancel()  # A waiter that is cancelled must not cancel this too.
        self.relayed: list[HttpResponse] = []
        self.sent_at: float | None = None
        self._listener = listener

    def tell(self, news: News) -> None:
        if isinstance(news, HttpResponse):
            self.relayed.append(news)
        else:
            self.sent_at = None if news == "waiting" else self.sent_at or monotonic()
        self._listener(news)


class RequestKey(NamedTuple):
    """The hashes by which a recording knows a request, and the values that only the exact one covers."""

    loose: str = ""
    exact: str = ""
    values: tuple[str, ...] = ()


class Request(NamedTuple):
    """One request to a model.

    Attributes:
        options: The body's fields other than the model and the messages.
        kept_model: The model that it goes to, unless that is the caller's model under test.
        step: The project's own functions that made it, outermost first.
        timeout: The seconds that requests and backoff may take. Queueing and rate-limit pauses do not count.
        app: The HTTP request, if an intercepted app made it.
        number: Its place among the case's requests, from 1.
        occurrence: How often the case has now made a request with this loose key, so that each gets its own reply.
        exact_occurrence: The same count for its exact key.
        is_fresh: Whether it must be asked, even where the recording or this run has a reply to it.
        is_apps_retry: Whether the app is asking again after a fault, which we have already retried.
        may_restart: Whether the case can be run again from its start, if its recorded replies cannot be built on.
    """

    caller: Caller
    messages: list[Message]
    options: Mapping[str, Any]
    role: Role = "test"
    kept_model: str | None = None
    step: tuple[str, ...] = ()
    timeout: float | None = None
    app: AppRequest | None = None
    link: AppLink | None = None
    key: RequestKey = RequestKey()
    number: int = 1
    occurrence: int = 1
    exact_occurrence: int = 1
    is_fresh: bool = False
    is_apps_retry: bool = False
    may_restart: bool = False

    @property
    def is_embedding(self) -> bool:
        return bool(self.app and self.app.api.endswith("embeddings"))

    @property
    def takes_params(self) -> bool:
        """Tell whether it asks a model to write, so that the model's `params` apply to it."""
        return not self.app or not (self.is_embedding or self.app.api in ("other", "side"))


@dataclass(frozen=True)
class Response(ChatResult):
    """A `ChatResult`, with all else that we know of it.

    Attributes:
        source: Where it came from. A conftest's own chat has none.
        generated: What the model wrote, where the call counts as failed.
        seconds: How long it took, without queueing and rate-limit pauses.
        overlap: How much of that time another of the case's calls had already taken up.
        sent_to: The model's name in the request, and a hash of the gateway's URL, as far as they are known.
        needs_controls: Whether, as a judge's verdict, it stands only if the judge has been checked.
        price_source: Where the cost comes from: "settings", "gateway" or "genai-prices".
        extras: Its cache writes and hosted tools, if it has any, so that another `price` can be applied later.
        retry: How to try again after this failure, if at all. `retry_after` is the wait that the gateway asked for.
        was_cut_short: Whether the request got to the gateway, but its reply did not come to an end.
        may_be_one_off: Whether it is a 403 or 404 that is about this one request if the URL has answered others.
        has_models_cap: Whether the model's own settings chose the cap on tokens.
        http: The gateway's response, for an app's request.
        is_unfinished: Whether the app stopped waiting before the end, so that a replay must not come to one either.
        given: The very object that a conftest's own chat returned, which its callers get back.
    """

    source: Mode | None = None
    generated: str | None = None
    seconds: float = 0.0
    overlap: float = 0.0
    sent_to: tuple[str | None, str | None] = (None, None)
    needs_controls: bool = True
    cost_usd: float | None = None
    price_source: str | None = None
    extras: Extras | None = None
    retries: int = 0
    retry: Literal["now", "backoff", "pause"] | None = None
    retry_after: float | None = None
    was_cut_short: bool = False
    may_be_one_off: bool = False
    has_models_cap: bool = False
    http: HttpResponse | None = field(default=None, repr=False)
    is_unfinished: bool = False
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
    """An entry in a case's log of calls. It has no response while the call is under way.

    It `is_moot` if it came to nothing by no fault: the app asked again and was answered, or no longer needed it.
    """

    request: Request
    response: Response | None = None
    is_moot: bool = False


class Client:
    """Answers requests: from a script, from a recording, or from a gateway."""

    # A client that records or replays also holds a request to its timeout, and says how long each reply took.
    is_recorded = False

    def send(self, request: Request) -> Response:
        raise NotImplementedError

    async def send_async(self, request: Request) -> Response:
        """Send from any event loop. A client that has to wait for its replies overrides this."""
        return self.send(request)

    def without_own_chat(self) -> "Client":
        """Give the client for requests that a conftest's own chat must not answer."""
        return self

    def prepare(self, caller: Caller) -> str | None:
        """Set up all that the caller's requests need, and return the name of its model. Raises SetupError."""
        return caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        """List the models whose replies could be replayed."""
        return ()

    def unasked_replies(self, caller: Caller, has_embedded: bool) -> str | None:
        """Word the miss of a case that has at most embedded, if nothing has asked for its recorded replies."""
        return None


def merge_options(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `override` over `base`. It wins under either name of the token cap, and its None removes a field."""
    merged = dict(base)
    if any(name in override for name in TOKEN_CAPS):
        for name in TOKEN_CAPS:
            merged.pop(name, None)
    merged.update(override)
    return {name: value for name, value in merged.items() if value is not None}
