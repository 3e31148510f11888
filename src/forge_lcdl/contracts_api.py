"""Load the contracts of the built-in tasks, which say what each one takes and what it must return."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forge_lcdl._util.problems import problems
from forge_lcdl._util.schema import Schema
from forge_lcdl._util.text import listing, quote
from forge_lcdl.result import ConfigFailure, Err, Ok, SchemaFailure

__all__ = [
    "ContractSpec",
    "UnknownContractError",
    "load_contract_spec",
    "validate_contract_input",
    "validate_contract_output",
]

_FOLDER = Path(__file__).parent / "contracts"


class UnknownContractError(LookupError):
    """Report that no contract has this task id and version."""


@dataclass(frozen=True)
class ContractSpec:
    """Describe what one version of a built-in task takes and must return. Get one from `load_contract_spec`."""

    contract_spec_format: int
    """The version of the contract file's format."""
    task_id: str
    """The id that `run_task` and suites know the task by."""
    version: str
    """The version of the task, such as "v1"."""
    title: str
    """What the task does, in a few words."""
    input_schema: Schema
    """The JSON Schema that a payload must fit."""
    output_schema: Schema
    """The JSON Schema that an output must fit."""
    success_criteria: list[str]
    """What a good output is like, in words for a person."""
    failure_modes: list[str]
    """How the task can go wrong, in words for a person."""


def load_contract_spec(task_id: str, version: str = "v1") -> ContractSpec:
    """Load the contract of a built-in task. Raises UnknownContractError, which lists the known ones."""
    path = _FOLDER / task_id / version / "contract.json"
    # Accept only plain names, so that the path cannot leave the folder.
    is_plain = re.fullmatch(r"\w{1,100}/\w{1,100}", f"{task_id}/{version}")
    if not is_plain or not path.is_file():
        versions = [file.parent for file in _FOLDER.glob("*/*/contract.json")]
        known = sorted(f"{folder.parent.name} {folder.name}" for folder in versions)
        raise UnknownContractError(f"no contract {quote(task_id)} {quote(version)} (known: {listing(known)})")
    return ContractSpec(**json.loads(path.read_bytes()))


def validate_contract_input(spec: ContractSpec, payload: Any) -> Ok[Any] | Err:
    """Return `Ok(payload)` if it fits the contract's input schema, or else `Err(ConfigFailure)`."""
    found = problems(spec.input_schema, payload)
    if found:
        return Err(ConfigFailure("; ".join(map(str, found)), "bad_input"))
    return Ok(payload)


def validate_contract_output(spec: ContractSpec, output: Any) -> Ok[Any] | Err:
    """Return `Ok(output)` if it fits the contract's output schema, or else `Err(SchemaFailure)`.

    Rules beyond the schema (offered labels, sound graphs) are checked by `run_task`, which has the input.
    """
    found = problems(spec.output_schema, output)
    if found:
        return Err(SchemaFailure("; ".join(map(str, found))))
    return Ok(output)
