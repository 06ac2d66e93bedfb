"""A study from its creation, or its resumption, to the status that it ends in."""

import asyncio
import contextlib
import copy
import secrets
from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import Connection

from tunarag.candidates import candidate_key
from tunarag.contracts import SampleStrategy, SearchStrategy
from tunarag.datasets.keyed import KeyedExample
from tunarag.engine.budget import Budget
from tunarag.engine.forking import inherit
from tunarag.engine.planner import Planner
from tunarag.engine.recovery import owning, recover
from tunarag.engine.sample_planner import SamplePlanner
from tunarag.engine.scheduler import Scheduler
from tunarag.engine.setup import Identity, Setup, runner_and_scorer
from tunarag.engine.study import Study
from tunarag.engine.trial_planner import TrialPlanner
from tunarag.errors import ResumeError, StoreError, TunaRAGError
from tunarag.records import AttemptStatus, StudyStatus
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.steps import last_event
from tunarag.storage.studies import AnyRow, create_study, row_of
from tunarag.storage.tables import studies

_studies_by_strategy: dict[int, str] = {}


async def stored_study(database: Database, study_id: str) -> AnyRow:
    try:
        return await database.aread(lambda connection: row_of(connection, studies, study_id))
    except KeyError:
        raise ResumeError(f"unknown study: {study_id} is not in {database.name}", stage="resume") from None


def check_resumable(row: AnyRow, identity: Identity) -> None:
    if row.config_hash != identity.digest:
        changed = identity.changed_from(row.details["parts"]) if row.details and not row.served_key else []
        raise ResumeError(
            f"the configuration does not match study {row.id}. Changed: {'; '.join(changed) or 'all of it'}. "
            "Undo that, or fork the study to keep the samples that still hold",
            stage="resume",
            details={"changed": changed},
        )
    if row.status not in (StudyStatus.RUNNING, StudyStatus.COMPLETED):
        raise ResumeError(
            f"a {row.status} study cannot be resumed; fork {row.id} to continue from its samples",
            stage="resume",
        )


async def create(
    database: Database, setup: Setup, identity: Identity, examples: int, name: str, parent: AnyRow | None
) -> str:
    details = StudyDetails(
        setup.objective,
        examples,
        max_miss_rate=setup.settings.max_miss_rate,
        seed=parent.details["seed"] if parent and parent.details else secrets.randbits(32),
        defaults_hash=candidate_key(setup.defaults) if setup.defaults else None,
        parts=identity.parts,
        budget=Budget(setup.stop_conditions, setup.settings.max_trials, float).limits,
        notes=setup.notes,
    )
    parent_id = parent.id if parent else None
    return await database.awrite(
        lambda connection: create_study(connection, name, identity.digest, details, parent_id=parent_id)
    )


