"""What has been planned and what came back."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tunarag.contracts import SampleOutcome
from tunarag.domain import Candidate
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
    build_cost: float = 0.0
    build_seconds: float = 0.0


class Ledger:
    """Trials are numbered in order of first appearance."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.numbers: dict[Point, int] = {}
        self.scores: dict[int, dict[int, float | None]] = {}
        """By example, then trial. An example enters with its first score."""
        self.pending: dict[int, set[int]] = {}
        self.changed: set[int] = set()
        """Examples with outcomes that the model has yet to read."""
        self.overall = Tally()
        self.worst = math.inf
        self.taken = 0
        self.recorded = 0
        self._unscored: defaultdict[int, list[int]] = defaultdict(list)

    def enrol(self, point: Point, candidate: Candidate) -> int:
        if point not in self.numbers:
            self.numbers[point] = len(self.trials)
            self.trials.append(Trial(candidate, point))
        return self.numbers[point]

    def reserve(self, number: int, example: int) -> None:
        self.trials[number].taken.add(example)
        self.pending.setdefault(example, set()).add(number)
        self.taken += 1

    def record(self, number: int, outcome: SampleOutcome) -> None:
        trial, example = self.trials[number], outcome.example
        if example not in trial.taken:
            self.reserve(number, example)
        if number not in self.pending.get(example, ()):
            return
        self.pending[example].remove(number)
        if not self.pending[example]:
            del self.pending[example]
        self.recorded += 1
        trial.cost.add(outcome.cost)
        trial.seconds.add(outcome.seconds)
        trial.build_cost += outcome.build_cost
        trial.build_seconds += outcome.build_seconds
        for index, value in enumerate(outcome.limited):
            trial.limited[index].add(value)
        if outcome.score is not None and math.isfinite(outcome.score):
            self._score(number, example, outcome.score)
        elif example in self.scores:
            self._miss(number, example)
        else:
            self._unscored[example].append(number)

    def pending_blocks(self) -> Counter[tuple[int, ...]]:
        """How many examples each group of trials is waiting on together."""
        return Counter(tuple(sorted(numbers)) for numbers in self.pending.values())

    def _score(self, number: int, example: int, score: float) -> None:
        self.scores.setdefault(example, {})[number] = score
        self.changed.add(example)
        self.trials[number].score.add(score)
        self.overall.add(score)
        self.worst = min(self.worst, score)
        for earlier in self._unscored.pop(example, ()):
            self._miss(earlier, example)

    def _miss(self, number: int, example: int) -> None:
        self.scores[example][number] = None
        self.changed.add(example)
        self.trials[number].misses += 1
