"""Keeps one pool of slots full of samples, whichever trials they belong to."""

import asyncio
import time
import warnings

from tunarag.engine.backlog import Work
from tunarag.engine.planner import Planner
from tunarag.engine.study import Study
from tunarag.engine.trials import LiveTrial
from tunarag.execution.jobs import Job, Ran
from tunarag.execution.runner import Runner, reload
from tunarag.execution.scorer import Scorer

_CLOCK_SAVE_SECONDS = 1.0


class Scheduler:
    def __init__(self, study: Study, planner: Planner, runner: Runner, scorer: Scorer) -> None:
        self.paused = False
        self._study = study
        self._planner = planner
        self._runner = runner
        self._scorer = scorer
        self._tasks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None
        self._halted = False
        self._latest: LiveTrial | None = None
        self._clock_saved = time.monotonic()

    async def run(self) -> None:
        """Returns, or raises, once nothing is in flight. Only cancellation cuts a paid call short."""
        study = self._study
        try:
            while True:
                study.changed.clear()
                if not self._stopping:
                    try:
                        await self._planner.advance()
                        self._launch()
                    except Exception as error:
                        self._error = self._error or error
                if not self._tasks and (self._stopping or not study.changed.is_set()):
                    break
                await study.changed.wait()
                await asyncio.sleep(0)  # a strategy that never waits must not starve the samples
        finally:
            self._halted = True
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._error:
            raise self._error

    @property
    def _stopping(self) -> bool:
        return self.paused or self._halted or self._error is not None or self._study.misses.hopeless

    def _launch(self) -> None:
        study = self._study
        while study.in_flight < study.setup.slots and not self._stopping:
            work = study.backlog.peek()
            if work is None or not self._may_start(work):
                return
            trial = self._latest = work.trial
            if not study.begun:
                for warning in study.setup.adapter.check_parameters(trial.candidate.parameters):
                    warnings.warn(warning, stacklevel=1)
            study.backlog.take(work)
            study.begin(trial)
            trial.started += 1
            trial.in_flight += 1
            study.in_flight += 1
            study.budget.samples += work.stored_id is None
            task = asyncio.create_task(self._work(work))
            self._tasks.add(task)
            task.add_done_callback(self._done)

    def _may_start(self, work: Work) -> bool:
        study = self._study
        if study.setup.settings.concurrency == 1 and self._tasks and work.trial is not self._latest:
            return False
        if study.misses.holds_back(work.trial, study.in_flight) or study.budget.is_committed(study.in_flight):
            return False
        return not study.budget.spent_out if work.stored_id else study.budget.allows_samples()

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._study.changed.set()
        try:
            self._launch()
        except Exception as error:
            self._error = self._error or error

    async def _work(self, work: Work) -> None:
        study, trial = self._study, work.trial
        try:
            try:
                if not trial.announced:
                    await study.announcer.catch_up()
                    trial.announced = True
                ran = await self._sample(work)
            finally:
                trial.in_flight -= 1
                study.in_flight -= 1
            if ran:
                self._count(work, ran)
            if self._planner.ends_trials:
                await self._end_if_done(trial)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # KeyboardInterrupt from users' code would otherwise stop the loop
            self._error = self._error or error

    async def _sample(self, work: Work) -> Ran | None:
        study, runner = self._study, self._runner
        job = Job(work.trial, study.examples[work.position], scored_next=True)
        if work.stored_id:
            ran = await reload(study, work.stored_id, self._scorer.keys(study.study_id, job.example))
            if ran is None:
                study.backlog.add(work.trial, [work.position])
                return None
            return await runner.score(study, job, ran, self._scorer)
        ran = None
        if runner.reuses:
            ran = await runner.reuse(study, job, self._scorer.keys(study.study_id, job.example))
            study.budget.samples -= ran is not None
        return await runner.score(study, job, ran or await runner.call(study, job), self._scorer)

    def _count(self, work: Work, ran: Ran) -> None:
        study, sample = self._study, ran.sample
        work.trial.extend_deadline()
        values = study.count(work.trial, work.position, sample, ran.failure)
        self._planner.sampled(work.trial, work.position, ran, values)
        if time.monotonic() - self._clock_saved > _CLOCK_SAVE_SECONDS:
            self._clock_saved = time.monotonic()
            changes = study.changes()
            changes.update_study(elapsed_seconds=study.budget.elapsed)
            study.commit(changes)
        study.budget.check_priced(ran.unpriced, measured=sample.measured)

    async def _end_if_done(self, trial: LiveTrial) -> None:
        study = self._study
        if trial.queued and not trial.in_flight and study.misses.condemns(trial):
            study.backlog.drop(trial)
            study.misses.given_up += 1
        if not (trial.queued or trial.in_flight):
            await study.end(trial)
            await study.announcer.catch_up()
            self._planner.ended(trial)
