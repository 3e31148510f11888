"""What a call cost: by the user's price, else the gateway's own figure, else genai-prices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from forge_lcdl._util.secrets import public_url
from forge_lcdl.core.exchange import Extras, Response
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.api import Api, Json, without
from forge_lcdl.providers.usage import cache_writes, price_context, stated_cost
from forge_lcdl.types import Usage

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# The list has these providers, but does not know them by these hosts.
_OTHER_HOSTS = {"openai": r"\w+\.api\.openai\.com", "aws": r"bedrock-mantle\.[\w-]+\.api\.aws"}


class _Listed(NamedTuple):
    """What the list asks for a reply, and for the parts of it that a user's price may leave out. None is unknown."""

    total: float | None = None
    cache_writes: float | None = None
    tools: float | None = None


class Pricing:
    """The prices of one model at one URL. `is_known` says whether there is a price before any call."""

    def __init__(self, settings: ModelSettings, url: str, model: str) -> None:
        self._settings = settings
        self._url = public_url(url)
        self._model = model
        self.is_known = settings.price is not None or self._provider_of(model) is not None

    def priced(self, reply: Response, api: Api, whole: Json, headers: Mapping[str, str]) -> Response:
        """Give the reply its cost, where that comes from, and the extras by which a replay can price it again."""
        written, tools = cache_writes(api.usage(whole)), api.hosted_tools(whole)
        listed = None
        if written or tools:
            listed = self._listed(reply, api, whole)
            extras: Extras = {"cache_write_tokens": written, "cache_write_usd": listed.cache_writes} if written else {}
            reply = replace(reply, extras={**extras, "tools_usd": listed.tools} if tools else extras)
        cost = self._settings.cost(reply)
        if cost is not None:
            return replace(reply, cost_usd=cost, price_source="settings")
        cost = stated_cost(api.usage(whole), headers)
        if cost is not None:
            return replace(reply, cost_usd=cost, price_source="gateway")
        cost = (listed or self._listed(reply, api, whole)).total
        return reply if cost is None else replace(reply, cost_usd=cost, price_source="genai-prices")

    def _listed(self, reply: Response, api: Api, whole: Json) -> _Listed:
        usage = reply.usage
        if usage and usage.prompt_tokens and usage.completion_tokens is not None:
            # The model that answered comes first, since the name that we sent may be a deployment's.
            for model in (reply.model or self._model, self._model):
                provider = self._provider_of(model)
                if provider:
                    with suppress(LookupError, ValueError):  # The list refuses counts that contradict each other.
                        counts = _counts(provider, api, whole, usage)
                        return self._itemized(model, counts, api.hosted_tools(whole), price_context(whole))
        return _Listed()

    def _itemized(self, model: str, counts: Json, tools: Mapping[str, int], context: Mapping[str, str]) -> _Listed:
        """Price each part as the difference that it makes, with the prompt's length kept, as that may set the rates."""
        counts = without(counts, *tools)
        tokens = self._calculate(model, counts, context)
        as_input = without(counts, *(name for name in counts if re.match("cache_.*write", name)))
        surcharge = tokens.total_price - self._calculate(model, as_input, context).total_price
        prompt = self._calculate(model, {"input_tokens": counts["input_tokens"]}, context).input_price
        writes = float(surcharge + prompt * counts["cache_write_tokens"] / counts["input_tokens"])
        # The list would take a tool for which it has no price to be free.
        if any(getattr(tokens.model_price, f"{name}_kcount", None) is None for name in tools):
            return _Listed(cache_writes=writes)
        total = self._calculate(model, {**counts, **tools}, context).total_price
        return _Listed(float(total), writes, float(total - tokens.total_price))

    def _provider_of(self, model: str) -> Any:
        """Find the list's entry for this URL, if it has a price for the model."""
        # The list is slow to load, and has no local server in it.
        if urlsplit(self._url).hostname in _THIS_MACHINE:
            return None
        try:
            return self._calculate(model, {"input_tokens": 1, "output_tokens": 1}, {}).provider
        except (ImportError, LookupError, ValueError):
            return None

    def _calculate(self, model: str, counts: Json, context: Mapping[str, str]) -> Any:
        import genai_prices

        host = urlsplit(self._url).hostname or ""
        named = [name for name, pattern in _OTHER_HOSTS.items() if re.fullmatch(pattern, host)]
        # Never by name alone, which would price a self-hosted model as a hosted one.
        where: Json = {"provider_id": named[0]} if named else {"provider_api_url": self._url}
        return genai_prices.calc_price(genai_prices.Usage(**counts), model, price_context=context, **where)


def _counts(provider: Any, api: Api, whole: Json, usage: Usage) -> Json:
    """Count all that the list reads in a reply, such as audio. We count too, since it misses some, as of compaction."""
    counts: Json = {}
    for flavor in (api.price_flavor, "default"):
        with suppress(ValueError):
            counts = vars(provider.extract_usage(whole, api_flavor=flavor)[1])
            break
    ours = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "cache_read_tokens": usage.cached_tokens,
        "cache_write_tokens": cache_writes(api.usage(whole)),
    }
    return counts | {name: max(count or 0, counts.get(name, 0)) for name, count in ours.items()}
