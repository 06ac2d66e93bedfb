"""Tries a call again after a transient failure."""

import dataclasses
import random
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from tunarag.execution.calls import Outcome
from tunarag.execution.gate import Gate
from tunarag.execution.jobs import Trial
from tunarag.execution.journal import Journal
from tunarag.failures import Failure
from tunarag.metering import Spend
from tunarag.retry import RetryPolicy
from tunarag.storage.rows import Role

Sleeper = Callable[[float], Awaitable[Any]]

# A 429 that our own concurrency caused says nothing about the sample, so it uses up none of its retries.
_FREE_RETRIES = 10


class Retrier:
    """The calls to one provider, such as a pipeline's or a judge's. They back off together after a 429."""

    def __init__(self, role: Role, policy: RetryPolicy, slots: int, sleeper: Sleeper) -> None:
        self._role = role
        self._policy = policy
        self._gate = Gate(slots)
        self._sleep = sleeper
        self._jitter = random.Random()
        self._backing_off = 0

    async def run(
        self, attempt: Callable[[], Awaitable[Outcome]], journal: Journal, trial: Trial | None
    ) -> Outcome:
        """The last outcome, with the totals of all attempts. Only its own usage records are left to store."""
        earlier: list[Spend] = []
        retries = 0
        while True:
            outcome, crowded = await self._once(attempt, journal, trial)
            failure = outcome.failure
            if failure is None or not failure.retryable or not self._policy.max_retries:
                break
            free = crowded and len(earlier) - retries < _FREE_RETRIES
            if not free and retries == self._policy.max_retries:
                break
            journal.commit_usage(outcome.spend.records, self._role, *filed_under(trial))
            delay = self._delay(failure, retries)
            earlier.append(outcome.spend)
            retries += not free
            await self._back_off(failure, delay, None if free else trial, retries)
        if earlier:
            outcome.spend = _total(outcome.spend, earlier)
        return outcome

    async def _once(
        self, attempt: Callable[[], Awaitable[Outcome]], journal: Journal, trial: Trial | None
    ) -> tuple[Outcome, bool]:
        """Also says whether the call was refused while others of ours were in flight."""
        gate = self._gate
        await gate.enter()
        try:
            await journal.admit()
            crowded = gate.inside > 1
            deadline = trial.deadline() if trial else None
            outcome = await (attempt() if deadline is None else _in_time(attempt, deadline))
            if outcome.failure is None:
                gate.accepted()
            elif outcome.failure.rate_limited:
                gate.refused()
                return outcome, crowded or gate.inside > 1
            return outcome, False
        finally:
            gate.leave()

    def _delay(self, failure: Failure, retries: int) -> float:
        delay = self._policy.delay_before_retry(retries)
        if self._backing_off:  # a lone retry has nothing to be spread apart from
            delay *= self._jitter.uniform(0.5, 1.0)
        return max(delay, failure.retry_after or 0.0)

    async def _back_off(self, failure: Failure, delay: float, trial: Trial | None, retries: int) -> None:
        self._backing_off += 1
        try:
            with self._gate.closed(failure.rate_limited):
                if trial:
                    await trial.retry_scheduled(failure, retries, delay)
                await self._sleep(delay)
        finally:
            self._backing_off -= 1
        if trial:
            trial.retry_started()


def filed_under(trial: Trial | None) -> tuple[str | None, str | None]:
    return (trial.id, trial.attempt_id) if trial else (None, None)


async def _in_time(
    attempt: Callable[[], Awaitable[Outcome]], deadline: AbstractAsyncContextManager[object]
) -> Outcome:
    try:
        async with deadline:
            return await attempt()
    except TimeoutError as error:
        return Outcome(failure=Failure.of(error, "trial"))


def _total(last: Spend, earlier: list[Spend]) -> Spend:
    """An attempt that failed before any model answered adds nothing, and makes no total unknown."""
    spends = [spend for spend in earlier if spend.calls]
    if not spends:
        return last
    spends += [last] if last.calls else []

    def total(name: str) -> Any:
        amounts = [getattr(spend, name) for spend in spends]
        return None if None in amounts else sum(amounts)

    return dataclasses.replace(
        last,
        **{name: total(name) for name in ("cost", "input_tokens", "output_tokens", "calls")},
        unpriced=tuple({model: None for spend in spends for model in spend.unpriced}),
    )
