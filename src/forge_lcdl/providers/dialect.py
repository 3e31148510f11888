"""Fitting a request to what one gateway takes, and learning that from its refusals."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forge_lcdl.core.exchange import TOKEN_CAPS
from forge_lcdl.providers.errors import Complaint
from forge_lcdl.types import Message

_NAMES_JSON_MODE = (
    r"response[_ ]?(format|schema|mime)|json[_ ](schema|object|mode)|structured.output|grammar|\b(schema|strict)\b"
)
# This refusal is about the kind of format, so no change to the schema would help.
_NAMES_THE_TYPE = r"response_format[. ]type"
# This refusal names response_format too, but it is about the prompt.
_WANTS_THE_WORD = r"word .?json"
# This refusal is about a token cap's value, so its other name would not help.
_CAP_IS_TOO_HIGH = "too large|at most|less than"
_OTHER_CAP = dict(zip(TOKEN_CAPS, reversed(TOKEN_CAPS), strict=True))
_NOT_IN_STRICT_MODE = {"allOf", "oneOf", "not", "if", "patternProperties", "propertyNames", "prefixItems", "default"}
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
}


class _Form(NamedTuple):
    """One way to send a schema."""

    strict: bool
    bounds: bool
    change: str


# Tried in this order. Past the last, the schema is not sent.
_FORMS = (
    _Form(strict=True, bounds=True, change="as it is"),
    _Form(strict=False, bounds=True, change="without strict"),
    _Form(strict=True, bounds=False, change="without its bounds"),
    _Form(strict=False, bounds=False, change="without strict or its bounds"),
)


@dataclass(frozen=True)
class Dialect:
    """What one gateway takes in a request. The defaults hold until it refuses something.

    Attributes:
        json_mode: The most that it takes as a `response_format`: "json_schema", "json_object" or "none".
        renames_cap: Whether it wants the cap on tokens under its other name.
        takes_temperature: Whether it takes a `temperature`.
        takes_json_object: Whether it takes "json_object". Some take only "json_schema".
        forms: For each schema that it has refused, the place in `_FORMS` of the way to send it now.
    """

    json_mode: str = "json_schema"
    renames_cap: bool = False
    takes_temperature: bool = True
    takes_json_object: bool = True
    forms: Mapping[str, int] = field(default_factory=dict)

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
        takes_object = self.takes_json_object and self.json_mode != "none"
        if mode == "json_schema":
            wanted = _wanted(body)
            place = self.forms.get(schema_key(body), 0)
            is_object = (wanted.get("schema") or {}).get("type", "object") == "object"
            if self.json_mode == "json_schema" and place < len(_FORMS):
                body["response_format"] = {"type": "json_schema", "json_schema": _in_form(wanted, _FORMS[place])}
            elif takes_object and is_object:
                body["response_format"] = {"type": "json_object"}
            else:
                del body["response_format"]
        elif mode == "json_object" and not takes_object:
            del body["response_format"]

    def after_refusal(
        self, options: Mapping[str, Any], sent: Mapping[str, Any], error: Complaint
    ) -> tuple["Dialect", str] | None:
        """The dialect to try next and the change in words, if the error names something that can be changed.

        `options` are what the caller asked for, and `sent` is the refused body that was made of them.
        """
        culprit = re.split(r"\W", error.param)[0]
        if culprit in sent:
            # Then any other field in the error is only mentioned, or echoed.
            sent = {culprit: sent[culprit]}

        refused_caps = [name for name in TOKEN_CAPS if name in sent and error.mentions(name)]
        if refused_caps and not self.renames_cap and not error.mentions(_CAP_IS_TOO_HIGH):
            cap = refused_caps[0]
            return replace(self, renames_cap=True), f"sent {_OTHER_CAP[cap]}, as {cap} was refused"

        if "temperature" in sent and error.mentions("temperature"):
            return replace(self, takes_temperature=False), "left out temperature, as it was refused"

        mode = _mode(sent)
        if mode and error.mentions(_NAMES_JSON_MODE) and not error.mentions(_WANTS_THE_WORD):
            if mode == "json_schema":
                return self._with_next_form(options, error)
            return replace(self, takes_json_object=False), "asked for plain text, as json_object was refused"
        return None

    def _with_next_form(self, options: Mapping[str, Any], error: Complaint) -> tuple["Dialect", str]:
        key = schema_key(options)
        wanted = _wanted(options)
        requests = [_in_form(wanted, form) for form in _FORMS]
        if not error.mentions(_NAMES_THE_TYPE):
            for place in range(self.forms.get(key, 0) + 1, len(_FORMS)):
                if requests[place] not in requests[:place]:
                    note = f"sent the schema of {wanted.get('name')} {_FORMS[place].change}, as it was refused"
                    return replace(self, forms={**self.forms, key: place}), note
        dropped = replace(self, forms={**self.forms, key: len(_FORMS)})
        instead = "json_object" if _mode(dropped.request([], options)) else "plain text"
        return dropped, f"asked for {instead}, as json_schema was refused"

    def json_mode_for(self, schemas: Collection[str]) -> str:
        """The most that is still sent for any of these schemas, each given by its `schema_key`."""
        all_dropped = bool(schemas) and all(self.forms.get(key) == len(_FORMS) for key in schemas)
        if self.json_mode == "json_schema" and not all_dropped:
            return "json_schema"
        if self.json_mode != "none" and self.takes_json_object:
            return "json_object"
        return "none"


def schema_key(options: Mapping[str, Any]) -> str:
    """What tells one request's schema from another's. It is empty where the request has none."""
    if _mode(options) != "json_schema":
        return ""
    return json.dumps(_wanted(options).get("schema"))


def _wanted(options: Mapping[str, Any]) -> Mapping[str, Any]:
    return options["response_format"].get("json_schema") or {}


def _in_form(wanted: Mapping[str, Any], form: _Form) -> dict[str, Any]:
    schema = wanted.get("schema") or {}
    if schema and not form.bounds:
        wanted = {**wanted, "schema": _without_bounds(schema)}
    if form.strict and schema.get("type") == "object" and _fits_strict_mode(schema):
        return {"strict": True, **wanted}
    return dict(wanted)


def _without_bounds(schema: Any) -> Any:
    """A looser copy of a schema. Replies are still validated against the original."""
    if isinstance(schema, list):
        return [_without_bounds(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    looser = {keyword: value for keyword, value in schema.items() if keyword not in _BOUNDS}
    for keyword in looser.keys() & {"items", "prefixItems", "additionalProperties", "anyOf", "allOf"}:
        looser[keyword] = _without_bounds(looser[keyword])
    for keyword in looser.keys() & {"properties", "$defs", "definitions"}:
        looser[keyword] = {name: _without_bounds(part) for name, part in looser[keyword].items()}
    return looser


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
