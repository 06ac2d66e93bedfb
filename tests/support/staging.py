"""The parts of docker/compose.yaml as processes on loopback, and the SDK to call them."""

import contextlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.support.postgres import free_port
from tests.support.server import ROOT, TOKEN, Server

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
_HERE = Path(__file__).parent
_OFFLINE = {
    "TRAIGENT_OFFLINE_MODE": "true",
    "TRAIGENT_DISABLE_TELEMETRY": "true",
    "TRAIGENT_SKIP_DOTENV": "true",
    "TRAIGENT_COST_APPROVED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.02)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def records(path):
    return [json.loads(line) for line in lines(path)]


def calls(folder):
    """The pipeline's calls in order, each as "k/question" and its output."""
    return [tuple(line.split()) for line in lines(folder / "calls.log")]


@contextlib.contextmanager
def replicas(folder, db, count=2, *arguments, **env):
    """They start together, and each keeps its port when it is started again."""
    app = _HERE / "staging_app.py"
    servers = [
        Server(folder, app, "--db", db, "--port", free_port(), *arguments, env=env).start()
        for _ in range(count)
    ]
    try:
        yield [server.wait() for server in servers]
    finally:
        for server in servers:
            server.kill()


@contextlib.contextmanager
def proxy(folder, urls):
    """Gives a client of docker/nginx.conf. Only its addresses and the places of its files are changed."""
    port = free_port()
    subprocess.run([shutil.copy(ROOT / "docker/setup.sh", folder)], check=True, capture_output=True)
    config = (ROOT / "docker/nginx.conf").read_text().replace("/tmp/", f"{folder}/")
    config = config.replace("listen 8443", f"listen 127.0.0.1:{port}")
    for number, url in enumerate(urls, 1):
        config = config.replace(f"replica{number}:8080", url.removeprefix("http://"))
    unused = "".join(
        f"{name}_temp_path {folder}/nginx-{name};" for name in ("proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(config.replace("http {", f"http {{ {unused}"))
    options = "daemon off;" + (" user root;" if os.geteuid() == 0 else "")  # the folder is private
    command = [NGINX, "-e", "stderr", "-c", folder / "nginx.conf", "-g", options]
    with (folder / "nginx.log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            until(lambda: process.poll() is not None or _listens(port))
            assert process.poll() is None, (folder / "nginx.log").read_text()
            with httpx.Client(
                base_url=f"https://127.0.0.1:{port}",
                headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"},
                verify=ssl.create_default_context(cafile=folder / "tls/cert.pem"),
                http2=True,
                timeout=120,
            ) as client:
                yield client
        finally:
            process.terminate()


@contextlib.contextmanager
def sdk(folder, url, examples, batch):
    """Keeps tuning during the block, and then finishes its round."""
    env = {"TUNARAG_API_TOKEN": TOKEN, "TRAIGENT_RESULTS_FOLDER": str(folder), **_OFFLINE}
    if url.startswith("https"):
        env["SSL_CERT_FILE"] = str(folder / "tls/cert.pem")
    command = [sys.executable, "-P", _HERE / "sdk_driver.py", url, str(examples), str(batch)]
    with (
        (folder / "sdk.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=os.environ | env, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
            (folder / "stop").touch()
            assert process.wait(600) == 0, (folder / "sdk.log").read_text()[-3000:]
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
