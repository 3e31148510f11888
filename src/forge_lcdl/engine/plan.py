"""What a run of one suite will do: its settings after the flags, and its trials. pytest and the runner share it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import Mistakes, SetupError
from forge_lcdl._files import shown
from forge_lcdl._paths import path_for
from forge_lcdl.chat.call import Caller, Scope
from forge_lcdl.chat.source import mode_of
from forge_lcdl.engine.naming import models_to_run
from forge_lcdl.engine.resources import Resources
from forge_lcdl.engine.trial import Arm, CaseRef, Trial, Unnamed
from forge_lcdl.suites.gate_names import Names, gate_problems, names_for_gate, with_text_names
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite, input_files_of, judge_of, suite_file_of, task_id_of
from forge_lcdl.suites.validation import check_suite
from forge_lcdl.suites.warnings import suite_warnings
from forge_lcdl.verdicts.gates import Gate
from forge_lcdl.verdicts.samples import HumanLabel


@dataclass(frozen=True)
class SuiteInfo:
    """A suite's settled settings, without its cases: small enough to pass between processes."""

    scope: Scope
    name: str
    gate: Gate
    named_models: Sequence[str]
    suite_file: Path | None
    input_files: Sequence[Path]
    params: Mapping[str, Any]
    max_attempts: int
    warnings: Sequence[str]
    is_marked_test: bool = False
    judge: str | None = None
    labels: Sequence[HumanLabel] | None = None  # people's, of a sample of the judged outputs
    planned_names: Names = field(default_factory=dict)  # only of the kinds that the gate judges

    @property
    def suite_id(self) -> str:
        return self.scope.suite_id

    def caller(self, trial: Trial) -> Caller:
        return Caller(self.scope, trial.arm.name, trial.case.case_id, trial.repeat, is_app=trial.arm.is_app)


@dataclass(frozen=True, eq=False)
class Plan:
    suite: BenchmarkSuite
    info: SuiteInfo
    trials: Sequence[Trial]  # in the suite's order

    def case(self, trial: Trial) -> BenchmarkCase:
        return self.suite.cases[trial.case.position]


def make_plan(suite: BenchmarkSuite, resources: Resources, *, is_registered: bool, has_own_chat: bool = False) -> Plan:
    """Check a suite and plan its run. Raises SetupError."""
    config = resources.config
    suite = check_suite(suite)
    info = settle(suite, config, _selector(suite, is_registered))
    info = with_planned_names(info, suite)
    arms = arms_of(suite, info, resources, has_own_chat=has_own_chat)
    return Plan(suite, info, _make_trials(suite, arms, config.repeat))


def with_planned_names(info: SuiteInfo, suite: BenchmarkSuite, marker_place: str | None = None) -> SuiteInfo:
    """Add the names that the gate will judge. Raises SetupError if it asks for what no case has."""
    names = names_for_gate(suite, is_marked_test=info.is_marked_test)
    mistakes = Mistakes()
    for problem in gate_problems(suite, names, is_marked_test=info.is_marked_test):
        key = problem.path[0]
        if marker_place:
            mistakes.add(marker_place, f"{key}: {problem.cause}")
        else:
            assert suite._locator
            mistakes.add(suite._locator.where("gate", *problem.path), f"gate.{key}: {problem.cause}")
    mistakes.raise_if_any()
    return replace(info, planned_names=names)


def arms_of(suite: BenchmarkSuite, info: SuiteInfo, resources: Resources, *, has_own_chat: bool = False) -> list[Arm]:
    has_app = resources.config.intercept and suite.target is not None
    models = models_to_run(info.scope, info.named_models, resources.source, has_own_chat=has_own_chat, has_app=has_app)
    return [Arm(model) for model in models]


def in_running_order(trials: Sequence[Trial], config: BenchmarkRunConfig) -> list[Trial]:
    """A run that may stop early takes its cases in a random order. Any other takes them as they come."""
    if not config.stop_early:
        return list(trials)
    return sorted(trials, key=lambda trial: (_draw(trial.case.case_id, config.seed), trial.number))


