"""The chat of one trial, which keeps its replies and holds it to its time."""

from forge_lcdl.chat.bound import BoundChat
from forge_lcdl.chat.call import Call, Caller, Source
from forge_lcdl.chat.fake import ChatCall
from forge_lcdl.chat.reply import Reply, failed
from forge_lcdl.engine.clock import Clock


class TrialChat(BoundChat):
    def __init__(self, source: Source, caller: Caller, clock: Clock, log: list[ChatCall] | None = None) -> None:
        super().__init__(source, caller, log)
        self.clock = clock
        self.replies: list[Reply] = []

    def send(self, call: Call) -> Reply:
        seconds_left = self.clock.seconds_left()
        if seconds_left <= 0:
            return self._keep(failed("timeout", "the case's time ran out"))
        if not self.source.is_recorded:
            return self._keep(self.source.send(call))
        if self.clock.limit:
            call = call._replace(timeout=seconds_left)
        with self.clock.paused():
            return self._keep(self.source.send(call))

    def _keep(self, reply: Reply) -> Reply:
        self.replies.append(reply)
        if reply.source == "replay":
            self.clock.add_recorded(reply.seconds)
        elif self.source.is_recorded:
            self.clock.add(reply.seconds)
        return reply
