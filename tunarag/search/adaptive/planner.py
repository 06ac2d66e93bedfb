"""Turns beliefs into the next assignments."""

import itertools
from collections.abc import Iterator

import numpy as np

from tunarag.contracts import Assignment, SearchContext
from tunarag.search.adaptive.arrays import Floats, Ints
from tunarag.search.adaptive.belief import Belief
from tunarag.search.adaptive.contest import Contest, Shortlist
from tunarag.search.adaptive.economy import Economy, Excess
from tunarag.search.adaptive.grid import Grid, Point
from tunarag.search.adaptive.ledger import Ledger

STEP = 40
BLIND = 12
SHORTLIST = 100
CLOSING = 0.85
_NEIGHBOURS = 200
_STRANGERS = 100
OPTIMISM = 2.0
_SETTLED = 0.002  # an expected loss, in standard scores, that is not worth more samples


class Planner:
    def __init__(
        self, grid: Grid, ledger: Ledger, belief: Belief, context: SearchContext, rng: np.random.Generator
    ) -> None:
        self._grid, self._ledger, self._belief, self._context, self._rng = grid, ledger, belief, context, rng
        self._economy = Economy(grid, ledger, context)
        self._promising: list[Point] = []
        self._planned: list[Assignment] = []
        self._dropped: set[int] = set()
        self._swept = False

    def plan(self, spent: float) -> list[Assignment]:
        ledger, defaults = self._ledger, self._context.defaults
        self._planned, self._dropped = [], ledger.unreliable()
        quota = max(STEP, self._context.slots, ledger.taken // 50)
        start = ledger.blocks.fresh() or 0
        if defaults and (point := self._grid.point(defaults)) not in ledger.numbers and self._is_open(point):
            self._assign_next(point, start)
        if ledger.scores and (shortlist := self._shortlist(spent)):
            contest = Contest(shortlist, ledger, self._belief, self._rng, spent)
            self._promising = contest.ranking
            if self._economy.room() <= 0 and contest.regret < _SETTLED:
                return self._planned
            self._hold(contest, shortlist.points, quota, spent)
        if not self._planned or not ledger.scores:
            self._explore(spent, start)
        return self._planned

    def _hold(self, contest: Contest, points: list[Point], quota: int, spent: float) -> None:
        running = self._economy.prices(np.array(points))

        def prices() -> Floats:
            markup, known = self._economy.markup(spent), self._ledger.numbers
            return running * [
                markup if point not in known else 1 if self._is_open(point) else np.inf for point in points
            ]

        contest.run(quota, prices, self._assign)

    def _shortlist(self, spent: float) -> Shortlist | None:
        """The most hopeful among tried points, the leaders' neighbours and random ones."""
        grid, ledger, rng = self._grid, self._ledger, self._rng
        out = {ledger.trials[number].point for number in self._dropped | self._belief.retired}
        pool = [trial.point for trial in ledger.trials]
        if self._economy.room() > 0 and spent < CLOSING:
            parents = np.array(self._promising or pool)
            parents = parents[(rng.geometric(0.1, _NEIGHBOURS) - 1) % len(parents)]
            fresh = _points(np.vstack([grid.neighbours(parents, rng), grid.draw(_STRANGERS, rng)]))
            pool += [*self._promising, *filter(grid.allows, fresh)]
        pool = [point for point in dict.fromkeys(pool) if point not in out]
        if not pool:
            return None
        means, errors = self._belief.predict(np.array(pool))
        excess = self._economy.excess(np.array(pool))
        hope = means + OPTIMISM * errors - excess.penalty(-OPTIMISM)
        hope[np.argsort(excess.penalty(0) - means)[:5]] = np.inf
        best = np.argsort(-hope, kind="stable")[:SHORTLIST]
        kept = Excess(excess.means[:, best], excess.errors[:, best])
        return Shortlist([pool[index] for index in best], means[best], kept)

    def _explore(self, spent: float, start: int) -> None:
        """Plans without the model: before the first score, and when its contenders have nothing left."""
        ledger = self._ledger
        known = [trial.point for trial in ledger.trials]
        due = itertools.takewhile(lambda _: self._economy.allowance(spent) >= 1, self._strangers())
        points = filter(self._is_open, itertools.chain(due, known))
        for point in itertools.islice(points, BLIND):
            self._assign_next(point, start)
        if not self._planned:
            for point in itertools.islice(filter(self._is_open, self._strangers()), BLIND):
                self._assign_next(point, start)

    def _strangers(self) -> Iterator[Point]:
        """Untried points that keep the constraints."""
        if not self._swept:
            yield from (point for point in self._grid.sweep(self._rng) if point not in self._ledger.numbers)
            self._swept = True

    def _is_open(self, point: Point) -> bool:
        number = self._ledger.numbers.get(point)
        if number is None:
            return self._economy.room() > 0
        return number not in self._dropped and len(self._ledger.trials[number].taken) < self._context.examples

    def _assign_next(self, point: Point, start: int) -> None:
        """Assigns the first block from `start` on, going round, that this point has not had."""
        blocks, number = self._ledger.blocks, self._ledger.numbers.get(point, -1)
        ahead = itertools.chain(range(start, len(blocks.examples)), range(start))
        self._assign(point, next(block for block in ahead if not blocks.is_taken(block, number)))

    def _assign(self, point: Point, block: int) -> int:
        ledger = self._ledger
        number = ledger.enrol(point, self._grid.candidate(point))
        trial = ledger.trials[number]
        examples = tuple(example for example in ledger.blocks.examples[block] if example not in trial.taken)
        for example in examples:
            ledger.reserve(number, example)
        self._planned.append(Assignment(trial.candidate, examples))
        return len(examples)


def _points(rows: Ints) -> list[Point]:
    return list(map(tuple, rows.tolist()))
