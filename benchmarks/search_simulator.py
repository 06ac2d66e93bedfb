"""The optimizer's loop round a sample strategy, without pipelines or a store, for fast experiments."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from tunarag.contracts import SampleOutcome, SampleStrategy, SearchContext
from tunarag.domain import Candidate

Pipeline = Callable[[Candidate, int], SampleOutcome]


def scoring(score: Callable[[Any, int], float | None]) -> Pipeline:
    """A free pipeline, from a function of the parameters and the example."""
    return lambda candidate, example: SampleOutcome(candidate, example, score(candidate.parameters, example))


def simulate(strategy: SampleStrategy, context: SearchContext, pipeline: Pipeline) -> Iterator[SampleOutcome]:
    """Runs a started strategy until its budget or its space is used up. Samples finish out of order."""
    rng = random.Random(context.seed)
    queued: deque[tuple[Candidate, int]] = deque()
    running: list[tuple[Candidate, int]] = []
    started, cost = 0, 0.0

    def spent(ahead: int = 0) -> float:
        shares = (started + ahead, context.max_samples), (cost, context.max_cost)
        return max(used / limit if limit else 0 for used, limit in shares)

    while True:
        while len(queued) < context.slots and spent(len(queued)) < 1 and (plan := strategy.plan(spent())):
            queued.extend((each.candidate, example) for each in plan for example in each.examples)
        while queued and len(running) < context.slots and spent() < 1:
            running.append(queued.popleft())
            started += 1
        if not running:
            return
        rng.shuffle(running)
        outcomes = [pipeline(*running.pop()) for _ in range((len(running) + 1) // 2)]
        cost += sum((outcome.cost or 0) + outcome.build_cost for outcome in outcomes)
        strategy.record(outcomes)
        yield from outcomes


def winner(strategy: SampleStrategy) -> Candidate:
    return max(strategy.estimates(), key=lambda estimate: estimate.mean).candidate