def _draw(case_id: str, seed: int) -> bytes:
    """A case's place in the random order, which depends on the seed and its id alone."""
    return hashlib.sha256(f"{seed}:{case_id}".encode(errors="replace")).digest()


def _selector(suite: BenchmarkSuite, is_registered: bool) -> tuple[str, ...]:
    """The arguments with which pytest would run this suite, from the working folder."""
    suite_file = suite_file_of(suite)
    if is_registered:
        return "--lcdl-suite", suite.suite_id
    if suite_file:
        return "--lcdl-suite", shown(suite_file)
    return ()


def settle(suite: BenchmarkSuite, config: BenchmarkRunConfig, selector: tuple[str, ...]) -> SuiteInfo:
    """The settings in force: a flag wins over the suite's own. Raises SetupError."""
    suite_file = suite_file_of(suite)
    named_recording = config.recording or suite.recording
    recording = path_for(named_recording, suite.suite_id) if named_recording else None
    scope = Scope(
        suite_id=suite.suite_id,
        mode=mode_of(config, recording),
        recording=recording,
        folder=suite_file and suite_file.parent,
        selector=selector,
        swap=suite.swap,
        volatile=tuple(suite.volatile),
    )
    gate = _settle_gate(suite, config)
    info = SuiteInfo(
        scope=scope,
        name=suite.name,
        gate=gate,
        named_models=tuple(config.model or suite.models),
        suite_file=suite_file,
        input_files=input_files_of(suite),
        params=dict(suite.params),
        max_attempts=suite.max_attempts,
        warnings=suite_warnings(suite, has_gate=_counts_passes(gate)),
        judge=judge_of(suite).get("model"),
    )
    if "labels" in judge_of(suite):
        return _with_labels(info, path_for(judge_of(suite)["labels"], suite.suite_id), config)
    return info


def _with_labels(info: SuiteInfo, sheet: Path, config: BenchmarkRunConfig) -> SuiteInfo:
    from forge_lcdl.reporting.label_sheet import read_sheet  # with it comes the dataset reader

    if config.stop_early:
        raise SetupError(f"{info.suite_id}: stopping early cannot be used with a judge's labels, which need every case")
    return replace(info, labels=read_sheet(sheet, info.suite_id), input_files=[*info.input_files, sheet])


def _counts_passes(gate: Gate) -> bool:
    """Cases that are there for their scores need no `expect`, unless the gate judges the pass rate too."""
    if gate.min_score is not None:
        return gate.min_pass_rate is not None or gate.baseline is not None
    return gate.tolerates_misses


def _settle_gate(suite: BenchmarkSuite, config: BenchmarkRunConfig) -> Gate:
    settings = with_text_names(suite.gate)
    for name in ("min_pass_rate", "confidence", "baseline"):
        if getattr(config, name) is not None:
            settings[name] = getattr(config, name)
    if settings.get("baseline"):
        settings["baseline"] = path_for(settings["baseline"], suite.suite_id)
    gate = Gate(**settings)
    if config.stop_early and gate.needs_every_case:
        keys = " and ".join(gate.needs_every_case)
        raise SetupError(f"{suite.suite_id}: stopping early cannot be used with {keys}, for which every case must run")
    if config.stop_early and gate.min_pass_rate is None:
        raise SetupError(f"{suite.suite_id}: stopping early needs a gate: set min_pass_rate or --lcdl-min-pass-rate")
    if config.stop_early and gate.baseline:
        raise SetupError(f"{suite.suite_id}: stopping early cannot be used with a baseline, which needs every case")
    return gate


def _make_trials(suite: BenchmarkSuite, arms: Sequence[Arm], repeats: int) -> list[Trial]:
    trials: list[Trial] = []
    for position, case in enumerate(suite.cases):
        reference = CaseRef(position, case.case_id, task_id_of(suite, case), case.contract_version)
        if case.case_mode == "dogfood":
            trials.append(Trial(reference, Arm(Unnamed.PROBE), repeat=1, number=len(trials)))
            continue
        for arm in arms:
            for repeat in range(1, repeats + 1):
                trials.append(Trial(reference, arm, repeat, number=len(trials)))
    return trials
