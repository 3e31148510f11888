"""Define `lcdl_dogfood_alpha`: six probes that call the library on its own source, and ask no model."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from forge_lcdl import coding, context, contracts_api, repair
from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.problems import validator
from forge_lcdl._util.text import plural
from forge_lcdl.coding import planner
from forge_lcdl.core.failures import failure_of
from forge_lcdl.env import variable
from forge_lcdl.result import Err, Failure, Ok, ParseFailure, SchemaFailure, TransportFailure
from forge_lcdl.suites.builtin import cheap_model_baseline as baseline
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite

_ROOT_VARIABLE = "FORGE_LCDL_DOGFOOD_ROOT"
_TASK = "Tighten the llm_enum_route contract, then update its tests and docs"
_BUDGET = 20_000


@dataclass(frozen=True)
class Source:
    """Name the folder that the probes read, and the package's own folder in it."""

    root: Path
    package: Path


class ProbeError(Exception):
    """Report that the library did not do what a probe requires."""


def find_source() -> Source:
    """Find the checkout that FORGE_LCDL_DOGFOOD_ROOT names, or else the code that is running."""
    named = variable(_ROOT_VARIABLE)
    if named:
        root = Path(named).expanduser().resolve()
        if not (root / "src/forge_lcdl").is_dir():
            problem = f"{_ROOT_VARIABLE} is {named}, which is not a checkout: it holds no src/forge_lcdl"
            raise SetupError(f"{problem}. Unset it to probe the installed package")
        return Source(root, root / "src/forge_lcdl")
    package = Path(contracts_api.__file__).resolve().parent
    if package.parent.name == "src":
        return Source(package.parent.parent, package)
    return Source(package, package)


def run_probe(name: str) -> Ok[Any] | Err:
    """Run one probe. The result says what held, or the first thing that did not."""
    try:
        return Ok(PROBES[name](find_source()))
    except ProbeError as error:
        return Err(failure_of("probe_failed", str(error)))


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ProbeError(otherwise)


def _contract_json(source: Source) -> str:
    paths = sorted(source.package.rglob("contract.json"))
    _require(paths, f"there is no contract.json under {source.package}")
    for path in paths:
        name = path.relative_to(source.root).as_posix()
        try:
            data = json.loads(path.read_bytes())
            spec = contracts_api.ContractSpec(*(data[key.name] for key in fields(contracts_api.ContractSpec)))
            validator(spec.input_schema)
            validator(spec.output_schema)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ProbeError(f"{name}: {type(error).__name__}: {error}") from None
        _require(spec.contract_spec_format == 2, f"{name}: contract_spec_format is not 2")
        _require((spec.task_id, spec.version) == path.parts[-3:-1], f"{name}: it says {spec.task_id} {spec.version}")
        _require(spec.title and spec.success_criteria and spec.failure_modes, f"{name}: a part is empty")
        _require(path.with_suffix(".md").is_file(), f"{name}: there is no contract.md beside it")
    return f"{plural(len(paths), 'contract')} hold valid schemas and agree with their folders"


def _contract_spec(source: Source) -> str:
    for case in baseline.SUITE.cases:
        spec = contracts_api.load_contract_spec(case.task_id)
        _require(spec.task_id == case.task_id, f"asked for {case.task_id}, but {spec.task_id} was loaded")
        for validate, good, bad in (
            (contracts_api.validate_contract_input, case.input, {}),
            (contracts_api.validate_contract_output, case.fake, []),
        ):
            _require(isinstance(validate(spec, good), Ok), f"{case.task_id}: a good payload was refused")
            _require(isinstance(validate(spec, bad), Err), f"{case.task_id}: the bad payload {bad} was accepted")
    return f"{plural(len(baseline.SUITE.cases), 'contract')} accept a good payload and refuse a bad one"


