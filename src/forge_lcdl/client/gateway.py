"""One model behind a gateway. Each call makes exactly one request."""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.secrets import Redactor, public_url
from forge_lcdl._util.text import listing
from forge_lcdl.client.endpoint import Endpoint
from forge_lcdl.client.transport import Route, TransportError
from forge_lcdl.core.exchange import AppRequest, Request, Response, failed
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.dialect import Dialect, schema_key
from forge_lcdl.providers.errors import Refusal
from forge_lcdl.providers.pricing import Pricing
from forge_lcdl.providers.wire import json_body, read_response, short_model_name

_FIELD_IS_UNKNOWN = "unknown|unrecognized|unsupported|not supported|extra_forbidden|not permitted|too large"


class Gateway:
    def __init__(self, endpoint: Endpoint, settings: ModelSettings, model: str, redactor: Redactor) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._redactor = redactor
        self._url = endpoint.url("chat/completions")
        self._reported_url = self._url
        self._route = Route(self._url)
        self._dialect = Dialect(settings.json_mode)
        self.model = settings.model or model
        self.adaptations: list[str] = []
        self._schemas_sent: set[str] = set()
        self._has_answered = False
        self._is_learning = False
        self._learner = asyncio.Lock()
        self._pricing = Pricing(settings, self._url, self.model)
        redactor.protect_url(self._route.proxy or "")

    @property
    def has_price(self) -> bool:
        """Whether the user or genai-prices gives this model a price, so that it is known before any call."""
        return self._pricing.is_known

    async def send(self, call: Request) -> Response:
        if call.app:
            return await self._relay(call, call.app)
        if self._is_learning:
            # One call finds out what the gateway takes, and the others wait rather than be refused alike.
            async with self._learner:
                if self._is_learning:
                    reply = await self._send(call)
                    self._is_learning = reply.retry == "now"
                    return reply
        return await self._send(call)

    async def _send(self, call: Request) -> Response:
        dialect = self._dialect
        body = {**dialect.request(call.messages, call.options), "model": self.model}
        self._schemas_sent.add(schema_key(call.options))
        started = time.monotonic()
        reply = await self._post(body, call)
        if isinstance(reply, Refusal):
            reply = self._learn(reply, dialect, call, body)
        return self._finished(reply, self._url, started)

    async def _relay(self, call: Request, request: AppRequest) -> Response:
        """An app's request goes as it is, so a refusal is final."""
        url = self._endpoint.url(request.api)
        self._reported_url = url
        started = time.monotonic()
        reply = await self._post({**request.conversation, **call.options, "model": self.model}, call)
        if isinstance(reply, Refusal):
            reply = reply.reply
        if reply.failure_kind == "unknown_model":  # a 404 for a path that the gateway lacks can read so too
            reply = replace(reply, body=f"{public_url(url)}: {reply.body}")
        return self._finished(reply, url, started)

    def _finished(self, reply: Response, url: str, started: float) -> Response:
        if reply.is_from_model:
            self._has_answered = True
        if reply.may_be_firewall and self._has_answered:
            # The key has worked, so it is this one request that was blocked.
            reply = replace(reply, failure_kind="gateway_error")
        if reply.failure_kind == "wrong_url":
            reply = replace(reply, body=f"{public_url(url)}: {reply.body}")
        return replace(reply, source="live", seconds=time.monotonic() - started)

    async def _post(self, body: Mapping[str, Any], call: Request) -> Response | Refusal:
        url = self._url
        headers = self._endpoint.headers
        api = None
        if call.app:
            api = call.app.api
            url = self._endpoint.url(api)
            headers = self._endpoint.headers_for(call.app)
        text = json.dumps(body)
        self._redactor.note_said(text)
        deadline = min(self._endpoint.timeout, call.timeout or self._endpoint.timeout)
        try:
            response = await self._route.request(url, headers, text.encode(), deadline)
        except TransportError as error:
            message = f"{public_url(url)}: {self._redactor.message(str(error))}"
            may_pass = error.kind in ("unreachable", "request_timeout")
            return failed(error.kind, message, retry="backoff" if may_pass else None)
        reply = read_response(response, self._redactor, body, api)
        usage = json_body(response).get("usage")
        if isinstance(reply, Refusal):
            return replace(reply, reply=self._pricing.priced(reply.reply, usage, response.headers))
        return self._pricing.priced(reply, usage, response.headers)

    def _learn(self, refusal: Refusal, used: Dialect, call: Request, sent: Mapping[str, Any]) -> Response:
        complaint = refusal.complaint
        # Another call may have taught us something since this one was sent.
        is_current = self._dialect.request(call.messages, call.options) == used.request(call.messages, call.options)
        dialect = self._dialect if is_current else used
        change = dialect.after_refusal(call.options, sent, complaint)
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
        """What would reproduce this model's requests, without any secret."""
        return {
            "url": self._redactor.text(public_url(self._reported_url)),
            "model": short_model_name(self.model),
            "json_mode": self._dialect.json_mode_for(self._schemas_sent - {""}),
            "params": self._redactor.values(self._settings.params),
            "price": self._settings.price,
        }


async def only_model(endpoint: Endpoint, redactor: Redactor) -> str:
    """The name of the one model that a gateway offers. Raises SetupError."""
    advice = "name a model with LLM_MODEL or --lcdl-model"
    url = endpoint.url("models")
    route = Route(url)
    redactor.protect_url(route.proxy or "")
    try:
        response = await route.request(url, endpoint.headers, None, endpoint.timeout)
        if response.status != 200:
            raise ValueError(f"HTTP {response.status}")
        names = [str(entry["id"]) for entry in json.loads(response.body)["data"]]
    except (TransportError, ValueError, LookupError, TypeError) as error:
        raise SetupError(f"{advice}: {public_url(url)} gave no list ({redactor.message(str(error))})") from None
    if len(names) != 1:
        offered = redactor.message(listing(sorted(names), 40))
        raise SetupError(f"{advice}: the gateway offers {offered or 'none'}")
    return names[0]
