"""Define what a run produces. These types mirror the JSON report key for key, and describe each key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive", "incomplete"]
# A finding is one rule's verdict, with its reason in words.
Finding = tuple[Verdict, str]
# Estimates map each label, field, tag or score to its "cases", its figure, and the figure's "interval".
Estimates = Mapping[str, Mapping[str, Any]]

# An arm is a model's id and a variant. Each arm gets its own entry in the summary.
ArmId = tuple[str | None, str | None]

REPORT_VERSION = 1
FAKE_MODEL = "fake"
# A miss is the model's doing, and a gate may tolerate it.
MISSES = ("wrong_answer", "invalid_output")
# In a row's `fields`, this path stands for the whole output or marked test, and is not counted as a field.
WHOLE = ""
# A row with one of these outcomes has a valid output, right or wrong.
VALID = ("passed", "wrong_answer")
# A fault is not the model's doing, and leaves the run incomplete.
FAULTS = ("gateway_error", "error")
OUTCOMES = ("passed", *MISSES, *FAULTS)


# Each row is built several times on its way to the report, and a frozen one takes nearly four times as long.
@dataclass(slots=True, kw_only=True)
class CaseResult:
    """One row of a report: one case, on one model, asked once.

    Attributes:
        case_id: The case's id within its suite.
        task_id: The task that the case ran.
        contract_version: The version of that task's contract.
        model_id: The model that was asked. It is "fake" for fake replies, and None if the case has no model.
        ok: Whether the case passed.
        outcome: "passed"; a miss of the model's, "wrong_answer" or "invalid_output"; or a fault that left the model
            unjudged, "gateway_error" or "error".
        repeat: Which asking of the case this is, counted from 1.
        error: Why the case did not pass, in one line.
        failure_kind: The same cause as a short name for code to test, such as "mismatch".
        verification_status: "pass" or "fail" if the output was checked, and otherwise "skipped".
        attempts: The requests made for this case, re-asks included.
        retries: How often those requests had to be sent again.
        elapsed_seconds: How long the case took.
        source: Where the replies came from: "live", "replay" or "fake". None if that is unknown, or there were none.
        served_model: The model that the gateway says it used.
        usage: The "prompt_tokens", "completion_tokens", "cached_tokens" and "reasoning_tokens" of all attempts, where
            they are known.
        cost_usd: The cost of all attempts, if it is known.
        input: The case's input. Like `expected`, `output` and `raw_output`, it is cut short if it is large.
        expected: The case's expected answer.
        output: The task's parsed output, or None if there was no valid one.
        output_summary: The output, or else the reply, in one short line.
        raw_output: The text of the last reply.
        case_digest: A hash of the input and the expected answer, by which a later run sees that the case was edited.
        location: Where the case is written.
        price_source: Where the cost came from: "settings", "gateway" or "genai-prices".
        warnings: What may make this row mislead, in short texts.
        judge: The judge's "model_id", "cost_usd" and "verdicts", if it was asked.
        variant: The suite's variant that was asked, if it has any.
        messages: If it did not pass, the last request's. Each has a "role", and "parts" that are keys of `texts`.
        whole_reply: If it did not pass and `raw_output` is cut, the reply's key in the result's `texts`.
        node_id: If it is a marked test that did not pass, the id that runs it.
        tool_calls: The "name" and "arguments" of each tool that the model called.
        expected_calls: The tool calls that the case expects.
        scores: The scores that the case's check gave, by name.
        tags: The case's tags. Each tag makes a slice of the suite.
        fields: Whether each expected path of the output matched. None if that is unknown.
        label: If the case expects one field, that "field" with its "expected" and "given" value.
        calls: The calls that the case made, in order, without the judge's. The report's schema lists their keys.
        is_xfail: Whether the case has an `xfail` mark, which tolerates its miss.
        arm: The place of the row's arm in `facts.arms`. It is None unless `model_id` and `variant` fail to tell the
            arm, as when a user's own chat gives fake replies for two named models.
    """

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
    price_source: str | None = None
    warnings: Sequence[str] = field(default_factory=list)
    tool_calls: Any = field(default_factory=list)
    expected_calls: Any = None
    scores: Mapping[str, float] = field(default_factory=dict)
    tags: Sequence[str] = field(default_factory=list)
    fields: Mapping[str, bool] | None = None
    label: Mapping[str, str | None] | None = None
    messages: Sequence[Mapping[str, Any]] = field(default_factory=list, repr=False)
    whole_reply: str | None = None
    node_id: str | None = None
    variant: str | None = None
    judge: Mapping[str, Any] | None = None
    calls: Sequence[Mapping[str, Any]] = field(default_factory=list, repr=False)
    is_xfail: bool = False
    arm: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """One model's cases beside the same cases in a baseline.

    Attributes:
        paired: The number of cases that were compared.
        broke: The ids of those that score lower than before.
        fixed: The ids of those that score higher.
        p_value: The chance of losing at least this many passes, were each case's change as likely a gain as a loss.
        changed: The ids of those that score the same with another answer.
        edited: The ids of the cases that were left out because they have changed.
        model_id: The baseline's model that this one was compared with.
        pass_rate_before: The baseline's pass rate on the paired cases.
        pass_rate_now: This run's pass rate on them. Both count only the repeats that were compared.
        unpaired: The number of cases, of either run, that were not compared. None if a stored report does not say.
        repeats_left_out: The number of this run's rows that were not compared, since the baseline has fewer repeats.
        variant: The baseline's variant that this one was compared with.
        finished_at_utc: When the baseline's run finished.
        before: For each case that broke, got fixed or changed: the baseline's "output", "summary" and whole "answer",
            how often the case "passed" of the times that it was "asked", and the "repeat_now" to set beside it.
        served_before: The models that the gateway said it used for the paired cases. `served_now` has this run's.
    """

    paired: int
    broke: Sequence[str]
    fixed: Sequence[str]
    p_value: float
    changed: Sequence[str] = ()
    edited: Sequence[str] = ()
    model_id: str | None = None
    pass_rate_before: float | None = None
    pass_rate_now: float | None = None
    unpaired: int | None = None
    repeats_left_out: int = 0
    variant: str | None = None
    finished_at_utc: str | None = None
    before: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    served_before: Sequence[str] = ()
    served_now: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSummary:
    """One arm's figures and verdict. A figure that is unknown or does not apply is None.

    Attributes:
        model_id: The model, as its rows name it.
        cases: The number of cases that ran. A repeated case counts once.
        pass_rate: The mean of each case's share of passes.
        interval: The low and high end of the pass rate's confidence interval.
        outcomes: The number of rows with each outcome.
        verdict: "pass", "fail", "inconclusive" or "incomplete".
        reasons: Why it got that verdict, in words.
        valid_rate: The share of rows with a valid output, right or wrong.
        prompt_tokens: The total of all rows. So are `completion_tokens` and `cost_usd`.
        latency_p50_seconds: The median time of a row that got a real reply.
        latency_p95_seconds: The 95th percentile of those times.
        unstable: The ids of the cases that passed on some repeats only.
        majority_rate: What always giving the commonest expected label would score.
        constant_answer: Whether the model gave one answer to cases that expect different ones.
        cases_needed: About how many more cases would decide an interval that spans the gate.
        baseline: The comparison with the baseline.
        not_run: The number of rows that were planned but did not run.
        stopped_early: Whether the run stopped because the verdict was already clear.
        calls_saved: An estimate of the calls that stopping early saved. `cost_saved_usd` is their cost.
        warnings: What may make the figures mislead, in words.
        adaptations: How requests were changed to suit the gateway, in words.
        price_source: Where the rows' costs came from. Several sources are joined by " and ".
        labels: Each expected label's "cases", "recall", "precision", "f1", and the "interval" of its recall.
        macro_f1: The mean of those labels' F1.
        fields: Each expected path's "cases", "pass_rate" and "interval", if the cases expect several.
        slices: The same for each tag.
        scores: Each score's "cases", "mean" and "interval".
        cases_left_out: How many cases the "labels", "fields" or "scores" could not count, where there are any.
        names_left_out: The suite's "labels", "fields" or "slices" that no row of this run has, where there are any.
        judge: The judge's "model_id" and "cost_usd", and with people's labels: how many rows are "labelled", the
            "agreement", and the "corrected_rate" with its "interval".
        variant: The suite's variant, if it has any. Each model has an entry for each.
        versus: Its "paired", "broke" and "fixed" cases against the model's first "variant", a two-sided "p_value",
            and the "finding".
        steps: The "calls", "prompt_tokens", "completion_tokens" and "cost_usd" of each step that made calls.
    """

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
    price_source: str | None = None
    labels: Estimates | None = None
    macro_f1: float | None = None
    fields: Estimates | None = None
    slices: Estimates | None = None
    scores: Estimates | None = None
    cases_left_out: Mapping[str, int] = field(default_factory=dict)
    names_left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variant: str | None = None
    versus: Mapping[str, Any] | None = None
    judge: Mapping[str, Any] | None = None
    steps: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class ArmFacts:
    """Facts about one arm's run that its rows cannot show. An arm is a model and a variant, and gets one verdict.

    Attributes:
        model_id: The model, as its entry in the summary names it.
        variant: The suite's variant, if it has any.
        is_probe: Whether the arm holds the suite's probes, which ask no model.
        is_named: Whether the user named the model, so that it has to be called in place of an app's own.
        needs_a_reply: Whether its cases should have been answered by a model. Fakes, probes and `models=[]` need not.
        has_fixture_reply: Whether a fixture that its cases use got a reply.
        unreplaced_fixture: A fixture of theirs whose call would have gone to this model, had a test made it.
        undecided: The cases that skipped or xfailed while they ran, each as the row that a miss would have been.
        not_run: The number of planned rows that are missing.
        asked_ahead: How many of the missing rows had already been sent to the model, and so were paid for.
        stop_reason: Why rows are missing, if something such as a budget stopped the arm.
        stopped_early: Whether rows are missing because the verdict was already clear.
        settled: Findings that the run itself reached, by the gate's key. Each replaces that key's usual rule, which
            would not be valid on a run that chose when to stop.
        adaptations: How requests were changed to suit the gateway, in words.
        warnings: Warnings that are given as they are, since the facts behind them are not known.
        overrides: Keys of the entry that are given as they are, for the same reason. Only upgraded reports have either.
    """

    model_id: str | None
    variant: str | None = None
    is_probe: bool = False
    is_named: bool = False
    needs_a_reply: bool = False
    has_fixture_reply: bool = False
    unreplaced_fixture: str | None = None
    undecided: Sequence[Mapping[str, Any]] = field(default_factory=list)
    not_run: int = 0
    asked_ahead: int = 0
    stop_reason: str | None = None
    stopped_early: bool = False
    settled: Mapping[str, Finding] = field(default_factory=dict)
    adaptations: Sequence[str] = field(default_factory=list)
    warnings: Sequence[str] = field(default_factory=list)
    overrides: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFacts:
    """Everything beyond its rows that is needed to summarize a run. The report stores it, so that anyone can do so.

    Attributes:
        arms: The facts of each arm, in the order of the summary's entries.
        has_ended: False in the report that is written as cases start.
        is_filtered: Whether a filter or a sample left some of the suite's cases out.
        has_selection: Whether that or a skip mark did.
        no_verdict: Why this run is not to be judged by the gate, if it is not.
        planned_names: The "labels", "fields", "slices" and "probe_tags" of the whole suite, where the gate judges them.
        swap: The app's model that the model under test replaces, if the suite names one.
        step: The function under which it replaces the app's model, if the suite names one.
        human_labels: People's yes or no for each key of the judge's label sheet. None if the suite has no sheet.
        ranking: With `--lcdl-choose`, the "model_id" and "variant" of each arm, cheapest first. Otherwise None.
        shard: If the run is one part of a split run, what `runner/shards.py` needs to join it to the others.
        setup_notes: Notes on the suite and its selection, which come first among the result's `notes`.
        run_notes: Notes on what happened during the run, which come last.
    """

    arms: Sequence[ArmFacts] = field(default_factory=list)
    has_ended: bool = True
    is_filtered: bool = False
    has_selection: bool = False
    no_verdict: str | None = None
    planned_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    swap: str | None = None
    step: str | None = None
    human_labels: Mapping[str, bool | None] | None = None
    ranking: Sequence[Mapping[str, str | None]] | None = None
    shard: Mapping[str, Any] | None = None
    setup_notes: Sequence[str] = field(default_factory=list)
    run_notes: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class SuiteResult:
    """One suite's result, with the same keys as its JSON report.

    Test `verdict` to learn whether the suite passed: under a gate it can pass although `failed` is not 0.

    Attributes:
        suite_id: The suite's id.
        suite_name: Its name for people.
        started_at_utc: When the run started, in ISO 8601.
        finished_at_utc: When it finished.
        total_elapsed_seconds: How long it took.
        config_snapshot: The settings that were in force, the gate among them.
        passed: The number of rows that passed, over all models and repeats.
        failed: The number of rows that did not.
        verdict: "pass", "fail", "inconclusive" or "incomplete". It is the worst of the models', unless choosing.
        summary: The figures and verdict of each model.
        case_results: A row for each case, model and repeat that ran.
        deselected: The number of rows that the selection left out.
        skipped: The number that were skipped.
        not_run: The number that did not run because the run stopped.
        complete: False if the run was cut short, or is still going. Stopping early on a clear verdict is complete.
        recommended_model: The cheapest model that passes, if several ran and each one that passes has a known cost.
        recommended_variant: Its variant, if the suite has any.
        choice: When choosing: the "ranking" by cost, what was "spent_usd", and about what a "full_run_usd" would be.
        spent: The "calls" that this run sent and may be billed for, and their "cost_usd" if that is known.
        notes: Remarks on the run as a whole, in words.
        texts: The texts that rows name by their keys, so that what they share is stored once.
        facts: All that is needed, beside the rows, the gate and the baseline, to work out the summary again.
        commit: The commit that git's HEAD named as the run started, or None outside a repository.
        report_version: The version of the report's format.
    """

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
    recommended_variant: str | None = None
    choice: Mapping[str, Any] | None = None
    spent: Mapping[str, Any] | None = None
    notes: Sequence[str] = ()
    texts: Mapping[str, str] = field(default_factory=dict, repr=False)
    facts: RunFacts = field(default_factory=RunFacts, repr=False)
    commit: str | None = None
    report_version: int = REPORT_VERSION

    @property
    def has_no_verdict(self) -> bool:
        """Tell whether the run went well but was not to be judged, as a shard is not."""
        return bool(self.facts.no_verdict) and self.verdict == "inconclusive"


def as_dict(result: CaseResult | Comparison | ModelSummary | ArmFacts | RunFacts | SuiteResult) -> dict[str, Any]:
    """Convert one level of a result to a dict. This is far quicker than `dataclasses.asdict`, which copies deeply."""
    return {name: getattr(result, name) for name in result.__slots__}
