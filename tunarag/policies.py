"""A tunable's advice to Traigent on how to search, and its rule for naming a winner."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tunarag.checks import is_integer, is_number, require_nonnegative
from tunarag.evaluation.objective import Objective, ObjectiveTerm

# The contract's upper bounds.
_MOST = {"max_trials": 100_000, "max_wallclock_s": 604_800, "max_parallel_trials": 128}
_MOST_SPEND = 100_000


@dataclass(frozen=True, slots=True)
class Convergence:
    """Stop once `metric` has gained at most `threshold` over the last `window` trials."""

    metric: str
    window: int
    threshold: float

    def __post_init__(self) -> None:
        _require_count("window", self.window, 1000)
        require_nonnegative("threshold", self.threshold)


@dataclass(frozen=True, slots=True, kw_only=True)
class Exploration:
    """What the caller's own arguments to the SDK leave open. The service enforces `max_spend_usd` itself."""

    strategy: str | None = None
    max_trials: int | None = None
    max_spend_usd: float | None = None
    max_wallclock_s: int | None = None
    max_parallel_trials: int | None = None
    convergence: Convergence | None = None

    def __post_init__(self) -> None:
        if self.strategy is not None and not (isinstance(self.strategy, str) and self.strategy.strip()):
            raise ValueError(f'strategy must be a name such as "grid" or "random", not {self.strategy!r}')
        for name, most in _MOST.items():
            if getattr(self, name) is not None:
                _require_count(name, getattr(self, name), most)
        spend = self.max_spend_usd
        if spend is not None and not (is_number(spend) and 0 < spend <= _MOST_SPEND):
            raise ValueError(f"max_spend_usd must be above 0 and at most {_MOST_SPEND}, not {spend!r}")
        if not isinstance(self.convergence, Convergence | None):
            raise TypeError("convergence must be a Convergence")


@dataclass(frozen=True, slots=True)
class ChanceConstraint:
    """`metric` must reach `threshold` with this probability."""

    metric: str
    threshold: float
    confidence: float

    def __post_init__(self) -> None:
        if not is_number(self.threshold):
            raise ValueError(f"threshold must be a finite number, not {self.threshold!r}")
        _require_share("confidence", self.confidence)


@dataclass(frozen=True, slots=True, kw_only=True)
class PromotionPolicy:
    """When a candidate counts as better: by `min_effect` or more, at the significance level `alpha`.

    `min_effect` is a gain in the objective, or a gain for each of its metrics. The other fields go to
    Traigent only.
    """

    alpha: float = 0.05
    min_effect: float | Mapping[str, float] = field(default=0.0, hash=False)
    adjust: Literal["none", "BH"] = "none"
    tie_breakers: Mapping[str, Literal["min_abs_deviation", "custom"]] = field(
        default_factory=dict, hash=False
    )
    chance_constraints: tuple[ChanceConstraint, ...] = ()

    def __post_init__(self) -> None:
        _require_share("alpha", self.alpha)
        for effect in self.min_effect.values() if isinstance(self.min_effect, Mapping) else [self.min_effect]:
            require_nonnegative("min_effect", effect)
        if self.adjust not in ("none", "BH"):
            raise ValueError(f'adjust must be "none" or "BH", not {self.adjust!r}')
        if not set(self.tie_breakers.values()) <= {"min_abs_deviation", "custom"}:
            raise ValueError('a tie breaker is "min_abs_deviation" or "custom"')
        object.__setattr__(self, "chance_constraints", tuple(self.chance_constraints))
        if not all(isinstance(rule, ChanceConstraint) for rule in self.chance_constraints):
            raise TypeError("chance_constraints must be ChanceConstraint values")

    @property
    def metrics(self) -> set[str]:
        """Those that must be terms of the objective."""
        return {*(self.min_effect if isinstance(self.min_effect, Mapping) else ()), *self.tie_breakers}

    def objective_effect(self, objective: Objective) -> float:
        """The smallest gain in the objective that counts."""
        if not isinstance(self.min_effect, Mapping):
            return self.min_effect
        return sum(self.min_effect.get(term.metric, 0.0) * term.slope for term in objective.terms)

    def metric_effect(self, term: ObjectiveTerm) -> float:
        """The smallest gain in one metric that counts."""
        if isinstance(self.min_effect, Mapping):
            return self.min_effect.get(term.metric, 0.0)
        return self.min_effect / term.slope if term.weight else 0.0


def _require_count(name: str, value: int, most: int) -> None:
    if not is_integer(value) or not 1 <= value <= most:
        raise ValueError(f"{name} must be an integer from 1 to {most}, not {value!r}")


def _require_share(name: str, value: float) -> None:
    if not is_number(value) or not 0 < value < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
