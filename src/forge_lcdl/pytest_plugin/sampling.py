"""`--lcdl-sample`: deselecting all but a few cases of each suite."""

from collections import defaultdict
from collections.abc import Generator

import pytest

from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT, Assignment, is_skipped
from forge_lcdl.runner.plan import sampled


class Sampling:
    def __init__(self, options: BenchmarkRunConfig) -> None:
        self._options = options

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # it draws from what every other filter has left
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        result = yield
        candidates = defaultdict(list)
        for item in items:
            if ASSIGNMENT in item.stash and not is_skipped(item):
                suite, trial = item.stash[ASSIGNMENT]
                candidates[suite].append(trial)
        drawn: set[Assignment] = set()
        for suite, trials in candidates.items():
            drawn.update(Assignment(suite, trial) for trial in sampled(trials, self._options))

        def is_kept(item: pytest.Item) -> bool:
            return ASSIGNMENT not in item.stash or item.stash[ASSIGNMENT] in drawn

        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)
        return result
