"""Flags that cannot be used with a suite, each refused by name before any call."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import listing, quote, suggestion
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.runner.plan import SuiteInfo, Trial
from forge_lcdl.verdicts.compare import Earlier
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
        return "cannot be used with a baseline; choose by min_pass_rate, then compare the chosen model in another run"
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
    earlier = Earlier(baseline, model_id, variant)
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
