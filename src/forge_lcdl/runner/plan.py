"""Planning a suite's run: its settings after the flags, its models, and its trials in their order.

A trial is one case, on one arm, asked once, and gives one row of the report. An arm is a model with a variant, and gets
a verdict of its own. pytest and the runner share this plan.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from forge_lcdl._util.errors import Mistakes, SetupError
from forge_lcdl._util.files import display_path, path_for
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.client.chain import mode_of
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import APP_MODEL, Caller, Client, Scope
from forge_lcdl.core.settings import read_settings
from forge_lcdl.env import variable
from forge_lcdl.runner.user_code import SharedLoop, uses_its_chat
from forge_lcdl.suites.model import (
    BenchmarkCase,
    BenchmarkSuite,
    NotNamed,
    input_files_of,
    judge_of,
    suite_file_of,
    task_id_of,
)
from forge_lcdl.suites.validation import Names, check_suite, gate_problems, names_for_gate, with_text_names
from forge_lcdl.suites.variants import variant_suites
from forge_lcdl.suites.warnings import suite_warnings
from forge_lcdl.verdicts.gates import Gate
from forge_lcdl.verdicts.labels import HumanLabel
from forge_lcdl.verdicts.results import FAKE_MODEL

if TYPE_CHECKING:
    from forge_lcdl.intercept.interceptor import Interceptor


_MOST_ROWS = 10_000_000


class Unnamed(Enum):
    """Stands in an arm in place of a model's name."""

    DEFAULT = "whichever model the environment names or the gateway offers"
    APP = "whichever models an intercepted app asks for"
    FAKE = "no model, as the replies are scripted"
    PROBE = "no model, as a probe asks none"


class Arm(NamedTuple):
    """A model and a variant. Each arm gets a verdict of its own."""

    model: str | Unnamed
    variant: str | None = None

    @property
    def name(self) -> str | None:
        """Give the model's name, if the user named one."""
        return self.model if isinstance(self.model, str) else None

    @property
    def is_app(self) -> bool:
        return self.model is Unnamed.APP

    @property
    def asks_a_model(self) -> bool:
        return self.model is not Unnamed.PROBE


class CaseRef(NamedTuple):
    """A case without its content, which is small enough to pass between processes."""

    position: int  # Its place in the suite.
    case_id: str
    task_id: str
    contract_version: str


class Trial(NamedTuple):
    case: CaseRef
    arm: Arm
    repeat: int
    number: int  # Its place in the report.


@dataclass
class Resources:
    """What the suites of one run share, in one process.

    `client` gives every reply that is not faked. `interceptor` is set once it is known that the run needs one.
    """

    config: BenchmarkRunConfig
    client: Client
    redactor: Redactor
    interceptor: "Interceptor | None" = None
    loop: SharedLoop = field(default_factory=SharedLoop)


@dataclass(frozen=True)
class SuiteInfo:
    """A suite's settings in force, without its cases, which is small enough to pass between processes.

    `variants` lists all that the suite has, picked or not. `labels` are people's labels of a sample of the judged
    outputs. `planned_names` are the labels, fields and slices that the gate will judge.
    """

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
    variants: Sequence[str] = ()
    judge: str | None = None
    labels: Sequence[HumanLabel] | None = None
    planned_names: Names = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def suite_id(self) -> str:
        return self.scope.suite_id

    def caller(self, trial: Trial) -> Caller:
        arm = trial.arm
        return Caller(self.scope, arm.name, trial.case.case_id, trial.repeat, is_app=arm.is_app, variant=arm.variant)


@dataclass(frozen=True, eq=False)
class Plan:
    suite: BenchmarkSuite
    info: SuiteInfo
    trials: Sequence[Trial]  # They stand in the suite's order.
    variants: Mapping[str, BenchmarkSuite] = field(default_factory=dict)

    def suite_for(self, trial: Trial) -> BenchmarkSuite:
        """Give the suite as the trial's variant asks it."""
        return self.variants.get(trial.arm.variant or "", self.suite)

    def case(self, trial: Trial) -> BenchmarkCase:
        return self.suite_for(trial).cases[trial.case.position]


