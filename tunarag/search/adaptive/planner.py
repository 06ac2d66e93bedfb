"""Turns beliefs into the next assignments."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from tunarag.contracts import Assignment, SearchContext
from tunarag.search.adaptive.arrays import Floats, Ints
from tunarag.search.adaptive.belief import Belief
from tunarag.search.adaptive.design import Design
from tunarag.search.adaptive.grid import Grid, Point
from tunarag.search.adaptive.ledger import Ledger

SLATE = 6
BLOCK = 8
SHORTLIST = 100
DRAWS = 256
MODE = "ts"


class Planner:
    def __init__(
        self, grid: Grid, ledger: Ledger, belief: Belief, context: SearchContext, rng: np.random.Generator
    ) -> None:
        self._grid, self._ledger, self._belief, self._context, self._rng = grid, ledger, belief, context, rng
        self._order: list[int] = rng.permutation(context.examples).tolist()
        self._cursor = 0
        self._promising: list[Point] = []

    def plan(self, spent: float) -> list[Assignment]:
        block = max(BLOCK, self._ledger.taken // 500)
        slate = self._informed_slate(block) if self._ledger.scores else []
        return self._assign(slate or self._blind_slate(), block)

    def _room(self) -> float:
        limit = self._context.max_trials
        return math.inf if limit is None else limit - len(self._ledger.trials)

    def _is_open(self, point: Point) -> bool:
        number = self._ledger.numbers.get(point)
        if number is None:
            return self._room() > 0
        return len(self._ledger.trials[number].taken) < self._context.examples

    def _blind_slate(self) -> list[Point]:
        grid, ledger = self._grid, self._ledger
        first = [grid.point(self._context.defaults)] if self._context.defaults else []
        drawn = filter(grid.allows, _points(grid.draw(4 * SLATE, self._rng)))
        found = [point for point in dict.fromkeys([*first, *drawn]) if self._is_open(point)]
        if not found:
            known = (trial.point for trial in ledger.trials)
            found = list(itertools.islice(filter(self._is_open, known), SLATE))
        if not found and self._room() > 0:
            found = list(itertools.islice(filter(self._is_open, grid.sweep(self._rng)), SLATE))
        return found[:SLATE] if found or ledger.trials else [grid.sample()]

    def _shortlist(self) -> tuple[list[Point], Floats]:
        grid, rng = self._grid, self._rng
        waiting = {number for numbers in self._ledger.pending.values() for number in numbers}
        kept = [self._ledger.trials[number].point for number in sorted(waiting)]
        pool = [*kept, *self._promising]
        if self._room() > 0:
            parents = np.array(self._promising or [trial.point for trial in self._ledger.trials])
            picks = np.minimum(rng.geometric(0.1, 200), len(parents)) - 1
            fresh = np.vstack([grid.neighbours(parents[picks], rng), grid.draw(100, rng)])
            pool += filter(grid.allows, _points(fresh))
        pool += [trial.point for trial in self._ledger.trials[-400:]]
        pool = list(dict.fromkeys(pool))
        means, errors = self._belief.predict(np.array(pool))
        hope = means + 1.5 * errors
        hope[: len(kept)] = np.inf
        hope[means.argmax()] = np.inf
        best = np.argsort(-hope, kind="stable")[: SHORTLIST + len(kept)]
        return [pool[index] for index in best], means[best]

    def _informed_slate(self, block: int) -> list[Point]:
        ledger = self._ledger
        points, means = self._shortlist()
        places = {point: place for place, point in enumerate(points)}
        design = Design(*self._belief.joint(np.array(points)))
        for numbers, count in ledger.pending_blocks().items():
            design.expect(np.array([places[ledger.trials[number].point] for number in numbers]), count)
        draws = means + design.draw(DRAWS, self._rng)
        winners = draws.argmax(axis=1)
        chances = np.bincount(winners, minlength=len(points)) / DRAWS
        self._promising = [points[place] for place in np.lexsort((-means, -chances))]
        prices = np.array([1.0 if self._is_open(point) else np.inf for point in points])
        if np.isinf(prices).all():
            return []
        picks = (draws - (prices - 1)).argmax(axis=1).tolist()
        if MODE == "ts":
            return [points[place] for place in list(dict.fromkeys(picks))[:SLATE]]
        return [points[place] for place in design.choose(chances, prices, picks[0], SLATE, block)]

    def _assign(self, slate: Iterable[Point], block: int) -> list[Assignment]:
        """Gives each candidate the next examples, going round the shuffled dataset, that it has not had."""
        ledger, total = self._ledger, len(self._order)
        assignments = []
        for point in filter(self._is_open, slate):
            number = ledger.enrol(point, self._grid.candidate(point))
            trial = ledger.trials[number]
            ahead = (self._order[(self._cursor + step) % total] for step in range(total))
            examples = tuple(
                itertools.islice((example for example in ahead if example not in trial.taken), block)
            )
            for example in examples:
                ledger.reserve(number, example)
            assignments.append(Assignment(trial.candidate, examples))
        self._cursor += block
        return assignments


def _points(rows: Ints) -> list[Point]:
    return list(map(tuple, rows.tolist()))
