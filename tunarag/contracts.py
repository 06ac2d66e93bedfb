"""The seams that users can implement. All are structural: no base class is needed."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from tunarag.caching import CachePrivacy

if TYPE_CHECKING:
    from tunarag.caching import CacheEntry, CacheKey, CacheLookup
    from tunarag.domain import Candidate, MetricValue, UsageRecord
    from tunarag.records import StudyEvent


class Dataset(Protocol):
    @property
    def version(self) -> str: ...

    def __aiter__(self) -> AsyncIterator[Any]: ...


class Evaluator(Protocol):
    async def evaluate(self, output: Any, example: Any) -> Sequence[MetricValue]: ...


class SearchStrategy(Protocol):
    """Proposes candidates, each of which runs on every example."""

    async def suggest(self) -> Candidate: ...

    async def observe(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None: ...


@runtime_checkable
class ReplayableSearchStrategy(Protocol):
    """On resume, `replay` gets every reserved candidate in order, finished or not."""

    async def replay(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None: ...


@runtime_checkable
class Fingerprintable(Protocol):
    def fingerprint(self) -> Any: ...


class EventCallback(Protocol):
    async def on_event(self, event: StudyEvent) -> None: ...


class Cache(Protocol):
    def get(self, key: CacheKey) -> CacheLookup: ...

    def put(
        self,
        key: CacheKey,
        payload: bytes,
        *,
        privacy: CachePrivacy = CachePrivacy.STANDARD,
        ttl_seconds: float | None = None,
    ) -> CacheEntry: ...


class SearchExhausted(Exception):
    """Raised by `suggest` when every candidate has been proposed."""


@dataclass(frozen=True, slots=True)
class SearchContext:
    """What a sample strategy knows before the first sample. A budget of `None` is no limit."""

    examples: int
    slots: int
    seed: int
    """The study's own seed, the same after a resume, for a strategy that was given none."""
    max_samples: int | None = None
    max_trials: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    max_miss_rate: float = 0.1
    defaults: Candidate | None = None
    limits: tuple[float, ...] = ()
    """The objective's upper limits on means, in the order of `SampleOutcome.limited`."""


@dataclass(frozen=True, slots=True)
class Assignment:
    """Run this candidate on the examples at these positions in the dataset."""

    candidate: Candidate
    examples: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SampleOutcome:
    candidate: Candidate
    example: int
    score: float | None
    """The objective on this example, larger is better. `None` is a miss."""
    cost: float | None = None
    seconds: float = 0.0
    build_seconds: float = 0.0
    """The factory's time, on the one sample that set it off."""
    build_cost: float = 0.0
    limited: tuple[float | None, ...] = ()


@dataclass(frozen=True, slots=True)
class Estimate:
    """A belief about a candidate's true mean objective."""

    candidate: Candidate
    mean: float
    error: float


@runtime_checkable
class SampleStrategy(Protocol):
    """Decides which candidate runs on which examples.

    The methods are called one at a time, off the event loop. A resume calls `start`, then `record` with
    every stored outcome.
    """

    def start(self, context: SearchContext) -> None:
        """Forgets any earlier study."""

    def plan(self, spent: float) -> Sequence[Assignment]:
        """More work, never a pair that is recorded or pending. `spent` is the used share of the budget.

        Empty means wait for pending outcomes or, with none pending, that the search is exhausted.
        """

    def record(self, outcomes: Sequence[SampleOutcome]) -> None: ...

    def estimates(self) -> Sequence[Estimate]:
        """One for each candidate with a score. The study ranks by `mean`."""
