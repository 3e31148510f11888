"""A user's own chat, such as a conftest's `lcdl_chat`, as a source of replies."""

import contextvars
import threading
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import partial

from forge_lcdl._util.threads import fulfil
from forge_lcdl.core.exchange import APP_MODEL, Caller, Client, Request, Response
from forge_lcdl.env import variable
from forge_lcdl.types import Chat, ChatResult


class OwnChat(Client):
    """A chat cannot answer in an SDK's API, so an app's requests go to the source `otherwise`."""

    def __init__(self, chat: Chat, otherwise: Client) -> None:
        self._chat = chat
        self._otherwise = otherwise

    def send(self, call: Request) -> Response:
        if call.app:
            return self._otherwise.send(call)
        options = dict(call.options)
        if call.caller.model:
            options.setdefault("model", call.caller.model)
        given: object = self._chat(call.messages, **options)
        if isinstance(given, Response):  # the chat wraps ours
            return replace(given, given=given)
        if isinstance(given, ChatResult):
            known = {field.name: getattr(given, field.name) for field in fields(ChatResult)}
            return Response(**known, given=given)
        message = f"a chat must return ChatResult(ok, text), not {given!r:.80}"
        return Response(False, message, failure_kind="bad_config")

    async def send_async(self, call: Request) -> Response:
        if call.app:
            return await self._otherwise.send_async(call)
        import asyncio  # slow to import, and most runs are offline

        # Not asyncio.to_thread: its pool is small, and a chat that hangs there would delay the exit.
        reply: Future[Response] = Future()
        work = partial(contextvars.copy_context().run, self.send, call)
        threading.Thread(target=fulfil, args=(reply, work), name="lcdl-own-chat", daemon=True).start()
        return await asyncio.wrap_future(reply)

    def prepare(self, caller: Caller) -> str:
        if caller.is_app:
            return APP_MODEL
        return caller.model or variable("LLM_MODEL") or "custom"
