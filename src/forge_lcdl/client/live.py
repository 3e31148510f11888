"""A live run's replies: through breaker, retry and budget to the gateway, and then into the recording."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, make_cache_folder
from forge_lcdl._util.json import digest
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.threads import fulfil, result_of
from forge_lcdl.client.connections import Connection, Connections
from forge_lcdl.client.replay import GatewayUse, ReplayClient, as_apps_failure, slot_of, with_settings
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import APP_MODEL, FIXTURE_REPEAT, Caller, Request, Response, Scope, failed
from forge_lcdl.recording.key import Lookup, Slot
from forge_lcdl.recording.recording import Line, Recording

# With these fields a request builds on an earlier one, which the provider keeps only for a while.
_BUILDS_ON_A_REPLY = ("previous_response_id", "conversation")


class _Overlaps:
    """Measures how far a case's calls overlap. A replay answers at once, so it must be told."""

    def __init__(self) -> None:
        self._open = Counter[Slot]()
        self._covered: dict[Slot, list[tuple[float, float]]] = defaultdict(list)

    @contextmanager
    def of(self, slot: Slot) -> Iterator[Callable[[float], float]]:
        """Surround one call. The function takes its seconds as it ends, and says how many earlier calls took up."""
        self._open[slot] += 1
        try:
            yield partial(self._cover, self._covered[slot])
        finally:
            self._open[slot] -= 1
            if not self._open[slot]:
                del self._open[slot], self._covered[slot]

    @staticmethod
    def _cover(covered: list[tuple[float, float]], seconds: float) -> float:
        end = monotonic()
        start = first = end - seconds
        overlap = 0.0
        while covered and covered[-1][1] > start:
            first, last = covered.pop()
            overlap += last - max(first, start)
        covered.append((min(first, start), end))
        return overlap


