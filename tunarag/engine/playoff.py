"""Runs a confirmation's contestants on its examples, within its caps, and never repeats a stored sample."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import UsageRecord
from tunarag.engine.budget import Budget
from tunarag.engine.lineup import STAGE
from tunarag.engine.misses import STRIKES
from tunarag.engine.setup import Identity, Setup, runner_and_scorer
from tunarag.errors import AdapterError, EvaluationError, TunaRAGError
from tunarag.evaluation.objective import usage_metrics
from tunarag.execution.jobs import Job, Ran, Trial
from tunarag.execution.journal import Journal
from tunarag.execution.runner import reload
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease
from tunarag.storage.rows import Sample
from tunarag.storage.samples import trial_samples


class Playoff(Journal):
    """Goes example by example, so that whenever it stops, the contestants have run the same ones."""

    def __init__(
        self,
        database: Database,
        lease: Lease,
        account: str | None,
        setup: Setup,
        identity: Identity,
        budget: Budget,
    ) -> None:
        super().__init__(database, lease.id, lease, account)
        self.samples: dict[tuple[str, str], Sample] = {}
        """The finished ones, by trial id and example key."""
        self.scored = 0
        self.setup = setup
        self.budget = budget
        self._runner, self._scorer = runner_and_scorer(setup, identity)
        self._error: BaseException | None = None

    def spent(self, records: Sequence[UsageRecord], trial_id: str | None) -> None:
        self.budget.add(records)

    @property
    def cap_reached(self) -> str:
        """The name of the cap that left it unfinished."""
        budget = self.budget
        if not budget.spent_out:
            return "max_samples"
        return (
            "max_seconds"
            if budget.max_seconds is not None and budget.elapsed >= budget.max_seconds
            else "max_cost"
        )

    def diagnosis(self) -> TunaRAGError:
        """Why nothing got a score. It leaves out the failure's message, which may hold content."""
        sample = next(iter(self.samples.values()))
        cause = sample.error or "the evaluators gave the objective no value"
        kind = AdapterError if sample.failed else EvaluationError
        return kind(
            f"none of the first {len(self.samples)} held-out samples got a score ({cause}; see sample "
            f"{sample.id}). Mend that, and confirm again",
            stage=STAGE,
        )

    async def run(
        self,
        trials: Sequence[Trial],
        examples: Sequence[KeyedExample],
        on_progress: Callable[[int, int], object] | None,
    ) -> None:
        """Returns, or raises, once nothing is in flight."""
        keys = {example.key for example in examples}
        earlier = await self.database.aread(partial(_held_out, trials=trials, keys=keys))
        # Misses with no success beside them came from an outage, and deserve another try.
        if any(map(self._has_score, earlier.values())):
            for sample in earlier.values():
                if sample.failed or sample.metrics is not None:
                    self._count(sample)
        self.budget.samples = sum(not sample.reused for sample in self.samples.values())
        jobs = self._jobs(trials, examples)

        async def work() -> None:
            try:
                for job in jobs:
                    ran = await self._sample(job, earlier.get((job.trial.id, job.example.key)))
                    self._count(ran.sample)
                    self.budget.check_priced(ran.unpriced, measured=ran.sample.measured)
                    if on_progress:
                        on_progress(len(self.samples), len(trials) * len(examples))
            except asyncio.CancelledError:
                raise
            except BaseException as error:  # the other slots' calls are paid for, so they may finish
                self._error = self._error or error

        await asyncio.gather(*(work() for _ in range(self.setup.slots)), return_exceptions=True)
        if self._error:
            raise self._error
        await self.flush()

    def _jobs(self, trials: Sequence[Trial], examples: Sequence[KeyedExample]) -> Iterator[Job]:
        for example in examples:
            if not self.scored and len(self.samples) >= STRIKES:
                return
            for trial in trials:
                if (trial.id, example.key) not in self.samples:
                    if self._error or not self.budget.allows_samples():
                        return
                    self.budget.samples += 1
                    yield Job(trial, example, held_out=True)

    async def _sample(self, job: Job, earlier: Sample | None) -> Ran:
        runner, keys = self._runner, self._scorer.keys(self.study_id, job.example)
        ran = await reload(self, earlier.id, keys) if earlier and not earlier.failed else None
        ran = ran or await runner.reuse(self, job, keys) or await runner.call(self, job)
        return await runner.score(self, job, ran, self._scorer)

    def _count(self, sample: Sample) -> None:
        self.samples[sample.trial_id, sample.example_key] = sample
        self.scored += self._has_score(sample)

    def _has_score(self, sample: Sample) -> bool:
        if sample.failed or sample.metrics is None:
            return False
        values = usage_metrics(sample.cost, sample.latency_seconds, sample.input_tokens, sample.output_tokens)
        values.update((metric.name, metric.value) for metric in sample.metrics)
        return self.setup.objective.score(values) is not None


def _held_out(
    connection: Connection, trials: Sequence[Trial], keys: set[str]
) -> dict[tuple[str, str], Sample]:
    """The latest sample of each pair."""
    found = [
        sample
        for trial in trials
        for sample in trial_samples(connection, trial.id)
        if sample.held_out and sample.example_key in keys
    ]
    return {(s.trial_id, s.example_key): s for s in sorted(found, key=lambda sample: sample.id)}
