"""Keeps 200 connections executing and evaluating against one server, and watches its health and memory.

    python -m benchmarks.soak [--db postgres] [--minutes 10]

Linux only. It fails on any answer but 200, on memory that grows, or if health's p99 reaches 100 ms.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import re
import statistics
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from tests.support import staging
from tests.support.postgres import Postgres
from tests.support.server import TOKEN


class Connection:
    """Bare HTTP/1.1, since a full client would take more of the machine than the server does."""

    def __init__(self, streams, statuses):
        self._reader, self._writer = streams
        self._statuses = statuses

    async def ask(self, endpoint, **fields):
        body = json.dumps({"request_id": uuid.uuid4().hex, "tunable_id": "app", **fields}) if fields else ""
        self._writer.write(
            f"{'POST' if body else 'GET'} /traigent/v1/{endpoint} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        self._statuses[int(head[9:12])] += 1
        return json.loads(
            await self._reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        )


async def soak(server, connections, seconds):
    statuses, waits, memory, loads = Counter(), [], [], []
    end = time.monotonic() + seconds
    chance = random.Random(0)

    async def connect():
        return Connection(await asyncio.open_connection("127.0.0.1", server.client.base_url.port), statuses)

    async def tune():
        connection, session = await connect(), None
        while time.monotonic() < end:
            example = {"example_id": f"q{chance.randrange(4000)}"}
            ran = await connection.ask(
                "execute", config={"k": chance.randint(1, 4)}, examples=[example], session_id=session
            )
            session = ran.get("session_id")
            for output in ran.get("outputs", ()):
                await connection.ask("evaluate", evaluations=[{**example, "output_id": output["output_id"]}])

    async def watch():
        connection = await connect()
        while (started := time.monotonic()) < end:
            await connection.ask("health")
            waits.append((time.monotonic() - started) * 1000)
            memory.append(resident_megabytes(server.process.pid))
            loads.append(os.getloadavg()[0])
            await asyncio.sleep(0.1)

    await asyncio.gather(watch(), *(tune() for _ in range(connections)))
    tenth = len(memory) // 10
    by_tenth = [round(statistics.median(memory[n * tenth : (n + 1) * tenth])) for n in range(10)]
    percentiles = statistics.quantiles(waits, n=100)
    print(f"{os.cpu_count()} cores, mean load {statistics.mean(loads):.1f}")
    print(f"statuses {dict(statuses)}, {statuses.total() / seconds:.0f} requests a second")
    print(f"health: median {percentiles[49]:.0f} ms, p99 {percentiles[98]:.0f} ms, most {max(waits):.0f} ms")
    print(f"memory in MB, by tenth of the run: {by_tenth}")
    assert set(statuses) == {200}, "a request failed"
    assert by_tenth[-1] <= 1.05 * by_tenth[2], "memory grew"
    assert percentiles[98] < 100, "health was slow"


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", choices=("postgres", "sqlite"), default="sqlite")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--connections", type=int, default=200)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        db = folder / "soak.db"
        if options.db == "postgres":
            db = stack.enter_context(Postgres(fsync=True)).new_database()
        [replica] = stack.enter_context(staging.replicas(folder, db, 1))
        asyncio.run(soak(replica, options.connections, options.minutes * 60))
