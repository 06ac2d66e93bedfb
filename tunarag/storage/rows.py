"""What the store holds about one sample, and the compact form of its scores."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tunarag.domain import MetricValue, ValueStatus

Metrics = tuple[MetricValue, ...]

_random_parts: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random_parts.clear)


class Role(StrEnum):
    """What a usage record paid for."""

    PIPELINE = "pipeline"
    FACTORY = "factory"
    JUDGE = "judge"
    SEARCH = "search"


@dataclass(slots=True)
class Sample:
    """One candidate on one example. The `samples` table explains each field."""

    id: str
    trial_id: str
    example_id: str
    example_key: str
    held_out: bool = False
    failed: bool = False
    reused: bool = False
    error: str | None = None
    latency_seconds: float | None = None
    cost: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_digest: str | None = None
    metrics: Metrics | None = None
    reuse_key: str | None = None
    request_key: str | None = None
    position: int | None = None

    @property
    def measured(self) -> bool:
        """False if the study paid for its output and does not know how much."""
        return self.cost is not None or self.failed or self.reused


@dataclass(slots=True)
class StoredSample:
    """A sample with all that scoring needs: its encoded output, and the scores it has by their keys."""

    sample: Sample
    body: bytes | None
    scores: dict[str, Metrics]


def new_sample_id() -> str:
    """Unguessable, and ordered by time so that inserts stay at the end of each index."""
    try:
        random = _random_parts.pop()
    except IndexError:  # fetched in bulk, since each read of the system's randomness hands the GIL over
        random, *spare = os.urandom(16 * 256).hex(" ", 16).split()
        _random_parts.extend(spare)
    return f"{time.time_ns() >> 20:011x}{random}"


def pack(metrics: Iterable[MetricValue]) -> dict[str, Any]:
    """By name: a number for an exact score, null for none, else [value, status, coverage]."""
    return {metric.name: _pack_one(metric) for metric in metrics}


def unpack(packed: dict[str, Any]) -> Metrics:
    return tuple(_unpack_one(name, entry) for name, entry in packed.items())


def packed_value(entry: Any) -> float | None:
    """The number alone, for readers that go through many samples."""
    value: float | None = entry[0] if type(entry) is list else entry
    return value


def _pack_one(metric: MetricValue) -> Any:
    if not metric.available:
        return None
    if metric.status is ValueStatus.EXACT and metric.coverage == 1:
        return metric.value
    return [metric.value, metric.status.value, metric.coverage]


def _unpack_one(name: str, entry: Any) -> MetricValue:
    if entry is None:
        return MetricValue(name, None, ValueStatus.UNAVAILABLE, 0.0)
    if isinstance(entry, list):
        return MetricValue(name, entry[0], ValueStatus(entry[1]), entry[2])
    return MetricValue(name, entry)
