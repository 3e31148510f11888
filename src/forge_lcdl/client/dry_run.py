"""A source that counts the calls that a live run would make, and neither asks nor writes anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import APP_MODEL, Caller, Request, Response, Scope, failed
from forge_lcdl.env import read_certificator_profile
from forge_lcdl.recording.recording import Recording

UNNAMED_MODEL = "the gateway's model"


class Foreseen(NamedTuple):
    model: str
    cost_usd: float | None


class DryRunClient(ReplayClient):
    """A recorded reply is given back, so that the calls that follow from it are counted too."""

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        super().__init__(config, redactor)
        self.foreseen: dict[str, list[Foreseen]] = defaultdict(list)  # by suite id
        self._profile = read_certificator_profile()
        self._typical_costs: dict[tuple[str, str, bool], float | None] = {}

    def prepare(self, caller: Caller) -> str:
        if caller.is_app:
            return APP_MODEL
        recorded = self.recorded_models(caller.scope)
        return caller.model or self._profile.model or (recorded[0] if len(recorded) == 1 else UNNAMED_MODEL)

    def send(self, call: Request) -> Response:
        scope = call.caller.scope
        model_id = self.prepare(call.caller)
        asked = call.kept_model or model_id
        filed = self._file(call, model_id, asked, self._profile.base_url or None)
        saved = filed.find()
        if saved and self._config.resume:
            return saved
        cost = self._cost_of(scope, asked, [saved]) if saved else None
        if cost is None:
            cost = self.typical_cost(scope, asked, of_judge=bool(call.judge))
        self.foreseen[scope.suite_id].append(Foreseen(asked, cost))
        return saved or failed("stopped", "this is a dry run")

    def recorded_calls(self, caller: Caller) -> list[Response]:
        """The replies that the caller's trial got when it was recorded."""
        model_id = self.prepare(caller)
        return self._recording(caller.scope).replies_of(model_id, caller.case_id, caller.repeat, caller.variant)

    def typical_cost(self, scope: Scope, model: str, *, of_judge: bool) -> float | None:
        """By the model's own recorded replies, or else by its price for the tokens that other models took."""
        key = (scope.suite_id, model, of_judge)
        if key not in self._typical_costs:
            recording = self._recording(scope)
            sent_as = self._settings.of(scope, model).model or model
            replies = recording.replies_to(scope.suite_id, sent_as, of_judge=of_judge)
            if not replies:
                of_others = recording.replies_to(scope.suite_id, None, of_judge=of_judge)
                replies = [replace(reply, cost_usd=None) for reply in of_others]
            self._typical_costs[key] = self._cost_of(scope, model, replies)
        return self._typical_costs[key]

    def _cost_of(self, scope: Scope, model: str, replies: Sequence[Response]) -> float | None:
        """Their mean cost: at today's price, or else as it was recorded."""
        settings = self._settings.of(scope, model)
        costs = [settings.cost(reply.usage) if settings.price else reply.cost_usd for reply in replies]
        known = [cost for cost in costs if cost is not None]
        return fmean(known) if known else None

    def _prepare_to_write(self, recording: Recording) -> None:
        pass

    def _make_cache(self, folder: Path) -> None:
        pass
