"""Refuse flags that cannot be used with a suite, by name and before any call is paid for."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.client.endpoint import NoGatewayError
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller, Client
from forge_lcdl.reports.files import check_outputs
from forge_lcdl.runner.plan import SuiteInfo, Trial
from forge_lcdl.verdicts.compare import BaselineRows
from forge_lcdl.verdicts.results import SuiteResult


def check_stopping(info: SuiteInfo, trials: Sequence[Trial], config: BenchmarkRunConfig) -> None:
    """Raise SetupError if the suite cannot be stopped early, or chosen from, as the flags ask."""
    cause = _why_not_stopped(info, trials, config) if config.may_stop_early and trials else None
    if cause:
        raise SetupError(f"{info.suite_id}: {'choosing' if config.choose else 'stopping early'} {cause}")


def _why_not_stopped(info: SuiteInfo, trials: Sequence[Trial], config: BenchmarkRunConfig) -> str | None:
    gate = info.gate
    if gate.needs_every_case:
        return f"cannot be used with {' and '.join(gate.needs_every_case)}, for which every case must run"
    if info.labels is not None:
        return "cannot be used with a judge's labels, for which every case must run"
    if gate.min_pass_rate is None and config.choose:
        return "needs a gate: set min_pass_rate or --lcdl-min-pass-rate"
    if gate.min_pass_rate is None and not gate.baseline:
        return "needs a gate: set min_pass_rate or --lcdl-min-pass-rate, or a baseline"
    if not config.choose:
        return None
    if gate.baseline:
        return "cannot be used with --lcdl-baseline; choose by min_pass_rate, then compare the chosen model afterwards"
    if info.scope.mode == "fake":
        return "needs real replies, as fakes have no cost: add --live, or name a recording"
    cases_of = defaultdict(set)
    for trial in trials:
        if trial.arm.asks_a_model:
            cases_of[trial.arm].add((trial.case.case_id, trial.repeat))
    if len(set(map(frozenset, cases_of.values()))) > 1:
        return "needs the same cases for every model, and a filter such as --lf has left them different ones"
    if len(cases_of) < 2:
        return "needs several models or variants: name them in `models`, or repeat --lcdl-model"
    return None


def check_pairing(
    info: SuiteInfo, trials: Sequence[Trial], baseline: SuiteResult, model_id: str | None, config: BenchmarkRunConfig
) -> None:
    """Raise SetupError if one arm's trials would be paid for, and could not pass for want of pairs."""
    variant = trials[0].arm.variant
    earlier = BaselineRows(baseline, model_id, variant)
    case_ids = {trial.case.case_id for trial in trials}
    paired = len(case_ids.intersection(earlier.passes))
    its_variants = dict.fromkeys(row.variant for row in baseline.case_results if row.variant)
    if not earlier.rows and its_variants and variant not in its_variants:
        wanted = f"the variant {quote(variant)}" if variant else "a run without variants"
        raise SetupError(f"{info.suite_id}: the baseline has nothing to pair with {wanted} ({listing(its_variants)})")
    if config.stop_early and 2 * paired < len(case_ids):
        cause = f"the baseline has only {paired:,} of these {len(case_ids):,} cases, so this run could never pass"
        raise SetupError(f"{info.suite_id}: {cause}; make the baseline from a full run")


def check_variant_names(infos: Sequence[SuiteInfo], wanted: Collection[str]) -> None:
    """Raise SetupError unless `--lcdl-variant` picks something of each suite that has variants."""
    known = [name for info in infos for name in info.variants]
    for name in wanted:
        if name not in known:
            raise SetupError(f"no suite of this run has the variant {quote(name)}{suggestion(name, known)}")
    for info in infos:
        if wanted and info.variants and not set(wanted).intersection(info.variants):
            raise SetupError(f"{info.suite_id}: --lcdl-variant names none of its variants ({listing(info.variants)})")


def check_renewal(info: SuiteInfo, config: BenchmarkRunConfig, *, is_whole: bool) -> None:
    """Raise SetupError if the run would prune a recording, or renew a baseline, from only some of the cases."""
    if not config.prune and not config.update_baseline:
        return
    flag = "--lcdl-prune" if config.prune else "--lcdl-update-baseline"
    if not is_whole:
        raise SetupError(f"{info.suite_id}: {flag} needs every case, so it cannot be used with a selection")
    if config.update_baseline and info.gate.baseline:
        check_outputs([info.gate.baseline], {})


def check_models_are_kept(
    info: SuiteInfo, config: BenchmarkRunConfig, baseline: SuiteResult, model_ids: Collection[str | None]
) -> None:
    """Raise SetupError if renewing the baseline from some of its models would lose the others."""
    is_suites_own_choice = bool(info.named_models) and not config.model
    in_baseline = {entry.model_id for entry in baseline.summary if entry.model_id}
    lost = sorted(in_baseline.difference(model_ids))
    if config.update_baseline and lost and len(lost) < len(in_baseline) and not is_suites_own_choice:
        way_out = "name every model, or list those to keep in the suite's `models`"
        raise SetupError(f"{info.suite_id}: this selection would drop {listing(lost)} from the baseline; {way_out}")


def check_equal_ids(infos: Sequence[SuiteInfo], config: BenchmarkRunConfig) -> None:
    """Raise SetupError if two suites of one id would share a file, in which nothing could tell them apart."""
    has_reports = config.out or config.html or "{suite}" in str(config.markdown)
    users: dict[tuple[str, str, object], SuiteInfo] = {}
    for info in infos:
        for kind, file in {
            "recording": info.scope.recording,
            "baseline": info.gate.baseline,
            "report": has_reports,
        }.items():
            first = users.setdefault((info.suite_id, kind, file), info)
            if file and first is not info:
                places = f"{first.scope.place} and {info.scope.place}"
                raise SetupError(
                    f"two suites have the id {quote(info.suite_id)}, and would share a {kind}: {places}; "
                    "give one an id of its own"
                )


def check_some_baseline(infos: Sequence[SuiteInfo], config: BenchmarkRunConfig) -> None:
    """Raise SetupError unless `--lcdl-update-baseline` has a file to write, and a different one for each suite."""
    paths = [info.gate.baseline for info in infos if info.gate.baseline]
    if config.update_baseline and infos and not paths:
        raise SetupError("--lcdl-update-baseline needs a path: set `baseline` in the gate, or give --lcdl-baseline")
    if config.update_baseline and len(set(paths)) < len(paths):
        raise SetupError("several suites cannot share a baseline: put {suite} in its path")


def prepare_own_model(client: Client, caller: Caller, model: str, role: str) -> None:
    """Connect a judge or a helper, whose server no app names. Raises SetupError with the entry to add."""
    try:
        client.prepare(Caller(replace(caller.scope, uses_chat=True), model, profile=caller.profile))
    except NoGatewayError:
        entry = f'[tool.lcdl.models.{quote(model)}]\nbase_url = "https://HOST/v1"\napi_key_env = "ITS_KEY_VARIABLE"'
        raise SetupError(
            f"{role} {model} has no server: set LLM_BASE_URL, or add this to pyproject.toml:\n{entry}"
        ) from None
