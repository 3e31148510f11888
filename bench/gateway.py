"""A gateway on loopback. By default it labels every ticket rightly, after a fixed wait."""

import json
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from contenders import label_of

LATENCY = 0.2
DIMENSIONS = 256


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        number = int(re.findall(rb"ticket (\d+)", asked)[-1])
        message = {"role": "assistant", "content": json.dumps({"label": label_of(number)})}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "small", "choices": [choice]}
        time.sleep(0 if b"at once" in asked else LATENCY)
        self.send_json(reply)

    def send_json(self, reply: object) -> None:
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class AppsModel(Model):
    """Answers at once: an embedding with a vector of its own, and a conversation with one more tool call."""

    bytes_received = 0

    def do_POST(self) -> None:
        AppsModel.bytes_received += int(self.headers["Content-Length"])
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "input" in asked:
            numbers = random.Random(asked["input"])
            vector = [round(numbers.uniform(-1, 1), 8) for _ in range(DIMENSIONS)]
            self.send_json({"object": "list", "model": asked["model"], "data": [{"index": 0, "embedding": vector}]})
            return
        turn = len(asked["messages"]) // 2
        function = {"name": "read", "arguments": json.dumps({"ticket": turn})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        self.send_json({"model": "small", "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})


class Gateway(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def gateway(model: type[Model] = Model) -> Iterator[str]:
    with Gateway(("127.0.0.1", 0), model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
