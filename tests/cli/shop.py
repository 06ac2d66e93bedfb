"""An app that logs its calls. Larger `k` is better, and variables of the environment make it misbehave."""

import asyncio
import os
from pathlib import Path

from langchain_core.runnables import RunnableLambda

import tunarag as tr

HOSTILE = "[bold]x[/nope] :smile: \x1b[2J\x9b31m\u202e é"
PROMPTS = ("Be brief.", f"Don't guess.\n{HOSTILE}")


async def answer(inputs, config):
    k, prompt = config["configurable"]["k"], config["configurable"]["prompt"]
    number = int(inputs["question"].split()[-1])
    folder = Path(os.environ["SHOP_FOLDER"])
    with open(folder / "calls", "a") as log:  # noqa: ASYNC230 - in order, and before any wait
        log.write(f"{k} {PROMPTS.index(prompt)} {number}\n")
    if os.environ.get("SHOP_NOISY"):
        print("noise from print")
        os.write(1, b"noise from C\n")
    if len((folder / "calls").read_text().splitlines()) > int(os.environ.get("SHOP_STALL_AFTER", 10**6)):
        while not (folder / "released").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    if k >= int(os.environ.get("SHOP_FAIL_FROM", 100)):
        raise ValueError(f"the index is gone {HOSTILE}")
    quality = k / 10 + PROMPTS.index(prompt) / 4 + (number * 7 + k) % 5 / 100
    return {"answer": f"{number} {HOSTILE}", "quality": quality}


def declare(id="shop", *, questions=60, k=1, **others):
    records = [{"id": f"q{n}", "query": f"[/red] question {n}"} for n in range(questions)]
    keys = (tr.Secret("hunter2-first"),)
    parts = {
        "adapter": tr.LangChainAdapter(
            RunnableLambda(answer), identity="v1", usage_mapper=lambda _: tr.UsageRecord("model", cost=0.01)
        ),
        "space": tr.SearchSpace(
            {"k": tr.IntegerRange(1, 4), "prompt": tr.Categorical(PROMPTS), "account": tr.Categorical(keys)}
        ),
        "dataset": tr.EvaluationDataset.from_records(records),
        "evaluators": [tr.MetricEvaluator("quality", lambda output, example: output["quality"])],
        "objective": tr.Objective((tr.ObjectiveTerm("quality"),)),
        "defaults": {"k": k, "prompt": PROMPTS[k == 4], "account": keys[0]},
    }
    return tr.Tunable(id=id, **parts | others)


shop = declare()
