"""The three ways in which providers frame a stream: server-sent events, JSON lines and AWS's binary frames."""

import json
import re
import struct
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from forge_lcdl._util.json import lenient_loads
from forge_lcdl.core.exchange import HttpResponse


class Event(NamedTuple):
    """One event. `head` is all that frames it, such as its name, and `data` is an object or else its text."""

    head: str
    data: Any

    @property
    def fields(self) -> dict[str, Any]:
        return self.data if isinstance(self.data, dict) else {}


class Framing:
    """Server-sent events. The other framings replace its three methods."""

    def split(self, data: bytes) -> tuple[list[bytes], bytes]:
        """Cut off the frames that have arrived whole, and return them with what is left."""
        *pieces, rest = re.split(rb"(\r?\n\r?\n)", data)
        return [frame + end for frame, end in zip(pieces[::2], pieces[1::2], strict=True)], rest

    def read(self, frame: bytes) -> Event:
        lines = re.split(r"\r?\n", frame.decode(errors="replace").strip("\r\n"))
        head = "\n".join(line for line in lines if not line.startswith("data:"))
        data = [line[5:].removeprefix(" ") for line in lines if line.startswith("data:")]
        return Event(head, _parsed("\n".join(data)) if data else None)

    def write(self, event: Event) -> bytes:
        lines = [event.head] if event.head else []
        if event.data is not None:
            lines += [f"data: {line}" for line in _text(event.data).split("\n")]
        return "\n".join([*lines, "\n"]).encode()

    def events(self, body: bytes) -> list[Event]:
        """Read a stream. A last frame counts without its ending, unless it was torn."""
        frames, rest = self.split(body)
        events = [self.read(frame) for frame in frames]
        last = self.read(rest) if rest.strip() else Event("", None)
        return [*events, last] if last.fields or last.data == "[DONE]" else events

    def body(self, events: Iterable[Event]) -> bytes:
        return b"".join(map(self.write, events))


class _JsonLines(Framing):
    def split(self, data: bytes) -> tuple[list[bytes], bytes]:
        *lines, rest = data.split(b"\n")
        return [line + b"\n" for line in lines], rest

    def read(self, frame: bytes) -> Event:
        return Event("", _parsed(frame.decode(errors="replace").strip()))

    def write(self, event: Event) -> bytes:
        return f"{_text(event.data)}\n".encode()


class _AwsFrames(Framing):
    """A frame has its own length, its headers' length and a checksum; the headers; the payload; and a checksum."""

    def split(self, data: bytes) -> tuple[list[bytes], bytes]:
        frames = []
        start = 0
        while 16 <= (length := int.from_bytes(data[start : start + 4])) <= len(data) - start:
            frames.append(data[start : start + length])
            start += length
        return frames, data[start:]

    def read(self, frame: bytes) -> Event:
        payload_start = 12 + int.from_bytes(frame[4:8])
        return Event(
            frame[12:payload_start].decode("latin-1"), _parsed(frame[payload_start:-4].decode(errors="replace"))
        )

    def write(self, event: Event) -> bytes:
        headers, payload = event.head.encode("latin-1"), _text(event.data).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = lengths + zlib.crc32(lengths).to_bytes(4) + headers + payload
        return frame + zlib.crc32(frame).to_bytes(4)


SERVER_SENT = Framing()
_BY_CONTENT_TYPE = {"event-stream": SERVER_SENT, "ndjson": _JsonLines(), "amazon.eventstream": _AwsFrames()}


def framing_of(response: HttpResponse) -> Framing | None:
    """Tell how a response is framed, or None if it is not a stream."""
    if response.status != 200:
        return None
    for name, framing in _BY_CONTENT_TYPE.items():
        if name in response.content_type:
            return framing
    # Some gateways send their events as plain text, or with no type at all.
    return SERVER_SENT if response.body.startswith((b"data:", b"event:")) else None


def _parsed(text: str) -> Any:
    value = lenient_loads(text)
    return value if isinstance(value, dict) else text


def _text(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data)
