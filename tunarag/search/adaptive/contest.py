"""One planning step's contenders, and the work that best tells them apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunarag.search.adaptive.arrays import Floats
from tunarag.search.adaptive.belief import Belief
from tunarag.search.adaptive.design import Design
from tunarag.search.adaptive.economy import Excess
from tunarag.search.adaptive.grid import Point
from tunarag.search.adaptive.ledger import Ledger

_DRAWS = 128
_BLOCKS_WEIGHED = 16
_CROWDED = 48
_MAX_SLATE = 6
_BOLDNESS = (1.1, 0.5)  # at the start and at the end, when little of the doubt can still be resolved


@dataclass(frozen=True, slots=True)
class Shortlist:
    points: list[Point]
    means: Floats
    excess: Excess


class Contest:
    """Draws plausible truths. In each, the winner and the runner-up are a pair worth telling apart."""

    def __init__(
        self, shortlist: Shortlist, ledger: Ledger, belief: Belief, rng: np.random.Generator, spent: float
    ) -> None:
        self._ledger, self._points, self._size = ledger, shortlist.points, len(shortlist.points)
        self._members = self._blocks_to_weigh(belief, rng)
        everyone = [*shortlist.points, *(point for points in self._members.values() for point in points)]
        self._places = {point: place for place, point in enumerate(dict.fromkeys(everyone))}
        self._design = Design(*belief.joint(np.array(list(self._places))), contenders=self._size)
        self._expect_pending()

        excess, errors = shortlist.excess, self._design.draw(_DRAWS, rng)
        means = shortlist.means - excess.penalty(rng.standard_normal((_DRAWS, *excess.means.shape)))
        self._standing = shortlist.means - excess.penalty(0)
        truths = means + errors
        self.regret = float((truths.max(axis=1) - truths[:, self._standing.argmax()]).mean())
        """What naming today's leader is expected to lose, in standard scores."""

        draws = means + np.interp(spent, (0, 1), _BOLDNESS) * errors
        winners = draws.argmax(axis=1)
        wins = np.bincount(winners, minlength=self._size)
        self.ranking = [self._points[place] for place in np.lexsort((-self._standing, -wins))]
        self.winners = self.ranking[: np.count_nonzero(wins)]
        draws[np.arange(_DRAWS), winners] = -np.inf
        self._design.aim(winners, draws.argmax(axis=1))

    def run(self, quota: int, prices: Callable[[], Floats], assign: Callable[[Point, int], int]) -> None:
        """Assigns `quota` samples: on blocks in use while that teaches more than opening a fresh one.

        `prices` is infinite for a contender that cannot run. `assign` returns how many samples it planned.
        """
        offers = dict.fromkeys(self._members, np.inf)
        opening = None
        while quota > 0:
            asked = prices()
            rate, slate = opening = opening or self._opening(asked)
            if offer := self._best_offer(offers, asked, rate):
                block, slate = offer
            elif slate and (fresh := self._ledger.blocks.fresh()) is not None:
                block, opening = fresh, None
                self._members[block], offers[block] = [], np.inf
            else:
                return
            for place in slate:
                if np.isfinite(prices()[place]):
                    self._design.expect(place, self._placed(block), self._length(block))
                    self._members[block].append(self._points[place])
                    quota -= assign(self._points[place], block)

    def _best_offer(
        self, offers: dict[int, float], prices: Floats, floor: float
    ) -> tuple[int, list[int]] | None:
        """Gains mostly shrink as work is added, so only the best block's last offer is checked again."""
        checked: dict[int, int] = {}
        while offers and offers[block := max(offers, key=offers.__getitem__)] > floor:
            if block in checked:
                return block, [checked[block]]
            members = self._placed(block)
            worth = self._available(
                self._design.gains(members, self._length(block)) / prices, members, prices
            )
            checked[block], offers[block] = int(worth.argmax()), worth.max()
        return None

    def _opening(self, prices: Floats) -> tuple[float, list[int]]:
        """The gain for its price of the best slate for a fresh block, and that slate.

        A lone score on new examples says little, so a slate is valued whole. It starts from the leader.
        """
        block = self._ledger.blocks.fresh()
        if block is None or np.isinf(prices).all():
            return -1.0, []
        design, length = self._design.fork(), self._length(block)
        slate: list[int] = []
        gained, rates = 0.0, []
        for _ in range(min(_MAX_SLATE, int(np.isfinite(prices).sum()))):
            gains = design.gains(slate, length)
            merit = gains / prices if slate else self._standing - prices / 100
            place = int(self._available(merit, slate, prices).argmax())
            design.expect(place, slate, length)
            slate.append(place)
            gained += gains[place]
            rates.append(gained / prices[slate].sum())
        return max(rates), slate[: np.argmax(rates) + 1]

    def _available(self, merit: Floats, members: list[int], prices: Floats) -> Floats:
        merit = np.where(np.isinf(prices), -np.inf, merit)
        merit[[place for place in members if place < self._size]] = -np.inf
        return merit

    def _blocks_to_weigh(self, belief: Belief, rng: np.random.Generator) -> dict[int, list[Point]]:
        """Those with work pending and a few others, with their members."""
        blocks, trials = self._ledger.blocks, self._ledger.trials
        others = rng.permutation(list(blocks.members))[:_BLOCKS_WEIGHED].tolist()
        contenders, weighed = set(self._points), {}
        for block in dict.fromkeys([*(block for block, _ in blocks.pending), *others]):
            points = [
                trials[number].point for number in blocks.members[block] if number not in belief.retired
            ]
            # On a crowded block, the contenders alone say nearly all there is to say.
            weighed[block] = points if len(points) <= _CROWDED else [p for p in points if p in contenders]
        return weighed

    def _expect_pending(self) -> None:
        ledger = self._ledger
        for (block, number), count in ledger.blocks.pending.items():
            place, members = self._places.get(ledger.trials[number].point, -1), self._placed(block)
            if place in members:
                self._design.expect(place, members[: members.index(place)], count)

    def _placed(self, block: int) -> list[int]:
        return [self._places[point] for point in self._members[block]]

    def _length(self, block: int) -> int:
        return len(self._ledger.blocks.examples[block])
