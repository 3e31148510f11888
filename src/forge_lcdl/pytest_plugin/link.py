"""The link between the process that runs items and the one that reports on them. Without xdist they are the same."""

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
    """One suite as it was collected.

    `trials` holds the selected trials by node id, and `deselected` the node ids of the others. `needs_live` says that
    every selected case is skipped for want of --live.
    """

    agenda: Agenda
    nodeid: str
    trials: Mapping[str, Trial]
    deselected: Sequence[str]
    needs_live: bool


class Manifest(NamedTuple):
    """All that collection found. `ordinary_tests` is set if a test outside any suite will need the gateway."""

    suites: Sequence[SuiteManifest] = ()
    ordinary_tests: Caller | None = None
    mistake: str | None = None


class ReportPayload(TypedDict, total=False):
    """What a trial's pytest report carries. It is a plain dict, so that it can cross from xdist's workers."""

    row: dict[str, Any]
    diagnostics: dict[str, Any]
    is_skipped: bool
    as_a_miss: dict[str, Any]
    stop_reason: str
    note: str


class PrefetchPolicy:
    """Says which items this process is sure to run, and so may start early. Without xdist that is all."""

    def move_to(self, item: pytest.Item) -> bool:
        """Note that it is this item's turn. Return True if other items than before may now start early."""
        return False

    def holds(self, item: pytest.Item) -> bool:
        return True


class ControllerLink(Protocol):
    @property
    def client(self) -> Client: ...

    @property
    def prefetch(self) -> PrefetchPolicy: ...

    def announce(self, manifest: Manifest, items: Sequence[pytest.Item]) -> None: ...

    def stop_rule(self, suite_key: str) -> StopRule: ...


@contextmanager
def mistakes_as_usage_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
