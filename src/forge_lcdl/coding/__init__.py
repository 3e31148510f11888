"""Guide a cheap model through a coding task: split it into small patches, and report how they went."""

from forge_lcdl.coding.planner import PatchUnit, create_patch_units, validate_patch_unit
from forge_lcdl.coding.proof import (
    PatchUnitResult,
    ProofReport,
    proof_report_from_results,
    proof_report_to_dict,
    proof_report_to_markdown,
)

__all__ = [
    "PatchUnit",
    "PatchUnitResult",
    "ProofReport",
    "create_patch_units",
    "proof_report_from_results",
    "proof_report_to_dict",
    "proof_report_to_markdown",
    "validate_patch_unit",
]
