"""Suites of cases, running them, and their reports."""

from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.json_file import read_suite_result_json, write_suite_result_json
from forge_lcdl.runner.run import run_benchmark_suite
from forge_lcdl.suites.model import BenchmarkCase, BenchmarkSuite
from forge_lcdl.suites.registry import get_suite, list_suite_ids, load_suite, register_suite
from forge_lcdl.verdicts.results import CaseResult, SuiteResult

__all__ = [
    "BenchmarkCase",
    "BenchmarkRunConfig",
    "BenchmarkSuite",
    "CaseResult",
    "SuiteResult",
    "get_suite",
    "list_suite_ids",
    "load_suite",
    "read_suite_result_json",
    "register_suite",
    "run_benchmark_suite",
    "write_suite_result_json",
]
