"""What the process that runs items tells the process that reports on them. Without xdist, they are one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypedDict

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl.core.exchange import Caller, Client
from forge_lcdl.runner.ledger import Agenda
from forge_lcdl.runner.plan import Trial
from forge_lcdl.runner.stopping import StopRule


class SuiteManifest(NamedTuple):
    agenda: Agenda
    nodeid: str
    trials: Mapping[str, Trial]  # the selected ones, by node id
    deselected: Sequence[str]  # node ids
    needs_live: bool  # every selected case is left out for want of --live


class Manifest(NamedTuple):
    suites: Sequence[SuiteManifest] = ()
    ordinary_tests: Caller | None = None  # if any of them will need the gateway
    mistake: str | None = None


class ReportPayload(TypedDict, total=False):
    """What rides on a trial's pytest report. It is a plain dict, so that it crosses from xdist's workers."""

    row: dict[str, Any]
    signs: dict[str, Any]
    is_skipped: bool
    stop_reason: str
    note: str


class PrefetchPolicy:
    """The items that this process is sure to run, and so may start early. Without xdist, that is all of them."""

    def move_to(self, item: pytest.Item) -> bool:
        """Note that it is this item's turn. Returns whether the share has changed."""
        return False

    def holds(self, item: pytest.Item) -> bool:
        return True


class ControllerLink(Protocol):
    @property
    def source(self) -> Client: ...

    @property
    def share(self) -> PrefetchPolicy: ...

    def announce(self, manifest: Manifest, items: Sequence[pytest.Item]) -> None: ...

    def stop_rule(self, suite_id: str) -> StopRule: ...


@contextmanager
def mistakes_as_usage_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
