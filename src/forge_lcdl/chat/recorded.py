"""Replies from recordings. A live run builds on this, since it records and may resume."""

import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl._files import project_root, shown
from forge_lcdl._paths import path_for
from forge_lcdl._secrets import Redactor
from forge_lcdl.chat.call import Call, Caller, Scope, Source, merge_options
from forge_lcdl.chat.conditions import conditions_of
from forge_lcdl.chat.fingerprint import fingerprint
from forge_lcdl.chat.recording import Lookup, Recording, Slot
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.chat.settings import SettingsBook


class Filed(NamedTuple):
    """A call with its model's settings applied, and its place in a recording."""

    call: Call
    recording: Recording
    lookup: Lookup


class GatewayUse(NamedTuple):
    """How a model's gateway was called, for the report."""

    settings: Mapping[str, Any]
    adaptations: Sequence[str]


class RecordedSource(Source):
    is_recorded = True

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor
        self._home = Path.cwd()
        self._settings = SettingsBook(self._home)
        # Worked out now, as a test may change the working folder.
        self._named_recording = config.recording and shown(config.recording)
        self._selections: set[str] = set()
        self._opening = threading.Lock()
        self._recordings: dict[Path, Recording] = {}
        self._recording_of_suite: dict[str, Recording] = {}

    def send(self, call: Call) -> Reply:
        filed = self._file(call, call.caller.model or "")
        saved = filed.recording.find(filed.lookup)
        if saved:
            return saved
        cause = filed.recording.why_missing(filed.lookup)
        missing = f"no recorded reply in {shown(filed.recording.path)}: {cause}"
        return failed("replay_miss", f"{missing}. {self._how_to_record(call.caller)}")

    def prepare(self, caller: Caller) -> str | None:
        self._settings.of(caller.scope, caller.model or "")
        self._recording(caller.scope)
        return caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        return self._recording(scope).models(scope.suite_id)

    def note_selection(self, scope: Scope) -> None:
        """Only some of this suite's cases will be asked."""
        self._selections.add(scope.suite_id)

    def gateways(self, scope: Scope) -> dict[str, GatewayUse]:
        """The gateways that a suite has been connected to, by model id."""
        return {}

    def was_sent(self, caller: Caller) -> bool:
        """Whether any call of this caller has gone to a gateway."""
        return False

    def close(self, *, at_once: bool) -> None:
        for recording in list(self._recordings.values()):
            with suppress(OSError, SetupError):  # left unsorted, it still holds every reply
                recording.close()

    def _file(self, call: Call, model_id: str, gateway_url: str | None = None) -> Filed:
        caller = call.caller
        settings = self._settings.of(caller.scope, model_id)
        call = call._replace(options=merge_options(call.options, settings.params))
        slot = Slot(caller.scope.suite_id, model_id, caller.case_id, caller.repeat, call.occurrence)
        request = fingerprint(settings.model or model_id, call.messages, call.options, self._redactor)
        lookup = Lookup(slot, request, conditions_of(settings, call.options, gateway_url))
        return Filed(call, self._recording(caller.scope), lookup)

    def _recording(self, scope: Scope) -> Recording:
        with self._opening:
            if scope.suite_id not in self._recording_of_suite:
                path = scope.recording or self._default_path(scope)
                self._recording_of_suite[scope.suite_id] = self._open(path)
            return self._recording_of_suite[scope.suite_id]

    def _open(self, path: Path) -> Recording:
        """Suites may share a file, and then they share the object."""
        if path.resolve() not in self._recordings:
            recording = Recording(path)
            if self._config.live:
                recording.prepare()
            self._recordings[path.resolve()] = recording
        return self._recordings[path.resolve()]

    def _default_path(self, scope: Scope) -> Path:
        folder = project_root(self._home) / ".lcdl_cache"
        with suppress(OSError):  # the recording in it will fail with a message of its own
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder / path_for("{suite}.jsonl", scope.suite_id).name

    def _how_to_record(self, caller: Caller) -> str:
        if not caller.scope.selector:
            return "Record it by running the suite with live=True and resume=True"
        words = ["pytest", *caller.scope.selector, "--live", "--lcdl-resume"]
        if caller.model:
            words += ["--lcdl-model", caller.model]
        if self._config.repeat > 1:
            words += ["--lcdl-repeat", str(self._config.repeat)]
        if self._named_recording:
            words += ["--lcdl-recording", self._named_recording]
        return f"Record it with: {shlex.join(words)}"
