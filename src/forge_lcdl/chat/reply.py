"""What we know of a call's reply, beyond the public `ChatResult`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from forge_lcdl.types import ChatResult, ToolCall

Mode = Literal["fake", "replay", "live"]

CUT_OFF = ("length", "model_length", "max_tokens")
# Failures that are the model's doing: they are scored and recorded like any other reply.
MODEL_FAULTS = frozenset({"cut_off", "empty", "filtered", "not_json", "prompt_too_long", "refused"})


class LostCalls(Sequence[ToolCall]):
    """The tool calls of a reply that was recorded without them. Reading them is a miss, which `message` words."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.were_read = False

    def __repr__(self) -> str:
        return "<tool calls that were not recorded>"

    def __len__(self) -> int:
        self._miss()

    def __getitem__(self, index: object) -> NoReturn:
        self._miss()

    def _miss(self) -> NoReturn:
        self.were_read = True
        raise LookupError(self.message)


@dataclass(frozen=True)
class Reply(ChatResult):
    source: Mode | None = None  # None for a user's own chat
    generated: str | None = None  # what the model wrote, where the call counts as failed
    seconds: float = 0.0  # without queueing and rate-limit pauses
    cost_usd: float | None = None
    price_source: str | None = None  # where the cost comes from: "settings", "gateway" or "genai-prices"
    warning: str | None = None  # why a replayed reply may flatter its model
    retries: int = 0
    retry: Literal["now", "backoff", "pause"] | None = None
    retry_after: float | None = None
    may_be_firewall: bool = False  # a 403 that gives no sign of a bad key
    whole: Mapping[str, Any] | None = field(default=None, repr=False)  # a gateway's response to an app's request
    is_aside: bool = False  # it answers an embedding, or a request for a model other than the one under test
    given: Any = field(default=None, repr=False)  # what a user's own chat returned, as it was

    @property
    def is_from_model(self) -> bool:
        return self.ok or self.failure_kind in MODEL_FAULTS

    @property
    def text(self) -> str | None:
        """What the model wrote, if anything."""
        return self.body if self.ok else self.generated


def failed(kind: str, message: str, **fields: Any) -> Reply:
    return Reply(False, message, failure_kind=kind, **fields)
