"""A worker's side under xdist, which reaches the controller and its client by remote calls."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import pytest

from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller, Client, Request, Response, Scope, failed
from forge_lcdl.pytest_plugin.link import Manifest, PrefetchPolicy
from forge_lcdl.pytest_plugin.nodes import TRIAL
from forge_lcdl.pytest_plugin.xdist.remote_calls import CHANNEL, RemoteCalls
from forge_lcdl.runner.scheduler import WINDOW_PER_JOB
from forge_lcdl.runner.stopping import StopRule

# A chunk is a run of neighbouring trials that goes to one worker whole, so that it can look ahead in them.
# It is known by the place of its first item.
_CHUNK = pytest.StashKey[int]()


class RemoteClient(Client):
    is_recorded = True

    def __init__(self, calls: RemoteCalls, redactor: Redactor) -> None:
        self._calls = calls
        self._redactor = redactor
        self._secrets_told: tuple[str, ...] = ()
        self._link_numbers = itertools.count(1)

    def send(self, request: Request) -> Response:
        try:
            self._tell_secrets()
            reply: Response = self._calls.call("send", request)
        except EOFError:
            return failed("stopped", "the run has ended")
        return reply

    async def send_async(self, request: Request) -> Response:
        import asyncio

        number = next(self._link_numbers)
        link = request.link
        try:
            self._tell_secrets()
            if link and request.caller.scope.mode == "live":
                self._calls.listeners[number] = link.tell
                self._calls.submit("link", number)
                link.hang_up.add_done_callback(lambda fault: self._calls.submit("hang_up", number, fault.result()))
            # Neither a link nor a TLS context can be sent to another process.
            portable = request._replace(link=None, app=request.app and replace(request.app, tls=None))
            reply: Response = await asyncio.wrap_future(self._calls.submit("send", portable, number))
        except EOFError:
            return failed("stopped", "the run has ended")
        finally:
            self._calls.listeners.pop(number, None)
        return reply

    def _tell_secrets(self) -> None:
        """Tell the controller, which writes the recording, of any secret that only this process has seen."""
        secrets = self._redactor.secrets
        if secrets is not self._secrets_told:
            self._calls.submit("protect", set(secrets).difference(self._secrets_told))
            self._secrets_told = secrets

    def unasked_replies(self, caller: Caller, has_embedded: bool) -> str | None:
        miss: str | None = self._calls.call("unasked_replies", caller, has_embedded)
        return miss

    def prepare(self, caller: Caller) -> str | None:
        name: str | None = self._calls.call("prepare", caller)
        return name

    def recorded_models(self, scope: Scope) -> Sequence[str]:
        return list(self._calls.call("recorded_models", scope))


class ChunkPrefetchPolicy(PrefetchPolicy):
    """Lets a worker start only items of the chunk that it is in, and only if the controller gives it that chunk."""

    def __init__(self, calls: RemoteCalls) -> None:
        self._calls = calls
        self._chunk: int | None = None
        self._owns_chunk = True

    def move_to(self, item: pytest.Item) -> bool:
        chunk = item.stash[_CHUNK]
        if chunk == self._chunk:
            return False
        self._chunk = chunk
        self._owns_chunk = self._calls.call("claim_chunk", chunk)
        return True

    def holds(self, item: pytest.Item) -> bool:
        return self._owns_chunk and item.stash.get(_CHUNK, None) == self._chunk


class RemoteController:
    def __init__(self, config: pytest.Config, options: BenchmarkRunConfig, redactor: Redactor) -> None:
        given = config.workerinput  # type: ignore[attr-defined]
        self._options = options
        self._workers: int = given["workercount"]
        self._calls = RemoteCalls(given[CHANNEL], config.rootpath)
        self.client = RemoteClient(self._calls, redactor)
        self.prefetch = ChunkPrefetchPolicy(self._calls)

    def announce(self, manifest: Manifest, items: Sequence[pytest.Item]) -> None:
        if self._options.live:
            self._cut_into_chunks(items)
        self._calls.call("announce", manifest, [item.stash.get(_CHUNK, None) for item in items])

    def stop_rule(self, suite_key: str) -> StopRule:
        return StopRule()  # Stopping early is refused under xdist.

    def _cut_into_chunks(self, items: Sequence[pytest.Item]) -> None:
        previous_suite = None
        start = 0
        for place, item in enumerate(items):
            if TRIAL not in item.stash:
                previous_suite = None
                continue
            suite = item.stash[TRIAL].suite
            longest = min(len(suite.items) / self._workers, self._options.jobs * WINDOW_PER_JOB)
            if suite is not previous_suite or place - start >= longest:
                start = place
            item.stash[_CHUNK] = start
            previous_suite = suite
