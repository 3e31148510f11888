"""Replies from recordings. A live run builds on this, since it records and may resume."""

import os
import shlex
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import cache_folder, display_path, path_for
from forge_lcdl._util.json import digest
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import APP_MODEL, TOKEN_CAPS, Caller, Client, Request, Response, Scope, failed
from forge_lcdl.core.settings import ModelSettings, SettingsBook
from forge_lcdl.providers.api import without
from forge_lcdl.recording.key import Lookup, Slot, conditions_of, key_of
from forge_lcdl.recording.recording import Line, Recording


class GatewayUse(NamedTuple):
    """How a model's gateway was called, for the report."""

    settings: Mapping[str, Any]
    adaptations: Sequence[str]


class ReplayClient(Client):
    is_recorded = True

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor
        # The paths are worked out now, as a test may change the working folder.
        self._settings = SettingsBook(Path.cwd())
        self._cache = cache_folder(Path.cwd())
        self._named_recording = config.recording and display_path(config.recording)
        self._opening = threading.Lock()
        self._by_path: dict[Path, Recording] = {}
        self._by_suite: dict[str, Recording] = {}
        self._ended: set[Slot] = set()
        self._keys_used: set[str] = set()
        self._at_odds: dict[str, Caller] = {}

    def send(self, request: Request) -> Response:
        try:
            return self._replay(request)
        except SetupError as error:
            return as_apps_failure(error, request)

    def prepare(self, caller: Caller) -> str | None:
        self._settings.of(caller.scope, "")
        self.recording_of(caller.scope)
        return caller.model_id

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        return self.recording_of(scope).models(scope.suite_id)

    def unasked_replies(self, caller: Caller, has_embedded: bool) -> str | None:
        recording = self.recording_of(caller.scope)
        slot = slot_of(caller, caller.model_id or "")
        if recording.keys_of(slot, with_embeddings=not has_embedded) <= self._keys_used:
            return None
        cause = f"the case asked no model, though it did when {display_path(recording.path)} was recorded"
        return f"{cause}. Remove any mock, or if that is as you meant it: {self._how_to_record(caller)}"

    def spent(self, scope: Scope) -> dict[str, Any]:
        """Give the `calls` that have been sent for a suite and may be billed, and their `cost_usd`."""
        return {"calls": 0, "cost_usd": 0.0}

    def activity(self) -> tuple[float | None, bool, float]:
        """Give the run's known cost so far, whether that is all of it, and the seconds left of a rate limit's pause."""
        return None, True, 0

    def note_selection(self, scope: Scope) -> None:
        """Note that only some of this suite's cases will be asked."""

    def notes(self, scope: Scope) -> list[str]:
        """List what a suite's summary should say of its recording."""
        return []

    def gateways(self, scope: Scope) -> dict[str, GatewayUse]:
        """Give the gateways that a suite has been connected to, by model id."""
        return {}

    def knows_cost(self, caller: Caller) -> bool:
        """Return False if the caller's replies are sure to have no cost."""
        if self._settings.of(caller.scope, caller.model or "").price:
            return True
        entries = self.recording_of(caller.scope).entries()
        replies = [entry["reply"] for entry in entries if entry["model"] == caller.model_id]
        return not replies or any("cost_usd" in reply for reply in replies)

    def was_sent(self, caller: Caller) -> bool:
        """Tell whether any call of this caller has gone to a gateway."""
        return False

    def end_trial(self, caller: Caller, model_id: str, *, is_sound: bool) -> None:
        """Note how a trial of a whole suite ended, which decides whether its earlier replies are replaced."""
        if self._config.live or self._config.prune:
            slot = slot_of(caller, model_id)
            self._ended.add(slot)
            self.recording_of(caller.scope).end(slot, is_sound=is_sound)

    def prune(self, scope: Scope, models: Collection[str], repeats: int) -> int | None:
        """Drop the replies that a whole run of these models did not use, and count them. Raises SetupError."""

        def is_gone(slot: Slot) -> bool:
            is_of_this_run = slot.suite == scope.suite_id and slot.model in models and 1 <= slot.repeat <= repeats
            return is_of_this_run and slot not in self._ended

        recording = self.recording_of(scope)
        try:
            return recording.prune(is_gone)
        except OSError as error:
            raise SetupError(f"cannot prune {display_path(recording.path)}: {error.strerror or error}") from None

    def close(self, *, at_once: bool) -> None:
        for recording in list(self._by_path.values()):
            with suppress(OSError, SetupError):  # Left untidy, it still holds every reply.
                recording.close()

    def _replay(self, request: Request) -> Response:
        caller = request.caller
        model_id = caller.model_id or ""
        lookups = [self._lookup(request, model_id, asked) for asked in self._models_asked(request, model_id)]
        for lookup in lookups:
            for recording, its_lookup in self._places(lookup):
                line = recording.find(its_lookup)
                if line:
                    if self._config.prune:
                        self._keep(lookup, recording, line)
                    reply = self._reply(recording, line, its_lookup)
                    self._keys_used.add(line.asked[0])
                    self._note_disagreements(lookup, reply)
                    return reply
        recording = self.recording_of(caller.scope)
        miss = recording.why_missing(lookups[-1])
        advice = f". {self._how_to_record(caller)}" if miss.needs_only_recording else ""
        fixture = self._at_odds.get(caller.scope.suite_id)
        if fixture:
            first = fixture.scope
            together = self._how_to_record(
                caller._replace(scope=replace(first, selector=(*first.selector, *caller.scope.selector)))
            )
            advice = f". The {fixture.case_id} had another reply when {first.suite_id} was recorded. {together}"
        return failed("replay_miss", f"no recorded reply in {display_path(recording.path)}: {miss.cause}{advice}")

    def _note_disagreements(self, lookup: Lookup, reply: Response) -> None:
        """Note the suites that were recorded with another reply to a shared fixture, since they may miss for that."""
        for recording, theirs in self._places(lookup)[1:]:
            line = recording.find(theirs)
            if line and recording.reply(line, theirs).text != reply.text:
                self._at_odds[theirs.slot.suite] = lookup.request.caller

    def _models_asked(self, request: Request, model_id: str) -> Sequence[str]:
        """List the models that a live run may have asked in this request's place. There is at least one."""
        caller = request.caller
        if request.kept_model is not None:
            return [request.kept_model]
        if not caller.is_app:
            return [model_id]
        if caller.profile and caller.profile.model:
            return [caller.profile.model]
        # A chat asks the default model, which only the recording knows.
        return self.recording_of(caller.scope).chat_models(slot_of(caller, model_id)) or [model_id]

    def _lookup(self, request: Request, model_id: str, asked: str, gateway_url: str | None = None) -> Lookup:
        """Describe a request that is filed under `model_id`, and goes to the model `asked`."""
        caller = request.caller
        if not request.app:  # The loopback server has seen to an app's.
            self._redactor.protect_fields(without(dict(request.options), "response_format"))
        settings = self._settings.of(caller.scope, asked)
        chat_model = asked if caller.is_app and request.kept_model is None else None
        conditions = conditions_of(request, settings, asked, gateway_url)
        return Lookup(slot_of(caller, model_id), request, settings, conditions, chat_model)

    def _places(self, lookup: Lookup) -> list[tuple[Recording, Lookup]]:
        """List where a reply belongs: in its suite's recording, and a shared fixture's in each other user's too."""
        caller = lookup.request.caller
        places = [(self.recording_of(caller.scope), lookup)]
        for scope in caller.other_scopes:
            request = lookup.request._replace(caller=caller._replace(scope=scope))
            request = request._replace(key=key_of(request))  # That suite may have other `volatile` patterns.
            theirs = lookup._replace(slot=lookup.slot._replace(suite=scope.suite_id), request=request)
            places.append((self.recording_of(scope), theirs))
        return places

    def _keep(self, lookup: Lookup, source: Recording, line: Line) -> None:
        for recording, its_lookup in self._places(lookup):
            recording.keep(its_lookup, line, source)

    def _reply(self, recording: Recording, line: Line, lookup: Lookup) -> Response:
        return with_settings(recording.reply(line, lookup), lookup.settings)

    def recording_of(self, scope: Scope) -> Recording:
        """Give the file that a suite names, or else its file in the cache. Raises SetupError."""
        if scope.key not in self._by_suite:
            self._by_suite[scope.key] = self._open(scope.recording or self._cached(scope, "{suite}.jsonl"))
        return self._by_suite[scope.key]

    def _cached(self, scope: Scope, pattern: str) -> Path:
        return self._cache / path_for(pattern, scope.suite_id).name

    def _open(self, path: Path) -> Recording:
        """Open a recording once, since several suites may share it."""
        with self._opening:
            full_path = path.resolve()
            if full_path not in self._by_path:
                place = os.path.relpath(full_path, self._cache) if full_path.anchor == self._cache.anchor else str(path)
                recording = Recording(path, self._cache / f"texts-{digest(place, 8)}.json", self._redactor)
                self._prepare_to_write(recording)
                self._by_path[full_path] = recording
            return self._by_path[full_path]

    def _prepare_to_write(self, recording: Recording) -> None:
        """Do nothing, as only a live run writes."""

    def _how_to_record(self, caller: Caller) -> str:
        if not caller.scope.selector:
            return "Record it by running the suite with live=True and resume=True"
        config = self._config
        words = ["pytest", *caller.scope.selector, "--live", "--lcdl-resume"]
        if config.choose:  # It takes every model, and asks only what it needs.
            words += ["--lcdl-choose", *(f"--lcdl-model={name}" for name in config.model)]
        elif caller.model or (caller.is_app and config.model):
            words += ["--lcdl-model", caller.model or APP_MODEL]
        words += ["--lcdl-intercept"] * config.intercept + ["--lcdl-stop-early"] * config.stop_early
        values = {
            "min-pass-rate": config.min_pass_rate if config.may_stop_early else None,
            "swap": config.swap,
            "step": config.step,
            "sample": config.sample,
            "seed": config.seed or None,
            "repeat": config.repeat if config.repeat > 1 else None,
            "recording": self._named_recording,
        }
        for name, value in values.items():
            if value is not None:
                words += [f"--lcdl-{name}", str(value)]
        return f"Record it with: {shlex.join(words)}"


def slot_of(caller: Caller, model_id: str) -> Slot:
    return Slot(caller.scope.suite_id, model_id, caller.case_id, caller.variant or "", caller.repeat)


def with_settings(reply: Response, settings: ModelSettings) -> Response:
    """Apply today's settings to a reply. The user's price wins over a recorded cost, as it would over a gateway's."""
    cost = settings.cost(reply)
    if cost is not None and (cost != reply.cost_usd or not reply.price_source):
        reply = replace(reply, cost_usd=cost, price_source="settings")
    elif cost is None and settings.price and reply.price_source == "settings":
        reply = replace(reply, cost_usd=None, price_source=None)  # Today's price does not cover all of it.
    return replace(reply, has_models_cap=True) if settings.params.keys() & set(TOKEN_CAPS) else reply


def as_apps_failure(error: SetupError, request: Request) -> Response:
    """Turn a mistake in the settings into a failed call. Our own chat can raise it, but an app is past our reach."""
    if not request.app:
        raise error
    return failed("bad_config", str(error))
