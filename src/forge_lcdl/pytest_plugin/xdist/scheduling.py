"""xdist's load scheduling, but never splitting a chunk of trials. Imported only where xdist is in use."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling


class ChunkScheduling(LoadScheduling):
    """`chunks` gives each collected item's chunk, or None for an item that is no trial."""

    def __init__(self, config: pytest.Config, log: Any, chunks: Callable[[], Sequence[int | None]]) -> None:
        super().__init__(config, log)
        self._chunks = chunks

    def _send_tests(self, node: Any, num: int) -> None:
        super()._send_tests(node, self._to_end_of_chunk(num))

    def _to_end_of_chunk(self, count: int) -> int:
        """How many pending items to send, so that the first `count` and the rest of their last chunk go."""
        chunks = self._chunks()
        if not chunks or not 0 < count < len(self.pending):
            return count
        last_chunk = chunks[self.pending[count - 1]]
        if last_chunk is None:
            return count
        while count < len(self.pending) and chunks[self.pending[count]] == last_chunk:
            count += 1
        return count
