"""What a run produces. These types mirror the JSON report, key for key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive", "incomplete"]

REPORT_VERSION = 1
FAKE_MODEL = "fake"
# The model's misses, which a gate may tolerate, and faults, which leave a run incomplete.
MISSES = ("wrong_answer", "invalid_output")
FAULTS = ("gateway_error", "error")
OUTCOMES = ("passed", *MISSES, *FAULTS)


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult:
    """One row of a report: one case, on one model, asked once."""

    case_id: str
    task_id: str
    contract_version: str | None
    model_id: str | None
    ok: bool
    outcome: str
    repeat: int = 1
    error: str | None = None
    failure_kind: str | None = None
    verification_status: str = "skipped"
    attempts: int = 0
    retries: int = 0
    elapsed_seconds: float = 0.0
    source: str | None = None
    served_model: str | None = None
    usage: Mapping[str, int | None] | None = None
    cost_usd: float | None = None
    input: Any = None
    expected: Any = None
    output: Any = None
    output_summary: str = ""
    raw_output: str | None = None
    case_digest: str | None = None
    location: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """One model's cases beside the same cases in a baseline."""

    paired: int
    broke: Sequence[str]
    fixed: Sequence[str]
    p_value: float
    edited: Sequence[str] = ()
    model_id: str | None = None
    pass_rate_before: float | None = None
    pass_rate_now: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSummary:
    model_id: str | None
    cases: int
    pass_rate: float | None
    interval: Sequence[float]
    outcomes: Mapping[str, int]
    verdict: Verdict
    reasons: Sequence[str]
    valid_rate: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None
    latency_p50_seconds: float | None = None
    latency_p95_seconds: float | None = None
    unstable: Sequence[str] = ()
    majority_rate: float | None = None
    constant_answer: bool | None = None
    cases_needed: int | None = None
    baseline: Comparison | None = None
    not_run: int = 0
    stopped_early: bool = False
    calls_saved: int | None = None
    cost_saved_usd: float | None = None
    warnings: Sequence[str] = ()
    adaptations: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class SuiteResult:
    suite_id: str
    suite_name: str
    started_at_utc: str
    finished_at_utc: str
    total_elapsed_seconds: float
    config_snapshot: Mapping[str, Any]
    passed: int
    failed: int
    verdict: Verdict
    summary: Sequence[ModelSummary]
    case_results: Sequence[CaseResult] = field(repr=False)
    deselected: int = 0
    skipped: int = 0
    not_run: int = 0
    complete: bool = True
    recommended_model: str | None = None
    notes: Sequence[str] = ()
    report_version: int = REPORT_VERSION


def as_dict(result: CaseResult | Comparison | ModelSummary | SuiteResult) -> dict[str, Any]:
    """One level of a result as a dict. Far quicker than `dataclasses.asdict`, which copies deeply."""
    return {name: getattr(result, name) for name in result.__slots__}