def make_plan(suite: BenchmarkSuite, resources: Resources, *, is_registered: bool, has_own_chat: bool = False) -> Plan:
    """Check a suite and plan its run. Raises SetupError."""
    config = resources.config
    suite = check_suite(suite)
    uses_chat = suite.target is None or uses_its_chat(suite.target)
    info = resolve_settings(suite, config, _selector(suite, is_registered), uses_chat=uses_chat)
    info = with_planned_names(info, suite)
    arms = arms_of(suite, info, resources, has_own_chat=has_own_chat)
    refuse_too_many_rows(suite.suite_id, len(suite.cases) * len(arms) * config.repeat)
    variants = variant_suites(suite)
    return Plan(suite, info, _make_trials(suite, variants, arms, config.repeat), variants)


def refuse_too_many_rows(suite_id: str, rows: int) -> None:
    if rows > _MOST_ROWS:
        raise SetupError(f"{suite_id}: {rows:,} rows are over the limit of {_MOST_ROWS:,}; use fewer cases or repeats")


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
    models = models_to_run(
        info.scope, info.named_models, resources, has_own_chat=has_own_chat, has_app=bool(suite.target)
    )
    variants: Sequence[str | None] = picked_variants(info.variants, resources.config) or [None]
    return [Arm(model, variant) for model in models for variant in variants]


def picked_variants(known: Sequence[str], config: BenchmarkRunConfig) -> Sequence[str]:
    """List the variants that the flags name, or else all. A name that no suite has is refused later."""
    return [name for name in known if name in config.variant] or known


def _selector(suite: BenchmarkSuite, is_registered: bool) -> tuple[str, ...]:
    """Give the arguments with which pytest would run this suite, from the working folder."""
    suite_file = suite_file_of(suite)
    if is_registered:
        return "--lcdl-suite", suite.suite_id
    if suite_file:
        return "--lcdl-suite", display_path(suite_file)
    return ()


def resolve_settings(
    suite: BenchmarkSuite, config: BenchmarkRunConfig, selector: tuple[str, ...], *, uses_chat: bool
) -> SuiteInfo:
    """Work out the settings in force, where a flag wins over the suite's own. Raises SetupError."""
    suite_file = suite_file_of(suite)
    named_recording = config.recording or suite.recording
    recording = path_for(named_recording, suite.suite_id) if named_recording else None
    folder = suite_file and suite_file.parent
    of_project = [
        pattern for each in dict.fromkeys([Path.cwd(), folder]) if each for pattern in read_settings(each).volatile
    ]
    gate = _settle_gate(suite, config)
    scope = Scope(
        suite_id=suite.suite_id,
        mode=mode_of(config, recording),
        recording=recording,
        folder=folder,
        selector=selector,
        replaces=bool(config.model or suite.models),
        swap=config.swap or suite.swap,
        step=config.step or suite.step,
        volatile=tuple(dict.fromkeys([*suite.volatile, *of_project])),
        uses_chat=uses_chat,
        asks_a_model=bool(config.model or suite.models) or isinstance(suite.models, NotNamed) or not suite.target,
        place=selector[-1] if selector else "",
        gates_time=gate.max_p95_seconds is not None,
        reads_tool_calls=bool(suite.target) or any(case.expect_calls is not None for case in suite.cases),
    )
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
        variants=[str(name) for name in suite.variants],
        judge=judge_of(suite).get("model"),
    )
    if "labels" in judge_of(suite):
        return _with_labels(info, path_for(judge_of(suite)["labels"], suite.suite_id))
    return info


def _with_labels(info: SuiteInfo, sheet: Path) -> SuiteInfo:
    from forge_lcdl.reports.label_sheet import read_sheet  # It imports the dataset reader, which is slow.

    return replace(info, labels=read_sheet(sheet, info.suite_id), input_files=[*info.input_files, sheet])


def _counts_passes(gate: Gate) -> bool:
    """Tell whether the gate judges passes. If it bounds only scores, cases need no `expect`."""
    if gate.min_score is not None:
        return gate.min_pass_rate is not None or gate.baseline is not None
    return gate.tolerates_misses


