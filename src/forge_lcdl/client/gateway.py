"""One model behind a gateway. Each call makes exactly one request."""

import asyncio
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._util.clock import monotonic
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor, public_url
from forge_lcdl._util.text import listing
from forge_lcdl.client.endpoint import Endpoint
from forge_lcdl.client.forwarding import Outgoing, StreamRelay, outgoing
from forge_lcdl.client.transport import TransportError, route_to
from forge_lcdl.core.exchange import AppRequest, Request, Response, failed, merge_options
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.env import DEFAULT_TIMEOUT_SEC
from forge_lcdl.providers.api import object_at
from forge_lcdl.providers.dialect import Dialect, schema_key
from forge_lcdl.providers.errors import Refusal
from forge_lcdl.providers.pricing import Pricing
from forge_lcdl.providers.wire import APIS, CHAT, read_response, short_model_name, whole_reply
from forge_lcdl.types import Usage

_FIELD_IS_UNKNOWN = "unknown|unrecognized|unsupported|not supported|extra_forbidden|not permitted|too large"


# An app's own timeout usually ends a call first. This one is for a client that has none.
_PATIENCE_WITH_AN_APP = 600.0
# To a side call, such as one that looks a model up, these are answers that the app may well expect.
_ANSWERS_TO_A_SIDE_CALL = (400, 404, 409, 422)


