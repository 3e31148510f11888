"""The tokens and the cost that a gateway reports, under the names of any API."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from forge_lcdl.core.exchange import Extras
from forge_lcdl.providers.api import object_at
from forge_lcdl.types import Usage

_CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
)
# Anthropic counts these apart from `input_tokens`, and so may a gateway that stands before it.
_WRITTEN_APART = ("cache_creation_input_tokens", "prompt_tokens_details.cache_write_tokens")
_PRICE_CONTEXT = {
    "service_tier": (
        "service_tier",
        "usage.service_tier",
        "serviceTier.type",
        "usageMetadata.serviceTier",
        "usageMetadata.trafficType",
    ),
    "speed": ("usage.speed",),
}
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "thinking_tokens",
)


def read_usage(usage: Any) -> Usage | None:
    """Read a response's `usage`, with cached tokens among the prompt's and reasoning among the completion's."""
    prompt = _prompt_tokens(usage)
    completion = _count(usage, "completion_tokens", "output_tokens")
    if not prompt and not completion:
        return None

    reasoning = _count(usage, *_REASONING)
    total = _count(usage, "total_tokens")
    if prompt and total and total - prompt >= (completion or 0):
        # Some gateways count reasoning only in the total.
        if completion is not None and total - prompt > completion:
            reasoning = reasoning or total - prompt - completion
        completion = total - prompt
    if reasoning and completion is not None and reasoning > completion:
        completion += reasoning

    cached = _count(usage, *_CACHED)
    if cached and prompt:
        cached = min(cached, prompt)
    # No prompt is zero tokens long: such a gateway isn't counting.
    return Usage(prompt or None, completion, cached, reasoning)


def total_usage(usages: Sequence[Usage]) -> Usage | None:
    """Add up each figure that any of them has."""
    if not usages:
        return None
    totals = {}
    for field in fields(Usage):
        counts = [getattr(usage, field.name) for usage in usages]
        known = [count for count in counts if count is not None]
        if known:
            totals[field.name] = sum(known)
    return Usage(**totals)


def total_extras(extras: Sequence[Extras]) -> Extras | None:
    """Add up each figure. One that is unknown in any of them is unknown in all."""
    totals: dict[str, float | None] = {}
    for each in extras:
        for name, figure in each.items():
            so_far = totals.get(name, 0)
            totals[name] = None if so_far is None or figure is None else so_far + figure
    return totals or None


def price_context(whole: Any) -> dict[str, str]:
    """Read the tier and the speed at which a reply was served, in the words of genai-prices."""
    found = ((name, _at(whole, path)) for name, paths in _PRICE_CONTEXT.items() for path in paths)
    return {name: value.lower().removeprefix("on_demand_") for name, value in found if isinstance(value, str)}


def cache_writes(usage: Any) -> int:
    """Count the prompt's tokens that were written to a cache, which some providers charge more for."""
    return _count(usage, *_WRITTEN_APART, "input_tokens_details.cache_write_tokens") or 0


def stated_cost(usage: Any, headers: Mapping[str, str]) -> float | None:
    """Read the gateway's own figure for a call, in US dollars."""
    cost = _dollars(_at(usage, "cost"))
    if cost is None:
        # LiteLLM says 0 for a model whose price it doesn't know.
        return _dollars(headers.get("x-litellm-response-cost")) or None
    if _at(usage, "is_byok"):
        # With the user's own provider key, OpenRouter's figure is only its fee.
        cost += _dollars(_at(usage, "cost_details.upstream_inference_cost")) or 0
    return cost


def _prompt_tokens(usage: Any) -> int | None:
    prompt = _count(usage, "prompt_tokens")
    # Anthropic counts what was read from or written to its cache apart.
    read = _count(usage, "cache_read_input_tokens") or 0
    apart = read + (_count(usage, *_WRITTEN_APART) or 0)
    if prompt is not None:
        # A gateway that renames its fields may leave it so, which the other figures give away.
        uncounted = (_count(usage, "total_tokens") or 0) - prompt - (_count(usage, "completion_tokens") or 0)
        if read > prompt or uncounted >= apart:
            return prompt + apart
        return prompt
    fresh = _count(usage, "input_tokens")
    if fresh is None:
        return None
    return fresh + apart


def _count(usage: Any, *paths: str) -> int | None:
    for path in paths:
        value = _at(usage, path)
        if type(value) is int and 0 <= value < 2**53:
            return value
    return None


def _dollars(value: Any) -> float | None:
    try:
        amount = float(str(value))
    except ValueError:
        return None
    return amount if 0 <= amount < math.inf else None


def _at(value: Any, path: str) -> Any:
    *parents, name = path.split(".")
    return object_at(value, *parents).get(name)
