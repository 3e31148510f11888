"""The controller's side under xdist: workers run the cases, and every call goes through the controller.

So the limits on calls in flight and on spending hold in total, a rate limit pauses everyone, and each reply is saved
in one recording as it arrives, wherever the workers are.
"""

import dataclasses
import threading
from collections.abc import Generator, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._util.errors import SetupError
from forge_lcdl.core.config import flags
from forge_lcdl.core.exchange import AppLink, Request, Response
from forge_lcdl.pytest_plugin.compat import chunk_scheduler
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.link import Manifest
from forge_lcdl.pytest_plugin.xdist import remote_calls


class WorkerServer:
    """Answers the workers' remote calls, and keeps each chunk of trials on one worker."""

    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        if controller.options.may_stop_early:
            flag = "--lcdl-choose" if controller.options.choose else "--lcdl-stop-early"
            raise SetupError(f"{flag} takes cases in one order, so it cannot run under -n; use --lcdl-jobs")
        self._config = config
        self._controller = controller
        self._chunks: Sequence[int | None] = ()
        self._keeps_chunks_whole = False
        self._lock = threading.Lock()
        self._chunk_owners: dict[int, str] = {}
        self._links: dict[tuple[str, int], AppLink] = {}  # The keys are a worker and its number for the link.

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """Join our flags to their values, since xdist refuses a relative path as a remote worker's argument."""
        if all(spec.popen and not spec.chdir for spec in specs):
            return
        invocation = self._config.invocation_params
        args = _with_values_joined(invocation.args, is_synced=bool(self._config.getoption("rsyncdir", None)))
        self._config.invocation_params = dataclasses.replace(invocation, args=args)

    def pytest_configure_node(self, node: Any) -> None:
        worker = node.gateway.id
        client = self._controller.client
        channel = node.gateway.newchannel()
        node.workerinput[remote_calls.CHANNEL] = channel
        remote = remote_calls.Answerer(channel, self._config.rootpath)
        remote.serve(
            quick={
                "announce": self._announce,
                "protect": lambda secrets: list(map(self._controller.redactor.protect, secrets)),
                "claim_chunk": partial(self._claim_chunk, worker),
                "link": partial(self._link, worker, remote),
                "hang_up": partial(self._hang_up, worker),
            },
            slow={
                "recorded_models": client.recorded_models,
                "prepare": client.prepare,
                "unasked_replies": client.unasked_replies,
                "send": partial(self._send, worker),
            },
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
        from xdist.scheduler import LoadFileScheduling, LoadScheduling, LoadScopeScheduling

        scheduler = yield
        self._keeps_chunks_whole = type(scheduler) in (LoadScheduling, LoadFileScheduling, LoadScopeScheduling)
        if type(scheduler) is LoadScheduling and self._controller.options.live:
            return chunk_scheduler(config, log, lambda: self._chunks)
        return scheduler

    def pytest_xdist_node_collection_finished(self) -> None:
        if self._controller.manifest.suites and self._config.getoption("dist") == "each":
            raise pytest.UsageError("--dist each would run every case of a suite once on each worker; use --dist load")
        self._controller.begin()
        if self._controller.options.live and not self._keeps_chunks_whole:
            for ledger in self._controller.ledgers.values():
                ledger.note("each worker ran one case at a time: this scheduler splits a suite; use --dist load")

    def _announce(self, manifest: Manifest, chunks: Sequence[int | None]) -> None:
        self._chunks = chunks
        self._controller.announce(manifest)

    def _claim_chunk(self, worker: str, chunk: int) -> bool:
        # A chunk changes hands when its worker has died, perhaps of a case that ran ahead. Alone, that case takes
        # no other with it.
        with self._lock:
            return self._keeps_chunks_whole and self._chunk_owners.setdefault(chunk, worker) == worker

    def _link(self, worker: str, remote: remote_calls.Answerer, number: int) -> None:
        """Make this end of a link to a worker's app, for the live call that it is about to send."""
        self._links[worker, number] = AppLink(partial(remote.notify, number))

    def _hang_up(self, worker: str, number: int, fault: str | None) -> None:
        link = self._links.get((worker, number))
        if link:
            link.hang_up.set_result(fault)

    def _send(self, worker: str, request: Request, link_number: int = 0) -> Response:
        try:
            return self._controller.client.send(request._replace(link=self._links.get((worker, link_number))))
        finally:
            self._links.pop((worker, link_number), None)


def _with_values_joined(args: Iterable[object], *, is_synced: bool) -> tuple[str, ...]:
    """Write each of our flags and its value as one word."""
    takes_a_value = {flag for flag, settings in flags("lcdl-") if "metavar" in settings} | {"--lcdl-suite"}
    words: list[str] = []
    for word in map(str, args):
        previous = words[-1] if words else None
        if previous == "--lcdl-suite" and is_synced and Path(word).is_file():
            words.append(str(Path(word).resolve()))  # xdist turns this into the copy's path.
        elif previous in takes_a_value:
            words[-1] = f"{previous}={word}"
        else:
            words.append(word)
    return tuple(words)
