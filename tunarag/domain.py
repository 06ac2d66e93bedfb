"""The values that every part of the library passes around."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

REDACTED = "***redacted***"


class ValueStatus(StrEnum):
    """How far a number can be trusted."""

    EXACT = "exact"
    ESTIMATED = "estimated"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, slots=True, repr=False)
class Secret:
    """A value that is never printed, stored or sent."""

    value: Any

    def __repr__(self) -> str:
        return f"Secret({REDACTED})"

    def __str__(self) -> str:
        return REDACTED


@dataclass(frozen=True, slots=True)
class Candidate:
    """One configuration: a value for each parameter."""

    parameters: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not self.parameters:
            raise ValueError("candidate parameters must not be empty")
        if not all(isinstance(name, str) and name.strip() for name in self.parameters):
            raise ValueError("candidate parameter names must not be empty")
        object.__setattr__(self, "parameters", dict(self.parameters))


@dataclass(frozen=True, slots=True)
class MetricValue:
    """A named score. `coverage` is the share of examples that it rests on."""

    name: str
    value: float | None
    status: ValueStatus = ValueStatus.EXACT
    coverage: float = 1.0

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise ValueError("metric name must not be empty")
        if not 0 <= self.coverage <= 1:
            raise ValueError("metric coverage must be between 0 and 1")

    @property
    def available(self) -> bool:
        return (
            self.value is not None
            and self.status is not ValueStatus.UNAVAILABLE
            and math.isfinite(self.value)
        )


@dataclass(frozen=True, slots=True)
class UsageRecord:
    """What one component used. `None` means unknown, never zero. Cost is in US dollars."""

    component: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    latency_seconds: float | None = None
    status: ValueStatus = ValueStatus.EXACT
    pricing_version: str | None = None

    def __post_init__(self) -> None:
        if not self.component.strip():
            raise ValueError("usage component must not be empty")
        for name in ("input_tokens", "output_tokens", "cost", "latency_seconds"):
            amount = getattr(self, name)
            if amount is None:
                continue
            if amount < 0:
                raise ValueError(f"{name} must not be negative")
            # NumPy numbers become plain ones, so that any database and JSON writer takes them.
            plain = int if name.endswith("tokens") else float
            object.__setattr__(self, name, plain(amount) if math.isfinite(amount) else None)
