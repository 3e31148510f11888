"""A trial: one case, on one arm, asked once. Each gives one row of the report."""

from enum import Enum
from typing import NamedTuple


class Unnamed(Enum):
    """What an arm has in place of a model's name."""

    DEFAULT = "whichever model the environment names or the gateway offers"
    APP = "whichever models an intercepted app asks for"
    FAKE = "no model, as the replies are scripted"
    PROBE = "no model, as a probe asks none"


class Arm(NamedTuple):
    """What is put to the test, and gets a verdict of its own."""

    model: str | Unnamed
    variant: str | None = None

    @property
    def name(self) -> str | None:
        """The model's name, where the user gave it."""
        return self.model if isinstance(self.model, str) else None

    @property
    def is_app(self) -> bool:
        return self.model is Unnamed.APP

    @property
    def asks_a_model(self) -> bool:
        return self.model is not Unnamed.PROBE


class CaseRef(NamedTuple):
    """A case without its content: small enough to pass between processes."""

    position: int  # in its suite
    case_id: str
    task_id: str
    contract_version: str


class Trial(NamedTuple):
    case: CaseRef
    arm: Arm
    repeat: int
    number: int  # its place in the report
