"""Turns several metrics into one score, where larger is better."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tunarag.checks import is_number
from tunarag.domain import MetricValue, ValueStatus

OBJECTIVE_METRIC = "tunarag.objective"
USAGE_METRICS = ("cost", "latency_ms", "tokens")


class ObjectiveDirection(StrEnum):
    MAXIMIZE = "maximize"
    MINIMIZE = "minimize"


@dataclass(frozen=True, slots=True)
class ObjectiveTerm:
    """With bounds, a metric is scaled to 0..1 and clamped. Without them it counts as it is."""

    metric: str
    weight: float = 1.0
    direction: ObjectiveDirection = ObjectiveDirection.MAXIMIZE
    minimum: float | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str) or not self.metric.strip():
            raise ValueError("objective metric must not be empty")
        if not is_number(self.weight) or self.weight < 0:
            raise ValueError(f"objective weight must not be negative or nonfinite, but is {self.weight!r}")
        object.__setattr__(self, "direction", ObjectiveDirection(self.direction))
        if (self.minimum is None) != (self.maximum is None):
            raise ValueError("objective minimum and maximum must be provided together")
        if self.minimum is not None and self.maximum is not None:
            if not (is_number(self.minimum) and is_number(self.maximum)):
                raise ValueError("objective minimum and maximum must be finite numbers")
            if self.minimum >= self.maximum:
                raise ValueError("objective minimum must be less than maximum")

    @property
    def slope(self) -> float:
        """What one unit of the metric is worth, inside the bounds."""
        if self.minimum is None or self.maximum is None:
            return self.weight
        return self.weight / (self.maximum - self.minimum)

    def contribution(self, value: Any) -> Any:
        """The weighted benefit of a float, or of each number in a NumPy array. NaN stays NaN."""
        minimize = self.direction is ObjectiveDirection.MINIMIZE
        if self.minimum is None or self.maximum is None:
            return self.weight * (0.0 - value if minimize else value)
        share = (value - self.minimum) / (self.maximum - self.minimum)
        share = share.clip(0.0, 1.0) if hasattr(share, "clip") else min(max(share, 0.0), 1.0)
        return self.weight * (1.0 - share if minimize else share)


@dataclass(frozen=True, slots=True)
class ObjectiveResult:
    score: float | None
    status: ValueStatus


@dataclass(frozen=True, slots=True)
class Objective:
    """The sum of its terms; weights are not rescaled. `limits` are upper limits on metrics' means."""

    terms: tuple[ObjectiveTerm, ...]
    limits: Mapping[str, float] = field(default_factory=dict, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms))
        if not self.terms:
            raise ValueError("objective must contain at least one term")
        if not all(isinstance(term, ObjectiveTerm) for term in self.terms):
            raise TypeError("objective terms must be ObjectiveTerm values")
        if not any(term.weight > 0 for term in self.terms):
            raise ValueError("objective must contain a positive weight")
        for metric, limit in self.limits.items():
            if not isinstance(metric, str) or not metric.strip() or not is_number(limit):
                raise ValueError(f"a limit is a metric's name and a finite number, not {metric!r}: {limit!r}")
        object.__setattr__(self, "limits", {metric: float(limit) for metric, limit in self.limits.items()})

    def score(self, values: Mapping[str, float | None]) -> float | None:
        """`None` when a term's metric is missing or unavailable. Limits play no part."""
        total = 0.0
        for term in self.terms:
            value = values.get(term.metric)
            if value is None or not math.isfinite(value):
                return None
            total += term.contribution(value)
        return float(total) if math.isfinite(total) else None

    def unserved_by(self, given: Sequence[str]) -> str | None:
        """What is wrong if it names a metric that is not among these."""
        wanted = [*(term.metric for term in self.terms), *self.limits]
        missing = [name for name in wanted if name not in given and name not in USAGE_METRICS]
        if not missing:
            return None
        return (
            f"the objective names {', '.join(map(repr, missing))}, which no evaluator gives; "
            f"they give {', '.join(map(repr, given)) or 'nothing'}"
        )

    def evaluate(self, metrics: Iterable[MetricValue]) -> ObjectiveResult:
        available = {metric.name: metric for metric in metrics if metric.available}
        score = self.score({name: metric.value for name, metric in available.items()})
        if score is None:
            return ObjectiveResult(None, ValueStatus.UNAVAILABLE)
        estimated = any(available[term.metric].status == ValueStatus.ESTIMATED for term in self.terms)
        return ObjectiveResult(score, ValueStatus.ESTIMATED if estimated else ValueStatus.EXACT)


def usage_metrics(
    cost: float | None, latency_seconds: float | None, input_tokens: int | None, output_tokens: int | None
) -> dict[str, float | None]:
    """One pipeline call's usage, under the names that an objective can use."""
    return {
        "cost": cost,
        "latency_ms": None if latency_seconds is None else latency_seconds * 1000,
        "tokens": None if input_tokens is None or output_tokens is None else input_tokens + output_tokens,
    }
