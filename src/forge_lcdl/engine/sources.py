"""A run's live and replayed replies. Under xdist only the controller has them, and workers ask it.

What only such replies need is imported on first use, so that a run on fakes starts quickly.
"""

import shlex
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl._files import project_root, shown
from forge_lcdl.chat.reply import Reply, failed, merge_options
from forge_lcdl.engine.asking import ORDINARY_TESTS, Asker, uses_fakes
from forge_lcdl.engine.plan import DEFAULT_MODEL, SuiteInfo, path_for
from forge_lcdl.env import variable
from forge_lcdl.types import Message
from forge_lcdl.verdicts.results import FAKE_MODEL

if TYPE_CHECKING:
    from forge_lcdl.chat.recording import Recording
    from forge_lcdl.chat.settings import ModelSettings
    from forge_lcdl.chat.upstream import GatewayChat
    from forge_lcdl.engine.live import Lines

_GRACE_SECONDS = 1.0


class Chats:
    def __init__(self, config: BenchmarkRunConfig) -> None:
        self._config, self._home = config, Path.cwd()
        self._lock = threading.Lock()
        self._idle = threading.Condition()
        self._in_flight = 0
        self._lines: Lines | None = None
        self._settings: dict[str, dict[str, ModelSettings]] = {}
        self._recordings: dict[Path, Recording] = {}
        self._recording_of: dict[str, Recording] = {}
        self.asked: dict[tuple[str, str], set[tuple[str, int]]] = defaultdict(set)

    def models(self, suite: SuiteInfo) -> Sequence[str]:
        if uses_fakes(suite, self._config):
            return [FAKE_MODEL]
        if suite.models or self._config.live:
            return suite.models or [DEFAULT_MODEL]
        named = variable("LLM_MODEL")
        return [named] if named else self._recording(suite).models(suite.suite_id) or [DEFAULT_MODEL]

    def model_id(self, asker: Asker) -> str | None:
        """The name of the model that will answer. It sets up all that asking needs, or raises SetupError."""
        if uses_fakes(asker.suite, self._config):
            return FAKE_MODEL
        model_id = self._open_lines().of(asker).model_id if self._config.live else asker.model or None
        self._model_settings(asker.suite, asker.model)
        self._recording(asker.suite)
        return model_id

    def ask(self, asker: Asker, occurrence: int, messages: list[Message], options: Mapping[str, Any]) -> Reply:
        from forge_lcdl.chat.recording import Slot, fingerprint

        model_id = self.model_id(asker) or ""
        settings, recording = self._model_settings(asker.suite, model_id), self._recording(asker.suite)
        options = merge_options(options, settings.params)
        timeout = options.pop("timeout", None)
        slot = Slot(asker.suite.suite_id, model_id, asker.case_id, asker.repeat, occurrence)
        request = fingerprint(settings.model or model_id, messages, options)
        if (self._config.resume or not self._config.live) and (saved := recording.find(slot, request)):
            return saved
        if not self._config.live:
            cause = f"no recorded reply in {shown(recording.path)}: {recording.why_missing(slot, request)}"
            return failed("replay_miss", f"{cause}. Record it with: {self._command_to_record(asker)}")
        lines = self._open_lines()
        self._count_in_flight(+1)
        try:
            reply = lines.of(asker).chat(messages, timeout=timeout, **options)
            if reply.failure_kind != "stopped":
                self.asked[asker.suite.suite_id, asker.model].add((asker.case_id, asker.repeat))
            if reply.is_from_model:
                try:
                    recording.save(slot, request, reply)
                except OSError as error:
                    lines.stop_reason = f"cannot save replies to {shown(recording.path)}: {error.strerror or error}"
                    return replace(
                        reply, ok=False, body=lines.stop_reason, failure_kind="not_saved", generated=reply.body
                    )
            return reply
        finally:
            self._count_in_flight(-1)

    def _count_in_flight(self, change: int) -> None:
        with self._idle:
            self._in_flight += change
            self._idle.notify_all()

    def _command_to_record(self, asker: Asker) -> str:
        suite, config = asker.suite, self._config
        reference = shown(suite.files[0]) if suite.files else suite.suite_id
        words = ["pytest", *([asker.case_id] if suite.suite_id == ORDINARY_TESTS else ["--lcdl-suite", reference])]
        words += ["--live", "--lcdl-resume"]
        words += ["--lcdl-model", asker.model] if asker.model else []
        words += ["--lcdl-repeat", str(config.repeat)] if config.repeat > 1 else []
        words += ["--lcdl-recording", shown(config.recording)] if config.recording else []
        return shlex.join(words)

    def _open_lines(self) -> "Lines":
        with self._lock:
            if not self._lines:
                from forge_lcdl.engine.live import Lines

                self._lines = Lines(self._config, self._model_settings)
            return self._lines

    def _model_settings(self, suite: SuiteInfo, model: str) -> "ModelSettings":
        from forge_lcdl.chat.settings import ModelSettings, read_model_settings

        if suite.suite_id not in self._settings:
            suites_own = read_model_settings(suite.files[0].parent) if suite.files else {}
            self._settings[suite.suite_id] = read_model_settings(self._home) | suites_own
        return self._settings[suite.suite_id].get(model) or ModelSettings()

    def _recording(self, suite: SuiteInfo) -> "Recording":
        with self._lock:
            if suite.suite_id not in self._recording_of:
                from forge_lcdl.chat.recording import Recording

                path = suite.recording or self._cache() / path_for("{suite}.jsonl", suite.suite_id).name
                if not (recording := self._recordings.get(path.resolve())):
                    recording = Recording(path)
                    if self._config.live:
                        recording.prepare()
                self._recording_of[suite.suite_id] = self._recordings[path.resolve()] = recording
            return self._recording_of[suite.suite_id]

    def _cache(self) -> Path:
        folder = project_root(self._home) / ".lcdl_cache"
        with suppress(OSError):  # the recording in it will fail with a message of its own
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder

    def gateways(self, suite: SuiteInfo) -> dict[str, "GatewayChat"]:
        """The gateways that a suite has been connected to, by model id."""
        return self._lines.gateways(suite) if self._lines else {}

    def close(self, *, at_once: bool) -> None:
        """Send no more. Calls in flight are paid for, so unless told otherwise give them a moment to be saved."""
        if self._lines:
            self._lines.stop_reason = self._lines.stop_reason or "the run has ended"
        with self._idle:
            self._idle.wait_for(lambda: not self._in_flight, 0 if at_once else _GRACE_SECONDS)
        for recording in list(self._recordings.values()):
            with suppress(OSError, SetupError):  # left unsorted, it still holds every reply
                recording.close()
