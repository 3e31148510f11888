"""Implement `forge-lcdl label`, which draws a sample of a report's judged outputs for a person to label."""

import argparse
from pathlib import Path

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.text import plural
from forge_lcdl.reports.json_file import read_suite_result_json
from forge_lcdl.reports.label_sheet import write_sheet
from forge_lcdl.verdicts.labels import draw_sample
from forge_lcdl.verdicts.metrics import by_arm


def label(arguments: argparse.Namespace) -> int:
    out = Path(arguments.out)
    if arguments.sample < 1:
        raise SetupError(f"sample must be a whole number, 1 or more, not {arguments.sample}")
    if out.suffix.lower() != ".csv":
        raise SetupError(f"the sheet is written as CSV, so --out must end in .csv, and not be {display_path(out)}")
    result = read_suite_result_json(arguments.report)
    name = f"the report {display_path(arguments.report)}"
    sample = []
    for rows in by_arm(result.case_results).values():
        sample += draw_sample(result.suite_id, rows, arguments.sample, arguments.seed)
    if not sample:
        raise SetupError(f"{name} has no row that passed or failed by a judge's verdict alone")
    is_partial = result.deselected or result.not_run or result.verdict == "incomplete"
    if is_partial:
        raise SetupError(f"{name} is of a selection or an incomplete run, so its sample would not stand for the suite")

    # Sorting by hashes keeps the order of the lines from giving a model away.
    sample.sort(key=lambda drawn: (drawn[0].trial, drawn[0].output))
    write_sheet(out, sample)
    print(f"wrote {plural(len(sample), 'output')} to {display_path(out)}")
    print('In each line, put yes in the column "human" if the output meets the whole rubric, and no if not.')
    print("Then name the file as `labels` in the suite's `judge`.")
    return 0
