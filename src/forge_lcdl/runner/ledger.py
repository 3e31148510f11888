"""Collect one suite's rows as they come in, with the facts that rows cannot hold, and write its reports.

A ledger judges nothing itself. It hands its rows and facts to `verdicts.summary.summarize`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._util.clock import monotonic, utc_now
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.git import head_commit
from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.text import plural
from forge_lcdl._version import __version__
from forge_lcdl.client.replay import ReplayClient, slot_of
from forge_lcdl.core.config import BenchmarkRunConfig, usable_jobs
from forge_lcdl.core.exchange import Caller
from forge_lcdl.reports.baseline import Baseline, load_baseline, renew_baseline
from forge_lcdl.reports.files import ReportFiles
from forge_lcdl.runner.plan import Arm, SuiteInfo, Trial, in_running_order, known_model_id, resolve_model_id
from forge_lcdl.runner.refusals import (
    check_equal_ids,
    check_models_are_kept,
    check_pairing,
    check_renewal,
    check_some_baseline,
    check_stopping,
    check_variant_names,
    prepare_own_model,
)
from forge_lcdl.runner.shards import Shard, digest_of_edits
from forge_lcdl.runner.stopping import Choose, StopRule, StopWhenClear
from forge_lcdl.runner.transcripts import TextStore, TrialDiagnostics, as_reported
from forge_lcdl.verdicts.naming import selection_notes
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, ArmFacts, CaseResult, RunFacts, SuiteResult
from forge_lcdl.verdicts.summary import summarize, with_places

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
    "swap",
    "step",
    "choose",
    "sample",
    "baseline_ref",
)


class Agenda(NamedTuple):
    """The part of one suite that is going to run.

    Attributes:
        info: The suite's settings.
        trials: The trials that were selected.
        total: The number of trials before any were deselected.
        skipped: The selected trials that a mark is sure to skip.
        uses_run_client: False if a conftest has its own chat or profile, so that our client is not the one asked.
        no_verdict: Why the gate is not to judge this run, if it is not.
        shard: If `trials` are one machine's part of what was selected, the facts of that part.
    """

    info: SuiteInfo
    trials: Sequence[Trial]
    total: int
    skipped: Collection[Trial]
    uses_run_client: bool = True
    no_verdict: str | None = None
    shard: Shard | None = None


class Ledger:
    """Keeps one suite's rows and facts. Open it with `open_ledgers`, `add` or `skip` each trial, and then `finish`."""

    def __init__(
        self, agenda: Agenda, config: BenchmarkRunConfig, client: ReplayClient, redactor: Redactor, files: ReportFiles
    ) -> None:
        self.info = agenda.info
        self.paths = files.paths(self.info.suite_id)
        self.commit: str | None = None  # `open_ledgers` asks git once for all suites.
        self.edits: str | None = None
        self._files = files
        self.stop_rule = StopRule()  # `prepare` replaces it if the run may stop early.
        self._stop_reasons: dict[Arm, str] = {}
        self._agenda = agenda
        self._config = config
        self._client = client
        self._redactor = redactor
        self._rows: dict[int, CaseResult] = {}  # The keys are the trials' numbers.
        self._skipped = {trial.number for trial in agenda.skipped}
        self._notes: dict[str, None] = {}
        # A shard leaves no case to chance, so for its own cases it counts as a whole run.
        self._is_whole = (agenda.shard.selected if agenda.shard else len(agenda.trials)) == agenda.total
        self._has_fault = False
        self._undecided: dict[int, Mapping[str, Any]] = {}
        self._arms_with_fixture_reply: set[Arm] = set()
        self._unreplaced_fixtures: dict[Arm, str] = {}
        self._trials: dict[Arm, list[Trial]] = defaultdict(list)
        for trial in sorted(agenda.trials, key=lambda trial: trial.number):
            self._trials[trial.arm].append(trial)
        self._model_ids: dict[Arm, str | None] = {}
        self._texts = TextStore()
        self._baseline = Baseline()
        self._started = monotonic()

    def prepare(self) -> None:
        """Find every mistake that would otherwise show only after calls were paid for."""
        check_stopping(self.info, self._unskipped_trials(), self._config)
        config = self._config
        self._baseline = load_baseline(
            self.info.gate.baseline, self.info.suite_id, config.baseline_ref, may_be_new=config.update_baseline
        )
        baseline, on_disk = self._baseline.to_compare, self._baseline.on_disk
        check_renewal(self.info, self._config, is_whole=self._is_whole)
        self.stop_rule = self._make_stop_rule()
        if self.info.scope.mode == "fake":
            return
        if not self._is_whole:
            self._client.note_selection(self.info.scope)
        for arm in self._trials:
            if not (self._agenda.uses_run_client and arm.asks_a_model and self._has_entry(arm)):
                continue
            caller = Caller(self.info.scope, arm.name, is_app=arm.is_app)
            self._client.prepare(caller)
            self._model_ids[arm] = resolve_model_id(arm, self._client, caller)
            if self.info.judge:
                prepare_own_model(self._client, Caller(self.info.scope), self.info.judge, "the judge")
            if baseline and config.live:
                check_pairing(self.info, self._trials[arm], baseline, self.model_id(arm), self._config)
            if self._config.choose and not self._client.knows_cost(caller):
                way_out = "give it a `price` in [tool.lcdl.models] in pyproject.toml, and then ask it with --live"
                raise SetupError(f"{self.info.suite_id}: choosing needs the cost of {self.model_id(arm)}: {way_out}")
        if on_disk:
            check_models_are_kept(self.info, config, on_disk, list(map(self.model_id, self._trials)))

    def _unskipped_trials(self) -> list[Trial]:
        return [trial for trial in self._agenda.trials if trial.number not in self._skipped]

    def _make_stop_rule(self) -> StopRule:
        if not self._config.may_stop_early:
            return StopRule()
        trials = self._unskipped_trials()
        if self._config.choose and trials:
            return Choose(in_running_order(trials, self._config), self.info.gate)
        return StopWhenClear(trials, self.info.gate, self._baseline.to_compare)

    def add(self, trial: Trial, row: CaseResult, diagnostics: TrialDiagnostics) -> None:
        """Record a trial's row. A later row of the same trial, such as a teardown's error, replaces it."""
        if diagnostics.has_fixture_reply:
            self._arms_with_fixture_reply.add(trial.arm)
        if diagnostics.unreplaced_fixture:
            self._unreplaced_fixtures[trial.arm] = diagnostics.unreplaced_fixture
        if diagnostics.transcript:
            row = self._texts.with_transcript(row, diagnostics.transcript)
        if trial.number not in self._rows:
            self.stop_rule.add(trial, row)
        self._rows[trial.number] = row
        self._skipped.discard(trial.number)
        self._undecided.pop(trial.number, None)
        self._model_ids.setdefault(trial.arm, row.model_id)
        if self._is_whole and self.info.scope.mode != "fake" and trial.arm.asks_a_model:
            self._tell_recording(trial, row)

    def _tell_recording(self, trial: Trial, row: CaseResult) -> None:
        """Say that a trial has ended, so that its new replies can take the place of all its earlier ones."""
        is_sound = row.outcome not in FAULTS
        self._has_fault |= not is_sound
        self._client.end_trial(self.info.caller(trial), self.model_id(trial.arm) or "", is_sound=is_sound)
        if len(self._rows) == len(self._agenda.trials) and not self._has_fault and not self._config.variant:
            self._client.recording_of(self.info.scope).end_fixtures(self.info.suite_id)
        if len(self._rows) + len(self._skipped) == len(self._agenda.trials) and self._config.live:
            self._clear_cases_without_calls()

    def _clear_cases_without_calls(self) -> None:
        """Drop the replies of the cases that now pass by a rule of the app's. If all do, a mock is more likely."""
        for arm, trials in self._trials.items():
            rows = {trial: self._rows[trial.number] for trial in trials if trial.number in self._rows}
            if arm in self._arms_with_fixture_reply or any(row.calls for row in rows.values()):
                for trial in (trial for trial, row in rows.items() if row.ok and not row.calls):
                    slot = slot_of(self.info.caller(trial), self.model_id(arm) or "")
                    self._client.recording_of(self.info.scope).clear(slot)

    def skip(self, trial: Trial, as_a_miss: Mapping[str, Any] | None = None) -> None:
        """Note a skipped trial. One that skipped while it ran was not the user's choice, and comes `as_a_miss`."""
        if as_a_miss and self.info.gate.tolerates_misses and trial.number not in self._rows:
            self._undecided[trial.number] = as_a_miss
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

    def tally(self) -> tuple[list[CaseResult], int, float]:
        """Give the rows so far, the number of trials still to run, and the seconds taken. Any thread may ask."""
        rows = self._rows.copy()
        going = [arm for arm in self._trials if arm not in self._stop_reasons and not self.stop_rule.is_decided(arm)]
        numbers = (trial.number for arm in going for trial in self._trials[arm])
        left = sum(number not in rows and number not in self._skipped for number in numbers)
        return list(rows.values()), left, monotonic() - self._started

    def model_id(self, arm: Arm) -> str | None:
        return self._model_ids.get(arm) or known_model_id(arm)

    def finish(self) -> SuiteResult:
        """Prune and renew the baseline if asked to, and write the reports. Raises SetupError if that fails."""
        result = self.result()
        notes = []
        if self._config.prune:
            notes.append(_prune(result, self.info, self._client, self._config.repeat))
        if self._config.update_baseline:
            notes.append(_update_baseline(result, self.info, self._baseline.on_disk))
        facts = replace(result.facts, run_notes=[*result.facts.run_notes, *notes])
        result = replace(result, facts=facts, notes=[*result.notes, *notes])
        for_page = None
        if "html" in self.paths:
            rows = self._report_rows(self._arms(), result.facts.arms)
            for_page = replace(result, case_results=rows, texts=self._texts.texts(for_page=True))
        self._files.write(result, self.info.scope.key, for_page)
        return result

    def result(self, *, has_ended: bool = True) -> SuiteResult:
        """Summarize the rows that have come in so far."""
        arms = self._arms()
        facts = self._run_facts(arms, has_ended)
        rows = list(map(as_reported, self._report_rows(arms, facts.arms)))
        baseline = Baseline() if facts.shard else self._baseline
        return SuiteResult(
            **summarize(rows, facts, self.info.gate, baseline.to_compare, baseline.of_ref)._asdict(),
            suite_id=self.info.suite_id,
            suite_name=self.info.name,
            started_at_utc=self._files.started_at,
            commit=self.commit,
            finished_at_utc=utc_now(),
            total_elapsed_seconds=round(monotonic() - self._started, 6),
            config_snapshot=self._snapshot(),
            deselected=self._agenda.total - len(self._agenda.trials),
            skipped=len(self._skipped),
            spent=self._client.spent(self.info.scope),
            case_results=rows,
            texts=self._texts.texts(),
            facts=facts,
        )

    def _arms(self) -> list[Arm]:
        return [arm for arm in self._trials if self._has_entry(arm)]

    def _has_entry(self, arm: Arm) -> bool:
        """Tell whether the arm belongs in the summary, which it does unless all its trials were skipped."""
        numbers = (trial.number for trial in self._trials[arm])
        return any(
            number in self._rows or number in self._undecided or number not in self._skipped for number in numbers
        )

    def _report_rows(self, arms: Sequence[Arm], facts: Sequence[ArmFacts]) -> list[CaseResult]:
        """List the rows in the suite's order."""
        place_of = {trial.number: place for place, arm in enumerate(arms) for trial in self._trials[arm]}
        return with_places(((place_of[number], self._rows[number]) for number in sorted(self._rows)), facts)

    def _run_facts(self, arms: Sequence[Arm], has_ended: bool) -> RunFacts:
        info, shard = self.info, self._agenda.shard
        no_verdict = self._agenda.no_verdict
        if shard:
            no_verdict = f"this is shard {shard.part} of {shard.of}; `forge-lcdl merge` gives the verdict"
        setup_notes = [] if shard else [*self._selection_notes(), *self._baseline.notes]
        ranking = None
        if isinstance(self.stop_rule, Choose):
            ranked = [arm for arm in self.stop_rule.ranking or () if arm in arms]
            ranking = [{"model_id": self.model_id(arm), "variant": arm.variant} for arm in ranked]
        return RunFacts(
            arms=[self._arm_facts(arm) for arm in arms],
            has_ended=has_ended,
            is_filtered=not self._is_whole,
            has_selection=not self._is_whole or len(self._skipped) > len(self._undecided),
            no_verdict=no_verdict,
            shard=shard.as_fact(sorted(self._rows), arms, self._agenda.total, self.edits) if shard else None,
            # The rows' own names are masked, so these must be masked to match them.
            planned_names={kind: self._redactor.data(sorted(names)) for kind, names in info.planned_names.items()},
            swap=info.scope.swap,
            step=info.scope.step,
            human_labels=None if info.labels is None else {str(key): says_yes for key, says_yes in info.labels},
            ranking=ranking,
            setup_notes=[*setup_notes, *info.notes, *(f"warning: {warning}" for warning in info.warnings)],
            run_notes=[*self._jobs_warnings(), *self._notes, *self._client.notes(info.scope)],
        )

    def _arm_facts(self, arm: Arm) -> ArmFacts:
        not_run = [
            trial for trial in self._trials[arm] if trial.number not in self._rows and trial.number not in self._skipped
        ]
        settled = self.stop_rule.findings(arm, is_cut_short=bool(not_run))
        if self.info.gate.baseline and self._config.update_baseline and not self._baseline.to_compare:
            settled = {"baseline": ("pass", "there is no baseline yet to compare with")}
        gateway = self._client.gateways(self.info.scope).get(self.model_id(arm) or "")
        return ArmFacts(
            model_id=self.model_id(arm),
            variant=arm.variant,
            is_probe=not arm.asks_a_model,
            is_named=self.info.scope.replaces and arm.name is not None,
            needs_a_reply=arm.asks_a_model and self.info.scope.mode != "fake" and self.info.scope.asks_a_model,
            has_fixture_reply=arm in self._arms_with_fixture_reply,
            unreplaced_fixture=self._unreplaced_fixtures.get(arm),
            undecided=[self._undecided[trial.number] for trial in self._trials[arm] if trial.number in self._undecided],
            not_run=len(not_run),
            asked_ahead=sum(self._client.was_sent(self.info.caller(trial)) for trial in not_run),
            stop_reason=self._stop_reasons.get(arm) if not_run else None,
            stopped_early=bool(not_run) and self.stop_rule.is_decided(arm),
            settled=settled,
            adaptations=list(gateway.adaptations) if gateway else [],
        )

    def _jobs_warnings(self) -> list[str]:
        jobs = usable_jobs(self._config)
        if jobs >= self._config.jobs:
            return []
        return [f"warning: only {plural(jobs, 'call')} ran at a time, for the limit on open files (ulimit -n)"]

    def _selection_notes(self) -> list[str]:
        trials = self._agenda.trials
        cases = len({trial.case.case_id for trial in trials})
        return selection_notes(len(trials) - len(self._skipped), self._agenda.total, cases, vars(self._config))

    def _snapshot(self) -> dict[str, Any]:
        """Gather the settings that would reproduce the run, without secrets."""
        info = self.info
        gateways = self._client.gateways(info.scope)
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


