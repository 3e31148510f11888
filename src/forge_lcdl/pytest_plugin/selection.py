"""Selecting the suites and cases that the command line names, or that a sample or a shard takes."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl._util.text import suggestion
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.pytest_plugin.nodes import TRIAL, ItemTrial, is_skipped
from forge_lcdl.pytest_plugin.options import SUITE_FILE, SUITE_NODE, is_worker
from forge_lcdl.reports.rerun import VERDICT
from forge_lcdl.runner.plan import Trial, sampled
from forge_lcdl.runner.shards import take_shard
from forge_lcdl.suites.registry import resolve, unknown_suite

_MOST_NAMES_TO_SEARCH = 5000


class Selection:
    """Takes our node ids out of pytest's arguments, and puts named suite files in."""

    def __init__(self, config: pytest.Config, known_ids: Sequence[str]) -> None:
        self.suite_ids: list[str] = []
        self.files: list[Path] = []
        self.mistakes: list[str] = []
        self._known_ids = known_ids
        self._here = config.invocation_params.dir
        self._cases: dict[str | Path, list[str]] = defaultdict(list)
        self._whole: set[str | Path] = set()
        try:
            self._read(config)
        except SetupError as error:
            if not is_worker(config):
                raise
            # A worker that raised here would count as crashed, and be replaced by another that does the same.
            self.mistakes.append(f"on the worker in {Path.cwd()}: {error}")
            config.args = []

    def _read(self, config: pytest.Config) -> None:
        named = resolve(config.option.lcdl_suite or (), self._known_ids)
        self.suite_ids += [found for found in named if isinstance(found, str)]
        self.files += [found for found in named if isinstance(found, Path)]
        # With no path on the command line, only the named suites run: not `testpaths`, nor the working folder.
        if named and config.args_source is not config.ArgsSource.ARGS:
            config.args = []
            config.args_source = config.ArgsSource.ARGS
        kept = [self._take(arg) for arg in config.args]
        added = [str(path) for path in self.files if path not in self._whole and path not in self._cases]
        config.args = [*filter(None, kept), *added]

    def _take(self, arg: str) -> str | None:
        """Note what an argument selects, and return what pytest should see of it."""
        prefix = SUITE_NODE.match(arg)
        if prefix:
            self._take_registered(arg[prefix.end() :])
            return None
        file, _, case = arg.partition("::")
        path = (self._here / file).resolve()
        if case and not (SUITE_FILE.search(file) or path in self.files):
            return arg.removesuffix(f"::{VERDICT}")  # A marked test's verdict stands for all its cases.
        is_listed = bool(case) and path in self._cases
        self._select(path, case)
        return None if is_listed else file

    def _take_registered(self, node_id: str) -> None:
        name, _, case = node_id.partition("::")
        suite_id = unquote(name)
        if suite_id not in self._known_ids:
            raise unknown_suite(suite_id, self._known_ids)
        if suite_id not in self.suite_ids:
            self.suite_ids.append(suite_id)
        self._select(suite_id, case)

    def _select(self, suite: str | Path, case: str) -> None:
        if case in ("", VERDICT):
            self._whole.add(suite)
        else:
            self._cases[suite].append(case)

    def picks(self, suite: str | Path, names: Sequence[str]) -> Sequence[int]:
        """List the places of the selected items. A case's id without a suffix selects all its models and repeats."""
        holders = {suite, *suite.parents} if isinstance(suite, Path) else {suite}
        if suite not in self._cases or holders & self._whole:
            return range(len(names))
        places = _places_by_prefix(names)
        picked = set()
        for case in self._cases[suite]:
            if case in places:
                picked.update(places[case])
            else:
                self.mistakes.append(_not_found(case, suite, names))
        return sorted(picked)


def _places_by_prefix(names: Sequence[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, name in enumerate(names):
        parts = name.split("@")
        for length in range(1, len(parts) + 1):
            places["@".join(parts[:length])].append(place)
    return places


def _not_found(case: str, suite: str | Path, names: Sequence[str]) -> str:
    advice = suggestion(case, names[:_MOST_NAMES_TO_SEARCH])
    if "@" in case:
        advice += " (a suffix needs the same --live, --lcdl-model and --lcdl-repeat as its run)"
    return f"not found: no case {case} in {Path(suite).name}{advice}"


class Narrowing:
    """Deselects the cases that are not in each suite's sample, or that another machine's shard has."""

    def __init__(self, options: BenchmarkRunConfig) -> None:
        self._options = options

    # Both are drawn from what every other filter has left.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        result = yield
        options = self._options
        candidates = defaultdict(list)
        for item in items:
            if TRIAL in item.stash and not (options.sample and is_skipped(item)):
                suite, trial = item.stash[TRIAL]
                candidates[suite].append(trial)
        drawn: set[ItemTrial] = set()
        for suite, trials in candidates.items():
            kept: Sequence[Trial] = sampled(trials, options)
            if options.shard:
                suite.shard = take_shard(suite.plan, kept, options.shard)
                kept = suite.shard.trials
            drawn.update(ItemTrial(suite, trial) for trial in kept)

        def is_kept(item: pytest.Item) -> bool:
            return TRIAL not in item.stash or item.stash[TRIAL] in drawn

        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)
        return result
