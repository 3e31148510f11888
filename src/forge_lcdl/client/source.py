"""Fake, replay or live? This file alone decides."""

from pathlib import Path

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.own import OwnChat
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller, Client, Mode
from forge_lcdl.types import Chat


def mode_of(config: BenchmarkRunConfig, recording: Path | None) -> Mode:
    """Where the replies of a suite with this recording come from."""
    if config.live:
        return "live"
    if recording is not None:
        return "replay"
    return "fake"


def open_run_client(config: BenchmarkRunConfig, redactor: Redactor) -> ReplayClient:
    """The source that a run's suites share, for whatever is not faked. Under xdist only the controller has it."""
    if config.dry_run:
        from forge_lcdl.client.dry_run import DryRunClient

        return DryRunClient(config, redactor)
    if not config.live:
        return ReplayClient(config, redactor)
    from forge_lcdl.client.live import LiveClient  # slow to import, and most runs are offline

    return LiveClient(config, redactor)


def pick_source(caller: Caller, run_source: Client, fake: Client, own_chat: Chat | None = None) -> Client:
    """The source of one case's or test's replies."""
    source = fake if caller.scope.mode == "fake" else run_source
    if own_chat is not None:
        return OwnChat(own_chat, source)
    return source
