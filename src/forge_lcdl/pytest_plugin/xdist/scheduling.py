"""xdist's load scheduling, but never splitting a chunk of cases. Imported only where xdist is in use."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling


class ChunkScheduling(LoadScheduling):
    def __init__(self, config: pytest.Config, log: Any, chunks: Callable[[], Sequence[int | None]]) -> None:
        super().__init__(config, log)
        self._chunks = chunks

    def _send_tests(self, node: Any, num: int) -> None:
        chunks, pending = self._chunks(), self.pending
        if chunks and 0 < num < len(pending) and (last := chunks[pending[num - 1]]) is not None:
            while num < len(pending) and chunks[pending[num]] == last:
                num += 1
        super()._send_tests(node, num)
