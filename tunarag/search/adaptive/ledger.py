"""What has been planned and what came back."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.special import bdtrc

from tunarag.contracts import SampleOutcome
from tunarag.domain import Candidate
from tunarag.search.adaptive.blocks import Blocks
from tunarag.search.adaptive.grid import Point


@dataclass(slots=True)
class Tally:
    """A running mean and variance that passes over unknown values."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float | None) -> None:
        if value is not None and math.isfinite(value):
            self.count += 1
            step = value - self.mean
            self.mean += step / self.count
            self.squares += step * (value - self.mean)


@dataclass(slots=True)
class Trial:
    candidate: Candidate
    point: Point
    taken: set[int] = field(default_factory=set)
    """Examples that are recorded or pending."""
    score: Tally = field(default_factory=Tally)
    misses: int = 0
    """Only on examples that another candidate scored."""
    cost: Tally = field(default_factory=Tally)
    seconds: Tally = field(default_factory=Tally)
    limited: defaultdict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))


class Ledger:
    """Trials are numbered in order of first appearance."""

    def __init__(self, blocks: Blocks, max_miss_rate: float) -> None:
        self._max_miss_rate = max_miss_rate
        self.blocks = blocks
        self.trials: list[Trial] = []
        self.numbers: dict[Point, int] = {}
        self.scores: dict[int, dict[int, float | None]] = {}
        """By example, then trial. An example enters with its first score."""
        self.changed: set[int] = set()
        """Examples with outcomes that the model has yet to read."""
        self.overall = Tally()
        self.worst = math.inf
        self.cost = Tally()
        self.seconds = Tally()
        self.build_cost = 0.0
        self.build_seconds = 0.0
        self.taken = 0
        self.recorded = 0
        self.counted = 0
        """Recorded outcomes that are in `scores`."""
        self.built = 0
        """Trials with an outcome."""
        self._pending: set[tuple[int, int]] = set()
        self._unscored: defaultdict[int, list[int]] = defaultdict(list)

    @property
    def miss(self) -> float:
        """What a miss counts as: the worst score, or less while all scores are equal."""
        return self.worst if self.overall.squares else self.worst - 1

    def enrol(self, point: Point, candidate: Candidate) -> int:
        if point not in self.numbers:
            self.numbers[point] = len(self.trials)
            self.trials.append(Trial(candidate, point))
        return self.numbers[point]

    def reserve(self, number: int, example: int) -> None:
        self.trials[number].taken.add(example)
        self._pending.add((number, example))
        self.blocks.take(number, example)
        self.taken += 1

    def record(self, number: int, outcome: SampleOutcome) -> None:
        trial, example = self.trials[number], outcome.example
        if example not in trial.taken:
            self.reserve(number, example)
        if (number, example) not in self._pending:
            return
        self._pending.remove((number, example))
        self.blocks.finish(number, example)
        self.recorded += 1
        self.built += not trial.seconds.count
        for spender in trial, self:
            spender.cost.add(outcome.cost)
            spender.seconds.add(outcome.seconds)
        self.build_cost += outcome.build_cost
        self.build_seconds += outcome.build_seconds
        for index, value in enumerate(outcome.limited):
            trial.limited[index].add(value)
        if outcome.score is not None and math.isfinite(outcome.score):
            self._score(number, example, outcome.score)
        elif example in self.scores:
            self._miss(number, example)
        else:
            self._unscored[example].append(number)

    def unreliable(self) -> set[int]:
        """Trials that clearly miss more examples than a winner may, and more than is usual here."""
        misses, scored = (
            np.array([(trial.misses, trial.score.count) for trial in self.trials]).reshape(-1, 2).T
        )
        if not misses.any():
            return set()
        ran, working = misses + scored, scored > 0
        rate = max(self._max_miss_rate, float(np.median(misses[working] / ran[working])))
        return set(np.flatnonzero((misses > 0) & (bdtrc(misses - 1, ran, rate) < 0.005)).tolist())

    def _score(self, number: int, example: int, score: float) -> None:
        self.scores.setdefault(example, {})[number] = score
        self.changed.add(example)
        self.counted += 1
        self.trials[number].score.add(score)
        self.overall.add(score)
        self.worst = min(self.worst, score)
        for earlier in self._unscored.pop(example, ()):
            self._miss(earlier, example)

    def _miss(self, number: int, example: int) -> None:
        self.scores[example][number] = None
        self.changed.add(example)
        self.counted += 1
        self.trials[number].misses += 1
