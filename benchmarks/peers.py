"""Times TunaRAG and its peers in turns on one pipeline, and prints medians, spread and ratios.

The peers are the Traigent SDK's own server and tunarag-python 0.3.1. Each is installed under .bench/.
"""

import argparse
import asyncio
import contextlib
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from loads.client import Traffic, send

ROOT = Path(__file__).parents[1]
LOADS = ROOT / "benchmarks" / "loads"
TOKEN = "benchmark-token-0001"
PEERS = {"traigent": ["traigent==0.31.1", "uvicorn[standard]"], "original": ["tunarag-python==0.3.1"]}
QUIET = {
    "TRAIGENT_OFFLINE_MODE": "true",
    "TRAIGENT_DISABLE_TELEMETRY": "true",
    "TRAIGENT_SKIP_DOTENV": "true",
    "TRAIGENT_COST_APPROVED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
}

Turn = Callable[[int], tuple[float, float, float]]
"""From a seed to the seconds that we took, that the peer took, and that the pipeline itself needs."""


@dataclass(frozen=True)
class Load:
    name: str
    floor: float | None
    prepare: Callable[[Path], contextlib.AbstractContextManager[Turn]]


def peer_python(name: str) -> str:
    folder, uv = ROOT / ".bench" / name, ROOT / ".tools" / "bin" / "uv"
    python = str(folder / "bin" / "python")
    if not (folder / "ready").exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        wanted = [*PEERS[name], f"langchain-core=={version('langchain-core')}"]
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python, *wanted]
        subprocess.run(install, check=True, cwd=folder)
        (folder / "ready").touch()
    return python


def environment(folder: Path, latency: str, seed: int = 0) -> dict[str, str]:
    own = {"TUNARAG_HOME": str(folder), "TRAIGENT_RESULTS_FOLDER": str(folder), "TUNARAG_API_TOKEN": TOKEN}
    return {**os.environ, **QUIET, **own, "BENCH_LATENCY": latency, "BENCH_SEED": str(seed)}


def numbers(python: str, script: str, *arguments: object, env: dict[str, str]) -> list[float]:
    command = [python, str(LOADS / script), *map(str, arguments)]
    ran = subprocess.run(command, env=env, cwd=env["TUNARAG_HOME"], capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"{script} failed:\n{ran.stderr[-2000:]}")
    return [float(word) for word in ran.stdout.split()]


@contextlib.contextmanager
def server(command: list[str], env: dict[str, str]) -> Iterator[int]:
    """Runs a command that takes its port last."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*command, str(port)], env=env, cwd=env["TUNARAG_HOME"], stdout=log, stderr=log
        )
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(log.read())
            yield port
        finally:
            process.terminate()
            process.wait()


@contextlib.contextmanager
def both_servers(folder: Path, latency: str, *flags: str) -> Iterator[tuple[int, int]]:
    ours = [sys.executable, "-m", "tunarag_service.cli", "serve", str(LOADS / "our_app.py"), *flags, "--port"]
    theirs = [peer_python("traigent"), str(LOADS / "peer_app.py")]
    env = environment(folder, latency)
    with server(ours, env) as our_port, server(theirs, env) as their_port:
        yield our_port, their_port


def requests(name: str, floor: float | None, traffic: Traffic, latency: float = 0) -> Load:
    @contextlib.contextmanager
    def prepare(folder: Path) -> Iterator[Turn]:
        with both_servers(folder, str(latency)) as ports:

            def turn(seed: int) -> tuple[float, float, float]:
                ours, theirs = (asyncio.run(send(port, TOKEN, traffic)) for port in ports)
                if latency:
                    return ours, theirs, traffic.samples * latency / traffic.parallelism / traffic.connections
                bare = numbers(sys.executable, "study.py", 1, 1000, env=environment(folder, "0"))[1]
                return ours, theirs, bare / 1000 * traffic.samples

            for port in ports:
                asyncio.run(send(port, TOKEN, Traffic(2, 1, 2, evaluate=True)))
            yield turn

    return Load(name, floor, prepare)


def sdk_run(name: str, floor: float, trials: int, examples: int, ahead: int) -> Load:
    @contextlib.contextmanager
    def prepare(folder: Path) -> Iterator[Turn]:
        with both_servers(folder, "0.05", "--lookahead", str(ahead)) as ports:

            def turn(seed: int) -> tuple[float, float, float]:
                python, env = peer_python("traigent"), environment(folder, "0.05")
                ours, theirs = (
                    numbers(
                        python, "sdk_run.py", f"http://127.0.0.1:{port}", TOKEN, trials, examples, env=env
                    )[0]
                    for port in ports
                )
                return ours, theirs, trials * examples * 0.05 / (ahead + 1)

            yield turn

    return Load(name, floor, prepare)


def studies(name: str, floor: float | None, trials: int, examples: int, latency: str = "0") -> Load:
    def prepare(folder: Path) -> contextlib.AbstractContextManager[Turn]:
        def turn(seed: int) -> tuple[float, float, float]:
            env = environment(folder, latency, seed)
            ours, limit = numbers(sys.executable, "study.py", trials, examples, env=env)
            return ours, numbers(peer_python("original"), "study.py", trials, examples, env=env)[0], limit

        return contextlib.nullcontext(turn)

    return Load(name, floor, prepare)


ALL = [
    requests("service: 48 examples of 50 ms, parallelism 16", 12, Traffic(48, 1, 1, parallelism=16), 0.05),
    requests("service: no-op, batches of 100, 4 connections", 0.75, Traffic(100, 4, 15)),
    requests("service: no-op, batches of 1, 32 connections", 0.5, Traffic(1, 32, 100)),
    requests("service: no-op, batches of 100, then evaluate", None, Traffic(100, 4, 15, evaluate=True)),
    sdk_run("SDK run: 3 trials of 100 at 50 ms, lookahead 16", 4, 3, 100, 16),
    studies("optimizer: 24 trials of 50, log-normal latency", 1.7, 24, 50, "uneven"),
    studies("optimizer: the same, with candidates further apart", None, 24, 50, "wide"),
    studies("optimizer: 600 trials of 1 example", 2, 600, 1),
    studies("optimizer: 25 trials of 200 no-op samples", 0.8, 25, 200),
]


def spread(values: tuple[float, ...] | list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", default="", help="run the loads whose name holds this text")
    options = parser.parse_args()
    short = 0
    print("| load | ours, s | peer, s | times faster | floor | limit / ours |\n" + "| --- " * 6 + "|")
    for load in (load for load in ALL if options.only in load.name):
        with tempfile.TemporaryDirectory() as folder, load.prepare(Path(folder)) as turn:
            turns = [turn(random.randrange(10**6)) for _ in range(options.turns)]
        ours, theirs, _ = zip(*turns, strict=True)
        ratios = [peer / own for own, peer, _ in turns]
        missed = statistics.median(ratios) < (load.floor or 0)
        short += missed
        floor = f"{load.floor or '-'}{', missed' * missed}"
        share = statistics.median(limit / own for own, _, limit in turns)
        cells = load.name, spread(ours, 3), spread(theirs, 3), spread(ratios, 2), floor, f"{share:.0%}"
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(short > 0)


if __name__ == "__main__":
    sys.exit(main())
