"""What shapes a reply besides its request: where it went, and how. A recording keeps these beside each reply."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from forge_lcdl._json import digest
from forge_lcdl._secrets import public_url
from forge_lcdl.chat.settings import ModelSettings

Conditions = dict[str, Any]

_HASH_LENGTH = 8
_CREDENTIAL = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


def conditions_of(settings: ModelSettings, options: Mapping[str, Any], gateway_url: str | None) -> Conditions:
    """`gateway_url` is None in a replay, which knows only a `base_url` of the model's own."""
    conditions: Conditions = {}
    url = settings.base_url or gateway_url
    if url:
        conditions["url"] = _url_hash(url)
    if settings.base_url:
        conditions["has_base_url"] = True
    if "response_format" in options:
        conditions["json_mode"] = settings.json_mode
    # A header may choose the provider. A credential does not, and must be free to change.
    headers = {name.lower(): value for name, value in settings.headers.items() if not _CREDENTIAL.search(name)}
    if headers:
        conditions["headers"] = digest(headers, _HASH_LENGTH)
    field_order = list(_field_names(options))
    if field_order:
        conditions["field_order"] = digest(field_order, _HASH_LENGTH)
    return conditions


def beta_features(headers: Mapping[str, str]) -> Conditions:
    """The features that an app's SDK switches on by a header."""
    betas = sorted(value for name, value in headers.items() if name.lower().endswith("-beta"))
    return {"betas": betas} if betas else {}


def changed_conditions(old: Conditions | None, new: Conditions) -> Iterator[str]:
    """How a call's conditions differ from a recorded reply's, in words. An entry that has none always fits."""
    if old is None:
        return
    if old.get("url") != new.get("url"):
        if old.get("has_base_url") or new.get("has_base_url"):
            yield "the model's base_url changed"
        elif "url" in new:
            yield "the gateway's URL changed"
    if old.get("json_mode") != new.get("json_mode"):
        yield f"json_mode changed from {old.get('json_mode')} to {new.get('json_mode')}"
    if old.get("headers") != new.get("headers"):
        yield "the model's headers changed"
    if old.get("betas") != new.get("betas"):
        yield "the app's beta header changed"
    if old.get("field_order") != new.get("field_order"):
        yield "the order of a schema's fields changed"


@lru_cache(maxsize=64)
def _url_hash(url: str) -> str:
    """A hash, since a recording is committed and a host's name may be private."""
    address = public_url(url.strip()).rstrip("/").removesuffix("/chat/completions")
    version = parse_qs(url.partition("?")[2]).get("api-version")
    return digest([address, version], _HASH_LENGTH)


def _field_names(value: Any) -> Iterator[str]:
    """The fields of every schema in a value, in the order in which a model would write them."""
    if isinstance(value, list):
        for item in value:
            yield from _field_names(item)
    elif isinstance(value, dict):
        if isinstance(value.get("properties"), dict):
            yield from value["properties"]
        for key in sorted(value):
            if isinstance(value[key], dict | list):
                yield from _field_names(value[key])
