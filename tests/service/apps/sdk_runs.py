"""Tunes each tunable at a server with the stock Traigent SDK, and writes the results to a file."""

import asyncio
import json
import os
import sys
from pathlib import Path

import traigent
from traigent.api.decorators import ExternalServiceEvaluator, HybridAPIOptions
from traigent.evaluators.base import Dataset, EvaluationExample
from traigent.hybrid.http_transport import HTTPTransport

AUTH = f"Bearer {os.environ['TUNARAG_API_TOKEN']}"


async def tune(url):
    async with HTTPTransport(url, auth_header=AUTH) as server:
        ids = (await server.benchmarks()).benchmarks[0].example_ids
    api = HybridAPIOptions(endpoint=url, auth_header=AUTH, auto_discover_tvars=True, batch_size=2)

    @traigent.optimize(
        eval_dataset=Dataset([EvaluationExample({"example_id": name}, None) for name in ids]),
        evaluator=ExternalServiceEvaluator(hybrid_api=api),
        offline=True,
    )
    def pipeline(example_id): ...

    result = await pipeline.optimize()
    statuses = sorted(trial.status.value for trial in result.trials)
    return {"config": result.best_config, "metrics": result.best_metrics, "statuses": statuses}


async def main(url):
    async with HTTPTransport(url, auth_header=AUTH) as server:
        names = (await server.capabilities()).tunable_ids
    return {name: await tune(f"{url}/tunables/{name}") for name in names}


Path(sys.argv[1]).write_text(json.dumps(asyncio.run(main(input()))))
