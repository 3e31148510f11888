"""Fake, replay or live? This file alone decides."""

from pathlib import Path

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._secrets import Redactor
from forge_lcdl.chat.call import Caller, Source
from forge_lcdl.chat.own import OwnChat
from forge_lcdl.chat.recorded import RecordedSource
from forge_lcdl.chat.reply import Mode
from forge_lcdl.types import Chat


def mode_of(config: BenchmarkRunConfig, recording: Path | None) -> Mode:
    """Where the replies of a suite with this recording come from."""
    if config.live:
        return "live"
    if recording is not None:
        return "replay"
    return "fake"


def open_run_source(config: BenchmarkRunConfig, redactor: Redactor) -> RecordedSource:
    """The source that a run's suites share, for whatever is not faked. Under xdist only the controller has it."""
    if config.dry_run:
        from forge_lcdl.chat.dry import DrySource

        return DrySource(config, redactor)
    if not config.live:
        return RecordedSource(config, redactor)
    from forge_lcdl.chat.live import LiveSource  # slow to import, and most runs are offline

    return LiveSource(config, redactor)


def pick_source(caller: Caller, run_source: Source, fake: Source, own_chat: Chat | None = None) -> Source:
    """The source of one case's or test's replies."""
    source = fake if caller.scope.mode == "fake" else run_source
    if own_chat is not None:
        return OwnChat(own_chat, source)
    return source