def open_ledgers(ledgers: Sequence[Ledger], config: BenchmarkRunConfig, files: ReportFiles) -> None:
    """Check every suite and then write placeholder reports, so that a mistake in any leaves older reports alone."""
    check_variant_names([ledger.info for ledger in ledgers], config.variant if ledgers else ())
    check_equal_ids([ledger.info for ledger in ledgers], config)
    check_some_baseline([ledger.info for ledger in ledgers], config)
    inputs: dict[Path, str] = {}
    for ledger in ledgers:
        inputs |= _files_read(ledger.info)
    files.check([ledger.info.suite_id for ledger in ledgers], inputs)
    commit = head_commit() if ledgers else None
    edits = digest_of_edits() if commit and config.shard else None
    for ledger in ledgers:
        ledger.commit, ledger.edits = commit, edits
        ledger.prepare()
    for ledger in ledgers:
        if ledger.paths:
            files.write_placeholder(ledger.result(has_ended=False), ledger.info.scope.key)


def _files_read(info: SuiteInfo) -> dict[Path, str]:
    """Map each file that a suite's run reads to its role, so that no report is written over it."""
    files = dict.fromkeys(info.input_files, "a file of the suite")
    if info.gate.baseline:
        files[info.gate.baseline] = "the baseline"
    if info.scope.recording:
        files[info.scope.recording] = "the recording"
    return files


