"""Implement `forge-lcdl show`, and print results where pytest is not there to do it."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path, path_for
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.baseline import load_baseline
from forge_lcdl.reports.files import ReportFiles
from forge_lcdl.reports.json_file import read_suite_result_json
from forge_lcdl.reports.terminal import failure_text, shared_cause, summary_lines, totals_line
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.metrics import arm_of, grouped
from forge_lcdl.verdicts.results import MISSES, SuiteResult
from forge_lcdl.verdicts.summary import against_baseline

_FAILURES_SHOWN = 5


def show(arguments: argparse.Namespace) -> int:
    """Print stored reports, against another baseline if one is named. Returns 1 unless every report passes."""
    config = BenchmarkRunConfig(baseline=arguments.baseline, html=arguments.html, markdown=arguments.markdown)
    inputs = dict.fromkeys(map(Path, arguments.reports), "a report being shown")
    results = []
    for result in [read_suite_result_json(path) for path in inputs]:
        if config.baseline:
            baseline = path_for(config.baseline, result.suite_id)
            inputs[baseline] = "the baseline"
            gate = replace(stored_gate(result), baseline=baseline)
            result = against_baseline(result, gate, load_baseline(baseline, result.suite_id).to_compare)
            stored = {**result.config_snapshot.get("gate", {}), "baseline": display_path(baseline)}
            result = replace(result, config_snapshot={**result.config_snapshot, "gate": stored})
        results.append(result)

    suite_ids = [result.suite_id for result in results]
    if (config.html or config.markdown) and len(set(suite_ids)) < len(suite_ids):
        raise SetupError("two of these reports are of one suite, so they cannot be written together; use --baseline")
    write_and_print(results, ReportFiles(config, results[0].started_at_utc), inputs)
    return int(any(result.verdict != "pass" for result in results))


def write_and_print(results: Sequence[SuiteResult], files: ReportFiles, inputs: Mapping[Path, str]) -> None:
    """Write the results' reports, over none of the `inputs`, and print the results."""
    files.check([result.suite_id for result in results], inputs)
    for result in results:
        files.write(result)
    print_results(results, [files.paths(result.suite_id) for result in results])


def print_results(results: Sequence[SuiteResult], paths: Sequence[Mapping[str, Path]]) -> None:
    """Print each result's first failures and its summary. `paths` holds the report files of each result."""
    for result, its_paths in zip(results, paths, strict=False):
        if result.verdict != "pass":
            _print_failures(result)
        print(*summary_lines(result, its_paths.values()), sep="\n")
    if len(results) > 1:
        print(totals_line(results))


def _print_failures(result: SuiteResult) -> None:
    failed = [row for row in result.case_results if not row.ok]
    by_cause = grouped((shared_cause(row) or (row.case_id, *arm_of(row), row.error), row) for row in failed)
    shown = sorted((rows[0] for rows in by_cause.values()), key=lambda row: row.outcome in MISSES)[:_FAILURES_SHOWN]
    for row in shown:
        print(failure_text(row), end="\n\n")
    if len(failed) > len(shown):
        print(f"({len(failed) - len(shown):,} more did not pass; the report has them all)", end="\n\n")
