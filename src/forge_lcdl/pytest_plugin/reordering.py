"""`--lcdl-choose` learns the order of a suite's arms as it runs, so its items that are still to come trade places."""

from collections.abc import Generator

import pytest

from forge_lcdl.pytest_plugin.nodes import ASSIGNMENT
from forge_lcdl.pytest_plugin.runtest import Runtest


class Reordering:
    def __init__(self, runtest: Runtest) -> None:
        self._runtest = runtest

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        if ASSIGNMENT not in item.stash:
            return result
        suite, trial = item.stash[ASSIGNMENT]
        lookahead = self._runtest.driver_of(item).lookahead
        if lookahead.follow_ranking(after=trial):
            upcoming = iter(lookahead.order)
            items = item.session.items
            for place, other in enumerate(items):
                if ASSIGNMENT in other.stash and other.stash[ASSIGNMENT].suite is suite:
                    items[place] = suite.items[next(upcoming)]
        return result
