"""What `--lf` must rerun, beyond the tests that pytest saw fail."""

from collections.abc import Iterable

import pytest

_CACHE_KEY = "cache/lastfailed"


class LastFailed:
    def __init__(self) -> None:
        self._is_due: dict[str, bool] = {}  # by node id

    def was_due(self, nodeid: str, config: pytest.Config) -> bool:
        """Whether an earlier run left it to be rerun."""
        cache = getattr(config, "cache", None)
        return cache is not None and nodeid in cache.get(_CACHE_KEY, {})

    def add(self, nodeids: Iterable[str]) -> None:
        self._is_due.update(dict.fromkeys(nodeids, True))

    def remove(self, nodeid: str) -> None:
        self._is_due[nodeid] = False

    def save(self, config: pytest.Config) -> None:
        """Call it after pytest has saved its own list."""
        cache = getattr(config, "cache", None)
        if cache is None or not self._is_due:
            return
        before = cache.get(_CACHE_KEY, {})
        after = {nodeid: True for nodeid, is_due in (before | self._is_due).items() if is_due}
        if after != before:
            cache.set(_CACHE_KEY, after)