class Gateway:
    def __init__(self, endpoint: Endpoint, settings: ModelSettings, model: str, redactor: Redactor) -> None:
        self.model = settings.model or model
        self.adaptations: list[str] = []
        self._endpoint = endpoint
        self._settings = settings
        self._redactor = redactor
        self._url = self._reported_url = endpoint.url("chat/completions")
        self._route = None if endpoint.is_apps_own else route_to(self._url)
        self._dialect = Dialect(settings.json_mode)
        self._gives_stream_usage = True
        self._counts_tokens = False
        self._schemas_sent: set[str] = set()
        self._urls_that_answered: set[str] = set()
        self._is_learning = False
        self._learner = asyncio.Lock()
        self._pricing = Pricing(settings, self._url, self.model)

    @property
    def has_price(self) -> bool:
        """Tell whether the user or genai-prices gives this model a price, so that it is known before any call."""
        return self._pricing.is_known

    async def send(self, request: Request) -> Response:
        if request.app:
            return await self._forward(request, request.app)
        request = request._replace(options=merge_options(request.options, self._settings.params))
        if self._is_learning:
            # One call finds out what the gateway takes, and the others wait rather than be refused alike.
            async with self._learner:
                if self._is_learning:
                    reply = await self._ask(request)
                    self._is_learning = reply.retry == "now"
                    return reply
        return await self._ask(request)

    async def _ask(self, request: Request) -> Response:
        """Send a request of our own chat's, in the form that this gateway takes."""
        dialect = self._dialect
        fields = {**dialect.request(request.messages, request.options), "model": self.model}
        self._schemas_sent.add(schema_key(request.options))
        sent = Outgoing("POST", self._url, self._endpoint.headers(), json.dumps(fields).encode(), fields)
        reply = await self._exchange(sent, request)
        return self._learn(reply, dialect, request, fields) if isinstance(reply, Refusal) else reply

    async def _forward(self, request: Request, app: AppRequest) -> Response:
        """Send an app's request. A refusal is final, unless it is of the one field that we add."""
        asks_usage = app.is_stream and app.hides_usage and self._gives_stream_usage
        sent = outgoing(request, self._endpoint, self._settings, self.model, asks_usage=asks_usage)
        self._reported_url = sent.url if request.takes_params else self._reported_url
        found = await self._exchange(sent, request)
        reply = found.reply if isinstance(found, Refusal) else found
        status = reply.http.status if reply.http else None
        if request.link and request.link.relayed:
            return replace(reply, retry=None)  # The app has seen a part of this stream.
        if asks_usage and isinstance(found, Refusal) and found.complaint.mentions("stream_options|include_usage"):
            self._gives_stream_usage = False
            return replace(reply, retry="now")
        if request.role == "side" and (reply.ok or status in _ANSWERS_TO_A_SIDE_CALL):
            return Response(True, "", source="live", seconds=reply.seconds, cost_usd=0.0, http=reply.http)
        if status and 300 <= status < 400:
            return replace(reply, failure_kind="redirected")  # The app's client may follow it.
        return reply

    async def _exchange(self, sent: Outgoing, request: Request) -> Response | Refusal:
        app, link = request.app, request.link
        api = APIS[app.api] if app else CHAT
        route = self._route or route_to(sent.url, app)
        self._redactor.protect_url(route.proxy or "")
        self._redactor.note_said(sent.body.decode(errors="replace"))
        if link:
            link.tell("sent")
        started = monotonic()
        try:
            http = await route.request(sent, self._deadline(request), StreamRelay(api, link) if link else None)
        except TransportError as error:
            message = f"{public_url(sent.url)}: {self._redactor.message(str(error))}"
            retry: Any = "backoff" if error.kind in ("unreachable", "request_timeout") else None
            lost = failed(error.kind, message, retry=retry, source="live", seconds=monotonic() - started)
            return replace(lost, was_cut_short=error.was_sent)
        seconds = monotonic() - started
        whole, has_ended = whole_reply(api, http)
        found = read_response(api, http, whole, sent.fields, self._redactor)
        reply = found.reply if isinstance(found, Refusal) else found
        if reply.ok and not has_ended:
            cause = "the stream broke off before its end"
            reply = failed("gateway_error", cause, retry="backoff", usage=reply.usage, was_cut_short=True)
        self._counts_tokens |= reply.usage is not None
        if self._counts_tokens and reply.ok and object_at(api.usage(whole)).get("total_tokens") == 0:
            # Some gateways never count. From one that does, as on a hit in its cache, 0 means 0.
            reply = replace(reply, usage=reply.usage or Usage(0, 0))
        reply = self._pricing.priced(self._in_view_of_url(reply, sent.url), api, whole, http.headers)
        reply = replace(reply, source="live", seconds=seconds, http=http if app else None)
        return replace(found, reply=reply) if isinstance(found, Refusal) else reply

    def _deadline(self, request: Request) -> Callable[[], float]:
        """Give a function for the seconds that are left. An app's stream may go on as long as it is not silent."""
        app, limit = request.app, self._endpoint.timeout
        if app and limit == DEFAULT_TIMEOUT_SEC:
            limit = max(_PATIENCE_WITH_AN_APP, 2 * (app.timeout or 0))
        end = monotonic() + min(math.inf if app and app.is_stream else limit, request.timeout or math.inf)
        return lambda: min(limit, end - monotonic())

    def _in_view_of_url(self, reply: Response, url: str) -> Response:
        url = public_url(url)
        if reply.is_from_model:
            self._urls_that_answered.add(url)
        elif reply.may_be_one_off and url in self._urls_that_answered:
            return replace(reply, failure_kind="gateway_error")  # It is this one request that was blocked or not found.
        elif reply.failure_kind == "wrong_url" or (
            reply.failure_kind == "unknown_model" and url != public_url(self._url)
        ):
            return replace(reply, body=f"{url}: {reply.body}")
        return reply

    def _learn(self, refusal: Refusal, used: Dialect, request: Request, sent: Mapping[str, Any]) -> Response:
        complaint = refusal.complaint
        # Another call may have taught us something since this one was sent.
        is_current = self._dialect.request(request.messages, request.options) == used.request(
            request.messages, request.options
        )
        dialect = self._dialect if is_current else used
        change = dialect.after_refusal(request.options, sent, complaint)
        if change:
            if is_current:
                self._is_learning = True
                self._dialect, note = change
                if note not in self.adaptations:
                    self.adaptations.append(note)
            return replace(refusal.reply, retry="now")

        optional_fields = sent.keys() - {"messages", "model"}
        is_named = any(complaint.mentions(rf"\b{re.escape(name)}\b") for name in optional_fields)
        is_blamed = complaint.param in optional_fields or (is_named and complaint.mentions(_FIELD_IS_UNKNOWN))
        if refusal.reply.retry is None and is_blamed:
            return replace(refusal.reply, failure_kind="rejected_field")
        return refusal.reply

    def settings_in_force(self) -> dict[str, Any]:
        """Gather what would reproduce this model's requests, without any secret."""
        return {
            "url": self._redactor.text(public_url(self._reported_url)),
            "model": short_model_name(self.model),
            "json_mode": self._dialect.json_mode_for(self._schemas_sent - {""}),
            "params": self._redactor.values(self._settings.params),
            "price": self._settings.price,
        }


async def only_model(endpoint: Endpoint, redactor: Redactor) -> str:
    """Name the one model that a gateway offers. Raises SetupError."""
    advice = "name a model with LLM_MODEL or --lcdl-model"
    url = endpoint.url("models")
    route = route_to(url)
    redactor.protect_url(route.proxy or "")
    try:
        response = await route.request(Outgoing("GET", url, endpoint.headers(), b"", {}), lambda: endpoint.timeout)
        if response.status != 200:
            raise ValueError(f"HTTP {response.status}")
        names = [str(entry["id"]) for entry in json.loads(response.body)["data"]]
    except (TransportError, ValueError, LookupError, TypeError) as error:
        raise SetupError(f"{advice}: {public_url(url)} gave no list ({redactor.message(str(error))})") from None
    if len(names) != 1:
        offered = redactor.message(listing(sorted(names), 40))
        raise SetupError(f"{advice}: the gateway offers {offered or 'none'}")
    return names[0]
