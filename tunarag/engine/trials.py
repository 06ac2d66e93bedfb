"""A trial while its samples come in: its attempts, its deadline and its totals."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.engine.events import Announcer
from tunarag.engine.tally import Tally
from tunarag.evaluation.objective import OBJECTIVE_METRIC, Objective, ObjectiveResult
from tunarag.execution.jobs import Trial
from tunarag.execution.journal import Journal
from tunarag.failures import Failure
from tunarag.records import AttemptStatus, TrialStatus
from tunarag.retry import RetryPolicy
from tunarag.storage.changes import Changes


class LiveTrial(Trial):
    """It is written down when its first sample starts. A new attempt begins when a sample is retried more
    often than any before it.
    """

    def __init__(
        self, candidate: Candidate, journal: Journal, announcer: Announcer, policy: RetryPolicy
    ) -> None:
        super().__init__("", candidate)
        self.sequence = -1
        self.status = TrialStatus.PENDING
        self.runnable = True
        """False if the store gave the candidate back without its secrets or objects."""
        self.announced = False
        self.attempts = 0
        self.started = 0
        self.in_flight = 0
        self.queued = 0
        self.finished = 0
        self.scored = 0
        self.reused = 0
        self.missed: list[int] = []
        """The positions of the examples that it has no score for."""
        self.first_error: str | None = None
        self.tally = Tally()
        self.metrics: tuple[MetricValue, ...] = ()
        self.objective: ObjectiveResult | None = None
        self.usage: list[UsageRecord] = []
        self.usage_count = 0
        self._journal = journal
        self._announcer = announcer
        self._policy = policy
        self._retries = 0
        self._in_attempt = False
        self._deadlines: set[asyncio.Timeout] = set()
        trial_limit, sample_limit = policy.trial_timeout_seconds, policy.sample_timeout_seconds
        # Otherwise each sample's own time-out always comes first.
        tighter = trial_limit is not None and (sample_limit is None or trial_limit < sample_limit)
        self._limit = trial_limit if tighter else None

    @property
    def ended(self) -> bool:
        return self.status not in (TrialStatus.PENDING, TrialStatus.RUNNING)

    def begin(self, sequence: int) -> None:
        """Starts an attempt. A trial that is not yet stored takes this sequence number."""
        changes = self._journal.changes()
        if not self.id:
            self.id, self.sequence = changes.add_trial(sequence, self.candidate), sequence
        self.status = TrialStatus.RUNNING
        self._start_attempt(changes)
        self._journal.commit(changes, more_follows=True)

    async def retry_scheduled(self, failure: Failure, retry: int, delay: float) -> None:
        if retry <= self._retries or not self._in_attempt:
            return
        self._retries = retry
        changes = self._journal.changes()
        self.leave_attempt(changes, AttemptStatus.FAILED, failure.summary)
        changes.event(
            "trial.retry_scheduled",
            {"attempt": self.attempts - 1, "delay_seconds": f"{delay:g}", "trial_id": self.id},
        )
        self._journal.commit(changes)
        await self._announcer.catch_up()

    def retry_started(self) -> None:
        if not self._in_attempt:
            changes = self._journal.changes()
            self._start_attempt(changes)
            self._journal.commit(changes)

    def leave_attempt(self, changes: Changes, status: AttemptStatus, error: str) -> None:
        if self._in_attempt and self.attempt_id:
            changes.finish_attempt(self.id, self.attempt_id, status, error, time.time())
        self._in_attempt = False

    def deadline(self) -> contextlib.AbstractAsyncContextManager[object] | None:
        return None if self._limit is None else self._within(self._limit)

    def extend_deadline(self) -> None:
        """The deadline counts from the last sample that finished."""
        for deadline in self._deadlines:
            if self._limit is not None and not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + self._limit)

    def end(self, changes: Changes, objective: Objective, *, cancelled: bool = False) -> None:
        """It succeeds if any sample has a score. Whether it has enough of them is for the ranking to say."""
        stored: tuple[MetricValue, ...] = ()
        error = None
        if cancelled or not self.finished:
            self.status = TrialStatus.CANCELLED
        elif self.scored:
            self.status = TrialStatus.SUCCEEDED
            self.metrics = self.tally.means()
            self.objective = objective.evaluate(self.metrics)
            stored = (
                *self.metrics,
                MetricValue(OBJECTIVE_METRIC, self.objective.score, self.objective.status),
            )
        else:
            self.status, error = TrialStatus.FAILED, self.first_error
        changes.end_trial(
            self.id,
            self.attempt_id if self._in_attempt else None,
            self.status,
            metrics=stored,
            usage_count=self.usage_count,
            error=error,
            at=time.time(),
        )
        if self.status is TrialStatus.SUCCEEDED and self.reused == self.finished:
            changes.update_trial(self.id, cached=True)
            changes.event("trial.cache_hit", {"trial_id": self.id})
        self._in_attempt = False
        self.tally = Tally()

    def _start_attempt(self, changes: Changes) -> None:
        self.attempt_id = changes.start_attempt(
            self.id, self.attempts, time.time(), self._policy.lease_seconds
        )
        self.attempts += 1
        self._in_attempt = True

    @contextlib.asynccontextmanager
    async def _within(self, seconds: float) -> AsyncIterator[None]:
        async with asyncio.timeout(seconds) as deadline:
            self._deadlines.add(deadline)
            try:
                yield
            finally:
                self._deadlines.discard(deadline)
