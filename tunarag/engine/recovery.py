"""Takes a stored study over, and rebuilds its state from its samples."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from functools import partial

from sqlalchemy import Connection

from tunarag.analysis.loading import load_result
from tunarag.analysis.result import OptimizationResult
from tunarag.candidates import candidate_key
from tunarag.domain import Candidate, ValueStatus
from tunarag.engine.backlog import Work
from tunarag.engine.planner import Planner
from tunarag.engine.study import Study
from tunarag.engine.trials import LiveTrial
from tunarag.errors import ResumeError, StoreError
from tunarag.evaluation.objective import OBJECTIVE_METRIC
from tunarag.execution.jobs import Output, Ran
from tunarag.records import AttemptStatus, TrialStatus
from tunarag.search.space import SearchSpace
from tunarag.storage import studies as queries
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease
from tunarag.storage.rows import Sample
from tunarag.storage.samples import trial_samples
from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import studies

_POLL_SECONDS = 0.2


async def take_over(database: Database, study_id: str) -> Lease:
    """Waits out the last owner's heartbeat, and raises if another beat comes."""

    def claim(connection: Connection) -> tuple[Lease | None, float]:
        expiry: float = queries.row_of(connection, studies, study_id).lease_expires_at
        return database.leases.claim(connection, studies, study_id), expiry

    lease, first_seen = await database.awrite(claim)
    while lease is None:
        await asyncio.sleep(_POLL_SECONDS)
        lease, expiry = await database.awrite(claim)
        if lease is None and expiry != first_seen:
            raise ResumeError(
                f"study {study_id} has a live lease: another process is still running it",
                stage="resume",
                retryable=True,
            )
    database.leases.hold(lease)
    return lease


@contextlib.asynccontextmanager
async def owning(database: Database, study_id: str) -> AsyncIterator[Lease]:
    lease = await take_over(database, study_id)
    try:
        yield lease
    finally:
        database.leases.drop(lease)
        with contextlib.suppress(StoreError):  # the lease then runs out by itself
            await database.awrite(partial(database.leases.release, lease=lease))


def live_result(
    database: Database, study_id: str, strategy: object, known: Mapping[str, Candidate] | None = None
) -> OptimizationResult:
    """Blocks. The result has live candidates, and outlives the store."""
    if not known:
        rows = database.read(partial(queries.trial_rows, study_id=study_id))
        known = {row.id: live for row in rows if (live := live_candidate(strategy, row))}
    return load_result(database, study_id, known, detach=True)


def live_candidate(strategy: object, row: AnyRow) -> Candidate | None:
    """None if the stored form has lost a secret or an object that no search space gives back."""
    space = getattr(strategy, "space", None)
    if isinstance(space, SearchSpace):
        return space.restore(row.candidate, row.candidate_hash)
    candidate = Candidate(row.candidate)
    return candidate if candidate_key(candidate) == row.candidate_hash else None


async def recover(study: Study, planner: Planner, *, resumed: bool) -> None:
    study_id, read = study.study_id, study.database.aread
    rows = await read(partial(queries.trial_rows, study_id=study_id))
    done: dict[LiveTrial, set[int]] = {}
    if rows:
        study.next_sequence = rows[-1].sequence + 1
        usage_counts = await read(partial(queries.usage_counts, study_id=study_id))
        positions = {example.id: position for position, example in enumerate(study.examples)}
        for row in (row for row in rows if row.searched):
            trial = await _restore_trial(study, row)
            trial.usage_count = usage_counts.get(trial.id, 0)
            samples = await read(partial(_searched_samples, trial_id=trial.id))
            done[trial] = _restore_samples(
                study, planner, trial, {positions[s.example_id]: s for s in samples}
            )
    if resumed:
        await _settle_accounts(study)
    await planner.restore(done)


async def _restore_trial(study: Study, row: AnyRow) -> LiveTrial:
    candidate = live_candidate(study.setup.strategy, row)
    trial = LiveTrial(candidate or Candidate(row.candidate), study, study.announcer, study.setup.retry_policy)
    trial.id, trial.sequence, trial.candidate_hash = row.id, row.sequence, row.candidate_hash
    trial.runnable = candidate is not None
    study.trials[trial.candidate_hash] = study.begun[trial.id] = trial
    if row.status != TrialStatus.RUNNING:  # a running one stays pending until it has a new attempt
        trial.status = TrialStatus(row.status)
    if trial.status is TrialStatus.SUCCEEDED:
        stored = await study.database.aread(partial(queries.list_metrics, trial_id=trial.id))
        trial.metrics = tuple(metric for metric in stored if metric.name != OBJECTIVE_METRIC)
        trial.objective = study.setup.objective.evaluate(trial.metrics)
    return trial


def _searched_samples(connection: Connection, trial_id: str) -> list[Sample]:
    """Oldest first, so that a sample which had to run again comes after the one it replaces."""
    found = (sample for sample in trial_samples(connection, trial_id) if not sample.held_out)
    return sorted(found, key=lambda sample: sample.id)


def _restore_samples(
    study: Study, planner: Planner, trial: LiveTrial, samples: dict[int, Sample]
) -> set[int]:
    for position, sample in samples.items():
        study.budget.samples += not sample.reused
        if sample.failed or sample.metrics is not None:
            values = study.count(trial, position, sample, None)
            planner.sampled(trial, position, Ran(sample, Output(sample.id)), values)
        elif not trial.ended:
            study.backlog.add_unscored(Work(trial, position, sample.id))
    return set() if trial.ended else set(samples)


async def _settle_accounts(study: Study) -> None:
    """Takes on what the last owner spent, and closes the attempts that it left open."""
    read = study.database.aread
    costs = await read(partial(queries.study_costs, study_id=study.study_id))
    study.budget.exact_cost = costs.pop(ValueStatus.EXACT, 0.0)
    study.budget.estimated_cost = sum(costs.values())
    changes, abandoned = study.changes(), 0
    for attempt in await read(partial(queries.study_attempts, study_id=study.study_id)):
        if trial := study.begun.get(attempt.trial_id):
            trial.attempts = attempt.number + 1
        if attempt.status is AttemptStatus.RUNNING:
            abandoned += 1
            status = AttemptStatus.ABANDONED
            changes.finish_attempt(attempt.trial_id, attempt.id, status, "lease expired", time.time())
    ended = sum(trial.ended for trial in study.begun.values())
    changes.event(
        "study.resumed",
        {
            "abandoned_attempts": abandoned,
            "terminal_trials": ended,
            "unfinished_trials": len(study.begun) - ended,
        },
    )
    await study.commit(changes)
