"""The context of a running case: who it is, its clock, its expectations and its log of calls.

Every request that a case makes passes through its context, whether a task, a `chat`, the judge or an intercepted app
made it. The case's outcome, cost, time and transcript are all read from the log afterwards.
"""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.json import dumps
from forge_lcdl._util.text import quote
from forge_lcdl.client.fake import ChatCall, FakeChat
from forge_lcdl.core.exchange import (
    CUT_OFF,
    Caller,
    Client,
    Exchange,
    HttpResponse,
    Request,
    Response,
    Role,
    failed,
    merge_options,
)
from forge_lcdl.intercept.hooks.origins import origin_here
from forge_lcdl.providers.wire import APIS
from forge_lcdl.recording.key import key_of
from forge_lcdl.result import Failure
from forge_lcdl.suites.expect import Rubric
from forge_lcdl.types import ChatResult, Message


class Clock:
    """Counts a case's own time: that of its code and its requests, without queueing or rate-limit pauses."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._pauses = 0  # A case's code may make several calls at once.
        self._running_since = monotonic()
        self._counted = 0.0
        self._in_calls = 0.0  # This is the part of the counted time that live calls took.
        self._beyond_the_limit = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._change_pauses(+1)
        try:
            yield
        finally:
            self._change_pauses(-1)

    def add(self, response: Response) -> None:
        """Count a call that was made while the clock was paused.

        A replayed call is reported with the time that it once took, but uses up none of the limit.
        """
        with self._lock:
            if response.source == "replay":
                self._beyond_the_limit += response.seconds - response.overlap
            else:
                self._in_calls += response.seconds - response.overlap
                self._counted += response.seconds - response.overlap

    def restart(self) -> None:
        """Forget the time that a test's fixtures took, apart from their calls, which are the model's latency too."""
        with self._lock:
            self._beyond_the_limit += self._in_calls
            self._counted = self._in_calls = 0.0
            self._running_since = monotonic()

    def seconds(self) -> float:
        with self._lock:
            return self._used() + self._beyond_the_limit

    def seconds_left(self) -> float:
        if self.limit is None:
            return math.inf
        with self._lock:
            return self.limit - self._used()

    def _used(self) -> float:
        if self._pauses:
            return self._counted
        return self._counted + monotonic() - self._running_since

    def _change_pauses(self, change: int) -> None:
        with self._lock:
            self._counted = self._used()
            self._running_since = monotonic()
            self._pauses += change


@dataclass
class Expectations:
    """What a marked test has told `lcdl_case`.

    Attributes:
        pairs: The expected value and the output of each call of `expect`.
        scores: The scores that it gave.
        mistake: A misuse of `lcdl_case`, such as a score above 1. It stands even if the test catches the exception.
        mismatch: How the last call of `expect` failed, if it did. That stands too.
        unread_verdicts: How many of the judge's verdicts the test has not looked at.
        last_read: The verdict that it looked at last.
        failed_on_verdict: Whether the test's last check was of the judge's verdict, and that alone failed it.
    """

    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    mistake: str | None = None
    mismatch: Failure | None = None
    unread_verdicts: int = 0
    last_read: "Ruling | None" = None
    failed_on_verdict: bool = False


class Ruling(NamedTuple):
    """What the judge said of one value, under one rubric, and the `input` that it saw."""

    rubric: Rubric
    judged: Any
    is_met: bool
    reason: str
    input: Any = None

    @property
    def is_as_wanted(self) -> bool:
        return self.is_met == self.rubric.wanted


@dataclass
class Judgement:
    """The judge's work on one case.

    Attributes:
        model: The judge's model.
        client: The run's client, since neither a fake nor a conftest's chat ever stands in for a judge.
        caller: The case under which the judge's replies are recorded.
        input: The case's input, which the judge sees beside the output.
        controls: The check of the judge, which the suite's cases share. It is None if people check it.
        failure: Why the judge gave no verdict on some rubric.
        failed_control: Why its verdicts cannot be trusted, if they cannot.
    """

    model: str
    client: Client
    caller: Caller
    input: Mapping[str, Any]
    controls: Callable[["CaseContext"], str | Failure | None] | None
    rulings: list[Ruling] = field(default_factory=list)
    failure: Failure | None = None
    failed_control: str | None = None

    @property
    def objections(self) -> list[Ruling]:
        return [ruling for ruling in self.rulings if not ruling.is_as_wanted]


class _Occurrences:
    """Numbers the times that a case makes one request, so that each gets a reply of its own.

    A call that came to nothing gives its number back. A replay, in which it does not fail, then finds the next try.
    """

    def __init__(self) -> None:
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._lock = threading.Lock()

    def take(self, key: str) -> int:
        with self._lock:
            taken = self._taken[key]
            number = len(taken) + 1
            if number in taken:
                number = min(set(range(1, number)) - taken)
            taken.add(number)
            return number

    def give_back(self, key: str, number: int) -> None:
        with self._lock:
            self._taken[key].discard(number)


class CaseContext:
    """One running case, ordinary test or shared fixture. Any thread may send through it.

    Attributes:
        client: Answers its requests. `client/chain.py` picks it.
        fake: Holds its scripted replies, and lists what its chat was asked in any mode.
        exchanges: Its calls, in the order in which they were made.
        expectations: What it has told `lcdl_case`, if it is a marked test.
        judgement: The judge's work on it, if its suite has a judge.
        test_name: The test function, as `module:name`, which is left out of each call's step.
        has_reply: Whether a model has answered any of its calls. `has_failed_call` says whether any came to nothing.
        kinds_asked: One request for each API, model and step that its app has asked.
        runs_users_code: Whether a target or a marked test makes its calls. These have steps, and can be run again.
    """

    def __init__(self, caller: Caller, client: Client, fake: FakeChat, timeout: float | None = None) -> None:
        self.caller = caller
        self.client = client
        self.fake = fake
        self.clock = Clock(timeout)
        self.exchanges: list[Exchange] = []
        self.expectations: Expectations | None = None
        self.judgement: Judgement | None = None
        self.test_name: str | None = None
        self.runs_users_code = False
        self.has_reply = False
        self.has_failed_call = False
        self.kinds_asked: dict[object, Request] = {}
        self._is_fresh = False
        self._occurrences = _Occurrences()
        self._embedded: dict[str, int] = {}  # For each exact key, this is the occurrence that all its requests share.
        self._unanswered: dict[str, list[Exchange]] = {}  # These are the calls that failed, by their loose key.
        self._replaced_model: str | None = None

    @property
    def responses(self) -> list[Response]:
        return responses_in(self.exchanges)

    def send(self, request: Request) -> Response:
        with self._logged(request) as exchange:
            exchange.response = response = exchange.response or self.client_for(request).send(exchange.request)
        return response

    async def send_async(self, request: Request) -> Response:
        with self._logged(request) as exchange:
            response = exchange.response or await self.client_for(request).send_async(exchange.request)
            fault = request.link and request.link.hang_up.done() and request.link.hang_up.result()
            if fault and response.source == "live" and response.is_from_model:  # It came just too late for the app.
                response = failed("abandoned", fault, source="live", seconds=response.seconds)
            exchange.response = response
        return response

    async def relay(self, request: Request) -> Response:
        """Pass on what an app asked for."""
        routed = self._routed(request)
        return self.refuse(routed) if isinstance(routed, str) else await self.send_async(routed)

    @property
    def replays(self) -> bool:
        return self.caller.scope.mode == "replay"

    def replay(self, request: Request) -> HttpResponse | None:
        """Give an app's request its whole recorded reply. If there is none, leave no trace of the request."""
        routed = self._routed(request)
        if isinstance(routed, str) or self.clock.seconds_left() <= 0:
            return None
        numbered = self._numbered(routed)
        with self.clock.paused():
            response = self.client_for(routed).send(numbered)
        if not response.http or not response.is_from_model or response.is_unfinished:
            self._give_back(numbered)
            return None
        exchange = Exchange(numbered, response)
        self.exchanges.append(exchange)
        self.clock.add(response)
        self._close(exchange, response)
        self._note_reply(exchange)
        return response.http

    def _routed(self, request: Request) -> Request | str:
        """Address an app's request to the model under test, if that takes the app's place. Or say why it cannot go."""
        assert request.app
        model = request.app.model
        request = request._replace(caller=self.caller, step=self.step_without_test(request.step))
        role, is_replaced = role_of(request)
        if is_replaced and not self.caller.scope.swap and not self.caller.scope.step:
            if self._replaced_model not in (None, model):
                both = f"the case asks both {quote(self._replaced_model)} and {quote(model)}, and one may be its grader"
                return f'{both}: name the one to replace with swap or --lcdl-swap, or all with "*"'
            self._replaced_model = model
        return request._replace(role=role, kept_model=None if is_replaced else model)

    def refuse(self, message: str, kind: str = "bad_request") -> Response:
        """Log a request that was turned away. That fails the case, whatever the app makes of the error."""
        response = failed(kind, message)
        self.has_failed_call = True
        self.exchanges.append(Exchange(Request(self.caller, [], {}), response))
        return response

    def step_without_test(self, step: tuple[str, ...]) -> tuple[str, ...]:
        return step[step.index(self.test_name) + 1 :] if self.test_name in step else step

    def forget(self, exchanges: Sequence[Exchange]) -> None:
        """Take calls out of the log, so that asking them again replaces their replies in the recording."""
        for exchange in exchanges:
            self.exchanges.remove(exchange)
            self._give_back(exchange.request)

    def start_afresh(self, calls_to_keep: int) -> None:
        """Prepare for the case's code to run again, and this time to be given no recorded reply."""
        self.forget(self.exchanges[calls_to_keep:])
        self._is_fresh = True
        self._embedded.clear()
        self.clock = Clock(self.clock.limit)
        if self.expectations:
            vars(self.expectations).update(vars(Expectations()))  # The test's `lcdl_case` holds this very object.
        if self.judgement:
            self.judgement = replace(self.judgement, rulings=[], failure=None)

    def client_for(self, request: Request) -> Client:
        if self.judgement and request.role == "judge":
            return self.judgement.client
        return self.client.without_own_chat() if request.app or request.role == "helper" else self.client

    @contextmanager
    def _logged(self, request: Request) -> Iterator[Exchange]:
        """Log a call and time it. It comes with its response already if the case has no time left for it."""
        is_recorded = self.client_for(request).is_recorded
        is_timed = request.role not in ("judge", "helper")  # Their time is not the model's.
        if is_recorded:
            request = self._numbered(request)
            if is_timed and self.clock.limit:
                request = request._replace(timeout=self.clock.seconds_left())
        exchange = Exchange(request)
        self.exchanges.append(exchange)
        if is_timed and self.clock.seconds_left() <= 0:
            exchange.response = failed("timeout", "the case's time ran out")
        if not is_recorded:
            try:
                yield exchange
            except BaseException as error:
                # What a conftest's own chat raises is a fault, even if it is an assert or is swallowed.
                if isinstance(error, Exception) or type(error).__name__ == "Failed":
                    kind = "unreachable" if isinstance(error, ConnectionError | TimeoutError) else "exception"
                    exchange.response = failed(kind, f"the chat raised {type(error).__name__}: {error}")
                raise
            finally:
                self._note_reply(exchange)
            return
        if request.link:
            # An app that has timed out may ask again at once, before the first call has come to its end here.
            request.link.hang_up.add_done_callback(
                lambda fault: self._note_failure(exchange) if fault.result() else None
            )
        with self.clock.paused():
            yield exchange
            assert exchange.response
            if is_timed:
                self.clock.add(exchange.response)
        self._close(exchange, exchange.response)
        self._note_reply(exchange)

    def _note_reply(self, exchange: Exchange) -> None:
        request = exchange.request
        self.has_failed_call |= not (exchange.response and exchange.response.ok)
        if exchange.response and exchange.response.is_from_model and request.role in ("test", "auxiliary"):
            self.has_reply = True
            if request.app:
                self.kinds_asked.setdefault((request.app.api, request.app.model, request.step), request)

    def _numbered(self, request: Request) -> Request:
        key = key_of(request)
        if request.is_embedding:  # Equal embeddings have equal replies, so they count as one.
            if key.exact not in self._embedded:
                self._embedded[key.exact] = self._occurrences.take(key.loose)
            occurrence, exact_occurrence = self._embedded[key.exact], 1
        else:
            occurrence = self._occurrences.take(key.loose)
            exact_occurrence = self._occurrences.take(key.exact) if key.values else occurrence
        return request._replace(
            key=key,
            number=len(self.exchanges) + 1,
            occurrence=occurrence,
            exact_occurrence=exact_occurrence,
            is_fresh=request.is_fresh or self._is_fresh,
            is_apps_retry=key.loose in self._unanswered,
            may_restart=self.runs_users_code and not self._is_fresh,
        )

    def _give_back(self, request: Request) -> None:
        if not request.is_embedding:
            self._occurrences.give_back(request.key.loose, request.occurrence)
            self._occurrences.give_back(request.key.exact, request.exact_occurrence)

    def _note_failure(self, exchange: Exchange) -> None:
        failures = self._unanswered.setdefault(exchange.request.key.loose, [])
        if exchange not in failures and not exchange.is_moot:
            failures.append(exchange)
            self._give_back(exchange.request)

    def _close(self, exchange: Exchange, response: Response) -> None:
        request = exchange.request
        if not response.is_from_model:
            self._note_failure(exchange)
        elif response.is_unfinished and not response.http:
            exchange.is_moot = True
        else:
            for earlier in self._unanswered.pop(request.key.loose, ()):
                earlier.is_moot = earlier is not exchange
        if request.app:
            # An agent sends its whole conversation each time. The log shares what is equal, and keeps no raw bytes.
            before = self.exchanges[max(len(self.exchanges) - 2, 0)].request
            shared = [old if old == new else new for old, new in zip(before.messages, request.messages, strict=False)]
            messages = [*shared, *request.messages[len(shared) :]]
            options = before.options if before.options == request.options else request.options
            app = replace(request.app, body=b"")
            exchange.request = request._replace(messages=messages, options=options, app=app, link=None)
            exchange.response = replace(response, http=None)


