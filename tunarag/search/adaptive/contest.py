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

DRAWS = 128
_BLOCKS_WEIGHED = 16
SLATE = 6
FRESH = 1.0
KAPPA = (1.1, 0.5)
MODE = "pairs"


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
        self._design = Design(*belief.joint(np.array(list(self._places))))
        self._expect_pending()

        excess = shortlist.excess
        draws = shortlist.means + np.interp(spent, (0, 1), KAPPA) * self._design.draw(self._size, DRAWS, rng)
        draws -= excess.penalty(rng.standard_normal((DRAWS, *excess.means.shape)))
        self._standing = shortlist.means - excess.penalty(0)
        self.regret = float((draws.max(axis=1) - draws[:, self._standing.argmax()]).mean())
        """What naming today's leader is expected to lose, in standard scores."""
        winners = draws.argmax(axis=1)
        wins = np.bincount(winners, minlength=self._size)
        self.ranking = [self._points[place] for place in np.lexsort((-self._standing, -wins))]
        draws[np.arange(DRAWS), winners] = -np.inf
        rivals = draws.argmax(axis=1)
        if MODE == "mixed":
            rivals = np.where(winners == self._standing.argmax(), rivals, self._standing.argmax())
        self._design.aim(winners, rivals)

    def run(self, quota: int, prices: Callable[[], Floats], assign: Callable[[Point, int], int]) -> None:
        """Assigns `quota` samples: on a block in use while that teaches more than opening a fresh one."""
        offers = dict.fromkeys(self._members, np.inf)
        opening = None
        while quota > 0:
            asked = prices()
            rate, slate = opening = opening or self._opening(asked)
            block, place = self._best_offer(offers, asked, rate * FRESH)
            if block is None:
                block, opening = self._ledger.blocks.fresh(), None
                if block is None or not slate:
                    return
                self._members[block], offers[block] = [], np.inf
            else:
                slate = [place]
            for place in slate:
                if np.isfinite(prices()[place]):
                    self._design.expect(place, self._placed(block), self._length(block))
                    self._members[block].append(self._points[place])
                    quota -= assign(self._points[place], block)

    def _best_offer(self, offers: dict[int, float], prices: Floats, floor: float) -> tuple[int | None, int]:
        """Gains mostly shrink as work is added, so only the best block's last offer is checked again."""
        checked: dict[int, int] = {}
        while offers and offers[block := max(offers, key=offers.__getitem__)] > floor:
            if block in checked:
                return block, checked[block]
            members = self._placed(block)
            worth = self._worth(self._design.gains(members, self._length(block), self._size), members, prices)
            checked[block], offers[block] = int(worth.argmax()), worth.max()
        return None, 0

    def _opening(self, prices: Floats) -> tuple[float, list[int]]:
        """The best slate for a fresh block, and its gain for its price. It starts from the leader."""
        block = self._ledger.blocks.fresh()
        if block is None or np.isinf(prices).all():
            return -1.0, []
        design, length = self._design.fork(), self._length(block)
        slate: list[int] = []
        gained, rates = 0.0, []
        while len(slate) < min(SLATE, np.isfinite(prices).sum()):
            gains = design.gains(slate, length, self._size)
            merit = (
                self._worth(gains, slate, prices)
                if slate
                else np.where(np.isinf(prices), -np.inf, self._standing - 0.01 * prices)
            )
            place = int(merit.argmax())
            design.expect(place, slate, length)
            slate.append(place)
            gained += gains[place]
            rates.append(gained / prices[slate].sum())
        return max(rates), slate[: np.argmax(rates) + 1] if FRESH < 50 else slate

    def _worth(self, gains: Floats, members: list[int], prices: Floats) -> Floats:
        worth = np.where(np.isinf(prices), -np.inf, gains / prices)
        worth[[place for place in members if place < self._size]] = -np.inf
        return worth

    def _blocks_to_weigh(self, belief: Belief, rng: np.random.Generator) -> dict[int, list[Point]]:
        """Those with work pending and a few others, with their members."""
        blocks, trials = self._ledger.blocks, self._ledger.trials
        others = rng.permutation(list(blocks.members))[:_BLOCKS_WEIGHED].tolist()
        return {
            block: [trials[number].point for number in blocks.members[block] if number not in belief.retired]
            for block in [*(block for block, _ in blocks.pending), *others]
        }

    def _expect_pending(self) -> None:
        ledger = self._ledger
        for (block, number), count in ledger.blocks.pending.items():
            place, members = self._places.get(ledger.trials[number].point), self._placed(block)
            if place in members:
                self._design.expect(place, members[: members.index(place)], count)

    def _placed(self, block: int) -> list[int]:
        return [self._places[point] for point in self._members[block]]

    def _length(self, block: int) -> int:
        return len(self._ledger.blocks.examples[block])
