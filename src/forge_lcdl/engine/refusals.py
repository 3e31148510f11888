"""Flags that cannot be used with a suite, each refused by name before any call."""

from collections.abc import Collection, Sequence

from forge_lcdl._config import BenchmarkRunConfig
from forge_lcdl._errors import SetupError
from forge_lcdl._text import listing, quote, suggestion
from forge_lcdl.engine.plan import SuiteInfo
from forge_lcdl.engine.trial import Arm


def check_stopping(info: SuiteInfo, arms: Collection[Arm], config: BenchmarkRunConfig) -> None:
    """Raise SetupError if the suite cannot be stopped early, or chosen from, as the flags ask."""
    cause = _why_not_stopped(info, arms, config) if config.may_stop_early and arms else None
    if cause:
        raise SetupError(f"{info.suite_id}: {'choosing' if config.choose else 'stopping early'} {cause}")


def _why_not_stopped(info: SuiteInfo, arms: Collection[Arm], config: BenchmarkRunConfig) -> str | None:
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
    if sum(arm.asks_a_model for arm in arms) < 2:
        return "needs several models or variants: name them in `models`, or repeat --lcdl-model"
    return None


def check_variant_names(infos: Sequence[SuiteInfo], wanted: Collection[str]) -> None:
    """Raise SetupError unless `--lcdl-variant` picks something of each suite that has variants."""
    known = [name for info in infos for name in info.variants]
    for name in wanted:
        if name not in known:
            raise SetupError(f"no suite of this run has the variant {quote(name)}{suggestion(name, known)}")
    for info in infos:
        if wanted and info.variants and not set(wanted).intersection(info.variants):
            raise SetupError(f"{info.suite_id}: --lcdl-variant names none of its variants ({listing(info.variants)})")
