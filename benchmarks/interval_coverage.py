"""Measures, on seeded simulated scores, how often intervals hold the truth and verdicts are wrong.

Run it with `python benchmarks/interval_coverage.py`. It prints the tables of docs/statistics.md.
"""

import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tunarag import Candidate, Confirmation, Contestant, Interval, Objective, ObjectiveTerm, Verdict
from tunarag.analysis.intervals import Floats, mean_interval, paired_interval
from tunarag.analysis.scoring import Scoring
from tunarag.analysis.table import read_table
from tunarag.analysis.verdict import decide
from tunarag.storage.results import SampleColumns

Draw = Callable[[np.random.Generator, int], Floats]


def _passes(rate: float) -> tuple[Draw, float]:
    return lambda rng, n: 1.0 * (rng.random(n) < rate), rate


def _token_f1(rng: np.random.Generator, n: int) -> Floats:
    kind = rng.random(n)
    return np.where(kind < 0.25, 0.0, np.where(kind > 0.65, 1.0, rng.beta(2, 2, n)))


def _wins(better: float, worse: float) -> tuple[Draw, float]:
    chances = [better, worse, 1 - better - worse]
    return lambda rng, n: rng.choice([1.0, -1.0, 0.0], n, p=chances), better - worse


SCORES: dict[str, tuple[Draw, float]] = {
    "0/1, rate 0.5": _passes(0.5),
    "0/1, rate 0.8": _passes(0.8),
    "0/1, rate 0.95": _passes(0.95),
    "graded, bell-shaped": (lambda rng, n: rng.beta(2, 2, n), 0.5),
    "graded, mostly high": (lambda rng, n: rng.beta(8, 1, n), 8 / 9),
    "graded, often exactly 0 or 1": (_token_f1, 0.55),
    "graded, nine in ten exactly 1": (lambda rng, n: np.where(rng.random(n) < 0.9, 1.0, rng.random(n)), 0.95),
    "grades 1 to 5": (lambda rng, n: rng.choice(np.arange(1.0, 6), n, p=[0.03, 0.04, 0.08, 0.25, 0.6]), 4.35),
    "latency, log-normal 0.5": (lambda rng, n: rng.lognormal(6, 0.5, n), np.exp(6.125)),
    "latency, log-normal 1": (lambda rng, n: rng.lognormal(6, 1, n), np.exp(6.5)),
}
DIFFERENCES: dict[str, tuple[Draw, float]] = {
    "0/1, wins 10% and loses 10%": _wins(0.1, 0.1),
    "0/1, wins 20% and loses 5%": _wins(0.2, 0.05),
    "0/1, wins 4% and loses 2%": _wins(0.04, 0.02),
    "graded, small gain": (lambda rng, n: rng.normal(0.05, 0.2, n), 0.05),
    "graded, steady gain": (lambda rng, n: rng.normal(0.2, 0.02, n), 0.2),
    "graded, 70% ties": (
        lambda rng, n: (rng.random(n) < 0.3) * (_token_f1(rng, n) - rng.beta(2, 2, n)),
        0.015,
    ),
}


def score_coverage(name: str, examples: int, runs: int) -> float:
    (draw, truth), rng = SCORES[name], np.random.default_rng(examples)
    unit = truth <= 1
    return _coverage((mean_interval(draw(rng, examples), unit=unit) for _ in range(runs)), truth)


def difference_coverage(name: str, examples: int, runs: int) -> float:
    (draw, truth), rng = DIFFERENCES[name], np.random.default_rng(examples)
    nothing = np.zeros((1, examples))
    return _coverage((paired_interval(draw(rng, examples)[None], nothing, [1.0]) for _ in range(runs)), truth)


def objective_coverage(examples: int, runs: int) -> float:
    """Accuracy less a price on latency, where the slow answers are more often the wrong ones."""
    rng = np.random.default_rng(examples)
    objective = Objective((ObjectiveTerm("accuracy"), ObjectiveTerm("delay", 0.5, "minimize", 0, 2000)))

    def interval() -> Interval:
        right = 1.0 * (rng.random(examples) < 0.8)
        delay = rng.exponential(400, examples) + 500 * (1 - right)
        scores = _scoring(objective, accuracy=right[None], delay=delay[None]).scores(0)
        assert scores
        return scores.score

    return _coverage((interval() for _ in range(runs)), 0.8 + 0.5 * (1 - 500 / 2000))


def confirmations(graded: bool, gains: Sequence[float], examples: int, runs: int) -> Iterable[Confirmation]:
    """Questions differ in difficulty. Each finalist is truly better than the defaults by its gain."""
    rng = np.random.default_rng(examples)
    objective = Objective((ObjectiveTerm("quality"),))
    contestants = [Contestant(str(n), n, Candidate({"n": n})) for n in range(len(gains) + 1)]
    for _ in range(runs):
        means = rng.choice([0.15, 0.6, 0.85], examples) + np.array([0.0, *gains])[:, None]
        quality = rng.beta(3 * means, 3 * (1 - means)) if graded else 1.0 * (rng.random(means.shape) < means)
        scoring = _scoring(objective, quality=quality)
        yield decide(scoring, contestants, against_defaults=True, alpha=0.05, min_effect=0, max_miss_rate=0.1)


def better_rate(graded: bool, gains: Sequence[float], examples: int, runs: int) -> float:
    return sum(c.verdict is Verdict.BETTER for c in confirmations(graded, gains, examples, runs)) / runs


def _scoring(objective: Objective, **metrics: Floats) -> Scoring:
    trials, examples = next(iter(metrics.values())).shape
    rows = zip(*(values.ravel().tolist() for values in metrics.values()), strict=True)
    scores = [json.dumps(dict(zip(metrics, row, strict=True))) for row in rows]
    ids, no, unknown = [str(n) for n in range(examples)] * trials, [False] * len(scores), [None] * len(scores)
    trial = np.repeat(np.arange(trials), examples).tolist()
    columns = SampleColumns(trial, ids, ids, no, no, unknown, unknown, unknown, unknown, unknown, scores)
    return Scoring(read_table([columns]), objective)


def _coverage(intervals: Iterable[Interval], truth: float) -> float:
    return float(
        np.mean([i.low is not None and i.high is not None and i.low <= truth <= i.high for i in intervals])
    )


def main() -> None:
    sizes, runs = (20, 50, 200, 1000), 10_000

    def row(name: str, measure: Callable[[int], float]) -> None:
        print(f"| {name} | " + " | ".join(f"{measure(size):.1%}" for size in sizes) + " |", flush=True)

    print(f"Coverage at {sizes} examples")
    for name in SCORES:
        row(name, lambda size, name=name: score_coverage(name, size, runs))
    row("objective: accuracy and latency", lambda size: objective_coverage(size, runs // 5))
    for name in DIFFERENCES:
        row(name, lambda size, name=name: difference_coverage(name, size, runs))
    sizes = sizes[:3]
    print(f'How often the verdict is "better" at {sizes} examples')
    for gains in ((0.0,), (0.0,) * 5, (0.1, 0.0)):
        for graded in (False, True):
            label = f"{'graded' if graded else '0/1'}, gains {gains}"
            row(label, lambda size, case=(graded, gains): better_rate(*case, size, runs // 10))


if __name__ == "__main__":
    main()
