"""A client that counts the calls that a live run would make, and neither asks nor writes anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.replay import ReplayClient, slot_of, with_settings
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller, Request, Response, Scope, failed
from forge_lcdl.env import read_certificator_profile
from forge_lcdl.recording.replies import restored

UNNAMED_MODEL = "the gateway's model"


class Foreseen(NamedTuple):
    model: str
    cost_usd: float | None


class DryRunClient(ReplayClient):
    """A recorded reply is given back, so that the calls that follow from it are counted too."""

    def __init__(self, config: BenchmarkRunConfig, redactor: Redactor) -> None:
        super().__init__(config, redactor)
        self.foreseen: dict[str, list[Foreseen]] = defaultdict(list)  # The keys are suites' keys.
        self._profile = read_certificator_profile()
        self._typical_costs: dict[tuple[str, str, bool], float | None] = {}

    def prepare(self, caller: Caller) -> str:
        recorded = self.recorded_models(caller.scope)
        return caller.model_id or self._profile.model or (recorded[0] if len(recorded) == 1 else UNNAMED_MODEL)

    def send(self, request: Request) -> Response:
        scope = request.caller.scope
        model_id = self.prepare(request.caller)
        asked = request.kept_model or model_id
        lookup = self._lookup(request, model_id, asked, self._profile.base_url or None)
        line = self.recording_of(scope).find(lookup)
        saved = line and self._reply(self.recording_of(scope), line, lookup)
        if saved and self._config.resume:
            return saved
        cost = self._cost_of(scope, asked, [saved]) if saved else None
        if cost is None:
            cost = self.typical_cost(scope, asked, of_judge=request.role == "judge")
        self.foreseen[scope.key].append(Foreseen(asked, cost))
        return saved or failed("stopped", "this is a dry run")

    def recorded_calls(self, caller: Caller) -> list[Response]:
        """List the replies that the caller's trial got when it was recorded."""
        slot = slot_of(caller, self.prepare(caller))
        entries = self.recording_of(caller.scope).entries(slot)
        return [restored(entry["reply"], None) for entry in entries if entry.get("variant", "") == slot.variant]

    def typical_cost(self, scope: Scope, model: str, *, of_judge: bool) -> float | None:
        """Estimate by the model's own recorded replies, or else by its price for the tokens that other models took."""
        key = (scope.key, model, of_judge)
        if key not in self._typical_costs:
            sent_as = self._settings.of(scope, model).model or model
            own, others = [], []
            for entry in self.recording_of(scope).entries():
                if entry["suite"] == scope.suite_id and ("judge" in entry["request"]) == of_judge:
                    reply = restored(entry["reply"], None)
                    others.append(replace(reply, cost_usd=None, extras=None))
                    own += [reply] if entry["sent"].get("model") == sent_as else []
            self._typical_costs[key] = self._cost_of(scope, model, own or others)
        return self._typical_costs[key]

    def _cost_of(self, scope: Scope, model: str, replies: Sequence[Response]) -> float | None:
        """Work out their mean cost: at today's price, or else as it was recorded."""
        settings = self._settings.of(scope, model)
        replies = [with_settings(reply, settings) for reply in replies]
        if any(reply.extras and reply.cost_usd is None for reply in replies):
            return None  # These are the dearer replies, so the mean of the others would be too low.
        known = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
        return fmean(known) if known else None
