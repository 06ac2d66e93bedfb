"""Which trials may win, in what order, and which of them no other beats on every count."""

import bisect
import math
from collections.abc import Mapping

import numpy as np

from tunarag.analysis.intervals import Interval
from tunarag.analysis.scoring import Scores, Scoring

_ROUNDING = 1e-9


def too_many_misses(scores: Scores, max_miss_rate: float) -> str | None:
    if scores.miss_rate < 1 and scores.miss_rate <= max_miss_rate + _ROUNDING:
        return None
    return f"missed {scores.misses} of {len(scores.examples)} examples"


def broken_limit(limits: Mapping[str, float], means: Mapping[str, Interval]) -> str | None:
    for metric, limit in limits.items():
        if metric not in means:
            return f"{metric} is unknown, and it has a limit"
        if means[metric].mean > limit + abs(limit) * _ROUNDING:
            return f"{metric} is {means[metric].mean:.4g}, over the limit of {limit:.4g}"
    return None


def unproven_limit(limits: Mapping[str, float], means: Mapping[str, Interval]) -> str | None:
    """For a trial with few examples, whose mean may be within a limit by luck."""
    for metric, limit in limits.items():
        if (high := means[metric].high) is None or high > limit + abs(limit) * _ROUNDING:
            return f"too few examples to show that {metric} is within its limit of {limit:.4g}"
    return None


def rank(scoring: Scoring, scores: Mapping[int, Scores]) -> list[int]:
    """Best first. The fullest trials set the order, and each shorter one climbs as far as it can prove."""

    def outranks(trial: int, other: int) -> bool:
        mine, theirs = scores[trial], scores[other]
        if np.array_equal(mine.examples, theirs.examples):
            return (mine.score.mean, -trial) > (theirs.score.mean, -other)
        lead = scoring.difference(mine, theirs)
        if lead is None:
            return False
        if len(mine.examples) == len(theirs.examples) and 2 * lead.examples >= len(mine.examples):
            return (lead.mean, -trial) > (0, -other)
        return lead.low is not None and lead.low > 0

    ranked: list[int] = []
    for trial in sorted(scores, key=lambda t: (-len(scores[t].examples), -scores[t].score.mean, t)):
        if ranked and outranks(trial, ranked[-1]):
            place = bisect.bisect_left(ranked, True, hi=len(ranked) - 1, key=lambda t: outranks(trial, t))
            ranked.insert(place, trial)
        else:
            ranked.append(trial)
    return ranked


def pareto_front(points: Mapping[int, tuple[float, float | None, float | None]]) -> set[int]:
    """Each point is quality, cost and latency. An unknown amount is worse than any known one."""
    losses = sorted(
        (-quality, *(math.inf if amount is None else amount for amount in amounts), trial)
        for trial, (quality, *amounts) in points.items()
    )
    front: set[int] = set()
    # Quality only falls from here on, so a staircase of rising cost and falling latency is all it takes.
    stairs: list[tuple[float, float]] = []
    for _, cost, latency, number in losses:
        step = bisect.bisect_right(stairs, (cost, math.inf))
        if step and stairs[step - 1][1] <= latency:
            continue
        start = end = bisect.bisect_left(stairs, (cost, latency))
        while end < len(stairs) and stairs[end][1] >= latency:
            end += 1
        stairs[start:end] = [(cost, latency)]
        front.add(int(number))
    return front
