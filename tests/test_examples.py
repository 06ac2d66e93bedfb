import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["result"]


@pytest.mark.parametrize("framework", ["langchain", "langgraph", "adk"])
def test_a_quickstart_finds_the_smallest_retrieval_that_answers_everything(framework, run_example, capsys):
    result = run_example(f"{framework}_quickstart")
    assert len(result.successful_trials) == 8
    assert capsys.readouterr().out == "{'top_k': 3, 'prefix': 4} accuracy 1.0\n"


@pytest.fixture
def openai_requests(monkeypatch):
    """Serves a chat model that repeats its prompt, and lists what it was asked."""
    requests = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            message = {"role": "assistant", "content": request["messages"][-1]["content"]}
            reply = {
                "model": request["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_API_BASE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests
        server.shutdown()


@pytest.mark.filterwarnings("ignore:The parameter 'model'")  # both models are the same echo
def test_the_hosted_example_keeps_to_its_budget_and_prices_its_calls(run_example, openai_requests):
    result = run_example("hosted_model")
    assert 0 < len(openai_requests) <= 64
    assert result.usage.input_tokens == 50 * len(openai_requests)
    assert 0 < result.usage.exact_cost + result.usage.estimated_cost < 0.05
