"""Prints the seconds that the stock SDK takes to tune a server: URL TOKEN TRIALS EXAMPLES."""

import asyncio
import contextlib
import sys
import time

import traigent
from traigent.api.decorators import ExternalServiceEvaluator, HybridAPIOptions
from traigent.evaluators.base import Dataset, EvaluationExample

url, token, trials, examples = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
server = HybridAPIOptions(
    endpoint=url, auth_header=f"Bearer {token}", tunable_id="bench", auto_discover_tvars=True
)
dataset = Dataset([EvaluationExample({"example_id": f"q{n}"}, None) for n in range(examples)])

with contextlib.redirect_stdout(sys.stderr):
    tuned = traigent.optimize(
        eval_dataset=dataset, evaluator=ExternalServiceEvaluator(hybrid_api=server), offline=True
    )(lambda example_id: None)
    started = time.perf_counter()
    result = asyncio.run(tuned.optimize(algorithm="random", max_trials=trials))
    seconds = time.perf_counter() - started
if not result.best_config or [trial.metrics["success_rate"] for trial in result.trials] != [1] * trials:
    sys.exit("the run was incomplete")
print(seconds)
