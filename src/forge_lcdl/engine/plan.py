"""What a run of one suite will do: its settings after flags, and one unit for each case, model and repeat."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forge_lcdl._config import BenchmarkRunConfig, StrPath
from forge_lcdl._errors import SetupError
from forge_lcdl.suites.model import BenchmarkSuite
from forge_lcdl.suites.validation import check_suite
from forge_lcdl.verdicts.gates import Gate

# Stands for the model until it is known, which may take a look at the gateway.
DEFAULT_MODEL = ""


@dataclass(frozen=True)
class SuiteInfo:
    """A suite without its cases: small enough to pass between processes."""

    suite_id: str
    name: str = ""
    gate: Gate = field(default_factory=Gate)
    models: Sequence[str] = ()
    recording: Path | None = None
    files: Sequence[Path] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    max_attempts: int = 1


class Unit(NamedTuple):
    """One row to be. `number` is its place in the report, and `position` its case's place in the suite."""

    number: int
    position: int
    case_id: str
    task_id: str
    contract_version: str
    model: str | None  # None for a probe
    repeat: int


def path_for(pattern: StrPath, suite_id: str) -> Path:
    """A path from the flags, with `{suite}` filled in by a name that cannot leave its folder."""
    name = re.sub(r"[^\w.@+ -]|^\.", lambda found: f"%{ord(found.group()):02X}", suite_id)
    return Path(os.fspath(pattern).replace("{suite}", name)).expanduser().absolute()


def describe(suite: BenchmarkSuite, config: BenchmarkRunConfig) -> SuiteInfo:
    """Check a suite, and settle its settings: a flag wins over the suite's own."""
    check_suite(suite)
    settings = dict(suite.gate)
    settings |= {name: flag for name in ("min_pass_rate", "confidence") if (flag := getattr(config, name)) is not None}
    if baseline := config.baseline or settings.get("baseline"):
        settings["baseline"] = path_for(baseline, suite.suite_id)
    gate = Gate(**settings)
    if config.stop_early and gate.min_pass_rate is None:
        raise SetupError(f"{suite.suite_id}: stopping early needs a gate: set min_pass_rate or --lcdl-min-pass-rate")
    if config.stop_early and gate.baseline:
        raise SetupError(f"{suite.suite_id}: stopping early cannot be used with a baseline, which needs every case")
    recording = config.recording or suite.recording
    return SuiteInfo(
        suite_id=suite.suite_id,
        name=suite.name,
        gate=gate,
        models=tuple(config.model or suite.models),
        recording=path_for(recording, suite.suite_id) if recording else None,
        files=tuple(suite.files),
        params=dict(suite.params),
        max_attempts=suite.max_attempts,
    )


def make_units(suite: BenchmarkSuite, models: Sequence[str], repeats: int) -> list[Unit]:
    """In the suite's order. A probe asks no model, so it runs once."""
    asks: list[tuple[str | None, int]] = [(model, repeat) for model in models for repeat in range(1, repeats + 1)]
    units: list[Unit] = []
    for position, case in enumerate(suite.cases):
        task_id = case.task_id or (suite.task.task_id if suite.task else getattr(suite.target, "__name__", "target"))
        for model, repeat in [(None, 1)] if case.case_mode == "dogfood" else asks:
            units.append(Unit(len(units), position, case.case_id, task_id, case.contract_version, model, repeat))
    return units


def shuffle_key(unit: Unit, seed: int) -> tuple[bytes, int]:
    """An order that depends on the seed and the case ids alone, and keeps a case's units together."""
    return hashlib.sha256(f"{seed}:{unit.case_id}".encode(errors="replace")).digest(), unit.number
