"""When a study ends. Each condition is a pure function of what the study has done."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Protocol

from tunarag.checks import is_number, require_integer, require_nonnegative


@dataclass(frozen=True, slots=True)
class StopContext:
    """`objective_scores` are in trial order, with `None` for a trial that has no score to trust."""

    completed_trials: int
    exact_cost: float = 0.0
    estimated_cost: float = 0.0
    elapsed_seconds: float = 0.0
    successful_trials: int = 0
    failed_trials: int = 0
    objective_scores: tuple[float | None, ...] = ()
    samples: int = field(default=0, kw_only=True)
    """Those that this study paid for."""

    def __post_init__(self) -> None:
        for name in ("completed_trials", "successful_trials", "failed_trials", "samples"):
            require_integer(name, getattr(self, name), at_least=0)
        for name in ("exact_cost", "estimated_cost", "elapsed_seconds"):
            require_nonnegative(name, getattr(self, name))
        if self.successful_trials + self.failed_trials > self.completed_trials:
            raise ValueError("successful and failed trials must not exceed completed_trials")
        if self.objective_scores and len(self.objective_scores) != self.completed_trials:
            raise ValueError("objective_scores must have one entry for each completed trial")


class StopCondition(Protocol):
    def should_stop(self, context: StopContext) -> bool: ...


@dataclass(frozen=True, slots=True)
class _Condition:
    def fingerprint(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True, slots=True)
class MaxTrials(_Condition):
    """A hard cap on the candidates tried."""

    limit: int

    def __post_init__(self) -> None:
        require_integer("trial limit", self.limit, at_least=1)

    def should_stop(self, context: StopContext) -> bool:
        return context.completed_trials >= self.limit


@dataclass(frozen=True, slots=True)
class MaxSamples(_Condition):
    """A hard cap on the samples run. A retry is the same sample, and a reused one is free."""

    limit: int

    def __post_init__(self) -> None:
        require_integer("sample limit", self.limit, at_least=1)

    def should_stop(self, context: StopContext) -> bool:
        return context.samples >= self.limit


@dataclass(frozen=True, slots=True)
class CostBudget(_Condition):
    """US dollars, for pipelines, factories, judges and the search. Samples in flight still finish."""

    limit: float
    count_estimated: bool = True

    def __post_init__(self) -> None:
        require_nonnegative("cost limit", self.limit)

    def counted(self, exact_cost: float, estimated_cost: float) -> float:
        return exact_cost + estimated_cost if self.count_estimated else exact_cost

    def reached(self, exact_cost: float, estimated_cost: float) -> bool:
        # Ten calls of $0.10 sum to just under 1 in floats, and must not buy an eleventh.
        return self.counted(exact_cost, estimated_cost) >= self.limit * (1 - 1e-9)

    def should_stop(self, context: StopContext) -> bool:
        return self.reached(context.exact_cost, context.estimated_cost)


@dataclass(frozen=True, slots=True)
class TimeBudget(_Condition):
    """Running time, summed over resumes. Samples in flight still finish."""

    seconds: float

    def __post_init__(self) -> None:
        require_nonnegative("time budget", self.seconds)

    def should_stop(self, context: StopContext) -> bool:
        return context.elapsed_seconds >= self.seconds


@dataclass(frozen=True, slots=True)
class TargetScore(_Condition):
    target: float

    def __post_init__(self) -> None:
        if not is_number(self.target):
            raise ValueError(f"target score must be finite, not {self.target!r}")

    def should_stop(self, context: StopContext) -> bool:
        return any(score is not None and score >= self.target for score in context.objective_scores)


@dataclass(frozen=True, slots=True)
class MaxFailures(_Condition):
    limit: int
    consecutive: bool = False

    def __post_init__(self) -> None:
        require_integer("failure limit", self.limit, at_least=1)

    def should_stop(self, context: StopContext) -> bool:
        if not self.consecutive:
            return context.failed_trials >= self.limit
        return context.objective_scores[-self.limit :].count(None) == self.limit


@dataclass(frozen=True, slots=True)
class NoImprovement(_Condition):
    """Stops after `patience` trials in a row that do not beat the best by more than `min_delta`."""

    patience: int
    min_delta: float = 0.0
    warmup_trials: int = 1

    def __post_init__(self) -> None:
        require_integer("patience", self.patience, at_least=1)
        require_nonnegative("min_delta", self.min_delta)
        require_integer("warmup_trials", self.warmup_trials, at_least=1)

    def should_stop(self, context: StopContext) -> bool:
        best, stale = None, 0
        for score in context.objective_scores:
            if score is not None and (best is None or score > best + self.min_delta):
                best, stale = score, 0
            else:
                stale += 1
        return best is not None and stale >= self.patience and context.completed_trials >= self.warmup_trials
