"""A real `tunarag serve` process on a free loopback port.

    with Server(tmp_path, "app.py", "--workers", "2") as server:  # or "--demo"
        server.client.get("/traigent/v1/health")

Servers with the same folder share a database, unless the arguments hold `--db`. `start` returns at once and
`wait` blocks, so that several can start together. After `kill` or `stop`, `start` runs it again.
"""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

TOKEN = "test-token-5f2c9a"
ROOT = Path(__file__).parents[2]
_numbers = itertools.count()


class Server:
    def __init__(self, folder, *arguments, env=None, verify=True):
        self.folder = Path(folder)
        self.arguments = [str(argument) for argument in arguments]
        self.env = {"TUNARAG_HOME": str(folder), "TUNARAG_API_TOKEN": TOKEN, "PYTHONPATH": str(ROOT)}
        self.env |= env or {}
        self.process = self.client = self.url = None
        self._verify = verify
        name = f"server-{next(_numbers)}"
        self._out, self._log = self.folder / f"{name}.out", self.folder / f"{name}.log"

    def __enter__(self):
        try:
            return (self if self.process else self.start()).wait()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        command = [sys.executable, "-m", "tunarag_service.cli", "serve", "--port", "0", *self.arguments]
        with self._out.open("w") as out, self._log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | self.env, stdout=out, stderr=log, process_group=0
            )
        return self

    def wait(self, seconds=120):
        """Returns once it answers."""
        deadline = time.monotonic() + seconds
        while not (found := re.search(r"serving at (\S+)\n", self.output)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.05)
        self.url = found[1]
        headers = {"Authorization": f"Bearer {self.env['TUNARAG_API_TOKEN'] or TOKEN}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=seconds, verify=self._verify)
        self.client.get("/healthz").raise_for_status()
        return self

    def stop(self, seconds=60):
        """Sends SIGTERM, and returns the exit code."""
        self.process.terminate()
        return self.process.wait(seconds)

    def kill(self):
        """kill -9, of its workers too."""
        if self.process and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
