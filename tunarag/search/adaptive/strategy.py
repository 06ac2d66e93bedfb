"""The strategy that the optimizer talks to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunarag.checks import is_integer
from tunarag.contracts import Assignment, Estimate, SampleOutcome, SearchContext
from tunarag.search.adaptive.arrays import one_blas_thread
from tunarag.search.adaptive.belief import Belief
from tunarag.search.adaptive.blocks import Blocks
from tunarag.search.adaptive.grid import Grid
from tunarag.search.adaptive.ledger import Ledger
from tunarag.search.adaptive.planner import Planner
from tunarag.search.space import SearchSpace


class AdaptiveSearch:
    """Chooses candidates and examples together, and ranks candidates by their estimated true mean.

    Without a `seed` it uses the study's own.
    """

    def __init__(self, space: SearchSpace, *, seed: int | None = None) -> None:
        if not isinstance(space, SearchSpace):
            raise TypeError(f"space must be a SearchSpace, not a {type(space).__name__}")
        if seed is not None and not is_integer(seed):
            raise TypeError(f"seed must be an integer or None, not a {type(seed).__name__}")
        self.space = space
        self.seed = seed

    def fingerprint(self) -> dict[str, Any]:
        return {"strategy": "adaptive", "space": self.space.fingerprint(), "seed": self.seed}

    def start(self, context: SearchContext) -> None:
        seed = int(context.seed if self.seed is None else self.seed) % 2**64
        self._grid = Grid(self.space)
        rng = np.random.default_rng(seed)
        self._ledger = Ledger(Blocks(context.examples, rng), context.max_miss_rate)
        self._belief = Belief(self._grid, self._ledger, context.examples)
        self._planner = Planner(self._grid, self._ledger, self._belief, context, rng)

    def plan(self, spent: float) -> Sequence[Assignment]:
        with one_blas_thread():
            self._belief.update()
            return self._planner.plan(spent)

    def record(self, outcomes: Sequence[SampleOutcome]) -> None:
        for outcome in outcomes:
            number = self._ledger.enrol(self._grid.point(outcome.candidate), outcome.candidate)
            self._ledger.record(number, outcome)

    def estimates(self) -> Sequence[Estimate]:
        if not self._ledger.scores:
            return []
        with one_blas_thread():
            self._belief.update()
            return self._belief.estimates()
