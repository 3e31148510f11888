"""The context of a running case: who it is, its clock, its expectations and its log of calls.

Every request that a case makes passes through its context, whether a task, a `chat`, the judge or an intercepted app
made it. The case's outcome, cost, time and transcript are all read from the log afterwards.
"""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forge_lcdl._util.json import dumps
from forge_lcdl.client.fake import ChatCall, FakeChat
from forge_lcdl.core.exchange import AppRequest, Caller, Client, Exchange, Request, Response, failed, merge_options
from forge_lcdl.recording.key import strip_volatile
from forge_lcdl.result import Failure
from forge_lcdl.suites.expect import Rubric
from forge_lcdl.types import ChatResult, Message


class Clock:
    """Counts a case's own time: that of its code and its requests, without queueing or rate-limit pauses."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._pauses = 0  # A case's code may make several calls at once.
        self._running_since = time.perf_counter()
        self._counted = 0.0
        self._replayed = 0.0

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
                self._replayed += response.seconds
            else:
                self._counted += response.seconds

    def restart(self) -> None:
        """Forget the time that a test's fixtures took, apart from their replayed calls."""
        with self._lock:
            self._counted = 0.0
            self._running_since = time.perf_counter()

    def seconds(self) -> float:
        with self._lock:
            return self._used() + self._replayed

    def seconds_left(self) -> float:
        if self.limit is None:
            return math.inf
        with self._lock:
            return self.limit - self._used()

    def _used(self) -> float:
        if self._pauses:
            return self._counted
        return self._counted + time.perf_counter() - self._running_since

    def _change_pauses(self, change: int) -> None:
        with self._lock:
            self._counted = self._used()
            self._running_since = time.perf_counter()
            self._pauses += change


@dataclass
class Expectations:
    """What a marked test has told `lcdl_case`.

    Attributes:
        pairs: The expected value and the output of each call of `expect`.
        scores: The scores that it gave.
        mistake: A misuse of `lcdl_case`, such as a score above 1. It stands even if the test catches the exception.
        unread_verdicts: How many of the judge's verdicts the test has not looked at.
        failed_on_verdict: Whether the test's last check was of the judge's verdict, and that alone failed it.
    """

    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    mistake: str | None = None
    unread_verdicts: int = 0
    failed_on_verdict: bool = False


class Ruling(NamedTuple):
    """What the judge said of one value, under one rubric."""

    rubric: Rubric
    judged: Any
    is_met: bool
    reason: str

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
        failure: Why the judge gave no verdict on some rubric.
    """

    model: str
    client: Client
    caller: Caller
    input: Mapping[str, Any]
    rulings: list[Ruling] = field(default_factory=list)
    failure: Failure | None = None

    @property
    def objections(self) -> list[Ruling]:
        return [ruling for ruling in self.rulings if not ruling.is_as_wanted]


class CaseContext:
    """One running case, ordinary test or shared fixture. Any thread may send through it.

    Attributes:
        client: Answers its requests. `client/chain.py` picks it.
        fake: Holds its scripted replies, and lists what its chat was asked in any mode.
        exchanges: Its calls, in the order in which they were made.
        expectations: What it has told `lcdl_case`, if it is a marked test.
        judgement: The judge's work on it, if its suite has a judge.
    """

    def __init__(self, caller: Caller, client: Client, fake: FakeChat, timeout: float | None = None) -> None:
        self.caller = caller
        self.client = client
        self.fake = fake
        self.clock = Clock(timeout)
        self.exchanges: list[Exchange] = []
        self.expectations: Expectations | None = None
        self.judgement: Judgement | None = None
        self._times_asked = Counter[str]()
        self._counting = threading.Lock()

    @property
    def responses(self) -> list[Response]:
        """List the responses so far, without the judge's."""
        return [each.response for each in self.exchanges if each.response and not each.request.judge]

    def send(self, request: Request) -> Response:
        with self._logged(request) as exchange:
            exchange.response = exchange.response or self.client_for(request).send(exchange.request)
            return exchange.response

    async def send_async(self, request: Request) -> Response:
        with self._logged(request) as exchange:
            exchange.response = exchange.response or await self.client_for(request).send_async(exchange.request)
            return exchange.response

    async def relay(self, request: AppRequest) -> Response:
        """Pass on what an app's SDK asked for."""
        return await self.send_async(Request(self.caller, request.messages, request.options, app=request))

    def refuse(self, message: str) -> None:
        """Log a request that was turned away. That fails the case, whatever the app makes of the error."""
        self.exchanges.append(Exchange(Request(self.caller, [], {}), failed("bad_request", message)))

    def forget(self, exchanges: list[Exchange]) -> None:
        """Take calls out of the log, so that asking them again replaces their replies in the recording."""
        for exchange in exchanges:
            self.exchanges.remove(exchange)
            self._count(exchange.request, -1)

    def client_for(self, request: Request) -> Client:
        return self.judgement.client if self.judgement and request.judge else self.client

    @contextmanager
    def _logged(self, request: Request) -> Iterator[Exchange]:
        """Log a call and time it. It comes with its response already if the case has no time left for it."""
        is_recorded = self.client_for(request).is_recorded
        is_timed = not request.judge  # The judge's time is not the model's.
        if is_recorded:
            request = request._replace(occurrence=self._count(request, +1))
            if is_timed and self.clock.limit:
                request = request._replace(timeout=self.clock.seconds_left())
        exchange = Exchange(request)
        self.exchanges.append(exchange)
        if is_timed and self.clock.seconds_left() <= 0:
            exchange.response = failed("timeout", "the case's time ran out")
        if not is_recorded:
            yield exchange
            return
        with self.clock.paused():
            yield exchange
            if is_timed and exchange.response:
                self.clock.add(exchange.response)

    def _count(self, request: Request, change: int) -> int:
        """Count how often the case has made this very request."""
        lasting = strip_volatile(request)
        parts: list[object] = [lasting.messages, lasting.options, request.judge]
        if request.app:
            parts += [request.app.api, request.kept_model or self.caller.model]
        key = json.dumps(parts, sort_keys=True)
        with self._counting:
            self._times_asked[key] += change
            return self._times_asked[key]


@dataclass(frozen=True, eq=False, repr=False)
class CaseChat:
    """The `chat` that tasks, targets, tests and the judge call. It turns their messages into the case's requests.

    Attributes:
        params: Options that each request gets, unless the call gives its own.
        is_judge: Whether it asks the case's judge in place of the model under test.
        is_fresh: Whether a resumed run must ask again, and not use a recorded reply.
        on_response: Sees each response before the caller does, and may raise.
    """

    context: CaseContext
    params: Mapping[str, Any] | None = None
    is_judge: bool = False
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
            request = request._replace(caller=judgement.caller, judge=judgement.model, is_fresh=self.is_fresh)
        if not context.client_for(request).is_recorded:
            return request
        timeout = options.pop("timeout", None)
        if not self.is_judge:
            context.fake.calls.append(ChatCall(list(messages), dict(options)))
        options.pop("model", None)  # The run chooses the model.
        if options.pop("stream", None):
            raise ValueError("a chat returns whole replies, so it cannot stream")
        # The caller may change its own messages while this request waits in a queue, so it takes a copy.
        messages, options = json.loads(dumps([messages, options]))
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise TypeError("a chat takes a list of messages, each a dict with a role and content")
        return request._replace(messages=messages, options=options, timeout=timeout)
