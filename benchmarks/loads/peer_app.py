"""The pipeline behind the Traigent SDK's own server, on the port given."""

import sys
from typing import Any

from pipeline import accuracy, chain
from traigent.wrapper import TraigentService

service = TraigentService(tunable_id="bench")


@service.tvars
def space() -> dict[str, Any]:
    return {"k": {"type": "int", "range": [1, 1000]}}


@service.execute
async def execute(example_id: str, data: Any, config: dict[str, Any]) -> dict[str, Any]:
    return {"output": await chain.ainvoke({"question": example_id}, {"configurable": config}), "cost_usd": 0}


@service.evaluate
async def evaluate(output: str, target: Any, kwargs: Any) -> dict[str, float]:
    return {"accuracy": accuracy(output, target)}


service.run(host="127.0.0.1", port=int(sys.argv[1]))
