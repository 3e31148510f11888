"""What a call cost: by the user's price, else the gateway's own figure, else genai-prices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from forge_lcdl._util.secrets import public_url
from forge_lcdl.core.exchange import Response
from forge_lcdl.core.settings import ModelSettings
from forge_lcdl.providers.usage import cache_writes, stated_cost
from forge_lcdl.types import Usage

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Pricing:
    """The prices of one model at one URL. `is_known` says whether there is a price before any call."""

    def __init__(self, settings: ModelSettings, url: str, model: str) -> None:
        self._settings = settings
        self._url = public_url(url)
        self._model = model
        self.is_known = settings.price is not None or self._list_price(model, Usage(1, 1), 0) is not None

    def priced(self, reply: Response, reported: Any, headers: Mapping[str, str]) -> Response:
        """The reply with its cost and where that comes from. `reported` is the response's `usage`, as it came."""
        cost = self._settings.cost(reply.usage)
        if cost is not None:
            return replace(reply, cost_usd=cost, price_source="settings")
        cost = stated_cost(reported, headers)
        if cost is not None:
            return replace(reply, cost_usd=cost, price_source="gateway")
        # The model that answered comes first, since the name that we sent may be a deployment's.
        for model in (reply.model or self._model, self._model):
            cost = self._list_price(model, reply.usage, cache_writes(reported))
            if cost is not None:
                return replace(reply, cost_usd=cost, price_source="genai-prices")
        return reply

    def _list_price(self, model: str, usage: Usage | None, written: int) -> float | None:
        if not usage or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        # The list is slow to load, and has no local server in it.
        if urlsplit(self._url).hostname in _THIS_MACHINE:
            return None
        try:
            import genai_prices
        except ImportError:
            return None
        tokens = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=written,
        )
        try:
            # Never by name alone, which would price a self-hosted model as a hosted one.
            return float(genai_prices.calc_price(tokens, model, provider_api_url=self._url).total_price)
        except (LookupError, ValueError):
            return None
