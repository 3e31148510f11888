"""Write the JSON report, and read it back."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath, display_path, refuse_if_too_large, write_atomically
from forge_lcdl._util.problems import problems
from forge_lcdl._util.schema import shipped_schema
from forge_lcdl.reports.upgrade import upgrade_report
from forge_lcdl.verdicts.results import REPORT_VERSION, SuiteResult, as_dict


def write_suite_result_json(path: StrPath, result: SuiteResult) -> None:
    """Write a result to `path` as a JSON report, which `read_suite_result_json` reads and a baseline can name.

    The file is UTF-8, with sorted keys and one line for each row. Missing folders are made, and an older file is
    replaced atomically. Raises OSError if the file cannot be written.
    """
    write_atomically(path, _chunks(result))


def _chunks(result: SuiteResult) -> Iterator[str]:
    # Each row takes one line, so that a diff of two reports shows cases. It also lets the fast C encoder, which cannot
    # indent, do the work.
    settings: dict[str, Any] = {"sort_keys": True, "ensure_ascii": False, "allow_nan": False, "default": as_dict}
    encode_row = json.JSONEncoder(**settings).encode
    yield '{\n  "case_results": ['  # This key comes first in sorted order.
    separator = ""
    for row in result.case_results:
        yield f"{separator}\n    {encode_row(as_dict(row))}"
        separator = ","
    rest = as_dict(result)
    del rest["case_results"]
    rest_text = json.dumps(rest, indent=2, **settings).removeprefix("{")
    yield f"\n  ],{rest_text}\n"


def read_suite_result_json(path: StrPath) -> SuiteResult:
    """Read the JSON report at `path`, as a run or `write_suite_result_json` wrote it.

    A report that has no summary or verdict gets them worked out from its rows. Unknown keys are ignored.
    Raises SetupError if the file cannot be read, is damaged, or needs a newer forge-lcdl.
    """
    return read_report(path, f"the report {display_path(path)}")


def read_report(path: StrPath, name: str) -> SuiteResult:
    try:
        refuse_if_too_large(path, name)
        return parse_report(Path(path).read_bytes(), name)
    except OSError as error:
        raise SetupError(f"cannot read {name}: {error.strerror}") from None


def parse_report(content: bytes, name: str) -> SuiteResult:
    """Load, check and upgrade a report. An error calls it by `name`."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        if b"\n<<<<<<< " in content:
            raise SetupError(f"{name} has git's conflict markers: check out either side, and renew it") from None
        raise SetupError(f"{name} is damaged: it is not JSON ({error})") from None
    _check(data, name)
    return upgrade_report(data)


def _check(data: Any, name: str) -> None:
    # The version comes first, since a newer report need not fit this schema.
    if isinstance(data, dict):
        version = data.get("report_version")
        if isinstance(version, int) and version > REPORT_VERSION:
            raise SetupError(f"{name} has report_version {version}: it needs a newer forge-lcdl")
    found = problems(shipped_schema("report"), data)
    if found:
        causes = "; ".join(str(problem) for problem in found[:3])
        raise SetupError(f"{name} is damaged, or is no report: {causes}")
    passed = sum(row["ok"] for row in data["case_results"])
    failed = len(data["case_results"]) - passed
    if data["passed"] != passed or data["failed"] != failed:
        raise SetupError(f"{name} is damaged: its passed and failed counts don't agree with its case_results")
