"""A gateway on loopback that labels every ticket rightly, after a fixed wait."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from contenders import label_of

LATENCY = 0.2


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        number = int(re.findall(rb"ticket (\d+)", self.rfile.read(int(self.headers["Content-Length"])))[-1])
        message = {"role": "assistant", "content": json.dumps({"label": label_of(number)})}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "small", "choices": [choice]}
        body = json.dumps(reply).encode()
        time.sleep(LATENCY)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Gateway(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def gateway() -> Iterator[str]:
    with Gateway(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
