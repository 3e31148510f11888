"""Implement `forge-lcdl merge`, which joins the reports of a run's shards and gives the verdict."""

import argparse
from collections import defaultdict
from pathlib import Path

from forge_lcdl._util.files import display_path
from forge_lcdl.cli.show import write_and_print
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.baseline import load_baseline
from forge_lcdl.reports.files import ReportFiles
from forge_lcdl.reports.json_file import read_suite_result_json
from forge_lcdl.runner.shards import check_parts, merge
from forge_lcdl.verdicts.gates import stored_gate
from forge_lcdl.verdicts.results import SuiteResult


def merge_reports(arguments: argparse.Namespace) -> int:
    """Write and print each suite's whole report. Returns the exit status that one whole run would have had."""
    config = BenchmarkRunConfig(out=arguments.out, html=arguments.html, markdown=arguments.markdown)
    inputs = dict.fromkeys(map(Path, arguments.reports), "a report being merged")
    parts_of: dict[str, dict[str, SuiteResult]] = defaultdict(dict)
    for path in inputs:
        part = read_suite_result_json(path)
        parts_of[part.suite_id][display_path(path)] = part
    results = []
    is_red = False
    for suite_id, named_parts in sorted(parts_of.items()):
        check_parts(named_parts)
        parts = list(named_parts.values())
        settings, baseline_path = parts[0].config_snapshot, stored_gate(parts[0]).baseline
        baseline = load_baseline(baseline_path, suite_id, settings.get("baseline_ref"))
        result = merge(parts, baseline)
        results.append(result)
        is_left_out = all(part.facts.shard and part.facts.shard["is_left_out"] for part in parts)
        is_red |= result.verdict != "pass" and not is_left_out
        for role, file in {"recording": settings.get("recording"), "baseline": baseline_path}.items():
            if file:
                inputs[Path(file)] = f"the {role}"
    # If a shard was run again, `{time}` gives a new name, and the first attempt's report stays.
    latest = max(part.started_at_utc for parts in parts_of.values() for part in parts.values())
    write_and_print(results, ReportFiles(config, latest), inputs)
    return int(is_red or not any(result.summary for result in results))