def _settle_gate(suite: BenchmarkSuite, config: BenchmarkRunConfig) -> Gate:
    settings = with_text_names(suite.gate)
    if config.choose:
        settings.pop("baseline", None)  # It guards the model in use, and a choice is about which one to use.
    for name in ("min_pass_rate", "confidence", "baseline"):
        if getattr(config, name) is not None:
            settings[name] = getattr(config, name)
    if settings.get("baseline"):
        settings["baseline"] = path_for(settings["baseline"], suite.suite_id)
    return Gate(**settings)


def _make_trials(
    suite: BenchmarkSuite, variants: Mapping[str, BenchmarkSuite], arms: Sequence[Arm], repeats: int
) -> list[Trial]:
    trials: list[Trial] = []
    for position, case in enumerate(suite.cases):
        reference = CaseRef(position, case.case_id, task_id_of(suite, case), case.contract_version)
        if case.case_mode == "dogfood":
            trials.append(Trial(reference, Arm(Unnamed.PROBE), repeat=1, number=len(trials)))
            continue
        for arm in arms:
            if arm.variant:
                variant = variants[arm.variant]
                reference = reference._replace(task_id=task_id_of(variant, variant.cases[position]))
            for repeat in range(1, repeats + 1):
                trials.append(Trial(reference, arm, repeat, number=len(trials)))
    return trials


def models_to_run(
    scope: Scope, named: Sequence[str], resources: Resources, *, has_own_chat: bool = False, has_app: bool = False
) -> Sequence[str | Unnamed]:
    """Decide which models a suite runs on. `named` are those of the flags, or else of the suite.

    A conftest's own chat may ask them even offline. `has_app` says that users' code may name models of its own.
    """
    if scope.mode == "fake" and not (named and has_own_chat):
        return [Unnamed.FAKE]
    if not named and not scope.uses_chat:
        return [Unnamed.APP]
    if not named and variable("LLM_MODEL"):
        return [variable("LLM_MODEL") if scope.mode == "replay" else Unnamed.DEFAULT]
    names = named or (resources.client.recorded_models(scope) if scope.mode == "replay" else ())
    if names:
        return [Unnamed.APP if has_app and name == APP_MODEL else name for name in names]
    return [Unnamed.APP if has_app and resources.config.intercept else Unnamed.DEFAULT]


def known_model_id(arm: Arm) -> str | None:
    """Give the arm's `model_id`, as far as it is known without asking a client."""
    if arm.model is Unnamed.FAKE:
        return FAKE_MODEL
    if arm.model is Unnamed.APP:
        return APP_MODEL
    return arm.name


def resolve_model_id(arm: Arm, client: Client, caller: Caller) -> str | None:
    """Give the arm's `model_id`. For the default model this may ask the gateway, and raise SetupError."""
    if arm.model is Unnamed.DEFAULT:
        return client.prepare(caller)
    return known_model_id(arm)


def row_model_id(arm_id: str | None, reply_sources: set[str | None]) -> str | None:
    """Name a row's model. Fake replies never go under a real model's name, even from a conftest's own chat."""
    if reply_sources == {"fake"}:
        return FAKE_MODEL
    return arm_id


def in_running_order(trials: Collection[Trial], config: BenchmarkRunConfig) -> list[Trial]:
    """Put the cases in a random order if the run may stop early. Otherwise they run as they come."""
    if not config.may_stop_early:
        return list(trials)
    return sorted(trials, key=lambda trial: (_draw(trial.case.case_id, config.seed), trial.number))


def sampled(trials: Sequence[Trial], config: BenchmarkRunConfig) -> list[Trial]:
    """Keep the trials of the cases that `--lcdl-sample` draws. Every arm gets the same cases."""
    if config.sample is None:
        return list(trials)
    case_ids = {trial.case.case_id for trial in trials}
    drawn = set(sorted(case_ids, key=lambda case_id: _draw(case_id, config.seed))[: config.sample])
    return [trial for trial in trials if trial.case.case_id in drawn]


def _draw(case_id: str, seed: int) -> bytes:
    """Give a case its place in the random order, which depends on the seed and its id alone."""
    return hashlib.sha256(f"{seed}:{case_id}".encode(errors="replace")).digest()
