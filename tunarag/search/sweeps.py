"""Strategies whose order of candidates does not depend on results."""

import itertools
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from numbers import Integral
from random import Random
from typing import Any

from tunarag.contracts import SearchExhausted
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.errors import SearchSpaceError
from tunarag.search.space import SearchSpace
from tunarag.threads import in_thread

_PATIENCE = 1_000
_DRAWN_AT_ONCE = 16
# With no way to count a space, a candidate of average odds is overlooked once in e^30.
_DRAWS_PER_KNOWN_CANDIDATE = 30


def shuffled(space: SearchSpace, generator: Random) -> Iterator[Candidate]:
    """Random candidates, each once, until there are no more."""
    seen: set[Hashable] = set()
    repeats = 0
    while repeats < _PATIENCE or (space.size() is None and repeats < _DRAWS_PER_KNOWN_CANDIDATE * len(seen)):
        candidate = space.sample(generator)
        key = space.key(candidate)
        repeats = repeats + 1 if key in seen else 0
        if not repeats:
            seen.add(key)
            yield candidate
    if len(seen) < (space.size() or 0):
        rest = [candidate for candidate in space.candidates() if space.key(candidate) not in seen]
        generator.shuffle(rest)
        yield from rest


class _Untried:
    """Hands out the candidates of a sequence, except those already taken."""

    def __init__(self, space: SearchSpace, order: Iterator[Candidate]) -> None:
        self._space = space
        self._order = order
        self._taken: set[Hashable] = set()
        self._drawn: deque[Candidate] = deque()
        self._advancing = threading.Lock()

    def take(self, candidate: Candidate) -> bool:
        """Marks a candidate as taken, and says whether it was still free."""
        key = self._space.key(candidate)
        free = key not in self._taken
        self._taken.add(key)
        return free

    async def next(self) -> Candidate:
        while True:
            while self._drawn:
                if self.take(candidate := self._drawn.popleft()):
                    return candidate
            if not await in_thread(self._draw) and not self._drawn:
                raise SearchExhausted

    def _draw(self) -> bool:
        """Several at once, since the trip to a thread takes longer than a draw."""
        with self._advancing:
            drawn = list(itertools.islice(self._order, _DRAWN_AT_ONCE))
            self._drawn.extend(drawn)
        return bool(drawn)


class _Sweep(ABC):
    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._untried = _Untried(space, self._order(None))

    def begin(self, seed: int) -> None:
        self._untried = _Untried(self.space, self._order(seed))

    async def suggest(self) -> Candidate:
        return await self._untried.next()

    async def observe(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None:
        self._untried.take(candidate)

    replay = observe

    @abstractmethod
    def _order(self, study_seed: int | None) -> Iterator[Candidate]: ...


class RandomSearch(_Sweep):
    """Random candidates, none twice. Without a seed it uses the study's."""

    def __init__(self, space: SearchSpace, *, seed: int | None = None) -> None:
        self._seed = int(seed) if isinstance(seed, Integral) else seed  # Random refuses a NumPy integer
        super().__init__(space)

    def fingerprint(self) -> dict[str, Any]:
        return {"space": self.space.fingerprint(), "seed": self._seed}

    def _order(self, study_seed: int | None) -> Iterator[Candidate]:
        return shuffled(self.space, Random(study_seed if self._seed is None else self._seed))


class GridSearch(_Sweep):
    """Every candidate in order, the last parameter changing fastest."""

    def fingerprint(self) -> dict[str, Any]:
        return {"space": self.space.fingerprint()}

    def _order(self, study_seed: int | None) -> Iterator[Candidate]:
        try:
            return self.space.candidates()
        except ValueError as error:
            raise SearchSpaceError(f"GridSearch needs a grid: {error}", stage="search_space") from None
