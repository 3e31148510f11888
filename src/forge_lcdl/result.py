"""What running a task returns: `Ok` with the output, or `Err` with a typed failure."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

__all__ = [
    "ConfigFailure",
    "Err",
    "Failure",
    "GatewayFailure",
    "Ok",
    "ParseFailure",
    "SchemaFailure",
    "TransportFailure",
]

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Failure:
    """Why there is no good output. The subclasses say which step failed."""

    message: str
    """The cause, in words for a person."""
    kind: str = ""
    """The finer cause, such as "cut_off". If none is given, it is the usual kind of the class."""
    raw: str | None = None
    """The model's reply, where there was one."""
    # What a re-ask says in place of `message`. Recordings hold those words, so they stay when the message improves.
    _reask_words: str | None = field(default=None, repr=False, compare=False, kw_only=True)
    _usual_kind: ClassVar[str] = "exception"

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", self.kind or self._usual_kind)

    def __str__(self) -> str:
        return self.message


class ConfigFailure(Failure):
    """Nothing could be asked: an unknown task, an input that breaks its contract, or no source of replies."""

    _usual_kind = "bad_config"


class TransportFailure(Failure):
    """The gateway was not reached, or did not answer in time."""

    _usual_kind = "unreachable"


class GatewayFailure(Failure):
    """The gateway answered with an error that is not the model's doing."""

    _usual_kind = "gateway_error"


class ParseFailure(Failure):
    """The model gave no single JSON value: prose, a cut-off or empty reply, a refusal."""

    _usual_kind = "not_json"


class SchemaFailure(Failure):
    """The model's JSON breaks the task's contract."""

    _usual_kind = "off_schema"


@dataclass(frozen=True)
class Ok(Generic[_Value]):
    """A success. Tell it from an `Err` with `isinstance` or `match`."""

    value: _Value
    """The checked output."""


@dataclass(frozen=True)
class Err:
    """A failure, returned instead of raised. Reading its `value` raises an AttributeError that names the cause."""

    error: Failure
    """What went wrong."""

    if not TYPE_CHECKING:

        @property
        def value(self) -> object:
            """A test that reads `.value` unchecked should fail with the real cause."""
            __tracebackhide__ = True
            raise AttributeError(f"the task failed, so it has no value: {self.error!r}")
