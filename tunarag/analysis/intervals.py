"""Confidence intervals for means, for sums of means and for paired differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
ALPHA = 0.05
quiet_overflow = np.errstate(over="ignore", invalid="ignore")
"""Scores too large to square leave an interval without bounds, which needs no warning."""


@dataclass(frozen=True, slots=True)
class Interval:
    """A mean over `examples` examples, and where the true mean lies. One example gives no bounds."""

    mean: float
    low: float | None
    high: float | None
    examples: int

    def __post_init__(self) -> None:
        if self.low is None or self.high is None or not math.isfinite(self.high - self.low):
            object.__setattr__(self, "low", None)
            object.__setattr__(self, "high", None)


def exact_mean(values: Floats) -> float:
    """The same number in any order, so that equal scores tie."""
    numbers = values.tolist()
    try:
        return math.fsum(numbers) / len(numbers)
    except OverflowError:
        return math.fsum(number / len(numbers) for number in numbers)


@lru_cache(maxsize=4096)
def critical_value(alpha: float, freedom: float = math.inf) -> float:
    """Student's two-sided quantile, by Fisher's expansion, since SciPy is slow to import."""
    if freedom == 1:
        return 1 / math.tan(math.pi * alpha / 2)
    if freedom == 2:
        return math.sqrt(2 / (alpha * (2 - alpha)) - 2)
    z = -NormalDist().inv_cdf(alpha / 2)
    series = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(series))


def mean_interval(values: Floats, *, unit: bool = False) -> Interval:
    """A 95% score interval: the variance moves with the mean, as the values' skew says that it does.

    `unit` values lie between 0 and 1. If each is 0 or 1, this is Wilson's interval.
    """
    count, mean = len(values), exact_mean(values)
    if count < 2:
        return Interval(mean, None, None, count)
    if unit and not (values % 1).any():
        reach = critical_value(ALPHA) ** 2 / count
        centre = (mean + reach / 2) / (1 + reach)
        half = math.sqrt(reach * mean * (1 - mean) + reach**2 / 4) / (1 + reach)
    else:
        deviations = values - mean
        scale = float(np.abs(deviations).max()) or 1.0
        deviations /= scale
        squares = deviations * deviations
        spread = float(squares.sum())
        reach = critical_value(ALPHA, count - 1) ** 2 / count
        shift = reach * float(squares @ deviations) / spread / 2 if spread else 0.0
        centre = mean + scale * shift
        half = scale * math.sqrt(reach * spread / (count - 1) + shift**2)
    low, high = min(centre - half, mean), max(centre + half, mean)
    if unit:
        low, high = max(low, 0.0), min(high, 1.0)
    return Interval(mean, low, high, count)


def sum_interval(total: float, parts: Sequence[Interval], values: Floats) -> Interval:
    """Joins the intervals of a sum's parts by their correlation. `values` has a row for each part."""
    count = values.shape[1]
    if count < 2:
        return Interval(total, None, None, count)
    ends = np.array([(part.low, part.mean, part.high) for part in parts], dtype=float)
    correlation = np.eye(len(parts))
    if len(parts) > 1:
        deviations = values - values.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(deviations, axis=1, keepdims=True)
        directions = deviations / np.where(lengths > 0, lengths, 1.0)
        correlation = directions @ directions.T
        np.fill_diagonal(correlation, 1.0)
    below, above = (math.sqrt(max(arm @ correlation @ arm, 0.0)) for arm in np.diff(ends).T)
    return Interval(total, total - below, total + above, count)


def paired_interval(first: Floats, second: Floats, steps: Sequence[float], alpha: float = ALPHA) -> Interval:
    """For the mean of `first - second`. Each has a row for each term, and a column for each shared example.

    A t interval is too narrow when few examples differ, so each term gets half an example that is one
    typical difference better, and half a one that is worse. Where none differs, that is the term's `step`.
    """
    by_term = first - second
    differences = by_term.sum(axis=0)
    count, mean = len(differences), exact_mean(differences)
    if count < 2:
        return Interval(mean, None, None, count)
    medians = np.median(by_term, axis=1)
    squares = (by_term - medians[:, None]) ** 2
    spreads = squares.sum(axis=1)
    typical = np.divide((squares**2).sum(axis=1), spreads, out=np.square(steps), where=spreads > 0)
    median = float(medians.sum())
    centre = (count * mean + 2 * median) / (count + 2)
    spread = float(((differences - centre) ** 2).sum() + 2 * (median - centre) ** 2 + typical.sum())
    half = critical_value(alpha, count - 1) * math.sqrt(spread / (count * (count + 1)))
    low, high = min(centre - half, mean), max(centre + half, mean)
    if 0.5 ** int(np.count_nonzero(differences)) > alpha / 2:  # so few that coin flips could agree by chance
        low, high = min(low, 0.0), max(high, 0.0)
    return Interval(mean, low, high, count)
