"""Tunes a server with the real Traigent SDK, on new examples each round, until the file `stop` exists.

    python sdk_driver.py URL EXAMPLES BATCH

It writes each POST with its answer to exchanges.jsonl, and each round's result to rounds.jsonl.
"""

import asyncio
import json
import os
import sys

import httpx
import traigent
from traigent.api.decorators import ExternalServiceEvaluator, HybridAPIOptions
from traigent.evaluators.base import Dataset, EvaluationExample
from traigent.hybrid.http_transport import HTTPTransport

AUTH = "Bearer " + os.environ["TUNARAG_API_TOKEN"]
send = httpx.AsyncClient.send


def append(name, **record):
    with open(name, "a") as file:
        file.write(json.dumps(record) + "\n")


async def send_and_record(client, request, **options):
    response = await send(client, request, **options)
    if request.method == "POST":
        append(
            "exchanges.jsonl",
            path=request.url.path,
            request=request.content.decode(),
            status=response.status_code,
            protocol=response.http_version,
            response=response.text,
        )
    return response


async def tune(url, server, ids, batch):
    api = HybridAPIOptions(
        endpoint=url,
        auth_header=AUTH,
        auto_discover_tvars=True,
        batch_size=batch,
        batch_parallelism=2,
        transport=server,
    )

    @traigent.optimize(
        eval_dataset=Dataset([EvaluationExample({"example_id": id}, None) for id in ids]),
        evaluator=ExternalServiceEvaluator(hybrid_api=api),
        offline=True,
    )
    def pipeline(example_id): ...

    result = await pipeline.optimize(algorithm="grid", max_trials=4, parallel_config={"trial_concurrency": 4})
    append("rounds.jsonl", best=result.best_config, statuses=[trial.status.value for trial in result.trials])


async def main(url, examples, batch):
    def connect():
        return HTTPTransport(url, auth_header=AUTH, require_http2=url.startswith("https"))

    async with connect() as server:
        ids = (await server.benchmarks()).benchmarks[0].example_ids
    for start in range(0, len(ids), examples):
        async with connect() as server:
            await tune(url, server, ids[start : start + examples], batch)
        if os.path.exists("stop"):  # noqa: ASYNC240
            return


httpx.AsyncClient.send = send_and_record
asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
