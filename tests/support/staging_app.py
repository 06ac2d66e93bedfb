"""A served pipeline that notes each of its calls in a file, which survives `kill -9`."""

import asyncio
import os
import uuid

from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tunarag.storage import leases

leases.LEASE_SECONDS = float(os.environ.get("LEASE_SECONDS", leases.LEASE_SECONDS))
SECONDS = float(os.environ.get("CALL_SECONDS", 0.2))


def note(line):
    with open("calls.log", "a") as log:
        log.write(f"{line}\n")


async def answer(given, config):
    call = uuid.uuid4().hex
    note(f"{config['configurable']['k']}/{given['question']} {call}")
    await asyncio.sleep(SECONDS)
    return call


app = tr.Tunable(
    id="app",
    adapter=tr.LangChainAdapter(
        RunnableLambda(answer), usage_mapper=lambda _: tr.UsageRecord("model", cost=1e-6), identity="v1"
    ),
    space=tr.SearchSpace({"k": tr.IntegerRange(1, 4)}),
    dataset=tr.EvaluationDataset.from_records([{"id": f"q{n}", "query": f"q{n}"} for n in range(4000)]),
    # Each call has a score of its own, so a result that was replaced shows.
    evaluators=[tr.MetricEvaluator("accuracy", lambda output, example: int(output[:8], 16) / 2**32)],
    objective=tr.Objective((tr.ObjectiveTerm("accuracy"),)),
)
