"""The pipeline that we and the peers all run. It needs only langchain-core."""

import asyncio
import os
import random

from langchain_core.runnables import RunnableConfig, RunnableLambda

LATENCY = os.environ.get("BENCH_LATENCY", "0")
"""Seconds for each call, or one of `_TYPICAL_SECONDS`."""
SEED = os.environ.get("BENCH_SEED", "0")
EXAMPLES = 200
_TYPICAL_SECONDS = {"uneven": (0.03, 0.15), "wide": (0.005, 0.175)}
"""The range of candidates' median latencies."""


def latency(k: int, question: str) -> float:
    if LATENCY not in _TYPICAL_SECONDS:
        return float(LATENCY)
    typical = random.Random(f"{SEED} {k}").uniform(*_TYPICAL_SECONDS[LATENCY])
    return typical * random.Random(f"{SEED} {k} {question}").lognormvariate(0, 0.6)


async def answer(inputs: dict[str, str], config: RunnableConfig) -> str:
    k = config["configurable"]["k"]
    if seconds := latency(k, inputs["question"]):
        await asyncio.sleep(seconds)
    return f"answer {k} to {inputs['question']}"


def accuracy(output: str, reference: object) -> float:
    return sum(output.encode()) % 7 / 6


chain = RunnableLambda(answer)