class LiveClient(ReplayClient):
    """Asks each request once in a run, and saves its reply as it arrives."""

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        super().__init__(config, redactor)
        self._connections = Connections(config, self._settings, redactor)
        self._partial_suites: set[str] = set()
        # By suite, these are the replies that a partial run kept out of its recording.
        self._set_aside = Counter[str]()
        self._sent: set[Slot] = set()
        self._resumed: set[Slot] = set()
        self._embeddings: dict[object, tuple[Recording, Line]] = {}
        self._in_flight: dict[object, asyncio.Event] = {}
        self._overlaps = _Overlaps()
        self._tasks: set[asyncio.Task[Response]] = set()

    def send(self, request: Request) -> Response:
        return _reply_in(background_loop().submit(self._send(request)))

    async def send_async(self, request: Request) -> Response:
        """Send from any loop. A call is paid for, so it goes on and is saved even if its waiter is cancelled."""
        loop = background_loop()
        if loop.is_current:
            task = asyncio.create_task(self._send(request))
            self._tasks.add(task)  # The loop holds a task only weakly.
            task.add_done_callback(self._tasks.discard)
            return await asyncio.shield(task)
        waiter: Future[Response] = Future()
        sending = loop.submit(self._send(request))
        sending.add_done_callback(lambda sent: fulfil(waiter, partial(_reply_in, sent)))
        return await asyncio.wrap_future(waiter)

    def prepare(self, caller: Caller) -> str:
        # Whether a model needs a gateway of ours is not known before an app asks for it.
        name = caller.model_id
        if not caller.is_app and (caller.scope.uses_chat or self._settings.of(caller.scope, name or "").base_url):
            name = background_loop().run(self._connections.to_gateway(caller)).model_id
        super().prepare(caller)
        return name or APP_MODEL

    def note_selection(self, scope: Scope) -> None:
        self._partial_suites.add(scope.key)

    def notes(self, scope: Scope) -> list[str]:
        count = self._set_aside[scope.key]
        if not count:
            return []
        return [
            f"only a part of the suite ran, so the recording keeps its earlier replies and {count:,} new went to "
            ".lcdl_cache; --lcdl-resume asks only for what it lacks, and a whole run replaces them"
        ]

    def spent(self, scope: Scope) -> dict[str, Any]:
        return self._connections.budget.spent_on(scope.key)

    def activity(self) -> tuple[float | None, bool, float]:
        return *self._connections.budget.spent_so_far(), self._connections.pause_left()

    def gateways(self, scope: Scope) -> dict[str, GatewayUse]:
        return {
            connection.model_id: GatewayUse(connection.gateway.settings_in_force(), connection.gateway.adaptations)
            for connection in self._connections.of_suite(scope.key)
        }

    def knows_cost(self, caller: Caller) -> bool:
        if caller.is_app or not caller.scope.uses_chat:
            return True  # Its price depends on where the app sends it.
        return background_loop().run(self._connections.to_gateway(caller)).gateway.has_price

    def was_sent(self, caller: Caller) -> bool:
        return slot_of(caller, caller.model or "") in self._sent

    def close(self, *, at_once: bool) -> None:
        """Send no more. Calls in flight are paid for, so unless told otherwise wait until they are saved."""
        self._connections.stop("the run has ended")
        try:
            if self._in_flight and not at_once:
                background_loop().run(self._drain())
        finally:
            super().close(at_once=at_once)

    async def _drain(self) -> None:
        while self._in_flight:
            await next(iter(self._in_flight.values())).wait()

    def _prepare_to_write(self, recording: Recording) -> None:
        if recording.path.parent == self._cache:
            with suppress(OSError):  # The recording in it will fail with a message of its own.
                make_cache_folder(self._cache)
        recording.open()

    async def _send(self, request: Request) -> Response:
        try:
            caller = request.caller
            connection = await self._connections.for_request(request)
            model_id = caller.model_id or (await self._connections.to_gateway(caller)).model_id
            return await self._answer(self._lookup(request, model_id, connection.model_id, connection.url), connection)
        except SetupError as error:
            return as_apps_failure(error, request)

    async def _answer(self, lookup: Lookup, connection: Connection) -> Response:
        request = lookup.request
        identity = _identity_of(lookup)
        while identity in self._in_flight:
            await self._in_flight[identity].wait()
        known = None if request.is_fresh else self._known_reply(lookup)
        if known:
            return known
        if identity in self._embeddings:
            return self._saved(lookup, self._reply(*self._embeddings[identity], lookup))
        if request.may_restart and lookup.slot in self._resumed and any(map(request.options.get, _BUILDS_ON_A_REPLY)):
            return failed("replay_miss", "this builds on a recorded reply, which the provider may have forgotten")
        self._in_flight[identity] = asyncio.Event()
        try:
            with self._overlaps.of(lookup.slot) as overlap_of:
                reply = await connection.send(request)
                overlap = overlap_of(reply.seconds) if request.role in ("test", "auxiliary", "side") else 0.0
            reply = replace(
                reply, overlap=overlap, sent_to=(lookup.conditions.get("model"), lookup.conditions.get("url"))
            )
            if reply.failure_kind != "stopped":
                self._sent.add(slot_of(request.caller, request.caller.model or ""))
            return self._saved(lookup, with_settings(reply, lookup.settings)) if reply.is_from_model else reply
        finally:
            self._in_flight.pop(identity).set()

    def _known_reply(self, lookup: Lookup) -> Response | None:
        """Find the reply that this trial has already had in this run, or on resuming the recorded one."""
        scope = lookup.request.caller.scope
        own = self.recording_of(scope)
        for recording in (own, self._aside(scope)) if self._set_aside[scope.key] else (own,):
            line = recording.given(lookup)
            if line:
                return self._reply(recording, line, lookup)
        for recording, its_lookup in self._places(lookup) if self._config.resume else ():
            line = recording.find(its_lookup)
            if line:
                self._keep(lookup, recording, line)
                self._resumed.add(lookup.slot)
                return self._reply(recording, line, its_lookup)
        return None

    def _saved(self, lookup: Lookup, reply: Response) -> Response:
        """Save a reply wherever it belongs, and return it. If it cannot be saved, the run stops."""
        for recording, its_lookup in self._places(lookup):
            try:
                saved = self._save(recording, its_lookup, reply)
            except OSError as error:
                cause = f"cannot save replies to {display_path(recording.path)}: {error.strerror or error}"
                self._connections.stop(cause)
                return replace(reply, ok=False, body=cause, failure_kind="not_saved", generated=reply.body, http=None)
            if lookup.request.is_embedding and not reply.is_unfinished:
                self._embeddings[_identity_of(lookup)] = saved
        return reply

    def _save(self, recording: Recording, lookup: Lookup, reply: Response) -> tuple[Recording, Line]:
        scope = lookup.request.caller.scope
        if scope.key not in self._partial_suites:
            return recording, recording.save(lookup, reply)
        line = recording.save_if_new(lookup, reply)
        if line:
            return recording, line
        self._set_aside[scope.key] += 1
        return self._aside(scope), self._aside(scope).save(lookup, reply)

    def _aside(self, scope: Scope) -> Recording:
        return self._open(self._cached(scope, "{suite}.asked-again.jsonl"))


def _identity_of(lookup: Lookup) -> object:
    """Give what is equal for two requests that must get the same reply, as from two xdist workers."""
    request, slot = lookup.request, lookup.slot
    if request.is_embedding:
        return request.key.exact, digest(lookup.conditions)
    return slot.case if slot.repeat == FIXTURE_REPEAT else slot, request.key.loose, request.occurrence


def _reply_in(sending: Future[Response]) -> Response:
    try:
        return result_of(sending)
    except CancelledError:
        return failed("stopped", "the process is ending")
