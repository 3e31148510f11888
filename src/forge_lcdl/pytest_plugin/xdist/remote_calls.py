"""Function calls from an xdist worker to its controller, over an execnet channel."""

import io
import itertools
import pickle
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge_lcdl._util.threads import result_of
from forge_lcdl.pytest_plugin.compat import lock_socket

CHANNEL = "lcdl_channel"  # This is its key in a worker's input.

Functions = Mapping[str, Callable[..., Any]]


class _Link:
    """Sends pickles, as the two ends already run each other's code. Paths travel relative to each end's root."""

    def __init__(self, channel: Any, root: Path) -> None:
        self._channel = channel
        self._root = root
        lock_socket(channel)

    def send(self, message: object) -> None:
        root = self._root
        data = io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                if isinstance(value, Path) and value.is_relative_to(root):
                    return value.relative_to(root).as_posix()
                return None

        Pickler(data).dump(message)
        self._channel.send(data.getvalue())

    def read(self, data: bytes) -> Any:
        root = self._root

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, relative: str) -> Path:
                return root / relative

        return Unpickler(io.BytesIO(data)).load()


class Answerer:
    """The controller's end of one worker's channel."""

    def __init__(self, channel: Any, root: Path) -> None:
        self._channel = channel
        self._link = _Link(channel, root)

    def serve(self, quick: Functions, slow: Functions) -> None:
        """Answer the worker's calls. Quick ones run in the order of its messages, and each slow one gets a thread."""

        def receive(data: bytes) -> None:
            number, name, arguments = self._link.read(data)
            if name in quick:
                self._answer(number, quick[name], arguments)
            else:
                threading.Thread(target=self._answer, args=(number, slow[name], arguments), daemon=True).start()

        self._channel.setcallback(receive)

    def notify(self, listener: int, news: object) -> None:
        """Hand something to one of the worker's `listeners`."""
        self._send((None, listener, news))

    def _answer(self, number: int, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self._send((number, function(*arguments), None))
        except Exception as error:
            self._send((number, None, error))

    def _send(self, message: object) -> None:
        with suppress(OSError):  # The worker has gone.
            self._link.send(message)


class RemoteCalls:
    """A worker's end of the channel."""

    def __init__(self, channel: Any, root: Path) -> None:
        self.listeners: dict[int, Callable[[Any], object]] = {}
        self._link = _Link(channel, root)
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._is_closed = False
        channel.setcallback(self._receive, endmarker=None)

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function of the controller's and wait. Raises EOFError once the controller has gone."""
        return result_of(self.submit(name, *arguments))

    def submit(self, name: str, *arguments: Any) -> Future[Any]:
        number = next(self._numbers)
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # The answer will come, even if nobody still waits for it.
        self._waiting[number] = future
        try:
            self._link.send((number, name, arguments))
        except OSError:
            self._is_closed = True
        if self._is_closed:
            raise EOFError("the controller has gone")
        return future

    def _receive(self, data: bytes | None) -> None:
        if data is None:
            self._is_closed = True
            while self._waiting:
                _, future = self._waiting.popitem()
                future.set_exception(EOFError("the controller has gone"))
            return
        number, result, error = message = self._link.read(data)
        if number is None:
            _, listener, news = message
            if listener in self.listeners:
                self.listeners[listener](news)
            return
        future = self._waiting.pop(number)
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)
