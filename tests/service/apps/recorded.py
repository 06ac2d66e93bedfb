"""Writes each call to the file `calls`, and holds one whose example has a file `hold-<id>`."""

import asyncio
import logging
import sys
from pathlib import Path

from langchain_core.runnables import RunnableLambda

from tests.service.harness import MARKER, exact, tunable
from tunarag import LangChainAdapter, MetricEvaluator, UsageRecord

KEY = "sk-abcdefghijklmnop"
asyncio.run(asyncio.sleep(0))  # an app may run a loop of its own while it loads


async def answer(given):
    name = given["question"].split()[-1]
    with open("calls", "a") as calls:  # noqa: ASYNC230
        print(name, file=calls)
    while Path(f"hold-{name}").exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.02)
    if name == "exit":
        sys.exit(f"cannot answer {given}")
    if name == "q59":
        logging.getLogger("framework").exception(f"cannot answer {given}")
        raise ValueError(f"{KEY} cannot answer {given}")
    return given["question"].upper()


def judge(output, example):
    if example.id == "q58":
        raise ValueError(f"{MARKER} {output}")
    return exact(output, example)


rag = tunable(
    adapter=LangChainAdapter(
        RunnableLambda(answer), usage_mapper=lambda _: UsageRecord("model", cost=0.01), identity="v1"
    ),
    evaluators=[MetricEvaluator("accuracy", judge)],
)
