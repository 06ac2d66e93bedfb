"""Prints the seconds that a study takes, and its limit: TRIALS EXAMPLES. It uses only the V0.3 API."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from pipeline import SEED, accuracy, chain, latency

import tunarag as tr

SLOTS = 32


def study(trials: int, examples: int) -> tuple[float, list[tuple[int, str]]]:
    questions = [f"q{n}" for n in range(examples)]
    dataset = tr.EvaluationDataset.from_records([{"id": text, "query": text} for text in questions])
    with tempfile.TemporaryDirectory() as folder:
        store = tr.SQLiteStore(Path(folder, "study.db"))
        optimizer = tr.Optimizer(
            adapter=tr.LangChainAdapter(chain),
            strategy=tr.RandomSearch(tr.SearchSpace({"k": tr.IntegerRange(1, 10**6)}), seed=int(SEED)),
            evaluators=[tr.MetricEvaluator("accuracy", accuracy)],
            objective=tr.Objective((tr.ObjectiveTerm("accuracy"),)),
            stop_conditions=[tr.MaxTrials(trials)],
            store=store,
        )
        started = time.perf_counter()
        result = optimizer.optimize(dataset, study_name="bench")
        seconds = time.perf_counter() - started
        store.close()
    if len(result.successful_trials) != trials:
        sys.exit("the study was incomplete")
    return seconds, [(trial.candidate.parameters["k"], text) for trial in result.trials for text in questions]


async def bare(calls: list[tuple[int, str]]) -> float:
    started = time.perf_counter()
    for k, question in calls:
        await chain.ainvoke({"question": question}, {"configurable": {"k": k}})
    return time.perf_counter() - started


study(1, 2)  # imports that happen on first use
seconds, calls = study(int(sys.argv[1]), int(sys.argv[2]))
print(seconds, sum(latency(*call) for call in calls) / SLOTS or asyncio.run(bare(calls)))
