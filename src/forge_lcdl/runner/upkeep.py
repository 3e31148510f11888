"""What a whole, sound run may renew: its recording, by `--lcdl-prune`, and its baseline."""

from collections.abc import Collection, Sequence

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import display_path
from forge_lcdl._util.text import listing, plural
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.reports.files import check_outputs, write_outputs
from forge_lcdl.runner.plan import SuiteInfo
from forge_lcdl.verdicts.results import FAKE_MODEL, FAULTS, SuiteResult


def check_upkeep(info: SuiteInfo, config: BenchmarkRunConfig, baseline: SuiteResult | None, *, is_whole: bool) -> None:
    """Raise SetupError if the run would renew a file from only a part of what that stands for."""
    if not config.prune and not config.update_baseline:
        return
    flag = "--lcdl-prune" if config.prune else "--lcdl-update-baseline"
    if not is_whole:
        raise SetupError(f"{info.suite_id}: {flag} needs every case, so it cannot be used with a selection")
    if not config.update_baseline or not info.gate.baseline:
        return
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


def why_not_renewed(result: SuiteResult) -> str | None:
    """Why this run must not stand for the whole suite, if it must not."""
    if any(row.outcome in FAULTS for row in result.case_results):
        return "some cases met an error"
    if result.skipped:
        return "some cases were skipped"
    if result.not_run or result.verdict == "incomplete":
        return "the run is incomplete"
    return None


def prune(result: SuiteResult, info: SuiteInfo, source: ReplayClient, repeats: int) -> str:
    """Returns a note that says what was done."""
    cause = "the suite has no recording" if info.scope.mode == "fake" else why_not_renewed(result)
    if cause:
        return f"nothing was pruned, as {cause}"
    models = [entry.model_id for entry in result.summary if entry.model_id]
    dropped = source.prune(info.scope, models, repeats)
    if dropped is None:
        return "nothing was pruned, as another run is writing to the recording"
    return f"pruned {plural(dropped, 'unused line')} from the recording"


def update_baseline(result: SuiteResult, info: SuiteInfo, baseline: SuiteResult | None) -> str:
    """Returns a note that says what was done."""
    cause = why_not_renewed(result)
    if baseline and _has_only_fakes(result) and not _has_only_fakes(baseline):
        cause = "fake replies never replace real ones"
    if not info.gate.baseline:
        return "no baseline was written, as the suite's gate names none"
    if cause:
        return f"the baseline was left alone, as {cause}"
    write_outputs(result, {"out": info.gate.baseline}, {})
    return f"this run is now the baseline {display_path(info.gate.baseline)}"


def check_some_baseline(infos: Sequence[SuiteInfo], config: BenchmarkRunConfig) -> None:
    paths = [info.gate.baseline for info in infos if info.gate.baseline]
    if config.update_baseline and infos and not paths:
        raise SetupError("--lcdl-update-baseline needs a path: set `baseline` in the gate, or give --lcdl-baseline")
    if config.update_baseline and len(set(paths)) < len(paths):
        raise SetupError("several suites cannot share a baseline: put {suite} in its path")


def _has_only_fakes(result: SuiteResult) -> bool:
    return all(row.model_id in (FAKE_MODEL, None) for row in result.case_results)
