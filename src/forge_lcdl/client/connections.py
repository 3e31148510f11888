"""Deciding where a live request goes, and putting together the chain that takes it there."""

import asyncio
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor, public_url
from forge_lcdl.client.endpoint import Endpoint, endpoint_for
from forge_lcdl.client.forwarding import until_hang_up
from forge_lcdl.client.limits import Breaker, Budget, Retrying, Send
from forge_lcdl.core.config import BenchmarkRunConfig, usable_jobs
from forge_lcdl.core.exchange import Caller, Request, Response
from forge_lcdl.core.settings import ModelSettings, SettingsBook
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile
from forge_lcdl.providers.wire import short_model_name
from forge_lcdl.types import Chat, Message

if TYPE_CHECKING:
    from forge_lcdl.client.gateway import Gateway


class Connection(NamedTuple):
    """One model at one server. All that use it share its pauses, its stop and what was learned of it."""

    model_id: str
    url: str
    gateway: "Gateway"
    send: Send


class _Destination(NamedTuple):
    """`app_server` is the scheme and host that an app named. Without one, the settings and the profile say where."""

    name: str
    settings: ModelSettings
    profile: LlmEnvProfile
    app_server: str | None


class Connections:
    """All of a run's connections are within one limit on calls in flight, and one budget."""

    def __init__(self, config: BenchmarkRunConfig, settings: SettingsBook, redactor: Redactor) -> None:
        self._config = config
        self._settings = settings
        self._redactor = redactor
        self._slots = asyncio.Semaphore(usable_jobs(config))
        self.budget = Budget(config.max_calls, config.max_cost)
        self._connecting = asyncio.Lock()
        self._by_caller: dict[tuple[str, str | None, LlmEnvProfile | None, str | None], Connection] = {}
        self._by_destination: list[tuple[_Destination, Connection]] = []
        self._retrying: list[Retrying] = []
        self._stop_reason: str | None = None

    def stop(self, reason: str) -> None:
        """Send nothing more, on any connection."""
        self._stop_reason = self._stop_reason or reason

    def pause_left(self) -> float:
        """Give the seconds until no model is held back by a rate limit."""
        return max((retrying.pause_left() for retrying in self._retrying), default=0)

    def of_suite(self, suite_key: str) -> list[Connection]:
        return [found for key, found in list(self._by_caller.items()) if key[0] == suite_key and found.model_id]

    async def to_gateway(self, caller: Caller) -> Connection:
        """Connect our own chat to the caller's model. Raises SetupError."""
        return self._priced(await self._connection(caller, caller.model, None))

    async def for_request(self, request: Request) -> Connection:
        """Raises SetupError."""
        caller, app = request.caller, request.app
        name = caller.model if request.kept_model is None else request.kept_model
        app_server = None
        if app and not app.follows_variables and not self._settings.of(caller.scope, name or "").base_url:
            app_server = public_url(urlsplit(app.url)._replace(path="").geturl())
        connection = await self._connection(caller, name, app_server)
        return connection if request.role == "side" else self._priced(connection)

    def _priced(self, connection: Connection) -> Connection:
        if self._config.max_cost is not None and not connection.gateway.has_price:
            way_out = "set [tool.lcdl.models] in pyproject.toml"
            raise SetupError(f"--lcdl-max-cost needs a price for {connection.model_id}: {way_out}")
        return connection

    async def _connection(self, caller: Caller, name: str | None, app_server: str | None) -> Connection:
        """Find or make a connection. No name means the default model, and an empty one that the server chooses."""
        key = (caller.scope.key, name, caller.profile, app_server)
        if key not in self._by_caller:
            profile = caller.profile or read_certificator_profile()
            model = profile.model if name is None else name
            destination = _Destination(model, self._settings.of(caller.scope, model), profile, app_server)
            async with self._connecting:
                found = next((found for known, found in self._by_destination if known == destination), None)
                if found is None:
                    found = await self._connect(caller, destination, needs_name=name is None)
                    self._by_destination.append((destination, found))
            self._by_caller[key] = found
        return self._by_caller[key]

    async def _connect(self, caller: Caller, destination: _Destination, *, needs_name: bool) -> Connection:
        # aiohttp is slow to import, and a live run of probes or of unrelated tests needs none of it.
        from forge_lcdl.client.gateway import Gateway, only_model

        name, settings, profile, app_server = destination
        if app_server:
            endpoint = Endpoint(app_server, profile.timeout_sec, is_apps_own=True)
        else:
            endpoint = endpoint_for(settings, profile, self._redactor, needs_key=caller.profile is None)
        if needs_name and not name:
            offered = await only_model(endpoint, self._redactor)
            name = short_model_name(offered)
            settings = self._settings.of(caller.scope, name)
            named = _Destination(name, replace(settings, model=settings.model or offered), profile, None)
            return await self._connect(caller, named, needs_name=False)
        gateway = Gateway(endpoint, settings, name, self._redactor)
        breaker = Breaker()
        budgeted = partial(self.budget.send, gateway.send)
        retrying = Retrying(budgeted, self._slots, stopped=lambda: self._stop_reason or breaker.reason)
        self._retrying.append(retrying)
        return Connection(
            name, endpoint.base_url, gateway, partial(breaker.send, partial(until_hang_up, retrying.send))
        )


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