def _context_pack(source: Source) -> str:
    pack = context.build_context_pack(_TASK, source.root, budget_chars=_BUDGET)
    size = sum(len(item.content.encode()) for item in pack.items)
    _require(0 < size <= _BUDGET, f"the pack holds {size} bytes, for a budget of {_BUDGET}")
    top_files = pack.included_files[:5]
    _require(any("llm_enum_route" in path for path in top_files), "the named contract is not in the top 5")
    for item in pack.items:
        path = source.root / item.path
        _require(not Path(item.path).is_absolute() and path.is_file(), f"{item.path} is not a file under the root")
        _require(path.read_bytes().startswith(item.content.encode()), f"{item.path} is not as it is on disk")
    _require(pack == context.build_context_pack(_TASK, source.root, budget_chars=_BUDGET), "two builds differ")
    return f"the pack keeps its budget of {_BUDGET:,} bytes, ranks the named contract high, and repeats itself"


def _patch_units(source: Source) -> str:
    pack = context.build_context_pack(_TASK, source.root, budget_chars=_BUDGET)
    units = planner.create_patch_units(_TASK, pack)
    ids = [unit.patch_id for unit in units]
    _require(ids == ["1-contracts", "2-tests", "3-docs"], f"expected units for contracts, tests and docs, got {ids}")
    _require(any("llm_enum_route" in path for path in units[0].allowed_files), "the named contract may not be edited")
    for unit in units:
        _require(isinstance(planner.validate_patch_unit(unit), Ok), f"{unit.patch_id} is not a valid unit")
        clash = replace(unit, forbidden_files=unit.allowed_files)
        _require(isinstance(planner.validate_patch_unit(clash), Err), "a file both allowed and forbidden was accepted")
    _require(len(planner.create_patch_units("Speed up the parser")) == 1, "a plain task needs one general unit")
    return f"planned {', '.join(ids)}, and refused a file both allowed and forbidden"


def _repair(source: Source) -> str:
    samples: dict[str, Failure | str] = {
        "not_json": ParseFailure("the reply holds no valid JSON"),
        "off_schema": SchemaFailure('"label" is missing'),
        "unreachable": TransportFailure("connection refused"),
        "test_failed": "FAILED tests/test_route.py::test_label - assert 'bug' == 'billing'",
        "import_error": "E   ModuleNotFoundError: No module named 'routes'",
    }
    repairs = {kind: repair.reduce_failure_to_repair(failure) for kind, failure in samples.items()}
    for kind, failure in samples.items():
        found = repair.classify_failure(failure)
        _require(found == kind, f"{kind} was classified as {found}")
    hints = {each.hint for each in repairs.values() if each.hint}
    _require(len(hints) == len(samples), "a kind has no hint of its own")
    _require('"label" is missing' in (repairs["off_schema"].reask or ""), "the re-ask does not name the problem")
    _require(repairs["unreachable"].reask is None, "the model would be re-asked about a network fault")
    return f"{plural(len(samples), 'failure')} were classified, and each has its own repair"


def _proof_report(source: Source) -> str:
    done = coding.PatchUnitResult("1-contracts", ok=True, changed_files=["contract.json"])
    broken = coding.PatchUnitResult("2-tests", ok=False, output="FAILED test_label - AssertionError: <b>|</b>")
    report = coding.proof_report_from_results(_TASK, [done, broken])
    data = json.loads(json.dumps(coding.proof_report_to_dict(report)))
    _require((data["ok"], data["passed"], data["failed"]) == (False, 1, 1), "a failed unit was not counted")
    _require(data["results"][1]["failure_kind"] == "test_failed", "the failed unit's cause is missing")
    _require(coding.proof_report_from_results(_TASK, [done]).ok, "a report of passes is not ok")
    _require(not coding.proof_report_from_results(_TASK, []).ok, "a report of nothing is ok")
    page = coding.proof_report_to_markdown(report)
    _require("1-contracts" in page and "2-tests" in page, "the Markdown leaves out a unit")
    _require("<b>" not in page, "the Markdown holds a command's output as markup")
    return "a report with a failed unit survives JSON and Markdown"


PROBES: dict[str, Callable[[Source], str]] = {
    "contract_json": _contract_json,
    "contract_spec_load": _contract_spec,
    "context_pack": _context_pack,
    "patch_unit_planning": _patch_units,
    "failure_repair": _repair,
    "proof_report": _proof_report,
}

SUITE = BenchmarkSuite(
    suite_id="lcdl_dogfood_alpha",
    name="The library on its own source",
    cases=[BenchmarkCase(case_id=name, task_id=name, case_mode="dogfood") for name in PROBES],
)
