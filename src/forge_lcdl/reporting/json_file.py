"""The JSON report: writing it, and reading it back."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from forge_lcdl._config import StrPath
from forge_lcdl._errors import SetupError
from forge_lcdl._files import shown, write_atomically
from forge_lcdl._schema import problems, shipped_schema
from forge_lcdl._text import quote
from forge_lcdl.verdicts.gates import Gate
from forge_lcdl.verdicts.results import REPORT_VERSION, CaseResult, Comparison, ModelSummary, SuiteResult, as_dict
from forge_lcdl.verdicts.summary import judge_again


def write_suite_result_json(path: StrPath, result: SuiteResult) -> None:
    """Replace `path` atomically with the report, making missing folders."""
    write_atomically(path, _chunks(result))


def _chunks(result: SuiteResult) -> Iterator[str]:
    # One line a row: the diff of two reports shows cases, and the C encoder, which cannot indent, does the work.
    settings: dict[str, Any] = {"sort_keys": True, "ensure_ascii": False, "allow_nan": False, "default": as_dict}
    encode_row = json.JSONEncoder(**settings).encode
    yield '{\n  "case_results": ['  # the first key in sorted order
    for number, row in enumerate(result.case_results):
        yield f"{',' if number else ''}\n    {encode_row(as_dict(row))}"
    rest = {key: value for key, value in as_dict(result).items() if key != "case_results"}
    yield f"\n  ],{json.dumps(rest, indent=2, **settings)[1:]}\n"


def read_suite_result_json(path: StrPath) -> SuiteResult:
    """Read a report. One with only the base keys gets its outcomes and summary worked out."""
    return _read(path, f"the report {shown(path)}")


def read_baseline(path: Path, suite_id: str) -> SuiteResult:
    baseline = _read(path, name := f"the baseline {shown(path)}")
    if baseline.suite_id != suite_id:
        raise SetupError(f"{name} is from another suite: {quote(baseline.suite_id)}, not {quote(suite_id)}")
    if not baseline.complete or baseline.verdict == "incomplete":
        raise SetupError(f"{name} is incomplete: its run was cut short, had errors or had no cases")
    return baseline


def _read(path: StrPath, name: str) -> SuiteResult:
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {name}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{name} is damaged: it is not JSON ({error})") from None
    version = data.get("report_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > REPORT_VERSION:
        raise SetupError(f"{name} has report_version {version}: it needs a newer forge-lcdl")
    if found := problems(shipped_schema("report"), data):
        raise SetupError(f"{name} is damaged, or is no report: {'; '.join(map(str, found[:3]))}")
    rows = [
        _build(CaseResult, {"outcome": "passed" if row["ok"] else "wrong_answer", **row})
        for row in data["case_results"]
    ]
    passed = sum(row.ok for row in rows)
    if (data["passed"], data["failed"]) != (passed, len(rows) - passed):
        raise SetupError(f"{name} is damaged: its passed and failed counts don't agree with its case_results")
    entries = [
        _build(ModelSummary, {**entry, "baseline": entry.get("baseline") and _build(Comparison, entry["baseline"])})
        for entry in data.get("summary", ())
    ]
    result: SuiteResult = _build(
        SuiteResult, {"verdict": "incomplete", **data, "case_results": rows, "summary": entries}
    )
    return result if "summary" in data and "verdict" in data else judge_again(result, stored_gate(result), None)


def _build(kind: Any, data: Mapping[str, Any]) -> Any:
    return kind(**{name: data[name] for name in kind.__slots__ if name in data})


def stored_gate(result: SuiteResult) -> Gate:
    """The gate that a result was judged by."""
    gate = result.config_snapshot.get("gate", {})
    baseline = Path(gate["baseline"]) if gate.get("baseline") else None
    return Gate(gate.get("min_pass_rate"), gate.get("confidence"), baseline, gate.get("max_drop", Gate.max_drop))
