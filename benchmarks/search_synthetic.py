"""Compares AdaptiveSearch with random search on made-up problems, and times it.

Run it with `python -m benchmarks.search_synthetic`. It prints the last two tables of docs/search.md.
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.search_simulator import scoring, simulate, winner
from tunarag import AdaptiveSearch, Categorical, FloatRange, IntegerRange, SearchSpace
from tunarag.contracts import SearchContext

Parameters = Mapping[str, Any]
RANDOM_SUBSETS = (10, 25, 50, 100, 200)


@dataclass(frozen=True)
class Problem:
    space: SearchSpace
    truth: Callable[[Parameters], float]
    best: float
    binary: bool = False
    examples: int = 500

    def scorer(self, seed: int) -> Callable[[Parameters, int], float]:
        """Examples differ in difficulty and come sorted by it. Every call has fresh noise."""
        rng, ease = random.Random(seed), np.linspace(-0.15, 0.15, self.examples).tolist()

        def score(parameters: Parameters, example: int) -> float:
            mean = self.truth(parameters) + ease[example]
            return float(rng.random() < mean) if self.binary else rng.gauss(mean, 0.2)

        return score


def floats(count: int) -> SearchSpace:
    return SearchSpace({f"x{index}": FloatRange(0, 1) for index in range(count)})


def hill(parameters: Parameters, top: tuple[float, ...], width: float) -> float:
    return math.exp(-sum((parameters[f"x{i}"] - at) ** 2 for i, at in enumerate(top)) / (2 * width**2))


def two_hills(parameters: Parameters) -> float:
    high, broad = hill(parameters, (0.8, 0.2, 0.7, 0.3), 0.25), hill(parameters, (0.2, 0.7, 0.3, 0.6), 0.4)
    return 0.3 + max(0.5 * high, 0.35 * broad)


def pipeline_like(parameters: Parameters) -> float:
    model = {"a": 0.0, "b": 0.15, "c": 0.05, "d": 0.1}[parameters["model"]]
    context = math.log(parameters["top_k"] * parameters["chunk"] / 2048)
    return 0.3 + model + 0.05 * parameters["rerank"] + 0.3 * math.exp(-(context**2) / 2)


MIXED = SearchSpace(
    {
        "model": Categorical(("a", "b", "c", "d")),
        "rerank": Categorical((False, True)),
        "top_k": IntegerRange(1, 20),
        "chunk": IntegerRange(64, 2048, log=True),
    }
)
RUGGED = np.random.default_rng(0).uniform(0.3, 0.7, (10, 10))
PROBLEMS = {
    "4 continuous parameters, two peaks": Problem(floats(4), two_hills, 0.8),
    "20 parameters, 3 matter": Problem(floats(20), lambda p: 0.3 + hill(p, (0.8, 0.3, 0.6), 0.3) / 2, 0.8),
    "0/1 scores, mixed parameters": Problem(MIXED, pipeline_like, 0.8, binary=True),
    "the same on 20 examples": Problem(MIXED, pipeline_like, 0.8, binary=True, examples=20),
    "100 unrelated candidates": Problem(
        SearchSpace({"a": IntegerRange(0, 9), "b": IntegerRange(0, 9)}),
        lambda p: float(RUGGED[p["a"], p["b"]]),
        float(RUGGED.max()),
    ),
    "flat, 0/1 scores": Problem(floats(4), lambda _: 0.5, 0.5, binary=True),
}


def adaptive(problem: Problem, budget: int, seed: int) -> AdaptiveSearch:
    search, context = AdaptiveSearch(problem.space), SearchContext(problem.examples, 32, seed, budget)
    search.start(context)
    for _ in simulate(search, context, scoring(problem.scorer(seed))):
        pass
    return search


def random_regret(problem: Problem, budget: int, subset: int, seed: int) -> float:
    rng, score = random.Random(seed), problem.scorer(seed + 1)
    examples = rng.sample(range(problem.examples), min(subset, problem.examples))
    tried = [problem.space.sample(rng).parameters for _ in range(budget // len(examples))]
    return problem.best - problem.truth(max(tried, key=lambda p: sum(score(p, e) for e in examples)))


def compare(budget: int, seeds: range) -> None:
    print(
        "| problem | adaptive | random | winner's overestimate | its interval holds |\n" + "| --- " * 5 + "|"
    )
    for name, problem in PROBLEMS.items():
        rows = []
        for seed in seeds:
            search = adaptive(problem, budget, seed)
            best = winner(search)
            estimate = next(each for each in search.estimates() if each.candidate is best)
            truth = problem.truth(best.parameters)
            over = estimate.mean - truth
            rows.append((problem.best - truth, over, abs(over) <= 1.96 * estimate.error))
        regret, over, held = np.mean(rows, axis=0)
        rival = min(np.mean([random_regret(problem, budget, n, s) for s in seeds]) for n in RANDOM_SUBSETS)
        print(f"| {name} | {regret:.3f} | {rival:.3f} | {over:+.3f} | {held:.0%} |", flush=True)


def time_it() -> None:
    print("| examples | 4,000 samples | 40,000 samples |\n" + "| --- " * 3 + "|")
    for examples in 20, 1000, 100_000:
        cells = []
        for budget in 4000, 40_000:
            started = time.process_time()
            adaptive(Problem(floats(8), two_hills, 0.8, examples=examples), budget, 0).estimates()
            cells.append(f"{1000 * (time.process_time() - started) / budget:.2f} ms")
        print(f"| {examples:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    compare(arguments.budget, range(arguments.seeds))
    time_it()
