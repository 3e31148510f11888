"""Implement `forge-lcdl merge`, which joins the reports of a run's shards and gives the verdict."""

import argparse
from collections import defaultdict
from pathlib import Path

from forge_lcdl._util.files import display_path
from forge_lcdl._util.git import check_ref
from forge_lcdl.cli.show import write_and_print
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.baseline import baseline_at, read_baseline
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
    for _, named_parts in sorted(parts_of.items()):
        check_parts(named_parts)
        parts = list(named_parts.values())
        result = merge(parts, *_baseline_of(parts[0]))
        results.append(result)
        is_left_out = all(part.facts.shard and part.facts.shard["is_left_out"] for part in parts)
        is_red |= result.verdict != "pass" and not is_left_out
        settings = result.config_snapshot
        for role, file in {"recording": settings.get("recording"), "baseline": stored_gate(result).baseline}.items():
            if file:
                inputs[Path(file)] = f"the {role}"
    write_and_print(results, config, inputs)
    return int(is_red or not any(result.summary for result in results))


def _baseline_of(part: SuiteResult) -> tuple[SuiteResult | None, list[str]]:
    """Read the baseline that the shards were told of, with any note on where it came from."""
    path, ref = stored_gate(part).baseline, part.config_snapshot.get("baseline_ref")
    if not path or not ref:
        return read_baseline(path, part.suite_id) if path else None, []
    check_ref(ref)
    baseline, note = baseline_at(ref, path, part.suite_id)
    return baseline or read_baseline(path, part.suite_id), [note]