def role_of(request: Request) -> tuple[Role, bool]:
    """Say what an app's request is for, and whether the model under test takes the place of the app's own."""
    assert request.app
    caller, scope, kind = request.caller, request.caller.scope, APIS[request.app.api].kind
    if kind in ("side", "embedding"):
        return "side" if kind == "side" else "auxiliary", False
    if caller.is_app or scope.mode == "fake":
        return "test", False
    return ("test", True) if scope.replaces and is_replaceable(request) else ("auxiliary", False)


def is_replaceable(request: Request) -> bool:
    """Tell whether a request goes to the model under test whenever one is named."""
    app, scope = request.app, request.caller.scope
    if not app:
        return request.role == "test"
    is_picked = scope.swap in (None, "*", app.model) and scope.step in (None, *request.step)
    return is_picked and APIS[app.api].kind == "generation"


def responses_in(exchanges: Sequence[Exchange]) -> list[Response]:
    """List the responses that bear on a case's outcome. Those of a helper or a side call do so only if they failed."""
    responses: list[Response] = []
    for each in exchanges:
        response, role = each.response, each.request.role
        if not response or each.is_moot or role == "judge":
            continue
        if role == "helper":
            responses += filter(None, [helpers_fault(str(each.request.kept_model), response)])
        elif role != "side" or not response.ok:
            responses.append(response)
    return responses


