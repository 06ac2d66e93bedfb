"""Sends contract requests over bare sockets, so that the client takes little of the machine."""

import asyncio
import json
import time
import uuid
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Traffic:
    batch: int
    connections: int
    requests: int
    """On each connection."""
    parallelism: int = 1
    evaluate: bool = False

    @property
    def samples(self) -> int:
        return self.batch * self.connections * self.requests


async def send(port: int, token: str, traffic: Traffic) -> float:
    """The seconds that it took. Raises unless every example was answered."""
    started = time.perf_counter()
    await asyncio.gather(*(_converse(port, token, traffic, k + 1) for k in range(traffic.connections)))
    return time.perf_counter() - started


async def _converse(port: int, token: str, traffic: Traffic, k: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, **fields: Any) -> Any:
        body = json.dumps({"request_id": str(uuid.uuid4()), "tunable_id": "bench", **fields})
        writer.write(
            f"POST /traigent/v1/{path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {token}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if b"chunked" in head:
            text = b""
            while size := int(await reader.readline(), 16):
                text += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        else:
            text = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        answer = json.loads(text)
        if answer.get("status") != "completed":
            raise RuntimeError(f"{path} answered {text[:300]!r}")
        return answer

    for number in range(traffic.requests):
        ids = [f"q{(number + n) % 200}" for n in range(traffic.batch)]
        executed = await post(
            "execute",
            config={"k": k},
            examples=[{"example_id": name, "data": {"example_id": name}} for name in ids],
            batch_options={"parallelism": traffic.parallelism},
        )
        if traffic.evaluate:
            kept = "example_id", "output_id", "output"
            items = [{key: output[key] for key in kept if key in output} for output in executed["outputs"]]
            evaluations = [{**item, "target": None if "output_id" in item else "reference"} for item in items]
            await post("evaluate", execution_id=executed["execution_id"], evaluations=evaluations)
    writer.close()