class Run:
    """One process's turn at a study."""

    def __init__(self, database: Database, setup: Setup, identity: Identity) -> None:
        self.study: Study | None = None
        self._database = database
        self._setup = setup
        self._paused = False
        self._scheduler: Scheduler | None = None
        self._runner, self._scorer = runner_and_scorer(setup, identity)

    def pause(self) -> None:
        self._paused = True
        if self._scheduler:
            self._scheduler.paused = True

    async def carry_out(self, study_id: str, examples: Sequence[KeyedExample]) -> None:
        database = self._database
        async with owning(database, study_id) as lease:
            row, after = await database.aread(partial(_state, study_id=study_id))
            if row.status not in (StudyStatus.CREATED, StudyStatus.RUNNING):
                return  # its owner ended it while we waited
            resumed = row.status == StudyStatus.RUNNING
            study = self.study = Study(
                self._setup,
                examples,
                database,
                lease,
                seed=row.details["seed"],
                last_event=after if resumed else -1,
            )
            study.budget.earlier_seconds = row.elapsed_seconds
            with _to_itself(self._setup.strategy, study_id) as strategy:
                await self._conduct(study, strategy, row.parent_id, resumed)

    async def _conduct(
        self, study: Study, strategy: SearchStrategy | SampleStrategy, parent_id: str | None, resumed: bool
    ) -> None:
        planner: Planner = (
            SamplePlanner(study, strategy)
            if isinstance(strategy, SampleStrategy)
            else TrialPlanner(study, strategy)
        )
        if not resumed:
            if parent_id:
                await inherit(study, parent_id, self._runner, self._scorer)
            changes = study.changes()
            changes.move_study(StudyStatus.CREATED, StudyStatus.RUNNING)
            await study.commit(changes)
        await recover(study, planner, resumed=resumed)
        scheduler = self._scheduler = Scheduler(study, planner, self._runner, self._scorer)
        scheduler.paused = self._paused
        try:
            await study.announcer.catch_up()
            await scheduler.run()
            if self._paused:
                await planner.finish()
                await _leave(study)
                return
            if study.misses.hopeless or (study.misses.suspect and study.misses.given_up):
                raise study.misses.diagnosis()
            await _end_trials(study, planner)
            await planner.finish()
        except asyncio.CancelledError:
            if self._paused:
                await _leave(study)
            else:
                await _end_trials(study, planner, cancelled=True)
                await _end(study, StudyStatus.CANCELLED, "cancelled")
            raise
        except StoreError:
            raise  # nothing is wrong with the study, so it stays resumable
        except Exception as error:
            await _end_trials(study, planner)
            with contextlib.suppress(Exception):
                await planner.finish()
            why = f": {error.message}" if isinstance(error, TunaRAGError) else ""
            await _end(study, StudyStatus.FAILED, type(error).__name__ + why)
            raise
        await _end(study, StudyStatus.COMPLETED, _stop_reason(study))


@contextlib.contextmanager
def _to_itself(
    strategy: SearchStrategy | SampleStrategy, study_id: str
) -> Iterator[SearchStrategy | SampleStrategy]:
    """A strategy that starts afresh with each study would forget one still running, so that one is copied."""
    if _studies_by_strategy.setdefault(id(strategy), study_id) != study_id:
        restarts = isinstance(strategy, SampleStrategy) or hasattr(strategy, "begin")
        yield copy.copy(strategy) if restarts else strategy
        return
    try:
        yield strategy
    finally:
        _studies_by_strategy.pop(id(strategy), None)


def _state(connection: Connection, study_id: str) -> tuple[AnyRow, int]:
    return row_of(connection, studies, study_id), last_event(connection, study_id)


def _stop_reason(study: Study) -> str:
    if study.stop_reason:
        return study.stop_reason
    more_trials = study.budget.allows_trial(len(study.begun), len(study.examples))
    return "search_exhausted" if more_trials else "MaxTrials"


async def _end_trials(study: Study, planner: Planner, *, cancelled: bool = False) -> None:
    unfinished = [trial for trial in study.begun.values() if not trial.ended]
    for trial in unfinished:
        study.end(trial, cancelled=cancelled)
        planner.ended(trial)
    await study.flush()


async def _end(study: Study, status: StudyStatus, reason: str) -> None:
    changes = study.changes()
    if reason == "search_exhausted":
        changes.event("study.search_exhausted")
    if status is StudyStatus.COMPLETED:
        changes.event("study.stopping", {"reason": reason})
    changes.move_study(StudyStatus.RUNNING, status, stop_reason=reason, elapsed_seconds=study.budget.elapsed)
    await study.commit(changes)
    await study.announcer.catch_up()


async def _leave(study: Study) -> None:
    changes = study.changes()
    for trial in study.begun.values():
        trial.leave_attempt(changes, AttemptStatus.ABANDONED, "paused")
    changes.update_study(elapsed_seconds=study.budget.elapsed)
    changes.event("study.paused")
    await study.commit(changes)
    await study.announcer.catch_up()
