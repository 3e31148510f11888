"""Under pytest-xdist: workers run the cases, and every call goes through the controller.

So the limits on calls in flight and on spending hold in total, a rate limit pauses everyone, and each reply is saved
in one recording as it arrives, wherever the workers are.
"""

import dataclasses
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from forge_lcdl._config import flags
from forge_lcdl._errors import SetupError
from forge_lcdl._json import digest
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.engine.asking import Asker
from forge_lcdl.engine.attempt import fulfil
from forge_lcdl.engine.plan import SuiteInfo
from forge_lcdl.pytest_plugin.controller import Controller
from forge_lcdl.pytest_plugin.manifest import Manifest
from forge_lcdl.pytest_plugin.xdist import remote_calls
from forge_lcdl.types import Message

_CHANNEL = "lcdl_channel"


class Distribution:
    """The controller's side."""

    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        if controller.options.stop_early:
            raise SetupError("--lcdl-stop-early takes cases in one order, so it cannot run under -n; use --lcdl-jobs")
        self._config, self._controller = config, controller
        self._keeps_chunks_whole = False
        self._lock = threading.Lock()
        self._claims: dict[int, str] = {}
        self._asked: dict[str, tuple[str, Future[Reply]]] = {}

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """For a remote worker, xdist refuses any argument that is a relative path, unless it is part of its flag."""
        if any(not spec.popen or spec.chdir for spec in specs):
            ours = {"--lcdl-suite", *(flag for flag, settings in flags("lcdl-") if "metavar" in settings)}
            words: list[str] = []
            for word in map(str, self._config.invocation_params.args):
                if words[-1:] == ["--lcdl-suite"] and self._config.getoption("rsyncdir", None) and Path(word).is_file():
                    word = str(Path(word).resolve())  # which xdist turns into the copy's path
                elif words and words[-1] in ours:
                    word = f"{words.pop()}={word}"
                words.append(word)
            self._config.invocation_params = dataclasses.replace(self._config.invocation_params, args=tuple(words))

    def pytest_configure_node(self, node: Any) -> None:
        worker, chats = node.gateway.id, self._controller.chats
        node.workerinput[_CHANNEL] = channel = node.gateway.newchannel()
        remote_calls.serve(
            channel,
            self._config.rootpath,
            quick={"announce": self._controller.announce, "claim_chunk": partial(self._claim_chunk, worker)},
            slow={"models": chats.models, "model_id": chats.model_id, "ask": partial(self._ask, worker)},
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
        from xdist.scheduler import LoadFileScheduling, LoadScheduling, LoadScopeScheduling

        from forge_lcdl.pytest_plugin.xdist.scheduling import ChunkScheduling

        scheduler = yield
        self._keeps_chunks_whole = type(scheduler) in (LoadScheduling, LoadFileScheduling, LoadScopeScheduling)
        if type(scheduler) is LoadScheduling and self._controller.options.live:
            return ChunkScheduling(config, log, lambda: self._controller.manifest.chunks)
        return scheduler

    def pytest_xdist_node_collection_finished(self) -> None:
        if self._controller.manifest.suites and self._config.getoption("dist") == "each":
            raise pytest.UsageError("--dist each would run every case of a suite once on each worker; use --dist load")
        self._controller.begin()
        if self._controller.options.live and not self._keeps_chunks_whole:
            note = "each worker ran one case at a time: this scheduler splits a suite; use --dist load"
            for ledger in self._controller.ledgers.values():
                ledger.notes[note] = None

    def _claim_chunk(self, worker: str, chunk: int) -> bool:
        # A chunk changes hands when its worker has died, perhaps of a case that ran ahead. Alone, that case takes
        # no other with it.
        with self._lock:
            return self._keeps_chunks_whole and self._claims.setdefault(chunk, worker) == worker

    def _ask(
        self, worker: str, asker: Asker, occurrence: int, messages: list[Message], options: dict[str, Any]
    ) -> Reply:
        """What a worker asked before it died is not paid for again. What it asks again itself is a rerun."""
        ask = partial(self._controller.chats.ask, asker, occurrence, messages, options)
        if not self._controller.options.live:
            return ask()
        whose = [asker.suite.suite_id, asker.model, asker.case_id, asker.repeat, occurrence]
        key, mine = digest([whose, messages, {**options, "timeout": None}], 32), (worker, Future[Reply]())
        with self._lock:
            first = self._asked.get(key, mine)
            self._asked[key] = first = first if first[0] != worker else mine
        if first is mine:
            fulfil(mine[1], ask)
        return first[1].result()


class RemoteController:
    """The worker's side: the controller's `ControllerLink` and chats, by remote call."""

    def __init__(self, config: pytest.Config) -> None:
        channel = config.workerinput[_CHANNEL]  # type: ignore[attr-defined]
        self._call = remote_calls.Client(channel, config.rootpath).call
        self.chats = self

    def announce(self, manifest: Manifest) -> None:
        self._call("announce", manifest)

    def claim_chunk(self, chunk: int) -> bool:
        return bool(self._call("claim_chunk", chunk))

    def is_decided(self, suite_id: str, model: str | None) -> bool:
        return False  # stopping early is refused under xdist

    def models(self, suite: SuiteInfo) -> Sequence[str]:
        return list(self._call("models", suite))

    def model_id(self, asker: Asker) -> str | None:
        found: str | None = self._call("model_id", asker)
        return found

    def ask(self, asker: Asker, occurrence: int, messages: list[Message], options: Mapping[str, Any]) -> Reply:
        try:
            reply: Reply = self._call("ask", asker, occurrence, messages, options)
        except EOFError:
            return failed("stopped", "the run has ended")
        return reply
