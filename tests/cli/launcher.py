"""Runs each command in a process of its own, forked from one that has done the slow imports."""

import contextlib
import json
import multiprocessing
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        __name__,
        "langchain_core.runnables.base",
        "langchain_text_splitters",
        "tunarag.integrations.langchain_usage",
        "tunarag.integrations.runnables",
        "tunarag_service.cli.driver",
        "tunarag_service.cli.forecast",
    ]
)
PATIENCE = 90


def _main(arguments, folder, environment, out, err):
    from tunarag_service.cli import main

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_NOCTTY), descriptor)
    encoding = environment.get("PYTHONIOENCODING", "utf-8")
    sys.stdout = os.fdopen(1, "w", encoding=encoding, closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, encoding, "backslashreplace", closefd=False)
    sys.argv = ["tunarag", *arguments]
    main()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Command:
    def __init__(self, arguments, folder, environment, logs, terminal=None):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        self._out.touch()
        self._err.touch()
        streams = (terminal, terminal) if terminal else (self._out, self._err)
        self.process = CONTEXT.Process(target=_main, args=(arguments, folder, environment, *streams))
        self.process.start()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a failed command ends with."""
        *_, line = self.err.splitlines()
        assert line.startswith("error: ") and "Traceback" not in self.err
        return line

    def offered(self, verb):
        """The arguments of a command that it printed."""
        return shlex.split(re.search(rf"\btunarag ({verb} .*)", self.err + self.out)[1])

    def send(self, number):
        os.kill(self.process.pid, number)

    def wait(self, code=0):
        self.process.join(PATIENCE)
        assert self.process.exitcode == code, self.err
        return self


class Shell:
    """A folder, a home, and the pipeline of `shop.py` with the log of its calls."""

    def __init__(self, root):
        self.root, self.folder = root, root / "work"
        self.folder.mkdir()
        self.started = []

    def with_shop(self, extra=""):
        (self.folder / "app.py").write_text(Path(__file__).with_name("shop.py").read_text() + extra)
        return self

    def environment(self, **variables):
        own = {"TUNARAG_HOME": self.root / "home", "SHOP_FOLDER": self.root, **variables}
        return {**os.environ, **{name: str(value) for name, value in own.items()}}

    def start(self, *arguments, folder=None, terminal=None, **variables):
        logs = self.root / f"command{len(self.started)}"
        words = list(map(str, arguments))
        self.started.append(
            Command(words, folder or self.folder, self.environment(**variables), logs, terminal)
        )
        return self.started[-1]

    def __call__(self, *arguments, code=0, **options):
        return self.start(*arguments, **options).wait(code)

    @property
    def calls(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.root / "calls").read_text().splitlines()
        return []

    def release(self):
        (self.root / "released").touch()

    def close(self):
        for command in self.started:
            command.process.kill()
            command.process.join()
