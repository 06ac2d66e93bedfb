import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tunarag import Candidate, EvaluationExample
from tunarag.metering import Meter


@pytest.fixture
def sample():
    """Runs one sample as the runner does. Gives its output, or the exception, and its spend."""

    async def run(adapter, query="q", **parameters):
        candidate = Candidate(parameters or {"k": 1})
        with Meter("pipeline", adapter.prices) as meter:
            try:
                example = EvaluationExample(id="e", query=query)
                output = await adapter.invoke(adapter.build(candidate), candidate, example)
            except Exception as error:
                output = error
        return output, await meter.aspend(adapter.free)

    return run


COMPLETION = {
    "id": "c",
    "object": "chat.completion",
    "created": 0,
    "model": "gpt-4o-2024-08-06",
    "choices": [
        {"index": index, "finish_reason": "stop", "message": {"role": "assistant", "content": "hello"}}
        for index in range(2)
    ],
    "usage": {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "total_tokens": 1100,
        "prompt_tokens_details": {"cached_tokens": 800},
    },
}


@pytest.fixture(scope="module")
def provider():
    """The base URL of a mock provider that gives the named answer to every request."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            answer = self.path.split("/")[1]
            if answer == "slow":
                closing.wait()
                return
            status, body = {
                "ok": (200, COMPLETION),
                "billed": (200, {**COMPLETION, "usage": {**COMPLETION["usage"], "cost": 0.25}}),
                "broke": (429, {"error": {"message": "no", "code": "insufficient_quota"}}),
            }.get(answer) or (int(answer), {"error": {"message": "no"}})
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and never listening
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ports = {"refused": deaf.getsockname()[1]}
        yield lambda answer: f"http://127.0.0.1:{ports.get(answer, server.server_port)}/{answer}"
        closing.set()
        server.shutdown()
