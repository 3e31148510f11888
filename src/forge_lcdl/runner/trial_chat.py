"""The chat of one trial, which keeps its replies and holds it to its time. An app's requests are relayed to it too."""

from collections.abc import Iterator
from contextlib import contextmanager

from forge_lcdl.client.bound import BoundChat
from forge_lcdl.client.fake import ChatCall
from forge_lcdl.core.exchange import Caller, Client, Request, Response, failed
from forge_lcdl.runner.clock import Clock


class TrialChat(BoundChat):
    def __init__(self, source: Client, caller: Caller, clock: Clock, log: list[ChatCall] | None = None) -> None:
        super().__init__(source, caller, log)
        self.clock = clock
        self.calls: list[Request] = []
        self.replies: list[Response] = []

    def send(self, call: Request) -> Response:
        if self.clock.seconds_left() <= 0:
            return self._keep(_out_of_time())
        with self._under_way(call) as timed_call:
            return self._keep(self.source.send(timed_call))

    async def send_async(self, call: Request) -> Response:
        if self.clock.seconds_left() <= 0:
            return self._keep(_out_of_time())
        with self._under_way(call) as timed_call:
            return self._keep(await self.source.send_async(timed_call))

    def refuse(self, message: str) -> None:
        """The server turned a request of this trial's away. That fails it, whatever the app makes of the error."""
        self.replies.append(failed("bad_request", message))

    @contextmanager
    def _under_way(self, call: Request) -> Iterator[Request]:
        self.calls.append(call)
        if not self.source.is_recorded:
            yield call
            return
        if self.clock.limit:
            call = call._replace(timeout=self.clock.seconds_left())
        with self.clock.paused():
            yield call

    def _keep(self, reply: Response) -> Response:
        self.replies.append(reply)
        if reply.source == "replay":
            self.clock.add_recorded(reply.seconds)
        elif self.source.is_recorded:
            self.clock.add(reply.seconds)
        return reply


def _out_of_time() -> Response:
    return failed("timeout", "the case's time ran out")
