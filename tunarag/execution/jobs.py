"""What a driver asks the runner for, and what it gets back."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tunarag.candidates import candidate_key
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate
from tunarag.failures import Failure
from tunarag.outputs import decode_output
from tunarag.redaction import secrets_in
from tunarag.storage.rows import Metrics, Sample, StoredSample

_NOT_LOADED: Any = object()


class Trial:
    """A candidate and the trial that its samples are filed under. A driver may extend the hooks."""

    def __init__(self, trial_id: str, candidate: Candidate) -> None:
        self.id = trial_id
        self.candidate = candidate
        self.candidate_hash = candidate_key(candidate)
        self.attempt_id: str | None = None
        self.reported: set[str] = set()
        """The diagnostic events that it has had, so that each is sent once."""

    @cached_property
    def secrets(self) -> list[str]:
        return secrets_in(self.candidate.parameters)

    def deadline(self) -> contextlib.AbstractAsyncContextManager[object] | None:
        """Wraps each call, and raises `TimeoutError` to end it."""
        return None

    async def retry_scheduled(self, failure: Failure, retry: int, delay: float) -> None:
        """Before the wait. `retry` counts from 1, for one sample."""

    def retry_started(self) -> None:
        """After the wait."""


@dataclass(slots=True)
class Job:
    trial: Trial
    example: KeyedExample
    held_out: bool = False
    request_key: str | None = None
    position: int | None = None
    timeout_seconds: float | None = None
    """In place of the retry policy's sample time-out."""
    scored_next: bool = False
    """Lets the sample's write wait a moment for its scores."""


@dataclass(slots=True)
class Output:
    """Something to score: a sample's output, or one that a caller sent. It holds its scores by their keys."""

    id: str
    body: bytes | None = None
    scores: dict[str, Metrics] = field(default_factory=dict)
    value: Any = _NOT_LOADED

    def load(self) -> Any:
        """Raises `ValueError` if the output was not stored, or its type no longer exists."""
        if self.value is _NOT_LOADED:
            if self.body is None:
                raise ValueError("this output could not be stored, so it cannot be scored again")
            self.value = decode_output(self.body)
        return self.value


@dataclass(slots=True)
class Scored:
    """`metrics` holds what the evaluators that worked gave, even if another failed."""

    metrics: Metrics
    failure: Failure | None = None
    fresh: bool = False
    """Whether an evaluator ran."""
    cost: float | None = 0.0
    unpriced: tuple[str, ...] = ()
    stored: asyncio.Future[object] | None = None


@dataclass(slots=True)
class Ran:
    """A finished sample. Await `stored` before telling anyone about it."""

    sample: Sample
    output: Output
    failure: Failure | None = None
    unpriced: tuple[str, ...] = ()
    build_seconds: float = 0.0
    """The factory's time and cost, on the one sample that set it off."""
    build_cost: float = 0.0
    stored: asyncio.Future[object] | None = None

    @classmethod
    def of(cls, found: StoredSample) -> "Ran":
        return cls(found.sample, Output(found.sample.id, found.body, found.scores))
