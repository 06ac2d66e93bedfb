"""A trial's mean for each metric."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from tunarag.domain import MetricValue, ValueStatus


@dataclass(slots=True)
class _Series:
    # Kept whole for fsum, which gives the same total in whatever order the samples finished.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    uncovered: list[float] = field(default_factory=list)
    estimated: bool = False


class Tally:
    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}
        self._samples = 0

    def add(self, metrics: Iterable[MetricValue]) -> None:
        """One sample's metrics, which are none if it failed."""
        self._samples += 1
        for metric in metrics:
            series = self._series.get(metric.name) or self._series.setdefault(metric.name, _Series())
            if metric.value is not None and metric.available:
                series.values.append(metric.value)
                series.estimated |= metric.status is ValueStatus.ESTIMATED
                if metric.coverage < 1:
                    series.uncovered.append(1 - metric.coverage)

    def means(self) -> tuple[MetricValue, ...]:
        return tuple(self._mean(name, self._series[name]) for name in sorted(self._series))

    def _mean(self, name: str, series: _Series) -> MetricValue:
        count = len(series.values)
        if not count:
            return MetricValue(name, None, ValueStatus.UNAVAILABLE, 0.0)
        exact = count == self._samples and not series.estimated
        status = ValueStatus.EXACT if exact else ValueStatus.ESTIMATED
        coverage = (count - math.fsum(series.uncovered)) / self._samples
        return MetricValue(name, math.fsum(series.values) / count, status, coverage)
