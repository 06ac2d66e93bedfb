"""What a sample is worth paying: budgets, the price of building a candidate, and the objective's limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from tunarag.contracts import SearchContext
from tunarag.search.adaptive.arrays import Floats, Ints
from tunarag.search.adaptive.gauges import Gauge
from tunarag.search.adaptive.grid import Grid
from tunarag.search.adaptive.ledger import Ledger, Tally, Trial

_FIRST_TRIALS = 6
_SAMPLES_PER_TRIAL = 200  # how long to make a limited number of trials last, on a large dataset
_SAMPLES_PER_BUILD = 32  # how many samples a new candidate is expected to spread its build over
_OVERDRAWN = 30.0  # the markup on a new candidate that is ahead of schedule
_MIN_SECONDS = 0.01  # beside a quicker pipeline, a trivial factory would look slow
_INFEASIBLE = 100.0  # in standard scores, so more than any difference in quality


@dataclass(frozen=True, slots=True)
class Excess:
    """How far each candidate is believed to be over each limit (the first axis), and the doubt in that."""

    means: Floats
    errors: Floats

    def penalty(self, deviations: Floats | float) -> Floats:
        """Puts those within the limits first, then those least over them."""
        over = np.maximum(self.means + deviations * self.errors, 0).sum(axis=-2)
        return np.where(over > 0, _INFEASIBLE * (1 + over), 0)


class Economy:
    def __init__(self, grid: Grid, ledger: Ledger, context: SearchContext) -> None:
        self._ledger, self._context = ledger, context
        gauge: Callable[[Callable[[Trial], Tally]], Gauge] = partial(Gauge, grid, ledger)
        self._cost, self._seconds = gauge(attrgetter("cost")), gauge(attrgetter("seconds"))
        self._limits = [gauge(partial(_limited, index)) for index in range(len(context.limits))]

    def room(self) -> float:
        """How many more candidates may ever be tried."""
        limit = self._context.max_trials
        return math.inf if limit is None else limit - len(self._ledger.trials)

    def allowance(self, spent: float) -> float:
        """How many more are due by now. Saving some lets later, better informed guesses be tried."""
        context, ledger = self._context, self._ledger
        due = math.inf
        if context.max_trials is not None:
            progress = max(spent, ledger.taken / (context.max_trials * _SAMPLES_PER_TRIAL))
            due = math.ceil(context.max_trials * min(1, 0.3 + 1.5 * progress))
        if context.max_cost or context.max_seconds:
            # Building gets at most as much of the budget as running does.
            money, time = self._builds()
            build = max(money if context.max_cost else 0, time if context.max_seconds else 0)
            affordable = ledger.taken / max(build, 1e-9) if ledger.built else 0
            due = min(due, _FIRST_TRIALS + affordable)
        return due - len(ledger.trials)

    def markup(self, spent: float) -> float:
        """How much dearer a new candidate's samples are than a built one's."""
        premium = 1 + min(max(self._builds()) / _SAMPLES_PER_BUILD, 2)
        return premium * (_OVERDRAWN if self.allowance(spent) < 1 else 1)

    def prices(self, points: Ints) -> Floats:
        """What one sample of each takes from whichever budget it drains fastest, in any common unit."""
        context = self._context
        shares = [np.full(len(points), 1 / (context.max_samples or math.inf))]
        if context.max_cost and self._cost.update():
            shares.append(self._cost.amounts(points) / context.max_cost)
        if context.max_seconds and self._seconds.update():
            shares.append(self._seconds.amounts(points) / (context.max_seconds * context.slots))
        prices: Floats = np.max(shares, axis=0)
        # A free candidate still takes a slot, and must not starve the rest.
        return prices / prices.mean() + 0.1 if prices.any() else np.ones(len(points))

    def excess(self, points: Ints) -> Excess:
        means, errors = np.zeros((2, len(self._limits), len(points)))
        for index, (gauge, limit) in enumerate(zip(self._limits, self._context.limits, strict=True)):
            if gauge.update():
                readings, errors[index] = gauge.predict(points)
                means[index] = readings - gauge.reading(np.array([limit]))
        return Excess(means, errors)

    def _builds(self) -> tuple[float, float]:
        """How many samples an average build is worth, in money and in time."""
        ledger = self._ledger
        built = ledger.built or 1
        money = ledger.build_cost / built / max(ledger.cost.mean, 1e-9)
        return money, ledger.build_seconds / built / max(ledger.seconds.mean, _MIN_SECONDS)


def _limited(index: int, trial: Trial) -> Tally:
    return trial.limited[index]
