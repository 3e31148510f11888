"""One suite's rows as they come in, and the result that they add up to."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._files import shown
from forge_lcdl._secrets import redact_values
from forge_lcdl._text import plural
from forge_lcdl._version import __version__
from forge_lcdl.engine.asking import Asker
from forge_lcdl.engine.plan import SuiteInfo, Unit
from forge_lcdl.engine.sources import Chats
from forge_lcdl.reporting.files import check_run_outputs, output_paths, write_outputs, write_placeholders
from forge_lcdl.reporting.json_file import read_baseline
from forge_lcdl.verdicts.results import FAULTS, CaseResult, SuiteResult
from forge_lcdl.verdicts.stats import rules_out
from forge_lcdl.verdicts.summary import Ending, summarise, with_summary


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _SequentialTest:
    """One model's running score, a whole case at a time."""

    def __init__(self, units: Sequence[Unit], gate: float, confidence: float) -> None:
        self._gate, self._confidence = gate, confidence
        self._awaited = Counter(unit.case_id for unit in units)
        self._passes: dict[str, list[bool]] = defaultdict(list)
        self._score, self._cases = 0.0, 0
        self.is_decided = False

    def add(self, row: CaseResult) -> None:
        if row.outcome in FAULTS:  # not the model's doing, so no evidence either way
            return
        passes = self._passes[row.case_id]
        passes.append(row.ok)
        if len(passes) == self._awaited[row.case_id]:
            self._score, self._cases = self._score + sum(passes) / len(passes), self._cases + 1
            self.is_decided |= rules_out(self._gate, self._score, self._cases, self._gate, self._confidence)


class Ledger:
    """`units` are those selected, of `total`. `to_ask` are the models that the run's own chats will be asked for."""

    def __init__(
        self, info: SuiteInfo, config: BenchmarkRunConfig, units: Sequence[Unit], total: int, to_ask: Sequence[str]
    ) -> None:
        self.info, self._config, self._total, self._to_ask = info, config, total, to_ask
        self.paths = output_paths(config, info.suite_id)
        self.rows: dict[int, CaseResult] = {}
        self.skipped: set[int] = set()
        self.stop_reasons: dict[str | None, str] = {}
        self.notes: dict[str, None] = {}
        self._units: dict[str | None, list[Unit]] = defaultdict(list)
        for unit in sorted(units):
            self._units[unit.model].append(unit)
        self._model_ids: dict[str | None, str | None] = {}
        self._baseline: SuiteResult | None = None
        self._tests: dict[str | None, _SequentialTest] = {}
        if config.stop_early and (gate := info.gate.min_pass_rate) is not None:
            models = [model for model in self._units if model is not None]
            self._tests = {model: _SequentialTest(self._units[model], gate, info.gate.level) for model in models}
        self._started_at, self._clock = _now(), time.monotonic()

    def add(self, unit: Unit, row: CaseResult) -> None:
        if unit.number not in self.rows and unit.model in self._tests:
            self._tests[unit.model].add(row)
        self.rows[unit.number] = row
        self.skipped.discard(unit.number)
        self._model_ids.setdefault(unit.model, row.model_id)

    def is_decided(self, model: str | None) -> bool:
        return model in self._tests and self._tests[model].is_decided

    def model_id(self, model: str | None) -> str | None:
        return self._model_ids.get(model) or model or None

    def prepare(self, chats: Chats) -> None:
        """Find every mistake that would otherwise show only after calls were paid for."""
        if self.info.gate.baseline:
            self._baseline = read_baseline(self.info.gate.baseline, self.info.suite_id)
        for model in self._to_ask:
            self._model_ids[model] = chats.model_id(Asker(self.info, model))

    def result(self, chats: Chats, *, has_ended: bool = True) -> SuiteResult:
        gateways, entries = chats.gateways(self.info), []
        for model, units in self._units.items():
            rows = [self.rows[unit.number] for unit in units if unit.number in self.rows]
            left = [unit for unit in units if unit.number not in self.rows and unit.number not in self.skipped]
            asked = chats.asked.get((self.info.suite_id, model or ""), ())
            gateway = gateways.get(self.model_id(model) or "")
            ending = Ending(
                not_run=len(left),
                reason=self.stop_reasons.get(model) if has_ended else "the run is still going, or was killed",
                stopped_early=bool(left) and self.is_decided(model),
                never_asked=sum((unit.case_id, unit.repeat) not in asked for unit in left),
                adaptations=gateway.adaptations if gateway else (),
            )
            if rows or left:
                entries.append(summarise(self.model_id(model), rows, self.info.gate, self._baseline, ending))
        rows = [self.rows[number] for number in sorted(self.rows)]
        passed, selected = sum(row.ok for row in rows), sum(map(len, self._units.values()))
        result = SuiteResult(
            suite_id=self.info.suite_id,
            suite_name=self.info.name,
            started_at_utc=self._started_at,
            finished_at_utc=_now(),
            total_elapsed_seconds=round(time.monotonic() - self._clock, 6),
            config_snapshot=self._snapshot(chats),
            passed=passed,
            failed=len(rows) - passed,
            deselected=self._total - selected,
            skipped=len(self.skipped),
            not_run=sum(entry.not_run for entry in entries),
            complete=has_ended and all(entry.stopped_early or not entry.not_run for entry in entries),
            notes=[*self._selection_note(selected - len(self.skipped)), *self.notes],
            verdict="incomplete",
            summary=[],
            case_results=rows,
        )
        return with_summary(result, entries)

    def _selection_note(self, judged: int) -> list[str]:
        if not judged or judged == self._total:
            return []
        return [
            f"judged on a selection: {judged:,} of {plural(self._total, 'item')}; the rest were deselected or skipped"
        ]

    def _snapshot(self, chats: Chats) -> dict[str, Any]:
        info, gate = self.info, self.info.gate
        same_as_flags = ("live", "repeat", "jobs", "resume", "max_calls", "max_cost", "stop_early", "seed")
        return {
            **{name: getattr(self._config, name) for name in same_as_flags},
            "forge_lcdl_version": __version__,
            "suite_file": shown(info.files[0]) if info.files else None,
            "models": [model_id for model in self._units if (model_id := self.model_id(model))],
            "params": redact_values(info.params),
            "max_attempts": info.max_attempts,
            "recording": info.recording and shown(info.recording),
            "gate": {**vars(gate), "baseline": gate.baseline and shown(gate.baseline)},
            "gateways": {name: gateway.settings_in_force() for name, gateway in chats.gateways(info).items()},
        }

    def finish(self, chats: Chats) -> SuiteResult:
        """The result, once its files are written. Raises SetupError where they cannot be."""
        result = self.result(chats)
        write_outputs(result, self.paths)
        return result


def open_ledgers(ledgers: Sequence[Ledger], config: BenchmarkRunConfig, chats: Chats) -> None:
    """Check every suite first, so that a mistake in any leaves all older reports alone."""
    check_run_outputs(config, [ledger.info for ledger in ledgers])
    for ledger in ledgers:
        ledger.prepare(chats)
    for ledger in ledgers:
        if ledger.paths:
            write_placeholders(ledger.result(chats, has_ended=False), ledger.paths)
