"""A live run's ways to its gateways: one for each model, within one limit on calls and one budget."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl.chat.limits import Breaker, Budget
from forge_lcdl.chat.reply import ReplyChat
from forge_lcdl.chat.retry import Retrying
from forge_lcdl.chat.settings import ModelSettings, endpoint_for
from forge_lcdl.chat.upstream import GatewayChat
from forge_lcdl.chat.wire import short_model_name
from forge_lcdl.engine.asking import Asker
from forge_lcdl.engine.plan import SuiteInfo
from forge_lcdl.env import LlmEnvProfile, read_certificator_profile


class Line(NamedTuple):
    model_id: str
    gateway: GatewayChat
    chat: ReplyChat


class Lines:
    def __init__(self, config: BenchmarkRunConfig, settings_of: Callable[[SuiteInfo, str], ModelSettings]) -> None:
        self._config, self._settings_of = config, settings_of
        self._slots = threading.Semaphore(config.jobs)
        self._budget = Budget(config.max_calls, config.max_cost)
        self._lock = threading.Lock()
        self._by_asker: dict[tuple[str, str, LlmEnvProfile | None], Line] = {}
        self._by_way: list[tuple[object, Line]] = []
        self.stop_reason: str | None = None

    def of(self, asker: Asker) -> Line:
        key = (asker.suite.suite_id, asker.model, asker.profile)
        with self._lock:
            if key not in self._by_asker:
                profile = asker.profile or read_certificator_profile()
                name = asker.model or profile.model
                # Suites that reach a model the same way share its pauses, its stop and what was learned of it.
                way = (name, self._settings_of(asker.suite, name), profile)
                line = next((line for known, line in self._by_way if known == way), None)
                self._by_asker[key] = line or self._connect(asker, *way)
                self._by_way.append((way, self._by_asker[key]))
            return self._by_asker[key]

    def _connect(self, asker: Asker, name: str, settings: ModelSettings, profile: LlmEnvProfile) -> Line:
        gateway = GatewayChat(endpoint_for(settings, profile, needs_key=asker.profile is None), settings, name)
        if not name:
            name = short_model_name(gateway.model)
            if (own := self._settings_of(asker.suite, name)) != settings:
                return self._connect(asker, name, replace(own, model=own.model or gateway.model), profile)
        if self._config.max_cost is not None and settings.price is None:
            raise SetupError(f"--lcdl-max-cost needs a price for {name}: set [tool.lcdl.models] in pyproject.toml")
        breaker = Breaker()
        retrying = Retrying(self._budget.wrap(gateway), self._slots, lambda: self.stop_reason or breaker.reason)
        return Line(name, gateway, breaker.wrap(retrying))

    def gateways(self, suite: SuiteInfo) -> dict[str, GatewayChat]:
        with self._lock:
            return {line.model_id: line.gateway for key, line in self._by_asker.items() if key[0] == suite.suite_id}