def helpers_fault(model: str, response: Response) -> Response | None:
    """Find what is wrong with a helper's reply. What would be a miss for the model under test is an error here."""
    if not response.is_from_model:
        return response
    if not response.ok:
        cause = response.body
    elif response.finish_reason in CUT_OFF:
        cause = "it was cut off at the token cap, so raise max_tokens"
    elif not response.body.strip() and not response.tool_calls:
        cause = "it is empty"
    else:
        return None
    return failed("exception", f"the helper {model} gave no usable reply: {cause}")


@dataclass(frozen=True, eq=False, repr=False)
class CaseChat:
    """The `chat` that tasks, targets, tests and the judge call. It turns their messages into the case's requests.

    Attributes:
        params: Options that each request gets, unless the call gives its own.
        is_judge: Whether it asks the case's judge in place of the model under test.
        helper: The model that it asks as the test's helper, in place of the model under test.
        is_fresh: Whether a resumed run must ask again, and not use a recorded reply.
        on_response: Sees each response before the caller does, and may raise.
    """

    context: CaseContext
    params: Mapping[str, Any] | None = None
    is_judge: bool = False
    helper: str | None = None
    is_fresh: bool = False
    on_response: Callable[[Response], None] | None = None

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        return self._result(self.context.send(self._request(messages, options)))

    async def acall(self, messages: list[Message], **options: Any) -> ChatResult:
        """Make the same call from async code."""
        return self._result(await self.context.send_async(self._request(messages, options)))

    def _result(self, response: Response) -> ChatResult:
        if self.on_response:
            self.on_response(response)
        result: ChatResult = response.given or response
        return result

    def _request(self, messages: list[Message], options: dict[str, Any]) -> Request:
        context = self.context
        if self.params is not None:
            options = merge_options(self.params, options)
        request = Request(context.caller, messages, options)
        if self.is_judge and context.judgement:
            judgement = context.judgement
            request = request._replace(
                caller=judgement.caller, role="judge", kept_model=judgement.model, is_fresh=self.is_fresh
            )
        elif context.runs_users_code:
            request = request._replace(step=context.step_without_test(origin_here().step))
        if self.helper:
            request = request._replace(role="helper", kept_model=self.helper)
        if not context.client_for(request).is_recorded:
            return request
        timeout = options.pop("timeout", None)
        if request.role == "test":
            context.fake.calls.append(ChatCall(list(messages), dict(options)))
        options.pop("model", None)  # The run chooses the model.
        if options.pop("stream", None):
            raise ValueError("a chat returns whole replies, so it cannot stream")
        # The caller may change its own messages while this request waits in a queue, so it takes a copy.
        messages, options = json.loads(dumps([messages, options]))
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise TypeError("a chat takes a list of messages, each a dict with a role and content")
        return request._replace(messages=messages, options=options, timeout=timeout)
