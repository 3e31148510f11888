"""Every private name of pytest, xdist and execnet that we use, each with what would happen if it went.

Nothing else in the plugin touches a private name. A test in `tests/pytest_plugin` fails when one of these moves.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest

_LAST_FAILED = "cache/lastfailed"


def stop_rewriting(manager: pytest.PytestPluginManager, package: str) -> None:
    """Have this pytest run import the rest of our package as Python would, from the bytecode that pip has compiled.

    pytest rewrites the asserts of every module of a plugin's distribution, and PYTEST_DONT_REWRITE spares only the
    rewriting and not the compiling. If these names went, a fresh CI job would take about a second longer to start.
    """
    marked: set[str] = getattr(manager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == package}


def fixture_info(item: pytest.Function) -> Any:
    """Give pytest's list of an item's fixtures, for a sibling to prefetch. Without it each case would look them up."""
    return item._fixtureinfo


def argument_names(item: pytest.Function) -> Sequence[str]:
    """List the arguments that pytest gives the test function. Without this we could not call it ahead of its turn."""
    return item._fixtureinfo.argnames


def fixture_definition(item: pytest.Function, name: str) -> pytest.FixtureDef[Any] | None:
    """Find the fixture that an item gets under this name.

    pytest has no public way to ask for a fixture's scope before it is set up, and a mistake must come before any call.
    """
    definitions = item._fixtureinfo.name2fixturedefs.get(name)
    return definitions[-1] if definitions else None


def id_parts(item: pytest.Function) -> list[str]:
    """List what each `parametrize` added to an item's id. The public id joins them with "-", which they may hold."""
    return list(item.callspec._idlist) if hasattr(item, "callspec") else []


def read_last_failed(config: pytest.Config) -> dict[str, bool]:
    """Read the node ids that `--lf` reruns. If pytest renamed its key, `--lf` would skip the tolerated misses."""
    cache = getattr(config, "cache", None)
    return cache.get(_LAST_FAILED, {}) if cache else {}


def update_last_failed(config: pytest.Config, is_due: Mapping[str, bool]) -> None:
    """Add node ids to those that `--lf` reruns, or take them out. Call this after pytest has saved its own list."""
    if not is_due or not hasattr(config, "cache"):
        return
    before = read_last_failed(config)
    after = {nodeid: True for nodeid, due in {**before, **is_due}.items() if due}
    if after != before:
        config.cache.set(_LAST_FAILED, after)


def chunk_scheduler(config: pytest.Config, log: Any, chunks: Callable[[], Sequence[int | None]]) -> Any:
    """Make xdist's load scheduler, changed so that it never splits a chunk of trials between workers.

    `chunks` gives each collected item's chunk, or None for an item that is no trial. If `_send_tests` went, a worker
    could pay for a case that another worker then runs.
    """
    from xdist.scheduler import LoadScheduling

    class ChunkScheduling(LoadScheduling):
        def _send_tests(self, node: Any, num: int) -> None:
            chunk_of = chunks()
            if chunk_of and 0 < num < len(self.pending):
                last = chunk_of[self.pending[num - 1]]
                while last is not None and num < len(self.pending) and chunk_of[self.pending[num]] == last:
                    num += 1
            super()._send_tests(node, num)

    return ChunkScheduling(config, log)


def lock_socket(channel: Any) -> None:
    """Lock execnet's writes to a socket. Without the lock, a full buffer lets two threads' messages interleave."""
    stream = channel.gateway._io
    if not hasattr(stream, "sock"):  # A pipe has a lock of its own.
        return
    write = stream.write
    lock = threading.Lock()

    def write_whole(data: bytes) -> None:
        with lock:
            write(data)

    stream.write = write_whole
