"""A live run's replies: through breaker, retry and budget to the gateway, and then into the recording."""

import asyncio
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.threads import fulfil, result_of
from forge_lcdl.client.endpoint import endpoint_for
from forge_lcdl.client.limits import Breaker, Budget, Retrying, Send, usable_jobs
from forge_lcdl.client.replay import GatewayUse, RecordingLookup, ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import APP_MODEL, Caller, Request, Response, Scope, failed
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.types import Chat, Message

if TYPE_CHECKING:
    from forge_lcdl.client.gateway import Gateway


class _ConnectionKey(NamedTuple):
    """Suites that reach a model the same way share its pauses, its stop and what was learned of it."""

    name: str
    settings: ModelSettings
    profile: LlmEnvProfile


class _Connection(NamedTuple):
    model_id: str
    url: str
    upstream: "Gateway"
    send: Send


class LiveClient(ReplayClient):
    """All of a run's models are within one limit on calls in flight, and one budget."""

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        super().__init__(config, redactor)
        self._slots = asyncio.Semaphore(usable_jobs(config))
        self._budget = Budget(config.max_calls, config.max_cost)
        self._connecting = asyncio.Lock()
        self._by_caller: dict[tuple[str, str | None, LlmEnvProfile | None], _Connection] = {}
        self._by_way: list[tuple[_ConnectionKey, _Connection]] = []
        self._sent: set[tuple[object, ...]] = set()
        self._tasks: set[asyncio.Task[Response]] = set()
        self._in_flight = 0
        self._settled = asyncio.Event()
        self._stop_reason: str | None = None

    def send(self, call: Request) -> Response:
        return _reply_in(background_loop().submit(self._send(call)))

    async def send_async(self, call: Request) -> Response:
        """A call is paid for, so it goes on and is saved even if its waiter is cancelled."""
        loop = background_loop()
        if loop.is_current:
            task = asyncio.create_task(self._send(call))
            self._tasks.add(task)  # the loop holds a task only weakly
            task.add_done_callback(self._tasks.discard)
            return await asyncio.shield(task)
        waiter: Future[Response] = Future()
        sending = loop.submit(self._send(call))
        sending.add_done_callback(lambda sent: fulfil(waiter, partial(_reply_in, sent)))
        return await asyncio.wrap_future(waiter)

    def prepare(self, caller: Caller) -> str:
        if caller.is_app:
            self._check_some_gateway(caller)
            model_id = APP_MODEL
        else:
            model_id = background_loop().run(self._connection(caller)).model_id
        self._recording(caller.scope)
        return model_id

    def gateways(self, scope: Scope) -> dict[str, GatewayUse]:
        found = {}
        for (suite_id, _, _), connection in list(self._by_caller.items()):
            if suite_id == scope.suite_id:
                upstream = connection.upstream
                found[connection.model_id] = GatewayUse(upstream.settings_in_force(), upstream.adaptations)
        return found

    def knows_cost(self, caller: Caller) -> bool:
        return caller.is_app or background_loop().run(self._connection(caller)).upstream.has_price

    def was_sent(self, caller: Caller) -> bool:
        return _trial_key(caller) in self._sent

    def close(self, *, at_once: bool) -> None:
        """Send no more. Calls in flight are paid for, so unless told otherwise wait until they are saved."""
        self._stop_reason = self._stop_reason or "the run has ended"
        try:
            if self._by_caller and not at_once:
                background_loop().run(self._drain())
        finally:
            super().close(at_once=at_once)

    async def _drain(self) -> None:
        while self._in_flight:
            self._settled.clear()
            await self._settled.wait()

    def _check_some_gateway(self, caller: Caller) -> None:
        """An app's models are not known before it asks, but they need somewhere to go."""
        models = self._settings.models(caller.scope)
        if not any(settings.base_url for settings in models.values()):
            profile = caller.profile or read_certificator_profile()
            endpoint_for(ModelSettings(), profile, self._redactor, needs_key=caller.profile is None)

    async def _send(self, call: Request) -> Response:
        try:
            reply = await self._resume_or_ask(call)
        except SetupError as error:
            if not call.app:
                raise
            reply = failed("bad_config", str(error))
        return reply

    async def _route(self, call: Request) -> tuple[str, _Connection]:
        """The model that a call is filed under, and the connection to the one that is asked."""
        caller = call.caller
        if caller.is_app:
            return APP_MODEL, await self._connection(caller._replace(model=call.kept_model))
        model_id = caller.model or (await self._connection(caller)).model_id
        if call.kept_model:
            caller = caller._replace(model=call.kept_model)
        return model_id, await self._connection(caller)

    async def _resume_or_ask(self, call: Request) -> Response:
        model_id, connection = await self._route(call)
        filed = self._file(call, model_id, connection.model_id, connection.url)
        if self._config.resume and not call.is_fresh:
            saved = filed.find()
            if saved:
                return saved
        self._in_flight += 1
        try:
            reply = await connection.send(filed.call)
            if reply.failure_kind != "stopped":
                self._sent.add(_trial_key(call.caller))
            return self._save(filed, reply)
        finally:
            self._in_flight -= 1
            self._settled.set()

    def _save(self, filed: RecordingLookup, reply: Response) -> Response:
        if not reply.is_from_model:
            return reply
        try:
            filed.recording.save(filed.lookup, reply, in_selection=filed.lookup.slot.suite in self._selections)
        except OSError as error:
            self._stop_reason = (
                f"cannot save replies to {display_path(filed.recording.path)}: {error.strerror or error}"
            )
            return replace(reply, ok=False, body=self._stop_reason, failure_kind="not_saved", generated=reply.body)
        return reply

    async def _connection(self, caller: Caller) -> _Connection:
        key = (caller.scope.suite_id, caller.model, caller.profile)
        if key not in self._by_caller:
            async with self._connecting:
                self._by_caller[key] = await self._shared_connection(caller)
        return self._by_caller[key]

    async def _shared_connection(self, caller: Caller) -> _Connection:
        profile = caller.profile or read_certificator_profile()
        name = caller.model or profile.model
        way = _ConnectionKey(name, self._settings.of(caller.scope, name), profile)
        for known, connection in self._by_way:
            if known == way:
                return connection
        connection = await self._connect(caller, way)
        self._by_way.append((way, connection))
        return connection

    async def _connect(self, caller: Caller, way: _ConnectionKey) -> _Connection:
        # aiohttp is slow to import, and a live run of probes or of unrelated tests needs none of it.
        from forge_lcdl.client.gateway import Gateway, only_model
        from forge_lcdl.providers.wire import short_model_name

        endpoint = endpoint_for(way.settings, way.profile, self._redactor, needs_key=caller.profile is None)
        if not way.name:
            offered = await only_model(endpoint, self._redactor)
            name = short_model_name(offered)
            settings = self._settings.of(caller.scope, name)
            settings = replace(settings, model=settings.model or offered)
            return await self._connect(caller, _ConnectionKey(name, settings, way.profile))
        upstream = Gateway(endpoint, way.settings, way.name, self._redactor)
        if self._config.max_cost is not None and not upstream.has_price:
            raise SetupError(f"--lcdl-max-cost needs a price for {way.name}: set [tool.lcdl.models] in pyproject.toml")
        breaker = Breaker()
        budgeted = partial(self._budget.send, upstream.send)
        retrying = Retrying(budgeted, self._slots, stopped=lambda: self._stop_reason or breaker.reason)
        return _Connection(way.name, endpoint.base_url, upstream, partial(breaker.send, retrying.send))


def _reply_in(sending: Future[Response]) -> Response:
    try:
        return result_of(sending)
    except CancelledError:
        return failed("stopped", "the process is ending")


def _trial_key(caller: Caller) -> tuple[object, ...]:
    return caller.scope.suite_id, caller.model, caller.variant, caller.case_id, caller.repeat


@lru_cache(maxsize=32)  # The cache remembers what the gateway refused, and any pause that it asked for.
def chat_for_profile(profile: LlmEnvProfile) -> Chat:
    """Make a live chat for code that runs a task outside any suite. It has no budget, and records nothing."""
    from forge_lcdl.client.gateway import Gateway, only_model

    redactor = Redactor()
    endpoint = endpoint_for(ModelSettings(), profile, redactor, needs_key=False)
    model = profile.model or background_loop().run(only_model(endpoint, redactor))
    retrying = Retrying(Gateway(endpoint, ModelSettings(), model, redactor).send)

    def chat(messages: list[Message], *, timeout: float | None = None, **options: Any) -> Response:
        return background_loop().run(retrying.send(Request(Caller(), messages, options, timeout=timeout)))

    return chat
