"""Classify a failure, and say what to try next."""

from forge_lcdl.core.failures import RepairInstruction, classify_failure, reduce_failure_to_repair

__all__ = ["RepairInstruction", "classify_failure", "reduce_failure_to_repair"]
