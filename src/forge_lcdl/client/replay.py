"""Replies from recordings. A live run builds on this, since it records and may resume."""

import shlex
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, path_for, project_root
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import (
    APP_MODEL,
    Caller,
    Client,
    Request,
    Response,
    Scope,
    failed,
    merge_options,
)
from forge_lcdl.core.settings import ModelSettings, SettingsBook
from forge_lcdl.recording.key import beta_features, conditions_of, fingerprint, strip_volatile
from forge_lcdl.recording.recording import Lookup, Recording, Slot


class RecordingLookup(NamedTuple):
    """A call with its model's settings applied, and its place in a recording."""

    call: Request
    recording: Recording
    lookup: Lookup
    settings: ModelSettings

    def find(self) -> Response | None:
        """The recorded reply. The user's price wins over its recorded cost, as it would over a gateway's."""
        saved = self.recording.find(self.lookup)
        cost = self.settings.cost(saved.usage) if saved else None
        if saved and cost is not None and (cost != saved.cost_usd or not saved.price_source):
            return replace(saved, cost_usd=cost, price_source="settings")
        return saved


class GatewayUse(NamedTuple):
    """How a model's gateway was called, for the report."""

    settings: Mapping[str, Any]
    adaptations: Sequence[str]


class ReplayClient(Client):
    is_recorded = True

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor
        self._home = Path.cwd()
        self._settings = SettingsBook(self._home)
        # Worked out now, as a test may change the working folder.
        self._named_recording = config.recording and display_path(config.recording)
        self._selections: set[str] = set()
        self._opening = threading.Lock()
        self._recordings: dict[Path, Recording] = {}
        self._recording_of_suite: dict[str, Recording] = {}

    def send(self, call: Request) -> Response:
        try:
            return self._replay(call)
        except SetupError as error:
            if not call.app:
                raise
            return failed("bad_config", str(error))

    def prepare(self, caller: Caller) -> str | None:
        self._settings.models(caller.scope)
        self._recording(caller.scope)
        return APP_MODEL if caller.is_app else caller.model

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        return self._recording(scope).models(scope.suite_id)

    def note_selection(self, scope: Scope) -> None:
        """Only some of this suite's cases will be asked."""
        self._selections.add(scope.suite_id)

    def gateways(self, scope: Scope) -> dict[str, GatewayUse]:
        """The gateways that a suite has been connected to, by model id."""
        return {}

    def knows_cost(self, caller: Caller) -> bool:
        """False if the caller's replies are sure to have no cost."""
        if self._settings.of(caller.scope, caller.model or "").price:
            return True
        model_id = APP_MODEL if caller.is_app else caller.model or ""
        return not self._recording(caller.scope).has_only_unpriced(model_id)

    def was_sent(self, caller: Caller) -> bool:
        """Whether any call of this caller has gone to a gateway."""
        return False

    def prune(self, scope: Scope, models: Sequence[str], repeats: int) -> int | None:
        """See `Recording.prune`. Raises SetupError."""
        recording = self._recording(scope)
        try:
            return recording.prune(scope.suite_id, models, repeats)
        except OSError as error:
            raise SetupError(f"cannot prune {display_path(recording.path)}: {error.strerror or error}") from None

    def settings_mistakes(self, scope: Scope) -> list[str]:
        """What a live run would refuse in [tool.lcdl]."""
        try:
            self._settings.models(scope)
        except SetupError as error:
            return str(error).split("\n")
        return []

    def close(self, *, at_once: bool) -> None:
        for recording in list(self._recordings.values()):
            with suppress(OSError, SetupError):  # left unsorted, it still holds every reply
                recording.close()

    def _replay(self, call: Request) -> Response:
        model_id = APP_MODEL if call.caller.is_app else call.caller.model or ""
        for asked in self._models_asked(call, model_id):
            filed = self._file(call, model_id, asked)
            saved = filed.find()
            if saved:
                return saved
        cause = filed.recording.why_missing(filed.lookup)
        missing = f"no recorded reply in {display_path(filed.recording.path)}: {cause}"
        return failed("replay_miss", f"{missing}. {self._how_to_record(call.caller)}")

    def _models_asked(self, call: Request, model_id: str) -> Sequence[str]:
        """The models that a live run may have asked in this call's place. There is at least one."""
        caller = call.caller
        if call.kept_model or not caller.is_app:
            return [call.kept_model or model_id]
        if caller.profile and caller.profile.model:
            return [caller.profile.model]
        # The default model, which only the recording knows.
        return self._recording(caller.scope).chat_models(model_id, caller.case_id, caller.repeat) or [model_id]

    def _file(self, call: Request, model_id: str, asked: str, gateway_url: str | None = None) -> RecordingLookup:
        """The call is filed under `model_id`, and goes to the model `asked`."""
        caller = call.caller
        settings = self._settings.of(caller.scope, asked)
        call = call._replace(options=_options_to_send(call, settings.params))
        slot = Slot(caller.scope.suite_id, model_id, caller.case_id, caller.repeat, call.occurrence, caller.variant)
        lasting = strip_volatile(call)
        request = fingerprint(settings.model or asked, lasting.messages, lasting.options, self._redactor)
        conditions = conditions_of(settings, call.options, gateway_url)
        if call.app:
            request["api"] = call.app.api
            conditions.pop("json_mode", None)  # it shapes only our own requests
            conditions |= beta_features(call.app.headers)
        if call.judge:
            request["judge"] = True
        chat_model = asked if caller.is_app and not call.kept_model else None
        return RecordingLookup(
            call,
            self._recording(caller.scope),
            Lookup(slot, request, conditions, chat_model, caller.scope.reads_tool_calls),
            settings,
        )

    def _recording(self, scope: Scope) -> Recording:
        with self._opening:
            if scope.suite_id not in self._recording_of_suite:
                path = scope.recording or self._default_path(scope)
                self._recording_of_suite[scope.suite_id] = self._open(path)
            return self._recording_of_suite[scope.suite_id]

    def _open(self, path: Path) -> Recording:
        """Suites may share a file, and then they share the object."""
        if path.resolve() not in self._recordings:
            recording = Recording(path, tracks_use=self._config.prune)
            self._prepare_to_write(recording)
            self._recordings[path.resolve()] = recording
        return self._recordings[path.resolve()]

    def _prepare_to_write(self, recording: Recording) -> None:
        if self._config.live:
            recording.prepare()

    def _default_path(self, scope: Scope) -> Path:
        folder = project_root(self._home) / ".lcdl_cache"
        self._make_cache(folder)
        return folder / path_for("{suite}.jsonl", scope.suite_id).name

    def _make_cache(self, folder: Path) -> None:
        with suppress(OSError):  # the recording in it will fail with a message of its own
            folder.mkdir(exist_ok=True)
            (folder / ".gitignore").write_text("*\n")

    def _how_to_record(self, caller: Caller) -> str:
        if not caller.scope.selector:
            return "Record it by running the suite with live=True and resume=True"
        words = ["pytest", *caller.scope.selector, "--live", "--lcdl-resume"]
        if self._config.intercept:
            words.append("--lcdl-intercept")
        if caller.model and not caller.is_app and not self._config.choose:
            words += ["--lcdl-model", caller.model]
        if self._config.choose:  # which takes every model, and asks only what it needs
            words += ["--lcdl-choose", *(f"--lcdl-model={name}" for name in self._config.model)]
        if self._config.stop_early:
            words.append("--lcdl-stop-early")
        if self._config.may_stop_early and self._config.min_pass_rate is not None:
            words += ["--lcdl-min-pass-rate", str(self._config.min_pass_rate)]
        if self._config.sample:
            words += ["--lcdl-sample", str(self._config.sample)]
        if self._config.seed:
            words += ["--lcdl-seed", str(self._config.seed)]
        if self._config.repeat > 1:
            words += ["--lcdl-repeat", str(self._config.repeat)]
        if self._named_recording:
            words += ["--lcdl-recording", self._named_recording]
        return f"Record it with: {shlex.join(words)}"


def _options_to_send(call: Request, params: Mapping[str, Any]) -> Mapping[str, Any]:
    if not call.app:
        return merge_options(call.options, params)
    if call.app.api == "embeddings":
        return call.options
    nulls = {name: None for name, value in call.options.items() if value is None}  # an app's own are sent too
    return nulls | merge_options(call.options, params)
