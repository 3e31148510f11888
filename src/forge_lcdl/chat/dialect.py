"""Fitting a request to what one gateway takes, and learning that from its refusals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from forge_lcdl.chat.call import TOKEN_CAPS
from forge_lcdl.types import Message

_NAMES_JSON_MODE = re.compile(
    r"response[_ ]?(format|schema|mime)|json[_ ](schema|object|mode)|structured.output|grammar"
)
# This refusal names response_format too, but it is about the prompt.
_WANTS_THE_WORD = re.compile(r"word .?json")
# This refusal is about a token cap's value, so its other name would not help.
_CAP_IS_TOO_HIGH = re.compile("too large|at most|less than")
_OTHER_CAP = dict(zip(TOKEN_CAPS, reversed(TOKEN_CAPS), strict=True))
_NOT_IN_STRICT_MODE = {"allOf", "oneOf", "not", "if", "patternProperties", "propertyNames", "prefixItems", "default"}


@dataclass(frozen=True)
class Dialect:
    """What one gateway takes in a request. The defaults hold until it refuses something.

    Attributes:
        json_mode: The most that it takes as a `response_format`: "json_schema", "json_object" or "none".
        renames_cap: Whether it wants the cap on tokens under its other name.
        takes_temperature: Whether it takes a `temperature`.
    """

    json_mode: str = "json_schema"
    renames_cap: bool = False
    takes_temperature: bool = True

    def request(self, messages: list[Message], options: Mapping[str, Any]) -> dict[str, Any]:
        """The body to send: the messages and options, changed only as far as this gateway needs."""
        body = {**options, "messages": messages}
        if not self.takes_temperature:
            body.pop("temperature", None)
        if self.renames_cap:
            body = {_OTHER_CAP.get(name, name): value for name, value in body.items()}
        self._fit_response_format(body)
        # Gateways refuse json_object unless the prompt has the word.
        if _mode(body) == "json_object" and not _mentions_json(messages):
            body["messages"] = [{"role": "system", "content": "Reply with JSON."}, *messages]
        return body

    def _fit_response_format(self, body: dict[str, Any]) -> None:
        mode = _mode(body)
        if mode == "json_schema":
            wanted = body["response_format"].get("json_schema") or {}
            schema = wanted.get("schema") or {}
            if self.json_mode == "json_schema":
                if schema.get("type") == "object" and _fits_strict_mode(schema):
                    wanted = {"strict": True, **wanted}
                body["response_format"] = {"type": "json_schema", "json_schema": dict(wanted)}
            elif self.json_mode == "json_object" and schema.get("type", "object") == "object":
                body["response_format"] = {"type": "json_object"}
            else:
                del body["response_format"]
        elif mode == "json_object" and self.json_mode == "none":
            del body["response_format"]

    def after_refusal(self, sent: Mapping[str, Any], error: str, param: str) -> tuple["Dialect", str] | None:
        """The dialect to try next and the change in words, if the error names something that can be changed.

        `sent` is the refused body, `error` the gateway's message, and `param` the field that it blames, if any.
        """
        culprit = re.split(r"\W", param)[0]
        if culprit in sent:
            # Then any other field in the error is only mentioned, or echoed.
            sent = {culprit: sent[culprit]}

        refused_caps = [name for name in TOKEN_CAPS if name in sent and name in error]
        if refused_caps and not self.renames_cap and not _CAP_IS_TOO_HIGH.search(error):
            cap = refused_caps[0]
            return replace(self, renames_cap=True), f"sent {_OTHER_CAP[cap]}, as {cap} was refused"

        if "temperature" in sent and "temperature" in error:
            return replace(self, takes_temperature=False), "left out temperature, as it was refused"

        mode = _mode(sent)
        if mode and _NAMES_JSON_MODE.search(error) and not _WANTS_THE_WORD.search(error):
            if mode == "json_schema":
                return replace(self, json_mode="json_object"), "asked for json_object, as json_schema was refused"
            return replace(self, json_mode="none"), "asked for plain text, as json_object was refused"
        return None


def _mode(body: Mapping[str, Any]) -> str | None:
    """The kind of JSON reply that a body asks for, if any."""
    wanted = body.get("response_format")
    if isinstance(wanted, dict) and wanted.get("type") in ("json_schema", "json_object"):
        return str(wanted["type"])
    return None


def _mentions_json(messages: list[Message]) -> bool:
    return any("json" in str(message.get("content")).lower() for message in messages)


def _fits_strict_mode(schema: Any) -> bool:
    """Strict mode needs every object closed and all of its properties required."""
    if not isinstance(schema, dict) or _NOT_IN_STRICT_MODE & schema.keys():
        return False
    if "$ref" in schema:
        return len(schema) == 1
    kinds = schema.get("type", ())
    properties = schema.get("properties", {})
    if not kinds and "anyOf" not in schema:
        return False
    closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
    if "object" in kinds and not closed:
        return False
    definitions = {**schema.get("$defs", {}), **schema.get("definitions", {})}
    parts = [*properties.values(), *definitions.values(), *schema.get("anyOf", ())]
    if "array" in kinds:
        parts.append(schema.get("items"))
    return all(_fits_strict_mode(part) for part in parts)
