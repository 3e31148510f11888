"""A call, whose it is, and what every source of replies offers. `source.send(call)` is the only way to ask a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl.chat.reply import Mode, Reply
from forge_lcdl.env import LlmEnvProfile
from forge_lcdl.types import Message

TOKEN_CAPS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class Scope:
    """What the calls of one suite share. Ordinary tests count as one suite."""

    suite_id: str = ""
    mode: Mode = "fake"
    recording: Path | None = None
    folder: Path | None = None  # where the search for the models' settings starts
    selector: tuple[str, ...] = ()  # the pytest arguments that run it, if any do


class Caller(NamedTuple):
    """Whose call it is."""

    scope: Scope = Scope()
    model: str | None = None  # None leaves the choice to the environment or the gateway
    case_id: str = ""
    repeat: int = 1
    profile: LlmEnvProfile | None = None  # in place of the environment's


class Call(NamedTuple):
    """One request to a model."""

    caller: Caller
    messages: list[Message]
    options: Mapping[str, Any]
    occurrence: int = 1  # tells apart equal requests of one caller
    timeout: float | None = None  # for requests and backoff, but not for queueing or rate-limit pauses


class Source:
    """Where replies come from."""

    # Whether replies are saved or found by their request. Such a source also holds a call to its timeout,
    # and says in each reply how long it took.
    is_recorded = False

    def send(self, call: Call) -> Reply:
        raise NotImplementedError

    def prepare(self, caller: Caller) -> str | None:
        """Set up all that the caller's calls need, and return the name of its model. Raises SetupError."""
        return caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        """The models whose replies could be replayed."""
        return ()


def merge_options(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """`override` wins, under either name of the token cap, and its None removes a field."""
    merged = dict(base)
    if any(name in override for name in TOKEN_CAPS):
        for name in TOKEN_CAPS:
            merged.pop(name, None)
    merged.update(override)
    return {name: value for name, value in merged.items() if value is not None}
