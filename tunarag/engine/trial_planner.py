"""Plans for a strategy that suggests whole trials: each candidate runs on every example."""

import bisect
import functools
import random
from collections import deque
from collections.abc import Mapping

from tunarag.candidates import candidate_key
from tunarag.contracts import ReplayableSearchStrategy, SearchExhausted, SearchStrategy
from tunarag.domain import Candidate, MetricValue
from tunarag.engine.misses import STRIKES
from tunarag.engine.planner import strategy_errors
from tunarag.engine.study import Study
from tunarag.engine.trials import LiveTrial
from tunarag.errors import ResumeError, SearchSpaceError
from tunarag.evaluation.objective import OBJECTIVE_METRIC
from tunarag.execution.jobs import Ran
from tunarag.metering import Meter
from tunarag.records import TrialStatus
from tunarag.storage.rows import Role
from tunarag.storage.studies import list_usage
from tunarag.threads import call


class TrialPlanner:
    ends_trials = True

    def __init__(self, study: Study, strategy: SearchStrategy) -> None:
        self._exhausted = False
        self._study = study
        self._strategy = strategy
        self._order = list(range(len(study.examples)))
        if len(self._order) > STRIKES:  # files are often sorted, and a trial cut short needs a fair sample
            random.Random(study.setup.settings.seed).shuffle(self._order)
        self._open: set[LiveTrial] = set()
        self._unobserved: deque[LiveTrial] = deque()
        self._sequences: list[int] = []
        self._scores: list[float | None] = []
        self._failed = 0
        self._ended: list[LiveTrial] = []
        self._checked = False
        self._stored: dict[str, set[int]] = {}
        """The positions that have a sample, for each stored trial that has not been suggested again."""
        self._duplicates = 0
        study.keeps_usage = True

    async def restore(self, trials: Mapping[LiveTrial, set[int]]) -> None:
        study, strategy = self._study, self._strategy
        with strategy_errors("begin"):
            if begin := getattr(strategy, "begin", None):
                await call(begin, study.seed)
        for trial, done in trials.items():
            self._stored[trial.candidate_hash] = set() if trial.runnable else done
            if trial.usage_count:
                records = await study.database.aread(functools.partial(list_usage, trial_id=trial.id))
                trial.usage = [record.usage for record in records]
            if isinstance(strategy, ReplayableSearchStrategy):
                with strategy_errors("replay", ResumeError):
                    await strategy.replay(trial.candidate, self._metrics(trial), tuple(trial.usage))
            if not trial.ended:
                if trial.runnable:
                    self._queue(trial, done)
                continue
            self._ended.append(trial)
            if trial.status is not TrialStatus.SUCCEEDED or not isinstance(
                strategy, ReplayableSearchStrategy
            ):
                await self._tell(trial)
            trial.usage = []

    def sampled(self, trial: LiveTrial, position: int, ran: Ran, values: Mapping[str, float | None]) -> None:
        """The strategy hears of whole trials only."""

    def ended(self, trial: LiveTrial) -> None:
        self._open.discard(trial)
        self._ended.append(trial)

    async def advance(self) -> None:
        await self._take_stock()
        if self._wants_trial() and (candidate := await self._suggest()):
            await self._take_stock()
            if self._study.stop_reason is None:
                trial = self._study.trial_for(candidate)
                trial.candidate, trial.runnable = candidate, True
                self._queue(trial, self._stored.pop(trial.candidate_hash, set()))
        if self._study.stop_reason:
            for trial in [trial for trial in self._open if not trial.id]:
                self._study.backlog.drop(trial)
                self._open.discard(trial)

    async def finish(self) -> None:
        self._unobserved = deque(trial for trial in self._unobserved if trial.ended)
        self._checked = False
        await self._take_stock()

    def _queue(self, trial: LiveTrial, done: set[int]) -> None:
        self._study.backlog.add(trial, [at for at in self._order if at not in done] if done else self._order)
        self._open.add(trial)
        self._unobserved.append(trial)
        self._study.changed.set()

    async def _take_stock(self) -> None:
        study = self._study
        while self._unobserved and self._unobserved[0].ended and self._unobserved[0] not in self._open:
            await self._tell(self._unobserved.popleft())
            # With what it has just learnt, a strategy that kept repeating itself gets another try.
            self._duplicates = min(self._duplicates, study.setup.duplicate_limit - 1)
        if self._checked and not self._ended:
            return
        for trial in self._ended:
            score = study.misses.fair_score(trial)
            place = bisect.bisect(self._sequences, trial.sequence)
            self._sequences.insert(place, trial.sequence)
            self._scores.insert(place, score)
            self._failed += trial.status is not TrialStatus.SUCCEEDED
            if score is not None and (study.best is None or score > study.best[1]):
                study.best = trial.candidate, score
        self._ended, self._checked = [], True
        context = study.stop_context(self._scores, len(self._scores) - self._failed, self._failed)
        study.check_stop(study.setup.stop_conditions, context)

    def _wants_trial(self) -> bool:
        study, settings = self._study, self._study.setup.settings
        if study.stop_reason or self._exhausted or study.backlog.size >= study.setup.slots:
            return False
        if not study.budget.allows_samples(study.backlog.size):
            return False
        if not study.budget.allows_trial(len(study.trials), len(study.examples)):
            return False
        if self._duplicates >= study.setup.duplicate_limit:
            return False
        if settings.concurrency == 1:
            return not self._unobserved
        return sum(not self._straggles(trial) for trial in self._open) < settings.concurrency

    def _straggles(self, trial: LiveTrial) -> bool:
        """A large trial that waits only for its slowest samples must not keep the other slots idle."""
        large = len(self._order) > self._study.setup.settings.sample_concurrency
        return large and not trial.queued and 4 * trial.in_flight <= len(self._order)

    async def _suggest(self) -> Candidate | None:
        study = self._study
        study.changed.set()  # whatever comes of it, there is more to decide
        meter = Meter("search", study.setup.adapter.prices)
        try:
            with meter, strategy_errors("suggest"):
                candidate = await self._strategy.suggest()
                if not isinstance(candidate, Candidate):
                    raise SearchSpaceError(f"suggest must return a Candidate, not {type(candidate).__name__}")
                key = candidate_key(candidate)
        except SearchExhausted:
            self._exhausted = True
            return None
        finally:
            spend = await meter.aspend(free=True)
            study.commit_usage(spend.records, Role.SEARCH)
        study.budget.check_priced(spend.unpriced)
        known = study.trials.get(key)
        if known is None or not (known.runnable or known.ended):
            self._duplicates = 0
            return candidate
        # A strategy that starts over after a resume is not stuck while it goes through what is stored.
        self._duplicates += self._stored.pop(key, None) is None
        return None

    async def _tell(self, trial: LiveTrial) -> None:
        usage, trial.usage = tuple(trial.usage), []
        with strategy_errors("observe"):
            if trial.status is TrialStatus.SUCCEEDED:
                await self._strategy.observe(trial.candidate, self._metrics(trial), usage)
            elif discard := getattr(self._strategy, "discard", None):
                await call(discard, trial.candidate)

    def _metrics(self, trial: LiveTrial) -> tuple[MetricValue, ...]:
        if trial.objective and getattr(self._strategy, "wants_objective", False):
            return (*trial.metrics, MetricValue(OBJECTIVE_METRIC, self._study.misses.fair_score(trial)))
        return trial.metrics
