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

_STEP = 48  # samples planned at once, at least
_BLIND = 12  # candidates planned at once without the model
_ON_TRUST = 16  # samples planned for a candidate before it must show a score
_NEIGHBOURS = 200
_STRANGERS = 100
_SHORTLIST = 100
_LEADERS = 5
_FINISHED = 25  # places on the shortlist for trials that have run every example
_OPTIMISM = 2.0  # in standard errors
_SCOUTING = 0.6  # until this share of the budget
_SCOUT_POOL = 4
_SCOUT_BLOCKS = 6  # the first ones, where many candidates have run
_SCOUT_OPTIMISM = 6.0
_SCOUT_PRICE = 2.5  # at most, as a multiple of the leader's
_CLOSING = 0.85  # from this share of the budget on, a new candidate could no longer prove itself
_SETTLED = 0.005  # an expected loss, in standard scores, that is not worth more samples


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
        ledger = self._ledger
        self._planned, self._dropped = [], ledger.unreliable()
        start = ledger.blocks.fresh() or 0
        self._try_defaults(start, spent)
        if ledger.scores and (shortlist := self._shortlist(spent)):
            contest = Contest(shortlist, ledger, self._belief, self._rng, spent)
            self._promising = contest.ranking
            settled = contest.regret < _SETTLED or not any(map(self._is_open, contest.winners))
            if settled and self._economy.room() <= 0:
                return self._planned
            self._hold(contest, shortlist.points, spent)
            if self._planned and spent < _SCOUTING:
                self._scout(spent)
        if not self._planned or not ledger.scores:
            self._explore(start, spent)
        return self._planned

    def _try_defaults(self, start: int, spent: float) -> None:
        """What runs today is probably good, so it goes first, with a few of its neighbours."""
        grid, defaults = self._grid, self._context.defaults
        if defaults is None or (home := grid.point(defaults)) in self._ledger.numbers:
            return
        near = _points(grid.neighbours(np.array([home] * (_BLIND // 4)), self._rng))
        for point in filter(self._is_open, filter(grid.allows, dict.fromkeys([home, *near]))):
            if point == home or self._economy.allowance(spent) > _BLIND // 4:
                self._assign_next(point, start)

    def _hold(self, contest: Contest, points: list[Point], spent: float) -> None:
        running = self._economy.prices(np.array(points))

        def prices() -> Floats:
            markup = self._economy.markup(spent)
            factors: Floats = np.array([self._markup(point, markup) for point in points])
            return running * factors

        contest.run(self._step(), prices, self._assign)

    def _markup(self, point: Point, if_new: float) -> float:
        if not self._is_open(point):
            return np.inf
        if point not in self._ledger.numbers:
            return if_new
        trial = self._ledger.trials[self._ledger.numbers[point]]
        return 1 if trial.score.count or len(trial.taken) < _ON_TRUST else np.inf

    def _scout(self, spent: float) -> None:
        """Tries one point far from the leaders, if that is cheap: the model can be sure and wrong."""
        ledger, economy = self._ledger, self._economy
        drawn = filter(self._grid.allows, _points(self._grid.draw(_SCOUT_POOL, self._rng)))
        points = [point for point in drawn if point not in ledger.numbers and self._is_open(point)]
        if not points:
            return
        means, errors = self._belief.predict(np.array(points))
        scout = points[(means + _SCOUT_OPTIMISM * errors).argmax()]
        price, usual = economy.prices(np.array([scout, self._promising[0]]))
        if price * economy.markup(spent) < _SCOUT_PRICE * usual:
            self._assign(scout, int(self._rng.choice(sorted(ledger.blocks.members)[:_SCOUT_BLOCKS])))

    def _step(self) -> int:
        """Grows with the study, since each sample then changes less."""
        return max(_STEP, self._context.slots, self._ledger.taken // 50)

    def _shortlist(self, spent: float) -> Shortlist | None:
        """The most hopeful among tried points, the leaders' neighbours and random ones."""
        grid, ledger, rng = self._grid, self._ledger, self._rng
        pool = [trial.point for trial in ledger.trials]
        closing = spent >= _CLOSING and all(map(self._is_open, self._promising[:1]))
        if self._economy.room() > 0 and not closing:
            parents = np.array(self._promising or pool)
            parents = parents[(rng.geometric(0.1, _NEIGHBOURS) - 1) % len(parents)]
            fresh = _points(np.vstack([grid.neighbours(parents, rng), grid.draw(_STRANGERS, rng)]))
            pool += [*self._promising, *filter(grid.allows, fresh)]
        out = {ledger.trials[number].point for number in self._dropped | self._belief.retired}
        pool = [point for point in dict.fromkeys(pool) if point not in out]
        if not pool:
            return None
        rows = np.array(pool)
        (means, errors), excess = self._belief.predict(rows), self._economy.excess(rows)
        hope = means + _OPTIMISM * errors - excess.penalty(-_OPTIMISM)
        hope[np.argsort(excess.penalty(0) - means)[:_LEADERS]] = np.inf
        order = np.argsort(-hope, kind="stable")
        finished = np.array([not self._is_open(pool[index]) for index in order])
        best = order[~finished | (finished.cumsum() <= _FINISHED)][:_SHORTLIST]
        kept = Excess(excess.means[:, best], excess.errors[:, best])
        return Shortlist([pool[index] for index in best], means[best], kept)

    def _explore(self, start: int, spent: float) -> None:
        """Plans without the model: before the first score, and when its contenders have nothing left."""
        known = [trial.point for trial in self._ledger.trials]
        due = itertools.takewhile(lambda _: self._economy.allowance(spent) >= 1, self._strangers())
        for points in itertools.chain(due, known), self._strangers():
            for point in itertools.islice(filter(self._is_open, points), _BLIND - len(self._planned)):
                self._assign_next(point, start)
            if self._planned or self._economy.room() <= 0:
                return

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
