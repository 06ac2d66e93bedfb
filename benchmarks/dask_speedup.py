"""A CPU-bound pipeline in one process, and on two Dask workers on loopback. Run it on an idle machine.

python benchmarks/dask_speedup.py
"""

import argparse
import asyncio
import os
import statistics
import time

from distributed import LocalCluster
from langchain_core.runnables import RunnableLambda

from tunarag import (
    DaskExecutor,
    EvaluationDataset,
    GridSearch,
    IntegerRange,
    LangChainAdapter,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    Optimizer,
    SearchSpace,
    Settings,
    SQLiteStore,
)


def rerank(given):
    """Holds the interpreter lock, as a reranker in pure Python does."""
    return sum(number * number % 7 for number in range(3_000_000))


async def seconds_for(adapter, executor, examples):
    with SQLiteStore() as store:
        optimizer = Optimizer(
            adapter=adapter,
            strategy=GridSearch(SearchSpace({"k": IntegerRange(1, 2)})),
            evaluators=[MetricEvaluator("answered", lambda output, example: float(output > 0))],
            objective=Objective((ObjectiveTerm("answered"),)),
            store=store,
            settings=Settings.resolve(overrides={"concurrency": 2, "sample_concurrency": 4}),
            executor=executor,
        )
        dataset = EvaluationDataset.from_records([{"query": f"q{number}"} for number in range(examples)])
        started = time.perf_counter()
        result = await optimizer.aoptimize(dataset, study_name="speed")
        assert [trial.score.mean for trial in result.trials] == [1.0, 1.0]
        return time.perf_counter() - started


async def compare(address, examples, rounds):
    adapter = LangChainAdapter(RunnableLambda(rerank), free=True)
    cluster = DaskExecutor(adapter, address)
    ratios = []
    try:
        for executor in (None, cluster):
            await seconds_for(adapter, executor, 4)  # imports, here and on the workers
        for _ in range(rounds):
            local, remote = [await seconds_for(adapter, executor, examples) for executor in (None, cluster)]
            ratios.append(local / remote)
            print(f"one process {local:.1f} s, two workers {remote:.1f} s: {ratios[-1]:.2f} times")
    finally:
        await cluster.close()
    print(f"median: {statistics.median(ratios):.2f} times, on {2 * examples} samples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the run")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as workers:
        asyncio.run(compare(workers.scheduler_address, options.examples, options.rounds))
