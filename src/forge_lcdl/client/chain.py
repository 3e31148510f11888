"""Choosing the client that answers a request. This file alone decides between a fake, a replay and a live call.

A live request goes down this chain: recording (`live.py`), then breaker, retry, budget and gateway (`connections.py`).
"""

import contextvars
import threading
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from forge_lcdl._util.secrets import Redactor
from forge_lcdl._util.threads import fulfil
from forge_lcdl.client.replay import ReplayClient
from forge_lcdl.core.config import BenchmarkRunConfig
from forge_lcdl.core.exchange import Caller, Client, Mode, Request, Response
from forge_lcdl.env import variable
from forge_lcdl.types import Chat, ChatResult


def mode_of(config: BenchmarkRunConfig, recording: Path | None) -> Mode:
    """Say where the replies of a suite with this recording come from."""
    if config.live:
        return "live"
    if recording is not None:
        return "replay"
    return "fake"


def open_run_client(config: BenchmarkRunConfig, redactor: Redactor) -> ReplayClient:
    """Open the client that a run's suites share for all that is not faked. Under xdist only the controller has one."""
    if config.dry_run:
        from forge_lcdl.client.dry_run import DryRunClient

        return DryRunClient(config, redactor)
    if not config.live:
        return ReplayClient(config, redactor)
    from forge_lcdl.client.live import LiveClient  # It is slow to import, and most runs are offline.

    return LiveClient(config, redactor)


def pick_client(caller: Caller, run_client: Client, fake: Client, own_chat: Chat | None = None) -> Client:
    """Choose the client of one case or test. `own_chat` is a conftest's replacement for `lcdl_chat`."""
    client = fake if caller.scope.mode == "fake" else run_client
    if own_chat is not None:
        return CustomChatClient(own_chat, client)
    return client


class CustomChatClient(Client):
    """Asks a conftest's own `lcdl_chat`. An app's requests, and a helper's, go to `otherwise`."""

    def __init__(self, chat: Chat, otherwise: Client) -> None:
        self._chat = chat
        self._otherwise = otherwise

    def without_own_chat(self) -> Client:
        return self._otherwise.without_own_chat()

    def send(self, request: Request) -> Response:
        options = dict(request.options)
        if request.caller.model:
            options.setdefault("model", request.caller.model)
        given: object = self._chat(request.messages, **options)
        if isinstance(given, Response):  # The conftest's chat wraps ours.
            return replace(given, given=given)
        if isinstance(given, ChatResult):
            known = {field.name: getattr(given, field.name) for field in fields(ChatResult)}
            return Response(**known, given=given)
        message = f"a chat must return forge_lcdl.types.ChatResult(ok, text), not {given!r:.80}"
        return Response(False, message, failure_kind="bad_config")

    async def send_async(self, request: Request) -> Response:
        import asyncio  # It is slow to import, and most runs are offline.

        # asyncio.to_thread would not do: its pool is small, and a chat that hangs there would delay the exit.
        reply: Future[Response] = Future()
        work = partial(contextvars.copy_context().run, self.send, request)
        threading.Thread(target=fulfil, args=(reply, work), name="lcdl-own-chat", daemon=True).start()
        return await asyncio.wrap_future(reply)

    def unasked_replies(self, caller: Caller, has_embedded: bool) -> str | None:
        return self._otherwise.unasked_replies(caller, has_embedded)

    def prepare(self, caller: Caller) -> str:
        return caller.model_id or variable("LLM_MODEL") or "custom"
