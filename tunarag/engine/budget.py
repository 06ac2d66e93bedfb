"""What a study has used, and whether it may start another sample."""

from collections.abc import Callable, Iterable, Sequence

from tunarag.domain import UsageRecord, ValueStatus
from tunarag.errors import BudgetError
from tunarag.stopping import CostBudget, MaxSamples, MaxTrials, StopCondition, TimeBudget

_SAMPLES_TO_SEE_A_COST = 16


class Budget:
    """The limits among the stop conditions. They are checked for each sample, not for each trial."""

    def __init__(
        self, conditions: Sequence[StopCondition], default_trials: int, clock: Callable[[], float]
    ) -> None:
        self._costs = [condition for condition in conditions if isinstance(condition, CostBudget)]
        self.max_cost = min((condition.limit for condition in self._costs), default=None)
        self.max_trials = min((c.limit for c in conditions if isinstance(c, MaxTrials)), default=None)
        self.max_samples = min((c.limit for c in conditions if isinstance(c, MaxSamples)), default=None)
        self.max_seconds = min((c.seconds for c in conditions if isinstance(c, TimeBudget)), default=None)
        self._only_cost = list(self.limits) == ["cost"]
        if not self.limits:
            self.max_trials = default_trials
        self._default_trials = default_trials
        self._clock = clock
        self._started = clock()
        self._unmeasured = 0
        self.earlier_seconds = 0.0
        self.exact_cost = 0.0
        self.estimated_cost = 0.0
        self.samples = 0
        """Paid for, or in flight."""

    @property
    def limits(self) -> dict[str, float]:
        named = {
            "trials": self.max_trials,
            "samples": self.max_samples,
            "cost": self.max_cost,
            "seconds": self.max_seconds,
        }
        return {name: limit for name, limit in named.items() if limit is not None}

    @property
    def elapsed(self) -> float:
        return self.earlier_seconds + max(self._clock() - self._started, 0.0)

    @property
    def spent_out(self) -> bool:
        """Whether money or time is gone. Unlike the cap on samples, that also ends scoring."""
        if self.max_seconds is not None and self.elapsed >= self.max_seconds:
            return True
        return any(cost.reached(self.exact_cost, self.estimated_cost) for cost in self._costs)

    def allows_samples(self, queued: int = 0) -> bool:
        """Whether one more may run after those that are queued."""
        return (self.max_samples is None or self.samples + queued < self.max_samples) and not self.spent_out

    def is_committed(self, in_flight: int) -> bool:
        """Whether the samples in flight, at the mean cost so far, will spend the rest of the money."""
        if not 0 < in_flight < self.samples:
            return False
        growth = self.samples / (self.samples - in_flight)
        return any(c.reached(self.exact_cost * growth, self.estimated_cost * growth) for c in self._costs)

    def allows_trial(self, trials: int, examples: int) -> bool:
        if self.max_trials is not None:
            return trials < self.max_trials
        return not self.never_fires(examples)

    def never_fires(self, examples: int) -> bool:
        """A budget of dollars does not bound a pipeline that costs nothing, so the default does."""
        return (
            self._only_cost
            and self.samples >= self._default_trials * examples
            and not any(cost.counted(self.exact_cost, self.estimated_cost) for cost in self._costs)
        )

    def share(self, examples: int) -> float:
        """How much of the tightest limit is used, from 0 to 1."""
        used: list[tuple[float, float | None]] = [(self.samples, self.max_samples)]
        used += [(self.samples, self.max_trials * examples)] if self.max_trials else []
        used += [(cost.counted(self.exact_cost, self.estimated_cost), cost.limit) for cost in self._costs]
        used += [(self.elapsed, self.max_seconds)] if self.max_seconds else []
        return min(max((amount / limit for amount, limit in used if limit), default=0.0), 1.0)

    def add(self, records: Iterable[UsageRecord]) -> None:
        for record in records:
            if record.cost and record.status is ValueStatus.EXACT:
                self.exact_cost += record.cost
            elif record.cost:
                self.estimated_cost += record.cost

    def check_priced(self, unpriced: Sequence[str], *, measured: bool = True) -> None:
        """Raises if a budget of dollars cannot see what is being spent."""
        if not self._costs:
            return
        if unpriced:
            raise BudgetError(
                f"CostBudget cannot count calls to {', '.join(unpriced)}: there is no known price, or the "
                f"model reports no token counts. Give the adapter prices={{{unpriced[0]!r}: "
                "Price(input=..., output=...)} in dollars per million tokens, or a usage_mapper that returns "
                "the cost",
                stage="budget",
                details={"models": list(unpriced)},
            )
        self._unmeasured += not measured
        blind = self._only_cost and not (self.exact_cost or self.estimated_cost)
        if blind and self._unmeasured >= _SAMPLES_TO_SEE_A_COST:
            raise BudgetError(
                "CostBudget is the study's only limit, but no model call of the pipeline is metered. "
                "Give the adapter a usage_mapper that returns the cost, or add MaxSamples, MaxTrials or "
                "TimeBudget",
                stage="budget",
            )
