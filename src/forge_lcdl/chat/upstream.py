"""One model behind an OpenAI-compatible gateway, as a chat that makes exactly one request a call."""

import json
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forge_lcdl._errors import SetupError
from forge_lcdl._secrets import note_said, public_url, redact, redact_message, redact_values
from forge_lcdl._text import listing
from forge_lcdl.chat.dialect import Dialect
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.settings import Endpoint, ModelSettings
from forge_lcdl.chat.transport import Route, TransportError
from forge_lcdl.chat.wire import Refusal, read_response, short_model_name
from forge_lcdl.types import Message

_FIELD_IS_UNKNOWN = re.compile("unknown|unrecognized|unsupported|not supported|extra_forbidden|not permitted|too large")


class GatewayChat:
    def __init__(self, endpoint: Endpoint, settings: ModelSettings, model: str | None) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._url = endpoint.url("chat/completions")
        self._route = Route(self._url, endpoint.headers)
        self._dialect = Dialect(settings.json_mode)
        self._learning = threading.Lock()
        self.public_url = public_url(self._url)
        self.model = settings.model or model or self._only_model()
        self.adaptations: list[str] = []

    def __call__(self, messages: list[Message], *, timeout: float | None = None, **options: Any) -> Reply:
        dialect = self._dialect
        body = {**dialect.request(messages, options), "model": self.model}
        note_said(text := json.dumps(body))
        limit = min(self._endpoint.timeout, timeout or self._endpoint.timeout)
        started = time.monotonic()
        try:
            read = read_response(self._route.request(self._url, text.encode(), limit))
        except TransportError as error:
            passing = error.kind in ("unreachable", "request_timeout")
            message = f"{self.public_url}: {redact_message(str(error))}"
            read = failed(error.kind, message, retry="backoff" if passing else None)
        reply = self._learn(read, dialect, body) if isinstance(read, Refusal) else read
        if reply.failure_kind == "wrong_url":
            reply = replace(reply, body=f"{self.public_url}: {reply.body}")
        return replace(
            reply, source="live", seconds=time.monotonic() - started, cost_usd=self._settings.cost(reply.usage)
        )

    def settings_in_force(self) -> dict[str, Any]:
        """What would reproduce this model's requests, without any secret."""
        settings = self._settings
        return {
            "url": redact(self.public_url),
            "model": short_model_name(self.model),
            "json_mode": self._dialect.json_mode,
            "params": redact_values(settings.params),
            "price": settings.price,
        }

    def _learn(self, refusal: Refusal, used: Dialect, sent: Mapping[str, Any]) -> Reply:
        if change := used.after_refusal(sent, refusal.text, refusal.param):
            with self._learning:
                if self._dialect == used:  # else another call has learned it first
                    self._dialect, note = change
                    self.adaptations.append(note)
            return replace(refusal.reply, retry="now")
        named = {refusal.param, *(re.findall(r"\w+", refusal.text) if _FIELD_IS_UNKNOWN.search(refusal.text) else ())}
        if refusal.reply.retry is None and named & (sent.keys() - {"messages", "model"}):
            return replace(refusal.reply, failure_kind="rejected_field")
        return refusal.reply

    def _only_model(self) -> str:
        ask = "name a model with LLM_MODEL or --lcdl-model"
        try:
            response = self._route.request(self._endpoint.url("models"), None, self._endpoint.timeout)
            if response.status != 200:
                raise ValueError(f"HTTP {response.status}")
            names = [str(entry["id"]) for entry in json.loads(response.body)["data"]]
        except (TransportError, ValueError, LookupError, TypeError) as error:
            cause = redact_message(str(error))
            raise SetupError(f"{ask}: {public_url(self._endpoint.url('models'))} gave no list ({cause})") from None
        if len(names) != 1:
            raise SetupError(f"{ask}: the gateway offers {redact_message(listing(sorted(names), 40)) or 'none'}")
        return names[0]
