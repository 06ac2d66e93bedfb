"""What only a real process shows: signals, workers, sockets, TLS and logs."""

import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
import trustme
from typer.testing import CliRunner

from tests.service.harness import MARKER, evaluate_body, execute_body, ids
from tests.support.server import TOKEN, Server
from tunarag import TunaRAGError
from tunarag_service.cli import app
from tunarag_service.loading import load_tunables

APP = Path(__file__).with_name("apps") / "recorded.py"
EXECUTE, EVALUATE = "/traigent/v1/execute", "/traigent/v1/evaluate"
POST_HEAD = f"POST {EXECUTE} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n"


def calls(server):
    path = server.folder / "calls"
    return path.read_text().split() if path.exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def collector():
    class Collecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collecting) as listening:
        listening.bodies = []
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield listening
        listening.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
    folder = tmp_path_factory.mktemp("workers")
    with Server(folder, APP, "--workers", 2, "--read-seconds", 0.5, env=env) as started:
        yield started


def test_duplicates_run_once_across_workers_and_metrics_cover_them_all(server):
    body = execute_body(ids(3))
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda _: server.client.post(EXECUTE, json=body), range(10)))
    assert len({answer.content for answer in answers}) == 1 and calls(server) == ids(3)
    counted = 'tunarag_request_seconds_count{endpoint="execute",status="200"} 10.0'
    wait_for(lambda: counted in server.client.get("/metrics").text)


def test_content_and_credentials_are_in_no_response_and_no_log(server):
    body = execute_body(["q57", "q58", "q59", {"example_id": "own", "data": {"question": f"{MARKER} q59"}}])
    ran = server.client.post(EXECUTE, json=body)
    answers = [
        ran,
        server.client.post(EVALUATE, json=evaluate_body(ran.json())),
        server.client.post(EXECUTE, json=body | {"examples": MARKER}),
        server.client.post(EXECUTE, content=f'{{"examples": {MARKER}'),
        *(server.client.get(path) for path in ("/traigent/v1/benchmarks", "/metrics", f"/{MARKER}")),
    ]
    assert answers[1].json()["error"]["failed_examples"] == ["q58", "q59", "own"]
    seen = "".join(answer.text for answer in answers) + server.log + server.output
    assert not any(text in seen.lower() for text in (MARKER, "sk-abcdef", TOKEN))
    lines = [json.loads(line) for line in server.log.splitlines()]
    own = [line for line in lines if line.get("request_id") == body["request_id"]]
    assert {"framework", "tunarag_service.serving.results"} <= {line["logger"] for line in own}


def test_a_pipeline_that_exits_fails_only_its_example(server):
    body = execute_body([{"example_id": "own", "data": {"question": f"{MARKER} exit"}}, "q56"])
    ran = server.client.post(EXECUTE, json=body).json()
    assert ran["error"]["failed_examples"] == ["own"] and "output_id" in ran["outputs"][1]
    assert MARKER not in server.log


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", b""),
        (b"GET /healthz HTTP/1.1\r\nHost: x", b""),
        (b"GET /healthz HTTP/1.1\r\nHost: " + b"x" * 70_000, b"400"),
        (
            f"{POST_HEAD}Content-Length: 9\r\n\r\n{{".encode(),
            b"408",
        ),
    ],
    ids=["silent", "slow head", "huge head", "slow body"],
)
def test_a_client_that_never_finishes_its_request_is_cut_off(server, sent, status):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=20) as client:
        client.sendall(sent)
        assert client.recv(4096)[9:12] == status


def test_after_kill_9_another_replica_repays_only_the_sample_in_flight(server):
    hold = server.folder / "hold-q13"
    hold.touch()
    done, body = execute_body(["q20"]), execute_body(ids(6, 10))
    with Server(server.folder, APP) as doomed:
        acknowledged = doomed.client.post(EXECUTE, json=done).content
        assert doomed.client.post(EXECUTE, json=body | {"timeout_ms": 1}).status_code == 408
        wait_for(lambda: "q13" in calls(server))
    hold.unlink()
    assert server.client.post(EXECUTE, json=done).content == acknowledged
    ran = server.client.post(EXECUTE, json=body | {"timeout_ms": 20_000}).json()
    assert calls(server)[-8:] == ["q20", *ids(4, 10), *ids(3, 13)]
    scored = server.client.post(EVALUATE, json=evaluate_body(ran)).json()
    assert scored["aggregate_metrics"]["accuracy"]["n"] == 6


def test_sigterm_stops_every_worker_and_exports_the_last_spans(server, collector):
    server.client.post(EXECUTE, json=execute_body(["q30"]))
    assert server.stop() == 0
    exported = b"".join(collector.bodies)
    assert b"tunarag.sample" in exported and b"q30" in exported and MARKER.encode() not in exported.lower()


def test_https_and_http2_under_a_prefix_then_sigterm_finishes_the_work(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert.pem")
    (tmp_path / "hold-q00").touch()
    arguments = APP, "--certfile", "cert.pem", "--http2", "--path-prefix", "/rag"
    with (
        Server(tmp_path, *arguments, verify=trusting) as server,
        httpx.Client(
            base_url=server.url, headers=server.client.headers, verify=trusting, http2=True
        ) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        assert server.url.endswith("/rag") and client.get("/traigent/v1/health").http_version == "HTTP/2"
        client.close()
        under_way = pool.submit(server.client.post, EXECUTE, json=execute_body(ids(2)))
        wait_for(lambda: calls(server))
        server.process.terminate()
        (tmp_path / "hold-q00").unlink()
        assert under_way.result().json()["status"] == "completed"
        assert server.process.wait(30) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either APP"),
        (["--demo", "--no-auth", "--host", "0.0.0.0"], "only on loopback"),
        (["--demo", "--certfile", "missing.pem"], "cannot load the certificate"),
        (["--demo", "--workers", "2", "--db", ":memory:"], "cannot be :memory:"),
        (["--demo", "--lookahead", "-1"], "lookahead must be"),
        (["missing.py"], "no Python file"),
        (["json"], "declares no Tunable"),
    ],
)
def test_serve_refuses_bad_arguments(arguments, cause):
    error = CliRunner().invoke(app, ["serve", *arguments]).exception
    assert isinstance(error, TunaRAGError) and cause in error.message


def test_an_app_is_loaded_with_its_neighbours_and_its_faults_name_a_line(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "served_parts.py").write_text("from tests.service.harness import tunable\none = tunable()\n")
    (tmp_path / "served_app.py").write_text("from served_parts import *\nall_ = [one, tunable(id='two')]\n")
    assert [each.id for each in load_tunables(str(tmp_path / "served_app.py"))] == ["rag", "two"]
    assert [each.id for each in load_tunables("served_app:one")] == ["rag"]
    (tmp_path / "served_fault.py").write_text("\n1 / 0\n")
    with pytest.raises(TunaRAGError, match=r"served_fault\.py, line 2: ZeroDivisionError"):
        load_tunables(str(tmp_path / "served_fault.py"))
