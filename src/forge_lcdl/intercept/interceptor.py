"""Starting and stopping interception: the hooks, the loopback server and the variables."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forge_lcdl._util.loop import background_loop
from forge_lcdl._util.secrets import Redactor
from forge_lcdl.core.exchange import HttpResponse
from forge_lcdl.core.settings import read_settings
from forge_lcdl.env import variable
from forge_lcdl.intercept import hooks
from forge_lcdl.intercept.hooks import detour
from forge_lcdl.intercept.hooks.origins import Origin
from forge_lcdl.intercept.incoming import replayed
from forge_lcdl.intercept.recipients import Recipient, Recipients
from forge_lcdl.intercept.variables import sdk_urls, stand_ins, variables_set

if TYPE_CHECKING:
    from forge_lcdl.intercept.server import Server

_BACKLOG = 1024
_SECONDS_TO_STOP = 5


class Interceptor:
    """Takes an app's model calls until it is closed. Raises SetupError.

    `has_flag` is `--lcdl-intercept`, under which every model call is taken and the SDKs' variables may point at us.
    Without it only the calls of a `serving` block are. `folders` are those whose `[tool.lcdl]` tables apply.
    """

    def __init__(self, folders: Iterable[Path], redactor: Redactor, *, has_flag: bool) -> None:
        settings = [read_settings(folder) for folder in folders]
        self.redactor = redactor
        self._has_flag = has_flag
        self._stand_ins = [name for each in settings for name in each.stand_ins]
        self._recipients = Recipients(watches_all=has_flag)
        self._loop = background_loop()  # Its sockets are made now, before a plugin can forbid new ones.
        self._listener = _Listener()
        self._listener.bind((detour.HOST, 0))
        self._listener.listen(_BACKLOG)
        ignore_urls = [pattern for each in settings for pattern in each.ignore_urls]
        _, port = self._listener.getsockname()
        in_process = (self._recipients.watches, _load_server, self._replayed)
        self._address = detour.Server(port, secrets.token_hex(16), ignore_urls, *in_process)
        self._process = os.getpid()
        self._server: Server | None = None
        self._variables = ExitStack()
        self._variables_for: tuple[bool, bool] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._loop.submit(self._serve())
        inherited = sys.modules.get("forge_lcdl_hooks")
        if inherited and inherited.detour.servers:  # This is a subprocess of another run, such as an xdist worker.
            inherited.uninstall(inherited.detour.servers[0])
        hooks.install(self._address)

    def set_variables(self, *, is_live: bool) -> None:
        """Set the variables for this kind of run, unless they are set already."""
        points_at_us = self._has_flag and (not is_live or bool(variable("LLM_BASE_URL")))
        if self._variables_for == (is_live, points_at_us):
            return
        self.restore_variables()
        self._variables_for = (is_live, points_at_us)
        values = {} if is_live else stand_ins(self._stand_ins)
        if points_at_us:
            # The token keeps other users of this machine from spending through our server.
            values |= sdk_urls(f"http://{detour.HOST}:{self._address.port}/{self._address.token}")
        values |= detour.variables_for_a_child(self._address, os.environ, Origin())
        self._variables.enter_context(variables_set(values))

    def restore_variables(self) -> None:
        self._variables.close()
        self._variables_for = None

    def serving(self, recipient: Recipient | None) -> AbstractContextManager[None]:
        """Give `recipient` the requests that are made within the block. With None they are left alone."""
        return self._recipients.serving(recipient)

    def settle(self, recipient: Recipient, *, for_good: bool = False) -> None:
        """End the calls that a recipient has left open. `for_good` also refuses any later ones."""
        if for_good:
            self._recipients.end(recipient)
        if self._server and self._server.has_open_calls(recipient):
            self._loop.run(self._server.settle(recipient))

    def close(self) -> None:
        self.restore_variables()
        hooks.uninstall(self._address)
        with suppress(TimeoutError):
            self._loop.submit(self._stop()).result(_SECONDS_TO_STOP)

    def _replayed(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> HttpResponse | None:
        if os.getpid() != self._process:
            return None  # A forked child has only a copy of the case's log.
        url = url.replace(f":{self._address.port}/{self._address.token}", "", 1)  # The SDKs' variables may point at us.
        return replayed(self._recipients, self.redactor, method, url, headers, body)

    async def _serve(self) -> None:
        self._task = asyncio.current_task()
        loop = asyncio.get_running_loop()
        # aiohttp is slow to import and many runs call no SDK, so the server starts with its first connection.
        connected = asyncio.Event()
        with suppress(NotImplementedError):  # Windows' loop cannot wait for that.
            loop.add_reader(self._listener, connected.set)
            try:
                await connected.wait()
            finally:
                loop.remove_reader(self._listener)
        from forge_lcdl.intercept.server import Server

        self._server = Server(self._recipients, self._address.token, self.redactor)
        await self._server.serve(self._listener, _BACKLOG)

    async def _stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._listener.close()


def _load_server() -> None:
    import forge_lcdl.intercept.server  # noqa: F401


class _Listener(socket.socket):
    def accept(self) -> tuple[socket.socket, Any]:
        """Accept without calling `socket.socket`. Where pytest-socket forbids that, the client would wait for ever."""
        descriptor, address = self._accept()  # type: ignore[attr-defined]
        return _Listener(self.family, self.type, self.proto, descriptor), address
