"""The `chat` that tasks, targets and tests are given: it turns their messages into calls."""

import json
import threading
from collections import Counter
from typing import Any

from forge_lcdl._util.json import dumps
from forge_lcdl.client.fake import ChatCall
from forge_lcdl.core.exchange import AppRequest, Caller, Client, Request, Response
from forge_lcdl.recording.key import strip_volatile
from forge_lcdl.types import ChatResult, Message


class BoundChat:
    """The chat of one case or test. `log` gets what a live or replayed chat is asked, as a fake lists it by itself."""

    def __init__(self, source: Client, caller: Caller, log: list[ChatCall] | None = None) -> None:
        self.source = source
        self.caller = caller
        self._log = log
        self._times_asked = Counter[str]()
        self._counting = threading.Lock()

    def __call__(self, messages: list[Message], **options: Any) -> ChatResult:
        reply = self.send(self._call_of(messages, options))
        result: ChatResult = reply.given or reply
        return result

    async def acall(self, messages: list[Message], **options: Any) -> ChatResult:
        """The same call, for async code."""
        reply = await self.send_async(self._call_of(messages, options))
        result: ChatResult = reply.given or reply
        return result

    async def relay(self, request: AppRequest) -> Response:
        """Pass on what an app's SDK asked for."""
        call = Request(self.caller, request.messages, request.options, app=request)
        return await self.send_async(self._counted(call))

    def send(self, call: Request) -> Response:
        return self.source.send(call)

    async def send_async(self, call: Request) -> Response:
        return await self.source.send_async(call)

    def _call_of(self, messages: list[Message], options: dict[str, Any]) -> Request:
        if not self.source.is_recorded:
            return Request(self.caller, messages, options)
        timeout = options.pop("timeout", None)
        if self._log is not None:
            self._log.append(ChatCall(list(messages), dict(options)))
        options.pop("model", None)  # the run chooses the model
        if options.pop("stream", None):
            raise ValueError("a chat returns whole replies, so it cannot stream")
        # A copy, as it will be sent: the caller may change its own while this waits in a queue.
        messages, options = json.loads(dumps([messages, options]))
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise TypeError("a chat takes a list of messages, each a dict with a role and content")
        return self._counted(Request(self.caller, messages, options, timeout=timeout))

    def _counted(self, call: Request) -> Request:
        """The call, with how often this very request has now been asked."""
        key = self._key(call)
        with self._counting:
            self._times_asked[key] += 1
            return call._replace(occurrence=self._times_asked[key])

    def _uncount(self, call: Request) -> None:
        with self._counting:
            self._times_asked[self._key(call)] -= 1

    def _key(self, call: Request) -> str:
        lasting = strip_volatile(call)
        request: list[object] = [lasting.messages, lasting.options]
        if call.app:
            request += [call.app.api, call.kept_model or self.caller.model]
        return json.dumps(request, sort_keys=True)
