"""The options of a run, declared once for pytest, the runner and Python."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, NamedTuple

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.files import StrPath


class _Rule(NamedTuple):
    kind: type
    holds: Callable[[Any], bool]
    wanted: str


_COUNT = _Rule(int, lambda value: value >= 1, "a whole number, 1 or more")
_SEED = _Rule(int, lambda value: True, "a whole number")
_MONEY = _Rule(float, lambda value: 0 < value < float("inf"), "above 0")
_RATE = _Rule(float, lambda value: 0 <= value <= 1, "from 0 to 1, such as 0.9")
_LEVEL = _Rule(float, lambda value: 0 < value < 1, "between 0 and 1, such as 0.95")

SUITE_FLAG: dict[str, Any] = {
    "action": "append",
    "metavar": "ID|PATH",
    "help": "Run this registered suite or suite file; repeatable. `all` means every registered suite.",
}


# How --help groups the options.
OPTION_GROUPS = {
    "what to run": ("model", "swap", "step", "variant", "repeat", "sample", "seed", "shard", "intercept"),
    "live calls and their cost": ("live", "jobs", "max_calls", "max_cost", "dry_run"),
    "recordings": ("recording", "resume", "prune"),
    "the verdict": (
        "min_pass_rate",
        "confidence",
        "baseline",
        "baseline_ref",
        "update_baseline",
        "stop_early",
        "choose",
    ),
    "reports": ("out", "html", "markdown"),
}


def _option(default: Any, metavar: str | None, help: str, rule: _Rule | None = None) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, "rule": rule})


@dataclass(frozen=True, kw_only=True)
class BenchmarkRunConfig:
    """How to run a suite, for `run_benchmark_suite`.

    Each field is also a flag: `jobs` is pytest's `--lcdl-jobs` and the runner's `--jobs`.
    A bad value raises SetupError.
    """

    live: bool = _option(False, None, "Call the gateway (also: --live). Otherwise replies are fake or replayed.")
    out: StrPath | None = _option(None, "PATH", "Write the JSON report. The path may hold {suite} and {time}.")
    html: StrPath | None = _option(None, "PATH", "Write the report as one HTML page.")
    markdown: StrPath | None = _option(None, "PATH", "Write the report as Markdown, for a pull request or job summary.")
    model: str | Sequence[str] = _option(
        (), "NAME", "Run each case on this model; repeatable. `app` is an app's own. Default: the suite's models."
    )
    swap: str | None = _option(None, "NAME", "Replace only this one of an app's models, or with `*` all of them.")
    step: str | None = _option(
        None, "MODULE:FUNCTION", "Replace an app's model only in calls made under this function."
    )
    variant: str | Sequence[str] = _option((), "NAME", "Run only this variant of a suite; repeatable.")
    repeat: int = _option(1, "N", "Ask each case N times.", _COUNT)
    jobs: int = _option(4, "N", "Live calls in flight, in total across workers. Default: 4.", _COUNT)
    recording: StrPath | None = _option(None, "PATH", "Save live replies here. Offline, replay them from here.")
    intercept: bool = _option(False, None, "Intercept model calls from the start, and in unmarked tests too.")
    resume: bool = _option(False, None, "In a live run, call only for what the recording lacks.")
    prune: bool = _option(False, None, "Drop the recorded replies of this run's suites and models that it did not use.")
    max_calls: int | None = _option(None, "N", "Stop after N requests, retries included.", _COUNT)
    max_cost: float | None = _option(None, "USD", "Stop before spending more than this. Needs prices.", _MONEY)
    min_pass_rate: float | None = _option(None, "R", "Pass when this share of the cases passes (0 to 1).", _RATE)
    confidence: float | None = _option(None, "C", "Judge by the pass rate's interval at this level (0.95).", _LEVEL)
    baseline: StrPath | None = _option(None, "PATH", "Fail if the results are worse than this earlier report's.")
    baseline_ref: str | None = _option(None, "REF", "Read baselines as this git ref has them, such as origin/main.")
    update_baseline: bool = _option(False, None, "Write this run over its baseline, or make the first one.")
    stop_early: bool = _option(False, None, "Stop a model once it clearly passes or fails the rate and baseline.")
    choose: bool = _option(False, None, "Find the cheapest model or variant that passes, with as few calls as can be.")
    sample: int | None = _option(None, "N", "Run only N cases of each suite, drawn by the seed.", _COUNT)
    seed: int = _option(0, "N", "Seeds a sample, and the order of cases when stopping early. Default: 0.", _SEED)
    shard: str | None = _option(None, "K/N", "Run the Kth of N parts of each suite. `forge-lcdl merge` joins them.")
    dry_run: bool = _option(False, None, "Say how many calls a live run would make, and their cost. Needs no key.")

    def __post_init__(self) -> None:
        for name in ("model", "variant"):
            object.__setattr__(self, name, _distinct_names(name, getattr(self, name)))
        if self.dry_run:
            object.__setattr__(self, "live", True)  # it is planned as the run that it foretells
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None:
                object.__setattr__(self, option.name, option.default)
            else:
                _check_value(option, value)
        if self.resume and not self.live:
            raise SetupError("resume needs --live. To replay a recording offline, only name the recording.")
        renewals = [name for name in ("prune", "update_baseline") if getattr(self, name)]
        shortcuts = [name for name in ("sample", "variant", "choose", "stop_early") if getattr(self, name)]
        if renewals and shortcuts:
            renewal, shortcut = (f"--lcdl-{names[0].replace('_', '-')}" for names in (renewals, shortcuts))
            raise SetupError(f"{renewal} needs every case, so it cannot be used with a selection such as {shortcut}")
        for name in ("prune", "update_baseline", "choose", "stop_early") if self.shard else ():
            if getattr(self, name):
                flag = f"--lcdl-{name.replace('_', '-')}"
                raise SetupError(f"{flag} needs the whole suite in one run, so it cannot be used with --lcdl-shard")
        if self.shard and not self.out and not self.dry_run:
            raise SetupError("--lcdl-shard needs --lcdl-out, since only the merged reports give a verdict")

    @property
    def may_stop_early(self) -> bool:
        """Whether a stop rule may leave cases unasked."""
        return self.stop_early or self.choose


def _distinct_names(option: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given or ()
    distinct = tuple(dict.fromkeys(name.strip() for name in names))
    if "" in distinct:
        raise SetupError(f"{option} must not be empty")
    return distinct


def _check_value(option: Field[Any], value: Any) -> None:
    name = option.name.replace("_", "-")
    if option.metadata["metavar"] == "PATH" and not os.fspath(value).strip():
        raise SetupError(f"{name} must not be an empty path")
    if name == "step" and not re.fullmatch(r"[\w.]+:[\w.<>]+", value):
        raise SetupError(f"step must name a function as module:name, such as app:route, not {value!r}")
    if name in ("swap", "baseline-ref") and not value.strip():
        raise SetupError(f"{name} must not be empty")
    if name == "shard":
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value))
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise SetupError(f"shard must be K/N with K from 1 to N, such as 1/4, not {value!r}")
    rule = option.metadata["rule"]
    if rule is None:
        return
    is_number = isinstance(value, rule.kind | int) and not isinstance(value, bool)
    if not is_number or not rule.holds(value):
        raise SetupError(f"{name} must be {rule.wanted}, not {value!r}")


def flags(prefix: str, group: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each option, or each of one group, as a flag and its argparse settings."""
    options = {option.name: option for option in fields(BenchmarkRunConfig)}
    for name in OPTION_GROUPS[group] if group else options:
        about = options[name].metadata
        settings: dict[str, Any] = {"help": about["help"], "default": None}
        if about["metavar"] is None:
            settings["action"] = "store_true"
        else:
            settings["metavar"] = about["metavar"]
            settings["type"] = about["rule"].kind if about["rule"] else str
            settings["action"] = "append" if options[name].default == () else "store"
        yield f"--{prefix}{name.replace('_', '-')}", settings


def given_options(namespace: object, prefix: str) -> dict[str, Any]:
    """The options that were given in a parsed command line."""
    values = {option.name: getattr(namespace, prefix + option.name) for option in fields(BenchmarkRunConfig)}
    return {name: value for name, value in values.items() if value is not None}


_FILES_FOR_THE_REST = 32
_FILES_PER_JOB = 3  # One is its connection, and the others are for what its case opens.


def usable_jobs(config: BenchmarkRunConfig) -> int:
    """Give `jobs`, or fewer where the process could not open a connection for each."""
    if not config.live or sys.platform == "win32":
        return config.jobs
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return config.jobs
    possible = max((limit - _FILES_FOR_THE_REST) // _FILES_PER_JOB, 1)
    return min(config.jobs, possible)