def _prune(result: SuiteResult, info: SuiteInfo, client: ReplayClient, repeats: int) -> str:
    """Drop the recording's unused replies for `--lcdl-prune`, and return a note that says what was done."""
    cause = "the suite has no recording" if info.scope.mode == "fake" else _why_not_renewed(result)
    if cause:
        return f"nothing was pruned, as {cause}"
    models = [entry.model_id for entry in result.summary if entry.model_id]
    dropped = client.prune(info.scope, models, repeats)
    if dropped is None:
        return "nothing was pruned, as another run is writing to the recording"
    return f"pruned {plural(dropped, 'unused line')} from the recording"


def _update_baseline(result: SuiteResult, info: SuiteInfo, baseline: SuiteResult | None) -> str:
    """Write the result as the baseline for `--lcdl-update-baseline`, and return a note that says what was done."""
    cause = _why_not_renewed(result)
    if baseline and _has_only_fakes(result) and not _has_only_fakes(baseline):
        cause = "fake replies never replace real ones"
    if not info.gate.baseline:
        return "no baseline was written, as the suite's gate names none"
    if cause:
        return f"the baseline was left alone, as {cause}"
    if not renew_baseline(info.gate.baseline, result, baseline):
        return "the baseline was left alone, as no outcome, answer or served model has changed"
    return f"this run is now the baseline {display_path(info.gate.baseline)}"


def _why_not_renewed(result: SuiteResult) -> str | None:
    """Give the reason, if there is one, why this run must not stand for the whole suite."""
    if any(row.outcome in FAULTS for row in result.case_results):
        return "some cases met an error"
    if result.skipped:
        return "some cases were skipped"
    if result.not_run or result.verdict == "incomplete":
        return "the run is incomplete"
    return None


def _has_only_fakes(result: SuiteResult) -> bool:
    return all(row.model_id in (FAKE_MODEL, None) for row in result.case_results)
