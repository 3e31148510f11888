"""What the process that runs items tells the process that reports on them. Without xdist, they are one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import pytest

from forge_lcdl._errors import SetupError
from forge_lcdl.engine.asking import Asker, ChatSource
from forge_lcdl.engine.plan import SuiteInfo, Unit


class SuiteManifest(NamedTuple):
    info: SuiteInfo
    nodeid: str
    total: int
    selected: Mapping[str, Unit]  # by node id
    to_ask: Sequence[str]
    needs_live: bool  # every selected case is left out for want of --live


class Manifest(NamedTuple):
    suites: Sequence[SuiteManifest]
    ordinary_tests: Asker | None  # if any of them will need the gateway or a recording
    chunks: Sequence[int | None]  # for each collected item, where workers look ahead
    mistake: str | None


class ControllerLink(Protocol):
    @property
    def chats(self) -> ChatSource: ...

    def announce(self, manifest: Manifest) -> None: ...

    def claim_chunk(self, chunk: int) -> bool:
        """Whether the whole of this chunk is sure to be run by the caller, and safe to look ahead in."""

    def is_decided(self, suite_id: str, model: str | None) -> bool: ...


@contextmanager
def mistakes_as_usage_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
