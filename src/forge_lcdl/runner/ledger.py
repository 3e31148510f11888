"""One suite's rows as they come in, and the result that they add up to."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import plural
from forge_lcdl._version import __version__
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller
from forge_lcdl.reports.files import MarkdownParts, check_run_outputs, output_paths, write_outputs, write_placeholders
from forge_lcdl.reports.json_file import read_baseline
from forge_lcdl.runner.plan import Arm, SuiteInfo, Trial, in_running_order, known_model_id, resolve_model_id
from forge_lcdl.runner.refusals import check_pairing, check_stopping, check_variant_names
from forge_lcdl.runner.signs import SignReader, TrialDiagnostics
from forge_lcdl.runner.stopping import Choose, StopRule, StopWhenClear
from forge_lcdl.runner.transcripts import TextStore
from forge_lcdl.runner.upkeep import check_models_are_kept, check_some_baseline, check_upkeep, prune, update_baseline
from forge_lcdl.verdicts.labels import judge_figures
from forge_lcdl.verdicts.metrics import tags_without_model
from forge_lcdl.verdicts.results import CaseResult, ModelSummary, SuiteResult
from forge_lcdl.verdicts.summary import Ending, summarise, with_summary

_FLAGS_IN_SNAPSHOT = (
    "live",
    "repeat",
    "jobs",
    "resume",
    "max_calls",
    "max_cost",
    "stop_early",
    "seed",
    "intercept",
    "choose",
    "sample",
)


class Agenda(NamedTuple):
    """What will be run of one suite."""

    info: SuiteInfo
    trials: Sequence[Trial]  # those selected
    total: int  # with those deselected
    skipped: Collection[Trial]  # those of the selected that a mark is sure to skip
    uses_run_source: bool = True  # else a conftest has its own chat or profile


class Ledger:
    def __init__(self, agenda: Agenda, config: BenchmarkRunConfig, source: ReplayClient, redactor: Redactor) -> None:
        self.info = agenda.info
        self.paths = output_paths(config, self.info.suite_id)
        self.markdown_parts: MarkdownParts = {}  # a run's ledgers share it
        self.stop_rule = StopRule()  # until `prepare`
        self._stop_reasons: dict[Arm, str] = {}
        self._agenda = agenda
        self._config = config
        self._source = source
        self._redactor = redactor
        self._rows: dict[int, CaseResult] = {}  # by trial number
        self._skipped = {trial.number for trial in agenda.skipped}
        self._notes: dict[str, None] = {}
        self._signs = SignReader(self.info, config)
        self._trials: dict[Arm, list[Trial]] = defaultdict(list)
        for trial in sorted(agenda.trials, key=lambda trial: trial.number):
            self._trials[trial.arm].append(trial)
        self._model_ids: dict[Arm, str | None] = {}
        self._texts = TextStore()
        self._asked_ahead: dict[Arm, int] = {}
        self._baseline: SuiteResult | None = None
        baseline = self.info.gate.baseline
        self._makes_first_baseline = bool(config.update_baseline and baseline and not baseline.exists())
        self._started_at = _now()
        self._started = time.monotonic()

    def prepare(self) -> None:
        """Find every mistake that would otherwise show only after calls were paid for."""
        check_stopping(self.info, self._unskipped_trials(), self._config)
        if self.info.gate.baseline and not self._makes_first_baseline:
            self._baseline = read_baseline(self.info.gate.baseline, self.info.suite_id)
        check_upkeep(self.info, self._config, self._baseline, is_whole=len(self._agenda.trials) == self._agenda.total)
        self.stop_rule = self._make_stop_rule()
        if self.info.scope.mode == "fake":
            for mistake in self._source.settings_mistakes(self.info.scope):
                self.note(f"warning: a live run would refuse this: {mistake}")
            return
        if len(self._agenda.trials) < self._agenda.total:
            self._source.note_selection(self.info.scope)
        for arm in self._trials:
            if not (self._agenda.uses_run_source and arm.asks_a_model and self._has_entry(arm)):
                continue
            caller = Caller(self.info.scope, arm.name, is_app=arm.is_app)
            self._prepare_source(caller)
            self._model_ids[arm] = resolve_model_id(arm, self._source, caller)
            if self.info.judge:
                self._source.prepare(Caller(self.info.scope, self.info.judge))
            if self._baseline and self._config.live:
                check_pairing(self.info, self._trials[arm], self._baseline, self.model_id(arm), self._config)
            if self._config.choose and not self._source.knows_cost(caller):
                way_out = "give it a `price` in [tool.lcdl.models] in pyproject.toml, and then ask it with --live"
                raise SetupError(f"{self.info.suite_id}: choosing needs the cost of {self.model_id(arm)}: {way_out}")
        if self._baseline:
            check_models_are_kept(self.info, self._config, self._baseline, list(map(self.model_id, self._trials)))

    def _prepare_source(self, caller: Caller) -> None:
        try:
            self._source.prepare(caller)
        except SetupError as error:
            if not self._signs.may_lack_interception:
                raise
            # An app names its own model, so without this hint its user would mend the wrong thing.
            raise SetupError(
                f"{error}\nif {self.info.suite_id} tests code that uses an SDK, add --lcdl-intercept"
            ) from None

    def _unskipped_trials(self) -> list[Trial]:
        return [trial for trial in self._agenda.trials if trial.number not in self._skipped]

    def _make_stop_rule(self) -> StopRule:
        if not self._config.may_stop_early:
            return StopRule()
        trials = self._unskipped_trials()
        if self._config.choose and trials:
            return Choose(in_running_order(trials, self._config), self.info.gate)
        return StopWhenClear(trials, self.info.gate, self._baseline)

    def add(self, trial: Trial, row: CaseResult, signs: TrialDiagnostics) -> None:
        self._signs.add(trial.arm, row, signs)
        if signs.transcript:
            row = self._texts.with_transcript(row, signs.transcript)
        if trial.number not in self._rows:
            self.stop_rule.add(trial, row)
        self._rows[trial.number] = row
        self._skipped.discard(trial.number)
        self._model_ids.setdefault(trial.arm, row.model_id)

    def skip(self, trial: Trial) -> None:
        if trial.number not in self._skipped and trial.number not in self._rows:
            self.stop_rule.skip(trial)
        self._skipped.add(trial.number)

    def stop(self, arm: Arm, reason: str) -> None:
        """Note that something other than the stop rule has ended an arm, such as a budget."""
        self._stop_reasons[arm] = reason
        self.stop_rule.halt(arm)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def row_of(self, trial: Trial) -> CaseResult | None:
        return self._rows.get(trial.number)

    def model_id(self, arm: Arm) -> str | None:
        return self._model_ids.get(arm) or known_model_id(arm)

    def finish(self) -> SuiteResult:
        """The result, once its files are written. Raises SetupError where they cannot be."""
        result = self.result()
        notes = list(result.notes)
        if self._config.prune:
            notes.append(prune(result, self.info, self._source, self._config.repeat))
        if self._config.update_baseline:
            notes.append(update_baseline(result, self.info, self._baseline))
        result = replace(result, notes=notes)
        write_outputs(result, self.paths, self.markdown_parts)
        return result

    def result(self, *, has_ended: bool = True) -> SuiteResult:
        entry_of = {arm: self._entry(arm, has_ended) for arm in self._trials if self._has_entry(arm)}
        entries = list(entry_of.values())
        rows = [self._rows[number] for number in sorted(self._rows)]
        passed = sum(row.ok for row in rows)
        warnings = [f"warning: {warning}" for warning in self._signs.suite_warnings(rows)]
        result = SuiteResult(
            suite_id=self.info.suite_id,
            suite_name=self.info.name,
            started_at_utc=self._started_at,
            finished_at_utc=_now(),
            total_elapsed_seconds=round(time.monotonic() - self._started, 6),
            config_snapshot=self._snapshot(),
            passed=passed,
            failed=len(rows) - passed,
            deselected=self._agenda.total - len(self._agenda.trials),
            skipped=len(self._skipped),
            not_run=sum(entry.not_run for entry in entries),
            complete=has_ended and all(entry.stopped_early or not entry.not_run for entry in entries),
            notes=[*self._selection_notes(), *warnings, *self._notes],
            choice=self.stop_rule.choice(entry_of, self._asked_ahead),
            verdict="incomplete",
            summary=[],
            case_results=rows,
            texts=dict(self._texts.texts),
        )
        return with_summary(result, entries)

    def _has_entry(self, arm: Arm) -> bool:
        return any(trial.number in self._rows or trial.number not in self._skipped for trial in self._trials[arm])

    def _entry(self, arm: Arm, has_ended: bool) -> ModelSummary:
        rows = []
        not_run = []
        for trial in self._trials[arm]:
            if trial.number in self._rows:
                rows.append(self._rows[trial.number])
            elif trial.number not in self._skipped:
                not_run.append(trial)
        gateway = self._source.gateways(self.info.scope).get(self.model_id(arm) or "")
        ending = Ending(
            not_run=len(not_run),
            reason=self._stop_reasons.get(arm) if has_ended else "the run is still going, or was killed",
            stopped_early=bool(not_run) and self.stop_rule.is_decided(arm),
            settled=self.stop_rule.findings(arm, is_cut_short=bool(not_run)),
            variant=arm.variant,
            never_asked=sum(not self._source.was_sent(self.info.caller(trial)) for trial in not_run),
            adaptations=gateway.adaptations if gateway else (),
            planned_names=self._planned_names(),
            probe_tags=self._judged_probe_tags(),
            has_selection=len(self._agenda.trials) - len(self._skipped) < self._agenda.total,
        )
        asked_ahead = self._asked_ahead[arm] = ending.not_run - ending.never_asked
        if asked_ahead and has_ended:
            cases = plural(asked_ahead, "case")
            ending = ending._replace(warnings=[f"the cost leaves out {cases} asked ahead of the stop, and not judged"])
        if self.info.judge:
            judge, warnings = judge_figures(rows, self.info.labels, self.info.gate.level)
            ending = ending._replace(judge=judge, warnings=[*ending.warnings, *warnings])
        if self._makes_first_baseline:
            ending = ending._replace(settled={"baseline": ("pass", "there is no baseline yet to compare with")})
        ending = self._signs.read_arm(arm, rows, ending)
        return summarise(self.model_id(arm), rows, self.info.gate, self._baseline, ending)

    def _judged_probe_tags(self) -> set[str]:
        planned = self._planned_names().get("probe_tags")
        if not planned:
            return set()
        return tags_without_model(self._rows.values()).intersection(planned)

    def _planned_names(self) -> dict[str, list[str]]:
        """Masked, as the rows' own names are."""
        return {kind: self._redactor.data(names) for kind, names in self.info.planned_names.items()}

    def _selection_notes(self) -> list[str]:
        judged = len(self._agenda.trials) - len(self._skipped)
        if judged in (0, self._agenda.total):
            return []
        total = plural(self._agenda.total, "item")
        if self._config.sample:
            cases = plural(len({trial.case.case_id for trial in self._agenda.trials}), "case")
            return [f"judged on a sample of {cases}, drawn by the seed {self._config.seed}"]
        return [f"judged on a selection: {judged:,} of {total}; the rest were deselected or skipped"]

    def _snapshot(self) -> dict[str, Any]:
        info = self.info
        gateways = self._source.gateways(info.scope)
        return {
            **{name: getattr(self._config, name) for name in _FLAGS_IN_SNAPSHOT},
            "variants": list(dict.fromkeys(arm.variant for arm in self._trials if arm.variant)),
            "forge_lcdl_version": __version__,
            "suite_file": info.suite_file and display_path(info.suite_file),
            "is_known_to_pytest": bool(info.scope.selector),
            "models": list(filter(None, map(self.model_id, self._trials))),
            "params": self._redactor.values(info.params),
            "max_attempts": info.max_attempts,
            "judge": info.judge,
            "recording": info.scope.recording and display_path(info.scope.recording),
            "gate": {**vars(info.gate), "baseline": info.gate.baseline and display_path(info.gate.baseline)},
            "gateways": {name: gateway.settings for name, gateway in gateways.items()},
        }


def open_ledgers(ledgers: Sequence[Ledger], config: BenchmarkRunConfig) -> None:
    """Check every suite first, so that a mistake in any leaves all older reports alone."""
    check_variant_names([ledger.info for ledger in ledgers], config.variant if ledgers else ())
    check_some_baseline([ledger.info for ledger in ledgers], config)
    inputs: dict[Path, str] = {}
    for ledger in ledgers:
        inputs |= _files_read(ledger.info)
    check_run_outputs(config, [ledger.info.suite_id for ledger in ledgers], inputs)
    for ledger in ledgers:
        ledger.prepare()
    for ledger in ledgers:
        ledger.markdown_parts = ledgers[0].markdown_parts
        if ledger.paths:
            write_placeholders(ledger.result(has_ended=False), ledger.paths, ledger.markdown_parts)


def _files_read(info: SuiteInfo) -> dict[Path, str]:
    """Each file that a suite's run reads, with its role."""
    files = dict.fromkeys(info.input_files, "a file of the suite")
    if info.gate.baseline:
        files[info.gate.baseline] = "the baseline"
    if info.scope.recording:
        files[info.scope.recording] = "the recording"
    return files


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
