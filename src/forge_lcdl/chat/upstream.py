"""One model behind an OpenAI-compatible gateway. Each call makes exactly one request."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._secrets import Redactor, public_url
from forge_lcdl._text import listing
from forge_lcdl.chat.blame import Refusal
from forge_lcdl.chat.call import Call
from forge_lcdl.chat.dialect import Dialect
from forge_lcdl.chat.endpoint import Endpoint
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.settings import ModelSettings
from forge_lcdl.chat.transport import Route, TransportError
from forge_lcdl.chat.wire import read_response, short_model_name

_FIELD_IS_UNKNOWN = re.compile("unknown|unrecognized|unsupported|not supported|extra_forbidden|not permitted|too large")


class Upstream:
    def __init__(self, endpoint: Endpoint, settings: ModelSettings, model: str, redactor: Redactor) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._redactor = redactor
        self._url = endpoint.url("chat/completions")
        self._route = Route(self._url)
        self._dialect = Dialect(settings.json_mode)
        self.model = settings.model or model
        self.adaptations: list[str] = []
        redactor.protect_url(self._route.proxy or "")

    async def send(self, call: Call) -> Reply:
        dialect = self._dialect
        body = {**dialect.request(call.messages, call.options), "model": self.model}
        started = time.monotonic()
        reply = await self._post(body, call.timeout)
        if isinstance(reply, Refusal):
            reply = self._learn(reply, dialect, body)
        if reply.failure_kind == "wrong_url":
            reply = replace(reply, body=f"{public_url(self._url)}: {reply.body}")
        cost = self._settings.cost(reply.usage)
        return replace(reply, source="live", seconds=time.monotonic() - started, cost_usd=cost)

    async def _post(self, body: Mapping[str, Any], timeout: float | None) -> Reply | Refusal:
        text = json.dumps(body)
        self._redactor.note_said(text)
        deadline = min(self._endpoint.timeout, timeout or self._endpoint.timeout)
        try:
            response = await self._route.request(self._url, self._endpoint.headers, text.encode(), deadline)
        except TransportError as error:
            message = f"{public_url(self._url)}: {self._redactor.message(str(error))}"
            may_pass = error.kind in ("unreachable", "request_timeout")
            return failed(error.kind, message, retry="backoff" if may_pass else None)
        return read_response(response, self._redactor)

    def _learn(self, refusal: Refusal, used: Dialect, sent: Mapping[str, Any]) -> Reply:
        change = used.after_refusal(sent, refusal.text, refusal.param)
        if change:
            if self._dialect == used:  # else another call has learned it first
                self._dialect, note = change
                self.adaptations.append(note)
            return replace(refusal.reply, retry="now")
        blamed = {refusal.param}
        if _FIELD_IS_UNKNOWN.search(refusal.text):
            blamed.update(re.findall(r"\w+", refusal.text))
        optional_fields = sent.keys() - {"messages", "model"}
        if refusal.reply.retry is None and blamed & optional_fields:
            return replace(refusal.reply, failure_kind="rejected_field")
        return refusal.reply

    def settings_in_force(self) -> dict[str, Any]:
        """What would reproduce this model's requests, without any secret."""
        return {
            "url": self._redactor.text(public_url(self._url)),
            "model": short_model_name(self.model),
            "json_mode": self._dialect.json_mode,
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
